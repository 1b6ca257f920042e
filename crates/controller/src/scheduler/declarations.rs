//! When DeclaredHosts' statuses are brought up to date: one at a time, at a steady pace.

use std::time::Instant;

use jiff::Timestamp;
use node_approver_api::{ApiError, Failure};
use node_approver_core::engine::Engine;
use node_approver_core::model::{Declaration, Object, Source, Update};

use super::optional::OptionalWrite;
use crate::rate_limit::RateLimit;

const LOSS: &str = "no DeclaredHost can join, and their statuses are out of date";

pub(super) struct StatusSchedule {
    /// Something has happened that the queue may not reflect.
    is_stale: bool,
    is_writing: bool,
    queue: Vec<Declaration>,
    health: OptionalWrite,
    pace: RateLimit,
}

impl StatusSchedule {
    pub fn new(now: Instant) -> Self {
        let (health, pace) = (OptionalWrite::new(LOSS, now), RateLimit::new(20, 50, now));
        Self { is_stale: false, is_writing: false, queue: Vec::new(), health, pace }
    }

    /// To be called before the engine has the update.
    pub fn note(&mut self, engine: &Engine, update: &Update) {
        self.is_stale |= match update {
            Update::Put(_, _, Object::Node(node)) => {
                engine.facts().node(&node.name).is_none_or(|known| known.uid != node.uid)
            }
            Update::Listed(Source::Nodes) => true,
            _ => *update.source() == Source::DeclaredHosts,
        };
    }

    pub fn ready_at(&self) -> Option<Instant> {
        let has_work = !self.is_writing && (self.is_stale || !self.queue.is_empty());
        has_work.then(|| self.pace.ready_at().max(self.health.resumes_at))
    }

    pub fn next(&mut self, engine: &Engine, now: Instant, time: Timestamp) -> Option<Declaration> {
        self.pace.take(now);
        if self.queue.is_empty() {
            (self.queue, self.is_stale) = (engine.query(time).outdated_declarations(), false);
        }
        self.is_writing = !self.queue.is_empty();
        self.queue.pop()
    }

    /// Returns the error if it is a fault.
    pub fn finish(&mut self, result: Result<(), ApiError>, now: Instant) -> Option<ApiError> {
        self.is_writing = false;
        // What the server rejects earns no pause, and would be rejected again.
        self.is_stale |= result.as_ref().is_err_and(|error| error.kind != Failure::Invalid);
        self.health.note(result, now)
    }
}

#[test]
fn a_status_that_is_rejected_waits_for_a_change() {
    for (kind, is_retried) in [(Failure::Invalid, false), (Failure::Status(500), true)] {
        let mut schedule = StatusSchedule::new(Instant::now());
        schedule.finish(Err(ApiError::new(kind, "server", "cause")), Instant::now());
        assert_eq!(schedule.ready_at().is_some(), is_retried, "{kind:?}");
    }
}
