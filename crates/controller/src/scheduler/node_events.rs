//! Events on Nodes. A burst of joins makes as many, so they wait their turn behind the approvals.

use std::collections::VecDeque;
use std::time::Instant;

use serde_json::Value;

use crate::rate_limit::RateLimit;

/// Past this many the oldest are dropped. The audit log has them all.
const MOST_WAITING: usize = 5_000;
const BURST: u32 = 50;

pub(super) struct NodeEvents {
    /// As text, which is far smaller.
    waiting: VecDeque<String>,
    pace: RateLimit,
}

impl NodeEvents {
    pub fn new(now: Instant) -> Self {
        Self { waiting: VecDeque::new(), pace: RateLimit::new(20, BURST, now) }
    }

    pub fn push(&mut self, event: Option<Value>) {
        self.waiting.extend(event.as_ref().map(Value::to_string));
        if self.waiting.len() > MOST_WAITING {
            self.waiting.pop_front();
        }
    }

    pub fn ready_at(&self) -> Option<Instant> {
        (!self.waiting.is_empty()).then(|| self.pace.ready_at())
    }

    pub fn next(&mut self, now: Instant) -> Option<String> {
        self.pace.take(now);
        self.waiting.pop_front()
    }

    /// Before a shutdown: the next few, without regard to the pace.
    pub fn flush(&mut self) -> impl Iterator<Item = String> {
        self.waiting.drain(..self.waiting.len().min(BURST as usize))
    }
}
