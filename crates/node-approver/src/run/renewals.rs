//! Foresees every node's renewal, a few at a time, so that neither a scrape nor a decision waits.

use std::time::Duration;

use jiff::Timestamp;
use node_approver_core::Engine;
use node_approver_explain::Forecast;
use node_approver_types::NodeName;
use tokio::time::Instant;

const NODES_AT_ONCE: usize = 32;
/// Keeps it to about a hundredth of a core, however often the facts change.
const PAUSE: Duration = Duration::from_millis(100);
/// While no fact changes, only time can change a forecast.
const IDLE_PAUSE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Renewals {
    /// The result of the last complete round.
    pub would_wait: usize,
    /// The engine's revision when the present round began.
    revision: u64,
    last_step: Option<Instant>,
    remaining: Vec<NodeName>,
    found: usize,
}

impl Renewals {
    pub fn next_at(&self, engine: &Engine) -> Instant {
        let is_current = self.remaining.is_empty() && self.revision == engine.revision();
        self.last_step
            .map_or_else(Instant::now, |at| at + if is_current { IDLE_PAUSE } else { PAUSE })
    }

    pub fn advance(&mut self, engine: &Engine) {
        if self.remaining.is_empty() {
            self.remaining = engine.facts().nodes().map(|node| node.name.clone()).collect();
            (self.revision, self.found) = (engine.revision(), 0);
        }
        let names = self.remaining.drain(self.remaining.len().saturating_sub(NODES_AT_ONCE)..);
        let forecast = |name| Forecast::of(engine, engine.facts().node(&name)?, Timestamp::now());
        self.found += names.filter_map(forecast).filter(Forecast::would_wait).count();
        if self.remaining.is_empty() {
            self.would_wait = self.found;
        }
        self.last_step = Some(Instant::now());
    }
}

#[test]
fn each_step_is_bounded_and_heartbeats_start_no_round() {
    use node_approver_controller::objects;
    use node_approver_core::{Object, Source, Update};
    let (mut engine, now) = (Engine::start(Default::default(), Timestamp::MIN), Timestamp::now());
    for source in Vec::from_iter(engine.facts().sources.keys().cloned()) {
        engine.apply(Update::Listed(source), now);
    }
    let put = |engine: &mut Engine, number: usize, ready: &str| {
        let name = format!("n{number}");
        let conditions = [serde_json::json!({"type": "Ready", "status": ready})];
        let status =
            serde_json::json!({"addresses": [{"address": name}], "conditions": conditions});
        let json = serde_json::json!({"metadata": {"name": name}, "status": status}).to_string();
        let node = Object::Node(objects::node(json.as_bytes()).unwrap().into());
        engine.apply(Update::Put(Source::Nodes, name.into(), node), now);
    };
    (0..100).for_each(|number| put(&mut engine, number, "False"));
    let mut renewals = Renewals::default();
    let figures = [(); 4].map(|()| (renewals.advance(&engine), renewals.would_wait).1);
    assert_eq!(figures, [0, 0, 0, 100]);

    let pause = |engine: &Engine| renewals.next_at(engine) - renewals.last_step.unwrap();
    put(&mut engine, 0, "True");
    assert_eq!(pause(&engine), IDLE_PAUSE);
    put(&mut engine, 100, "True");
    assert_eq!(pause(&engine), PAUSE);
}
