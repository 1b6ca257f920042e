//! Leader election by client-go's Lease protocol, so that we can contend with Go programs.

mod election;
mod record;

use std::time::{Duration, Instant};

use futures::FutureExt;
use node_approver_api::{ApiError, Backoff, Failure};
use tokio::sync::watch;
use tokio::time::sleep;

pub use self::election::Election;
pub use self::record::Rank;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseSettings {
    pub namespace: String,
    pub name: String,
    /// How long others wait for a silent leader.
    pub lease_duration: Duration,
    /// How long a leader keeps writing without a successful renewal.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl LeaseSettings {
    pub fn check(&self) -> Result<(), String> {
        let &Self { retry_period: retry, renew_deadline: renew, lease_duration: lease, .. } = self;
        let order = [Duration::ZERO, retry, renew, lease, Duration::from_hours(24)];
        order.is_sorted_by(|a, b| a < b).then_some(()).ok_or(format!(
            "leader election needs retry period ({retry:?}) < renew deadline ({renew:?}) < \
             lease duration ({lease:?}), all above zero and under a day"
        ))
    }
}

/// Where this process stands in the election.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    /// We may write until then; `None` on standby.
    pub until: Option<Instant>,
    /// Why we cannot take part, when retrying will not cure it.
    pub problem: Option<String>,
    /// The Lease's name. `None` without an election.
    pub(crate) lease: Option<String>,
    /// When the Lease runs out, if another holds it.
    rival_until: Option<Instant>,
    /// A contender that outranks us has asked for the Lease.
    pub gives_way: bool,
}

impl Leadership {
    /// Ask before each write. A process that was paused may wake with `until` in the past.
    pub fn may_write(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() < until)
    }

    /// Whether another holds the Lease, and renews it.
    pub fn has_rival(&self) -> bool {
        self.rival_until.is_some_and(|until| Instant::now() < until)
    }
}

/// Writes `state` when we come to lead, when it changes, and after each `recheck`, until either
/// sender is gone. `loss` says what a failure means.
pub(crate) async fn while_leading<T: Clone, F: Future<Output = Result<(), ApiError>>>(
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
            let is_a_race = matches!(error.kind, Failure::Conflict | Failure::AlreadyExists);
            if !is_a_race && last_failure.replace(error.kind) != Some(error.kind) {
                tracing::warn!("{loss}: {error}");
            }
            backoff.pause_after(&error)
        } else {
            backoff.reset();
            last_failure = None;
            recheck
        };
        tokio::select! {
            () = sleep(pause) => {}
            changed = state.changed() => if changed.is_err() { return },
            () = leadership.wait_for(|it| !it.may_write()).map(drop) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timings_must_let_a_leader_stop_before_another_starts() {
        for (timings, valid) in [
            ([15, 10, 2], true),
            ([137, 107, 26], true),
            ([10, 10, 2], false),
            ([15, 2, 2], false),
            ([15, 10, 0], false),
            ([u64::MAX, 10, 2], false),
        ] {
            let [lease_duration, renew_deadline, retry_period] = timings.map(Duration::from_secs);
            let (namespace, name) = Default::default();
            let settings =
                LeaseSettings { namespace, name, lease_duration, renew_deadline, retry_period };
            assert_eq!(settings.check().is_ok(), valid, "{timings:?}");
        }
    }
}
