//! Learns the certificates of nodes that got them without us, a few nodes a second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use node_approver_core::{Engine, Source};
use node_approver_types::{CaBundle, NodeName};

const ROUND_INTERVAL: Duration = Duration::from_mins(10);
const STEP_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Sweep {
    remaining: Vec<NodeName>,
    /// `None` while it cannot sweep.
    pub next_at: Option<Instant>,
    /// The kubelet CA of the last round. When it changes, a new round starts at once.
    ca: Option<Arc<CaBundle>>,
}

impl Sweep {
    /// The node to shake hands with now, if it is time.
    pub fn next(&mut self, engine: &Engine, now: Instant) -> Option<NodeName> {
        let facts = engine.facts();
        let is_known =
            |source| facts.sources().get(&source).is_some_and(|state| !state.is_unknown());
        let can_sweep = engine.config().history.enabled
            && [Source::Requests, Source::Nodes, Source::Records].into_iter().all(is_known);
        let ca = facts.kubelet_ca().filter(|_| can_sweep);
        if ca.map(Arc::as_ptr) != self.ca.as_ref().map(Arc::as_ptr) {
            *self = Self { remaining: Vec::new(), next_at: ca.map(|_| now), ca: ca.cloned() };
        }
        self.next_at.filter(|at| *at <= now)?;
        if self.remaining.is_empty() {
            let at = Timestamp::now();
            let is_due = |node| Some(facts.record(node)?.serving.as_ref()?.lifetime.is_due(at));
            let unknown = facts.nodes().filter(|node| is_due(node).unwrap_or(true));
            self.remaining = unknown.map(|node| node.name.clone()).collect();
        }
        let node = self.remaining.pop();
        let pause = if self.remaining.is_empty() { ROUND_INTERVAL } else { STEP_INTERVAL };
        self.next_at = Some(now + pause);
        node
    }
}
