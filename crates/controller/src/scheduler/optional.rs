//! The pace and the health of one kind of write that approvals do not depend on.

use std::time::{Duration, Instant};

use node_approver_api::{ApiError, Backoff, Failure};

use crate::timing::RateLimit;

pub const BURST: u32 = 50;
/// A missing permission is tried again this seldom in the end.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// When one of these writes fails, all of its kind pause.
pub struct OptionalWrites {
    /// What the operator loses without them.
    loss: &'static str,
    is_denied: bool,
    backoff: Backoff,
    pub resumes_at: Instant,
    pub pace: RateLimit,
}

impl OptionalWrites {
    pub fn new(loss: &'static str, now: Instant) -> Self {
        let (backoff, pace) = (Backoff::up_to(LONGEST_PAUSE), RateLimit::new(20, BURST, now));
        Self { loss, is_denied: false, backoff, resumes_at: now, pace }
    }

    pub fn ready_at(&self) -> Instant {
        self.pace.ready_at().max(self.resumes_at)
    }

    /// Returns the error if it is a fault. A missing permission or namespace may be the operator's
    /// choice, so it is only logged, once.
    pub fn note(&mut self, result: Result<(), ApiError>, now: Instant) -> Option<ApiError> {
        let Err(error) = result else {
            self.is_denied = false;
            self.backoff.reset();
            return None;
        };
        // No pause for a rejected object: the next may be fine, and a requester could provoke this.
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
