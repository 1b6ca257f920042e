//! All that `recover` puts before a person, who then answers once.

use std::collections::{BTreeMap, BTreeSet};

use node_approver_core::model::{Kind, Node};
use node_approver_core::reason::{Objection, Reason};
use node_approver_core::verdict::Outcome;
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::list;

use super::{Examiner, Finding, FindingCode, Lockout, Probe};
use crate::forecast::Forecast;

#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub lockouts: Vec<Lockout>,
    /// What no approval would mend, such as a kubelet that does not ask.
    pub obstacles: BTreeMap<NodeName, Finding>,
    /// The names that a node's Node lists and nothing vouches for, which the answer confirms too.
    pub listed: BTreeMap<NodeName, Vec<Name>>,
}

impl Survey {
    /// Of the `named` Nodes, or else of all that ask or are silent.
    pub fn of(examiner: Examiner, named: &BTreeSet<NodeName>) -> Self {
        let Examiner { engine, pending, now, .. } = examiner;
        let facts = engine.facts();
        let meant = if named.is_empty() { &Self::nodes_asking(examiner) } else { named };
        let is_wanted = |node: &&Node| {
            meant.contains(&node.name) || (named.is_empty() && examiner.is_silent(node))
        };
        let mut nodes = Vec::from_iter(facts.nodes().filter(is_wanted));
        nodes.sort_by_key(|node| &node.name);
        let mut survey = Self::default();
        for node in nodes {
            let (name, mut lockout) = (&node.name, Lockout::of(node, engine, pending, now));
            // Nobody agrees unawares to whatever may yet come in a node's name.
            lockout.is_recoverable &= meant.contains(name);
            let causes = examiner.health(node, &Probe::Unchecked(String::new())).causes;
            let counts =
                |it: &Finding| it.code != FindingCode::NodeNotReady || examiner.is_silent(node);
            let obstacle = causes.into_iter().find(counts);
            survey.obstacles.extend(obstacle.map(|obstacle| (name.clone(), obstacle)));
            if let names @ [_, ..] = &unvouched(node, examiner)[..]
                && lockout.is_recoverable
            {
                let endpoints = names.iter().filter(|it| facts.api_server_names().contains(it));
                if let Some(endpoints) =
                    Some(list(endpoints, usize::MAX)).filter(|it| !it.is_empty())
                {
                    lockout.doubts.push(format!(
                        "it lists {endpoints}, as the API server does: right only for a control-plane node"
                    ));
                }
                survey.listed.insert(name.clone(), names.to_vec());
            }
            survey.lockouts.push(lockout);
        }
        // One node without history among others that have it is an oddity, worth its own question.
        let has_history = |node| facts.record(node).is_some_and(|it| it.serving.is_some());
        if survey.listed.len() == 1 && facts.nodes().any(has_history) {
            survey.listed.clear();
        }
        survey
    }

    /// The Nodes that ask with a bootstrap credential, or that ask for a serving certificate and are
    /// not known to have one.
    pub fn nodes_asking(Examiner { engine, pending, now, .. }: Examiner) -> BTreeSet<NodeName> {
        let facts = engine.facts();
        let nodes = pending.nodes().filter_map(|name| facts.node(name)).filter(|node| {
            let has_serving =
                facts.lifetime(node, Kind::Serving).is_some_and(|serving| now <= serving.not_after);
            let wants_serving = pending
                .latest(&node.name, Kind::Serving)
                .is_some_and(|(_, v)| v.outcome != Outcome::Refuse);
            pending.held(&node.name, Kind::Client).next().is_some()
                || pending.proven(&node.name).is_some()
                || (wants_serving && !has_serving)
        });
        nodes.map(|node| node.name.clone()).collect()
    }

    pub fn recoverable(&self) -> impl Iterator<Item = &Lockout> {
        self.lockouts.iter().filter(|lockout| lockout.is_recoverable)
    }
}

/// A name that DNS may yet vouch for is left out, since a person's word would outlast the rule.
fn unvouched(node: &Node, examiner: Examiner) -> Vec<Name> {
    let reasons =
        Forecast::for_command(examiner.engine, node, examiner.now).map(|it| it.verdict.reasons);
    let confirmable = reasons.into_iter().flatten().filter_map(|reason| match reason {
        Reason::Name { objection: Objection::DnsUnanswered { .. }, .. } => None,
        Reason::Name { name, objection, .. } => objection.can_be_confirmed().then_some(name),
        _ => None,
    });
    confirmable.collect()
}
