//! Whether a name is someone else's.

use super::hosting::{HostGroup, has_name};
use super::view::View;
use crate::facts::Topic;
use crate::model::HostState;
use crate::name::{Name, NodeName};
use crate::reason::{Objection, Owner};

/// No witness outweighs this.
pub(super) fn another_nodes_name(
    view: &mut View,
    node: &NodeName,
    name: &Name,
) -> Option<Objection> {
    let mut spellings = view.policy.spellings(name);
    if is_own_name(view, node, name) {
        spellings.truncate(1);
    }
    let mut called = spellings.iter().filter_map(|spelling| view.node_called(spelling));
    let other = called.find(|other| other.name != *node)?;
    Some(Objection::Taken(Owner::NodeNamedSo(other.name.clone())))
}

/// What a weak witness yields to. `own` is the node's host.
pub(super) fn rival_claim(
    view: &mut View,
    node: &NodeName,
    own: Option<&HostGroup>,
    name: &Name,
) -> Option<Objection> {
    if view.policy.serving.shared_addresses.contains(name) {
        return None;
    }
    let strong = another_host(view, own, name).or_else(|| another_egress_node(view, node, name));
    strong.map(Objection::Taken).or_else(|| another_user(view, node, name))
}

fn another_host(view: &mut View, own: Option<&HostGroup>, name: &Name) -> Option<Owner> {
    view.policy.spellings(name).iter().find_map(|spelling| {
        let mut hosts = view.hosts_mentioning(Topic::of(spelling)).map(|entry| &entry.host);
        let other = hosts.find(|host| {
            host.state == HostState::Live
                && has_name(view, host, spelling)
                && !own.is_some_and(|own| own.includes(host))
        });
        other.cloned().map(Owner::Host)
    })
}

fn another_egress_node(view: &mut View, node: &NodeName, name: &Name) -> Option<Owner> {
    view.egress_nodes(name.as_ip()?).find(|other| *other != node).cloned().map(Owner::Egress)
}

fn another_user(view: &mut View, node: &NodeName, name: &Name) -> Option<Objection> {
    // Nobody else can have this name, so nobody may block it by listing it.
    if *name == node.to_name() {
        return None;
    }
    let taken_by = |other: &NodeName| Objection::Taken(Owner::NodeUsingIt(other.clone()));
    let claimant = view.claimant(name);
    if let Some(other) = claimant.filter(|claimant| *claimant != node) {
        return Some(taken_by(other));
    }
    let mut others: Vec<_> = view.nodes_listing(name).iter().filter(|n| *n != node).collect();
    // Another spelling of its name is in dispute only with a namesake in another of the `domains`.
    if is_own_name(view, node, name) {
        others.retain(|other| is_own_name(view, other, name));
    }
    let first = *others.first()?;
    if claimant.is_some() || holds_certificate(view, node, name) {
        let rival = others.into_iter().find(|other| holds_certificate(view, other, name))?;
        return Some(Objection::Contested { with: rival.clone() });
    }
    if holds_certificate(view, first, name) || !view.lists(node, name) {
        return Some(taken_by(first));
    }
    Some(Objection::Contested { with: first.clone() })
}

fn holds_certificate(view: &mut View, node: &NodeName, name: &Name) -> bool {
    let serving = view.record(node).and_then(|record| record.serving.as_ref());
    serving.is_some_and(|serving| serving.grant(name).is_some() && view.counts(serving))
}

fn is_own_name(view: &View, node: &NodeName, name: &Name) -> bool {
    view.policy.spellings(&node.to_name()).contains(name)
}
