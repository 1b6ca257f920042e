use std::time::{Duration, Instant};

use crate::api::{ApiError, Backoff, Failure};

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
    pub fn new(loss: &'static str) -> Self {
        Self {
            loss,
            is_denied: false,
            backoff: Backoff::up_to(LONGEST_PAUSE),
            resumes_at: Instant::now(),
        }
    }

    pub fn is_paused(&self) -> bool {
        Instant::now() < self.resumes_at
    }

    /// Returns the error if it is a fault. A missing permission or namespace is a choice, which is
    /// mentioned once.
    pub fn note(&mut self, result: Result<(), ApiError>) -> Option<ApiError> {
        let Err(error) = result else {
            self.is_denied = false;
            self.backoff.reset();
            return None;
        };
        self.resumes_at = Instant::now() + self.backoff.pause_after(&error);
        if !matches!(error.kind, Failure::Forbidden | Failure::NotFound) {
            return Some(error);
        }
        if !std::mem::replace(&mut self.is_denied, true) {
            tracing::warn!("{}: {error}", self.loss);
        }
        None
    }
}
