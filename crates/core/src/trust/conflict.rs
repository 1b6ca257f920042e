//! Whether a name is someone else's, so that a weak witness must yield.

use jiff::Timestamp;
use node_approver_types::certificate::Lifetime;
use node_approver_types::name::{Name, NodeName};
use smallvec::SmallVec;

use super::hosts::HostGroup;
use super::{Evidence, history, silence};
use crate::facts::{CLAIM_LIFETIME, Claim, IndexKey};
use crate::model::{Host, HostState, Role};
use crate::reason::{Objection, Owner};

/// Who else has the name, if anyone does. `own` is the node's host.
pub(super) fn rival(
    evidence: &mut Evidence,
    node: &NodeName,
    own: Option<&HostGroup>,
    name: &Name,
) -> Option<Objection> {
    if evidence.config.is_shared(name) {
        return None;
    }
    let strong = another_host(evidence, own, name).or_else(|| {
        let mut assigned = evidence.egress_nodes(name.as_ip()?);
        assigned.find(|other| *other != node).cloned().map(Owner::Egress)
    });
    strong.map(Objection::Taken).or_else(|| another_node(evidence, node, name))
}

/// Even a Machine yields to another node that lists the name, has a certificate for it and is
/// heartbeating. A cloud that reuses an address has ended the instance that had it.
pub(super) fn live_holder(
    evidence: &mut Evidence,
    node: &NodeName,
    name: &Name,
    received: Timestamp,
) -> Option<Objection> {
    let is_uncontested = evidence.config.is_shared(name) || *name == node.to_name();
    if is_uncontested || holds_certificate(evidence, node, name) {
        return None;
    }
    let claims = evidence.claims(name).iter().filter(|claim| stands(evidence, claim, name));
    let claimants = Vec::from_iter(claims.map(|claim| &claim.node));
    let mut others = evidence.nodes_recording(name).iter().chain(claimants.iter().copied());
    let holder = others.find(|other| {
        *other != node
            && evidence.lists(other, name)
            && (claimants.contains(other) || holds_certificate(evidence, other, name))
            && evidence
                .node(other)
                .is_some_and(|it| silence::check(it, received, evidence).is_none())
    })?;
    Some(Objection::Taken(Owner::NodeUsingIt(holder.clone())))
}

/// Holds an address that two declared hosts have. A file with such an address does not load, but
/// the API server cannot refuse two DeclaredHosts for it.
pub(super) fn declared_twice(
    evidence: &mut Evidence,
    host: &Host,
    name: &Name,
) -> Option<Objection> {
    let is_declared =
        |host: &Host| host.api.role() == Role::Declaration && host.state == HostState::Live;
    if !is_declared(host) || evidence.config.is_shared(name) {
        return None;
    }
    let entries = evidence.hosts_under(IndexKey::of(name));
    let holders: SmallVec<[_; 2]> =
        entries.filter(|it| is_declared(&it.host) && it.host.addresses.contains(name)).collect();
    let other = holders.iter().find(|entry| entry.host.name != host.name)?;
    let has_object = holders.iter().any(|entry| entry.host.declaration.is_some());
    has_object.then(|| Objection::Taken(Owner::Host(other.host.clone())))
}

fn another_host(evidence: &mut Evidence, own: Option<&HostGroup>, name: &Name) -> Option<Owner> {
    let config = evidence.config;
    config.spellings(name).iter().find_map(|spelling| {
        let mut hosts = evidence.hosts_under(IndexKey::of(spelling)).map(|entry| &entry.host);
        let other = hosts.find(|host| {
            host.state == HostState::Live
                && config.host_has(host, spelling)
                && !own.is_some_and(|own| own.includes(host))
        });
        other.cloned().map(Owner::Host)
    })
}

fn another_node(evidence: &mut Evidence, node: &NodeName, name: &Name) -> Option<Objection> {
    // No other node can have this node's own name, so none may block it by listing it.
    if *name == node.to_name() {
        return None;
    }
    let taken_by = |other: &NodeName| Objection::Taken(Owner::NodeUsingIt(other.clone()));
    let mut is_holder = holds_certificate(evidence, node, name);
    for claim in evidence.claims(name) {
        match stands(evidence, claim, name) {
            true if claim.node != *node => return Some(taken_by(&claim.node)),
            stands => is_holder |= stands,
        }
    }
    // If the name is the node's own with one of the `domains` added or taken off, only a node for
    // which it is that too can dispute it.
    let config = evidence.config;
    let is_own = config.is_spelling_of(node, name);
    let is_rival =
        |other: &&NodeName| *other != node && (!is_own || config.is_spelling_of(other, name));
    let mut listers = evidence.nodes_listing(name).iter().filter(is_rival);
    if is_holder {
        // A rival both lists the name and has it on record. Either list may hold every node of the
        // cluster, so go through the shorter.
        let both = [evidence.nodes_listing(name), evidence.nodes_recording(name)];
        let mut fewer = both.into_iter().min_by_key(|nodes| nodes.len())?.iter().filter(is_rival);
        let with =
            fewer.find(|it| evidence.lists(it, name) && holds_certificate(evidence, it, name));
        return Some(Objection::Contested { with: with?.clone() });
    }
    match (listers.next(), evidence.lists(node, name)) {
        (Some(other), true) if !holds_certificate(evidence, other, name) => {
            Some(Objection::Contested { with: other.clone() })
        }
        (Some(other), _) => Some(taken_by(other)),
        // Only this node lists the address. It has moved here, even if another still has a certificate for it.
        (None, true) => None,
        (None, false) => {
            let mut recorded = evidence.nodes_recording(name).iter().filter(is_rival);
            let holder = recorded.find(|other| {
                certified(evidence, other, name).is_some_and(|it| evidence.is_before(it.not_after))
            });
            holder.map(taken_by)
        }
    }
}

/// An approval reserves its names until the certificate is on record.
fn stands(evidence: &mut Evidence, claim: &Claim, name: &Name) -> bool {
    let node = evidence.node(&claim.node);
    let is_its_node = match &claim.node_uid {
        Some(uid) if node.is_none_or(|node| node.uid != *uid) => return false,
        Some(_) => true,
        None => node.is_some_and(|node| node.created <= claim.made),
    };
    if claim.was_listed && !evidence.lists(&claim.node, name) {
        return false;
    }
    let is_unissued = claim.request.as_ref().is_some_and(|request| evidence.is_unissued(request));
    (is_its_node && is_unissued) || evidence.is_within(claim.made, CLAIM_LIFETIME)
}

/// Whether the node's last certificate has the name. An expired one counts while it is history.
fn holds_certificate(evidence: &mut Evidence, node: &NodeName, name: &Name) -> bool {
    certified(evidence, node, name).is_some_and(|it| history::counts(evidence, node, it))
}

fn certified(evidence: &mut Evidence, node: &NodeName, name: &Name) -> Option<Lifetime> {
    let serving = evidence.record(node)?.serving.as_ref()?;
    serving.grant(name).map(|_| serving.lifetime)
}
