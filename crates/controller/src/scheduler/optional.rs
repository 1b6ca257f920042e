use std::time::{Duration, Instant};

use node_approver_api::{ApiError, Backoff, Failure};

/// A missing permission is tried again this seldom in the end.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A kind of write that we can do without, and that pauses as a whole when it fails.
#[derive(Debug)]
pub(super) struct OptionalWrite {
    /// What the operator loses without it.
    loss: &'static str,
    is_denied: bool,
    backoff: Backoff,
    pub resumes_at: Instant,
}

impl OptionalWrite {
    pub fn new(loss: &'static str, now: Instant) -> Self {
        Self { loss, is_denied: false, backoff: Backoff::up_to(LONGEST_PAUSE), resumes_at: now }
    }

    /// Returns the error if it is a fault. A missing permission or namespace is a choice, which is
    /// mentioned once.
    pub fn note(&mut self, result: Result<(), ApiError>, now: Instant) -> Option<ApiError> {
        let Err(error) = result else {
            self.is_denied = false;
            self.backoff.reset();
            return None;
        };
        // One object that the server rejects says nothing of the next, and an asker could cause it.
        if error.kind != Failure::Invalid {
            self.resumes_at = now + self.backoff.pause_after(&error);
        }
        if !matches!(error.kind, Failure::Forbidden | Failure::NotFound) {
            return Some(error);
        }
        if !std::mem::replace(&mut self.is_denied, true) {
            tracing::warn!("{}: {error}", self.loss);
        }
        None
    }
}
