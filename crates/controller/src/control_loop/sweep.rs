//! Learns the certificates of nodes that got them without us, a few nodes a second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use node_approver_core::engine::Engine;
use node_approver_core::model::Source;
use node_approver_core::record::Record;
use node_approver_types::certificate::CaBundle;
use node_approver_types::name::NodeName;

const ROUND_INTERVAL: Duration = Duration::from_mins(10);
const STEP_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Sweep {
    remaining: Vec<NodeName>,
    next_at: Instant,
    /// The kubelet CA of the last round. When it changes, a new round starts at once.
    ca: Option<Arc<CaBundle>>,
}

impl Sweep {
    pub fn new() -> Self {
        Self { remaining: Vec::new(), next_at: Instant::now(), ca: None }
    }

    pub fn next_at(&self) -> Option<Instant> {
        self.ca.as_ref().map(|_| self.next_at)
    }

    /// The node to shake hands with now, if it is time.
    pub fn next(&mut self, engine: &Engine, now: Instant) -> Option<NodeName> {
        let facts = engine.facts();
        let is_known =
            |source| facts.sources().get(&source).is_some_and(|state| !state.is_unknown());
        let can_sweep = engine.config().history.enabled
            && [Source::Requests, Source::Nodes, Source::Records].into_iter().all(is_known);
        let ca = facts.kubelet_ca().filter(|_| can_sweep);
        if ca.map(Arc::as_ptr) != self.ca.as_ref().map(Arc::as_ptr) {
            *self = Self { ca: ca.cloned(), next_at: now, ..Self::new() };
        }
        if now < self.next_at()? {
            return None;
        }
        if self.remaining.is_empty() {
            let at = Timestamp::now();
            let unknown = facts.nodes().filter(|node| may_be_outdated(facts.record(node), at));
            self.remaining = unknown.map(|node| node.name.clone()).collect();
        }
        let node = self.remaining.pop();
        self.next_at = now + if self.remaining.is_empty() { ROUND_INTERVAL } else { STEP_INTERVAL };
        node
    }
}

fn may_be_outdated(record: Option<&Record>, now: Timestamp) -> bool {
    let serving = record.and_then(|record| record.serving.as_ref());
    serving.is_none_or(|serving| serving.lifetime.is_due(now))
}
