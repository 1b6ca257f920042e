//! Issued certificates, on their way into records.

use std::collections::HashMap;

use jiff::Timestamp;
use node_approver_types::certificate::Lifetime;
use node_approver_types::name::NodeName;

use crate::facts::{Facts, SourceStatus};
use crate::model::{Kind, Provides, Source};
use crate::record::MOST_KEYS;
use crate::trust::{Issued, permission::REGISTRATION_TIME};

/// Bounds the memory that issued requests for unknown nodes can take.
pub(super) const MAX_WAITING: usize = 20_000;

/// The certificates that wait for their Node, or for the sources that say on what ground each name
/// stands. The newest of each node comes last.
#[derive(Debug, Clone, Default)]
pub(super) struct IssuedQueue(HashMap<(NodeName, Kind), Vec<Issued>>);

impl IssuedQueue {
    pub fn nodes(&self) -> Vec<NodeName> {
        self.0.keys().map(|(node, _)| node.clone()).collect()
    }

    pub fn bytes(&self) -> usize {
        self.0.values().flatten().map(|issued| issued.bytes).sum()
    }

    /// Drops those whose Node can no longer come. While a list is under way, others wait here too.
    pub fn prune(&mut self, facts: &Facts, now: Timestamp) {
        if Kind::BOTH.into_iter().all(|kind| can_learn(facts, kind)) {
            let is_recent = |issued: &Issued| now.duration_since(issued.asked) <= REGISTRATION_TIME;
            self.0.retain(|_, all| all.iter().any(is_recent));
        }
    }

    /// The newest client certificate of each node.
    pub fn clients(&self) -> impl Iterator<Item = (&NodeName, Lifetime)> {
        let clients = self.0.iter().filter(|((_, kind), _)| *kind == Kind::Client);
        clients.filter_map(|((node, _), all)| Some((node, all.last()?.lifetime)))
    }

    pub fn push(&mut self, node: &NodeName, issued: Issued, facts: &Facts) {
        let key = (node.clone(), issued.kind);
        let has_room = self.0.len() < MAX_WAITING || facts.node(node).is_some();
        if has_room || self.0.contains_key(&key) {
            // Not only the newest client certificate: each tells when the key before it ended.
            let most = if issued.kind == Kind::Client { MOST_KEYS } else { 1 };
            // A kubelet waits for the client certificate that it asked for last, whenever that is signed.
            let order = |it: &Issued| ((it.kind == Kind::Client).then_some(it.asked), it.rank());
            let all = self.0.entry(key).or_default();
            if let Err(at) = all.binary_search_by_key(&order(&issued), order) {
                all.insert(at, issued);
                all.drain(..all.len().saturating_sub(most));
                all.shrink_to_fit();
            }
        }
    }

    /// Takes those of the node's certificates that need wait no longer.
    pub fn take_recordable(&mut self, node: &NodeName, facts: &Facts) -> Vec<Issued> {
        if self.0.is_empty() || facts.node(node).is_none() {
            return Vec::new();
        }
        let kinds = Kind::BOTH.into_iter().filter(|kind| can_learn(facts, *kind));
        kinds.filter_map(|kind| self.0.remove(&(node.clone(), kind))).flatten().collect()
    }
}

pub(super) fn can_learn(facts: &Facts, kind: Kind) -> bool {
    let matters = |provides| match provides {
        Provides::Nodes | Provides::Records | Provides::Quarantines | Provides::Hosts => true,
        Provides::Egress => kind == Kind::Serving,
        _ => false,
    };
    let mut sources =
        facts.sources().iter().filter(|(_, it)| it.status != SourceStatus::Unreachable);
    // A certificate is dropped if it is not its Node's, and a fresh list may bring a newer Node.
    !facts.is_being_listed(&Source::Nodes)
        // A list of requests comes by name, and a lineage must be learned in the order of time.
        && (kind == Kind::Serving || !facts.is_being_listed(&Source::Requests))
        && !sources.any(|(it, state)| matters(it.provides()) && state.is_unknown())
}
