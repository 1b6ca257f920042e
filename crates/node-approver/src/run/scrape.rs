//! A scrape under way. It foresees every node's renewal, a few at a time, so that no decision waits.

use jiff::Timestamp;
use node_approver_core::engine::Engine;
use node_approver_explain::Forecast;
use node_approver_types::name::NodeName;
use tokio::sync::oneshot;

const NODES_AT_ONCE: usize = 16;

#[derive(Default)]
pub(super) struct Scrape {
    pub replies: Vec<oneshot::Sender<String>>,
    pub renewals_that_would_wait: usize,
    remaining: Vec<NodeName>,
}

impl Scrape {
    pub fn start(engine: &Engine) -> Self {
        let remaining = engine.facts().nodes().map(|node| node.name.clone()).collect();
        Self { remaining, ..Self::default() }
    }

    /// Says whether it is complete.
    pub fn advance(&mut self, engine: &Engine) -> bool {
        let names = self.remaining.drain(self.remaining.len().saturating_sub(NODES_AT_ONCE)..);
        let forecast = |name| Forecast::of(engine, engine.facts().node(&name)?, Timestamp::now());
        self.renewals_that_would_wait +=
            names.filter_map(forecast).filter(Forecast::would_wait).count();
        self.remaining.is_empty()
    }
}
