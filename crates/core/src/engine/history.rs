//! Issued certificates, on their way into records.

use std::collections::HashMap;

use jiff::Timestamp;
use node_approver_types::certificate::Lifetime;
use node_approver_types::name::NodeName;

use super::Engine;
use crate::facts::{Facts, Touched};
use crate::model::{Kind, Provides, Source};
use crate::record::MOST_KEYS;
use crate::trust::{Issued, REGISTRATION_TIME};

/// Bounds the memory that issued requests for unknown nodes can take.
const MAX_WAITING: usize = 20_000;

/// Those that wait for their Node, or for the sources that say on what ground a name stands.
/// The newest of each node comes last.
#[derive(Debug, Clone, Default)]
pub(super) struct Waiting(HashMap<(NodeName, Kind), Vec<Issued>>);

impl Waiting {
    pub fn nodes(&self) -> Vec<NodeName> {
        self.0.keys().map(|(node, _)| node.clone()).collect()
    }

    /// Drops those whose Node can no longer come.
    pub fn prune(&mut self, facts: &Facts, now: Timestamp) {
        if can_learn(facts, Kind::Serving) {
            let is_recent = |issued: &Issued| now.duration_since(issued.asked) <= REGISTRATION_TIME;
            self.0.retain(|_, all| all.iter().any(is_recent));
        }
    }
}

impl Engine {
    /// The client certificates that were issued to nodes whose Node is yet to come.
    pub(crate) fn unregistered(&self) -> impl Iterator<Item = (&NodeName, Lifetime)> {
        let clients = self.waiting.0.iter().filter(|((_, kind), _)| *kind == Kind::Client);
        let clients = clients.filter_map(|((node, _), all)| Some((node, all.last()?.lifetime)));
        clients.filter(|(node, _)| self.facts.node(node).is_none())
    }

    pub(super) fn note(
        &mut self,
        node: &NodeName,
        issued: Issued,
        now: Timestamp,
        touched: &mut Touched,
    ) {
        let key = (node.clone(), issued.kind);
        let has_room = self.waiting.0.len() < MAX_WAITING || self.facts.node(node).is_some();
        if has_room || self.waiting.0.contains_key(&key) {
            // Not only the newest client certificate: each tells when the key before it ended.
            let most = if issued.kind == Kind::Client { MOST_KEYS } else { 1 };
            let all = self.waiting.0.entry(key).or_default();
            if let Err(at) = all.binary_search_by_key(&issued.rank(), Issued::rank) {
                all.insert(at, issued);
                all.drain(..all.len().saturating_sub(most));
                all.shrink_to_fit();
            }
        }
        self.learn(node, now, touched);
    }

    /// Moves what waits for this node into its record, if the time has come.
    pub(super) fn learn(&mut self, name: &NodeName, now: Timestamp, touched: &mut Touched) {
        for kind in Kind::BOTH {
            if self.waiting.0.is_empty()
                || !can_learn(&self.facts, kind)
                || self.facts.node(name).is_none()
            {
                continue;
            }
            for issued in self.waiting.0.remove(&(name.clone(), kind)).into_iter().flatten() {
                if let Some(node) = self.facts.node(name)
                    && let version = self.facts.records.serving_version(name)
                    && let Some(record) = issued.record(node, version, &mut self.evidence(now))
                {
                    self.facts.records.learn(record, &issued, touched);
                }
            }
        }
    }
}

fn can_learn(facts: &Facts, kind: Kind) -> bool {
    let matters = |provides| match provides {
        Provides::Nodes | Provides::Records | Provides::Quarantines => true,
        Provides::Egress => kind == Kind::Serving,
        _ => false,
    };
    // A certificate is dropped if it is not its Node's, and a fresh list may bring a newer Node.
    !facts.is_being_listed(&Source::Nodes)
        && !facts.sources.iter().any(|(it, state)| matters(it.provides()) && state.is_unknown())
}
