//! What `recover` shows a person, who then agrees to all of it or none.

use std::collections::BTreeSet;

use node_approver_core::model::{Kind, Node};
use node_approver_core::reason::{Objection, Reason};
use node_approver_core::verdict::Outcome;
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::list;

use super::{ClusterView, FindingCode, Probe, RecoveryCandidate};
use crate::forecast::Forecast;

#[derive(Debug, Clone)]
pub struct RecoveryPlan {
    pub candidates: Vec<RecoveryCandidate>,
}

impl RecoveryPlan {
    /// Covers the `named` Nodes. If none is named, covers all that ask or are silent.
    pub fn of(cluster: &ClusterView, named: &BTreeSet<NodeName>) -> Self {
        let facts = cluster.engine.facts();
        let selected = if named.is_empty() { &Self::nodes_asking(cluster) } else { named };
        let is_shown = |node: &&Node| {
            selected.contains(&node.name) || (named.is_empty() && cluster.is_silent(node))
        };
        let mut nodes = Vec::from_iter(facts.nodes().filter(is_shown));
        nodes.sort_by_key(|node| &node.name);
        let mut candidates = Vec::new();
        for node in nodes {
            let mut candidate = RecoveryCandidate::of(node, cluster);
            // Agreeing also covers a node's future requests, so it must be named or asking already.
            candidate.is_recoverable &= selected.contains(&node.name);
            let mut causes = cluster.health(node, &Probe::skipped("")).causes.into_iter();
            candidate.obstacle =
                causes.find(|it| it.code != FindingCode::NodeNotReady || cluster.is_silent(node));
            if candidate.is_recoverable {
                candidate.names_to_confirm = unvouched(node, cluster);
            }
            let names = candidate.names_to_confirm.iter();
            let endpoints =
                list(names.filter(|it| facts.api_server_names().contains(it)), usize::MAX);
            if !endpoints.is_empty() {
                candidate.doubts.push(format!(
                    "it lists {endpoints}, as the API server does: right only for a control-plane node"
                ));
            }
            candidates.push(candidate);
        }
        // If just one node lacks the history that others have, its names get a question of their own.
        let has_history = |node| facts.record(node).is_some_and(|it| it.serving.is_some());
        let mut with_names = candidates.iter_mut().filter(|it| !it.names_to_confirm.is_empty());
        if let (Some(only), None) = (with_names.next(), with_names.next())
            && facts.nodes().any(has_history)
        {
            only.names_to_confirm.clear();
        }
        Self { candidates }
    }

    /// The Nodes that ask with a bootstrap credential, or that ask for a serving certificate and are
    /// not known to have one.
    pub fn nodes_asking(cluster: &ClusterView) -> BTreeSet<NodeName> {
        let (facts, requests, now) = (cluster.engine.facts(), &cluster.requests, cluster.now);
        let nodes = requests.nodes().filter_map(|name| facts.node(name)).filter(|node| {
            let has_serving =
                facts.lifetime(node, Kind::Serving).is_some_and(|serving| now <= serving.not_after);
            let wants_serving = requests
                .latest(&node.name, Kind::Serving)
                .is_some_and(|(_, v)| v.outcome != Outcome::Refuse);
            requests.held(&node.name, Kind::Client).next().is_some()
                || requests.proven(&node.name).is_some()
                || (wants_serving && !has_serving)
        });
        nodes.map(|node| node.name.clone()).collect()
    }

    pub fn recoverable(&self) -> impl Iterator<Item = &RecoveryCandidate> {
        self.candidates.iter().filter(|it| it.is_recoverable)
    }
}

/// The Node's names that only a person could confirm. Those that DNS may still vouch for are left
/// out, since a person's confirmation would outlast the DNS rule.
fn unvouched(node: &Node, cluster: &ClusterView) -> Vec<Name> {
    let reasons =
        Forecast::for_command(cluster.engine, node, cluster.now).map(|it| it.verdict.reasons);
    let confirmable = reasons.into_iter().flatten().filter_map(|reason| match reason {
        Reason::Name { objection: Objection::DnsUnanswered { .. }, .. } => None,
        Reason::Name { name, objection, .. } => objection.can_be_confirmed().then_some(name),
        _ => None,
    });
    confirmable.collect()
}
