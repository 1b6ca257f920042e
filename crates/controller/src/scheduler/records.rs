//! When the records that the store lacks are saved: a few at once, at a steady pace.

use std::time::{Duration, Instant};

use node_approver_api::{ApiError, Failure};
use node_approver_core::engine::Engine;
use node_approver_core::model::Source;
use node_approver_types::name::NodeName;

use super::LONGEST_DEFERRAL;
use super::optional::OptionalWrite;
use crate::rate_limit::RateLimit;

const MOST_AT_ONCE: usize = 4;
/// Longer than a busy API server's stalls, or a burst would share it with the records that it causes.
const LULL: Duration = Duration::from_millis(500);
const LOSS: &str = "history is kept in memory only, and ends with a restart";

/// Without their list we could overwrite a record of a newer format.
pub(super) fn has_work(engine: &Engine) -> bool {
    engine.facts().has_unsaved_records()
        && engine.config().history.enabled
        && engine.facts().is_listed(&Source::Records)
}

pub(super) struct RecordSchedule {
    health: OptionalWrite,
    pace: RateLimit,
    running: usize,
    last_start: Instant,
}

impl RecordSchedule {
    pub fn new(now: Instant) -> Self {
        Self {
            health: OptionalWrite::new(LOSS, now),
            pace: RateLimit::new(20, 50, now),
            running: 0,
            last_start: now,
        }
    }

    /// Whether another write could start now, were it not for the pace.
    pub fn has_room(&self, now: Instant) -> bool {
        self.running < MOST_AT_ONCE && self.health.resumes_at <= now
    }

    pub fn ready_at(&self, last_approval: Instant) -> Option<Instant> {
        let turn = (last_approval + LULL).min(self.last_start + LONGEST_DEFERRAL);
        let ready_at = turn.max(self.pace.ready_at()).max(self.health.resumes_at);
        (self.running < MOST_AT_ONCE).then_some(ready_at)
    }

    pub fn started(&mut self, now: Instant) {
        self.running += 1;
        self.last_start = now;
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

#[test]
fn records_wait_out_a_burst_but_not_an_endless_one() {
    let start = Instant::now();
    let at = |milliseconds| start + Duration::from_millis(milliseconds);
    let mut schedule = RecordSchedule::new(start);
    schedule.started(at(5000));
    for (last_approval, ready) in [(5100, 5600), (5900, 6000)] {
        assert_eq!(schedule.ready_at(at(last_approval)), Some(at(ready)));
    }
}
