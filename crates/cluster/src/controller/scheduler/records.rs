//! When the records that the store lacks are saved: a few at once, at a steady pace.

use std::time::Instant;

use node_approver_core::engine::Engine;
use node_approver_core::model::Source;
use node_approver_core::name::NodeName;

use super::optional::OptionalWrite;
use crate::api::{ApiError, Failure};
use crate::controller::rate_limit::RateLimit;

const MOST_AT_ONCE: usize = 4;
const LOSS: &str = "history is kept in memory only, and ends with a restart";

/// Without their list we could overwrite a record of a newer format.
pub(super) fn has_work(engine: &Engine) -> bool {
    engine.has_unsaved_records()
        && engine.settings().policy.history.enabled
        && engine.facts().is_listed(&Source::Records)
}

pub(super) struct RecordSchedule {
    health: OptionalWrite,
    pace: RateLimit,
    running: usize,
}

impl RecordSchedule {
    pub fn new(now: Instant) -> Self {
        Self {
            health: OptionalWrite::new(LOSS, now),
            pace: RateLimit::new(20, 50, now),
            running: 0,
        }
    }

    /// Whether another write could start now, were it not for the pace.
    pub fn has_room(&self, now: Instant) -> bool {
        self.running < MOST_AT_ONCE && self.health.resumes_at <= now
    }

    pub fn ready_at(&self) -> Option<Instant> {
        (self.running < MOST_AT_ONCE).then(|| self.pace.ready_at().max(self.health.resumes_at))
    }

    pub fn started(&mut self, now: Instant) {
        self.running += 1;
        self.pace.take(now);
    }

    /// Returns the error if it is a fault.
    pub fn finish(
        &mut self,
        node: NodeName,
        result: Result<(), ApiError>,
        engine: &mut Engine,
        now: Instant,
    ) -> Option<ApiError> {
        self.running = self.running.saturating_sub(1);
        match result.as_ref().map_err(|error| error.kind) {
            Ok(()) | Err(Failure::Invalid) => {}
            // The watch brings what is there, and with it another try.
            Err(Failure::Conflict) => return None,
            Err(_) => engine.save_again(node),
        }
        self.health.note(result, now)
    }
}
