//! What a deleted Node leaves to the next Node of its name.
//!
//! Whoever has a node's certificate can make its Node again. So the keys and the host are remembered.

use node_approver_types::key::Fingerprint;

use super::Evidence;
use super::hosts::{Candidates, HostGroup};
use crate::model::{Host, Node, Provides, Role};
use crate::record::Record;

/// The Node's record, or the one that it would start with.
pub(super) fn record_of(node: &Node, evidence: &Evidence) -> Record {
    let record = evidence.record(&node.name).cloned().or_else(|| inherit(node, evidence));
    record.unwrap_or_else(|| Record::empty(node.name.clone(), node.uid.clone()))
}

pub(crate) fn after_deletion(record: &Record, evidence: &Evidence) -> Record {
    let mut left = record.without_node();
    note_host(&mut left, false, evidence);
    left.change_details(|details| details.removed = Some(evidence.now));
    left
}

/// The first record of a Node that has had a predecessor. Its kubelet may just have registered
/// again, so the keys stay its own until a join shows otherwise.
pub(crate) fn inherit(node: &Node, evidence: &Evidence) -> Option<Record> {
    let has_legacy =
        |it: &&Record| it.host.is_some() || it.details.is_some() || !it.client_keys.is_empty();
    let earlier = evidence.last_record(&node.name).filter(has_legacy)?;
    let mut record = Record { node_uid: node.uid.clone(), ..earlier.without_node() };
    // The watch of requests may have been ahead of that of the Nodes.
    record.certificates_mut().for_each(|key| key.inherited |= key.asked <= node.created);
    record.client = record.client_keys.last().filter(|it| !it.inherited).map(|it| it.lifetime);
    let is_cut_off = record.host.is_some()
        && evidence.check_known(&[Provides::Hosts]).is_ok()
        && Candidates::of(evidence, &node.name).live.is_empty();
    record.change_details(|details| {
        (details.removed, details.cut_off) = (None, details.cut_off || is_cut_off);
    });
    Some(record)
}

/// Notes the node's host, and the window that its join has spent. A host that merely bears the
/// node's name may be its replacement, so it counts only at the join.
pub(super) fn note_host(record: &mut Record, is_join: bool, evidence: &Evidence) {
    let candidates = Candidates::of(evidence, &record.node);
    let is_its_own = |group: &&HostGroup| {
        group.main.host.api.role() == Role::Declaration
            || group.hosts().any(|host| host.link.as_ref() == Some(&record.node))
            || (is_join && group.not_live().is_none())
    };
    let is_tied = |it: &&HostGroup| candidates.is_borne_by(it) || it.standing_link().is_some();
    let groups = candidates.live.iter().chain(&candidates.not_live);
    let Some(group) = groups.filter(is_its_own).find(is_tied) else { return };
    record.host = Some(mark(&group.main.host));
    let ends = group.hosts().filter_map(|host| {
        let used = host.declaration.as_ref().and_then(|it| it.status.used_until);
        used.or(host.join_until.end().filter(|_| is_join))
    });
    if let Some(end) = ends.max().filter(|end| evidence.now < *end) {
        record.change_details(|details| details.joined_until = Some(end));
    }
}

/// What stays the same when a host's object is moved or made again, and differs for a new machine.
pub(super) fn mark(host: &Host) -> Fingerprint {
    let machine = match host.api.role() {
        Role::Declaration => "declared".into(),
        // A server keeps its name, and is new each time that it is provisioned.
        Role::Server => host.created.unwrap_or_default().to_string(),
        _ => host.provider_id.as_deref().unwrap_or_default().into(),
    };
    Fingerprint::of(format!("{} {machine}", host.name).as_bytes())
}
