//! Quarantine: it comes before every witness, proof and person, and outlasts its lift.

use jiff::Timestamp;
use node_approver_types::{KeyId, Lifetime, Name, NodeName};

use super::hosts::{Candidates, HostGroup};
use super::{Evidence, Result};
use crate::facts::IndexKey;
use crate::quarantine::Quarantine;
use crate::{Object, Reason, Request};

pub(super) fn check(request: &Request, evidence: &Evidence) -> Result<()> {
    let Some(node) = &request.node else { return Ok(()) };
    check_names(node, request.names.as_deref().unwrap_or_default(), request.created, evidence)?;
    request.key.map_or(Ok(()), |key| check_key(key, evidence))
}

/// A quarantine holds the request if it is on the node, on another name of the node's host, or on a
/// name that the request asks for.
pub(crate) fn check_names(
    node: &NodeName,
    names: &[Name],
    asked: Timestamp,
    evidence: &Evidence,
) -> Result<()> {
    if evidence.quarantines().next().is_none() {
        return Ok(());
    }
    let (own, candidates) = (node.to_name(), Candidates::of(evidence, node));
    let aliases = candidates.bearers().flat_map(HostGroup::hosts).flat_map(|host| &host.node_names);
    let mut found = [&own].into_iter().chain(aliases).chain(names).flat_map(|n| of(n, evidence));
    let Some(it) = found.find(|quarantine| quarantine.covers(asked)) else { return Ok(()) };
    let hold = if it.lifted.is_some() { Reason::AskedBeforeLift } else { Reason::Quarantined };
    Err(hold(it.node.clone()))
}

/// A key that a quarantined node held is good for nothing, in any name.
pub(crate) fn check_key(key: KeyId, evidence: &Evidence) -> Result<()> {
    let found = evidence.objects.mentioning(IndexKey::of_key(key));
    let holder = found.filter_map(Object::as_quarantine).find(|it| it.keys.contains(&key));
    holder.map_or(Ok(()), |it| Err(Reason::VoidKey(it.node.clone())))
}

/// Whether the node's certificate was issued before a quarantine ended.
pub(super) fn is_void(node: &NodeName, certificate: Lifetime, evidence: &Evidence) -> bool {
    covers(node, certificate.issued(), evidence)
}

/// Whether a quarantine of the node stands, or ended after this time.
pub(super) fn covers(node: &NodeName, time: Timestamp, evidence: &Evidence) -> bool {
    of(&node.to_name(), evidence).any(|it| it.covers(time))
}

fn of<'a>(name: &Name, evidence: &'a Evidence) -> impl Iterator<Item = &'a Quarantine> {
    evidence.config.spellings(name).into_iter().flat_map(|name| {
        let found = evidence.objects.mentioning(IndexKey::of(&name));
        found.filter_map(Object::as_quarantine).filter(move |it| it.node.to_name() == name)
    })
}

impl Quarantine {
    /// Nobody knows when the node fell into other hands, so all the time before the lift counts.
    fn covers(&self, time: Timestamp) -> bool {
        self.lifted.is_none_or(|lifted| time < lifted)
    }
}
