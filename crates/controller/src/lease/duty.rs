//! An object that the leader keeps current.

use std::time::Duration;

use futures::FutureExt;
use node_approver_api::{ApiError, Backoff, Failure};
use tokio::sync::watch;
use tokio::time::sleep;

use super::Leadership;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Writes `state` when we come to lead, when it changes, and after each `recheck`, until either
/// sender is gone. `loss` says what a failure means.
pub async fn while_leading<T: Clone, F: Future<Output = Result<(), ApiError>>>(
    mut leadership: watch::Receiver<Leadership>,
    mut state: watch::Receiver<T>,
    recheck: Duration,
    loss: &str,
    write: impl Fn(T) -> F,
) {
    let (mut backoff, mut last_failure) = (Backoff::up_to(LONGEST_PAUSE), None);
    while leadership.wait_for(Leadership::may_write).await.is_ok() {
        let current = state.borrow_and_update().clone();
        let pause = if let Err(error) = Box::pin(write(current)).await {
            let is_passing = error.is_transient()
                || matches!(error.kind, Failure::Conflict | Failure::AlreadyExists);
            if !is_passing && last_failure.replace(error.kind) != Some(error.kind) {
                tracing::warn!("{loss}: {error}");
            }
            backoff.pause_after(&error)
        } else {
            backoff.reset();
            recheck
        };
        tokio::select! {
            () = sleep(pause) => {}
            changed = state.changed() => if changed.is_err() { return },
            () = leadership.wait_for(|it| !it.may_write()).map(drop) => {}
        }
    }
}
