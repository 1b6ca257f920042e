//! Which client certificates are the node's own, and which show a second holder.
//!
//! One is the node's if it came by its join, by a recovery while it was silent, or by a renewal from
//! one of its own. Two holders of one key show by this: a kubelet waits only for its latest request,
//! so once it uses a certificate, all its later ones descend from that.
//!
//! Whoever has a node's certificate can make its Node again. So a deleted Node leaves its keys and
//! its host to the next Node of its name.

use jiff::{SignedDuration, Timestamp};
use node_approver_types::Fingerprint;

use super::hosts::{Candidates, HostGroup};
use super::requester::COLLECTION_TIME;
use super::{Evidence, quarantine, silence};
use crate::approval::Grounds;
use crate::model::Role;
use crate::record::{ClientKey, Origin, OtherKey, Record, Standing};
use crate::{Host, Node, Provides, RenewalBar};

/// A request can ask for 10 minutes at the least, which look like 5 if its signer does not backdate.
const SHORT_LIFE: SignedDuration = SignedDuration::from_secs(270);

/// Records a certificate that a bootstrap request got. `ours` are the grounds if we approved it.
pub(super) fn add_bootstrap(
    record: &mut Record,
    key: ClientKey,
    (approved, ours): (Timestamp, Option<&Grounds>),
    node: &Node,
    evidence: &Evidence,
) {
    // The first key of this join, if a kubelet would have collected it and not asked again.
    let first = record.client_keys.iter().rfind(|it| {
        is_join(it) && !it.inherited && it.lifetime.issued() <= key.asked && ours.is_none()
    });
    let age = |it: &ClientKey| approved.duration_since(it.lifetime.issued());
    // A person may approve all the requests that have piled up. Its kubelet waits for the latest.
    let same_sweep = record.client_keys.iter().rfind(|it| {
        let may_be_left = matches!(it.origin, Origin::Recovery | Origin::FirstSeen) && !it.in_use;
        !it.inherited
            && (key.asked < it.asked && is_join(it) || may_be_left)
            && key.asked < it.lifetime.issued()
            && age(it) < COLLECTION_TIME
    });
    let is_before_node = match ours {
        Some(Grounds { window: Some(_), .. }) => true,
        Some(Grounds { node_uid: Some(_), .. }) => false,
        _ => approved < node.created || (approved == node.created && first.is_none()),
    };
    let other = ClientKey { origin: Origin::Bootstrap, ..key };
    let origin = if !is_before_node {
        if ours.is_some() || silence::was_silent(node, record, (key.asked, approved), evidence) {
            Origin::Recovery
        } else if let Some(earlier) = same_sweep {
            earlier.origin
        } else if approved.as_second() < evidence.started.as_second()
            && record.certificates().next().is_none()
            && record.serving.as_ref().is_none_or(|it| it.lifetime.issued() >= approved)
        {
            // It is from before the install, and nothing can show any more what happened.
            Origin::FirstSeen
        } else {
            return record.add_other(other, Standing::Impostor);
        }
    } else if first.is_some_and(|it| age(it) < COLLECTION_TIME) {
        return record.add_other(other, Standing::Disputed);
    } else {
        let has_predecessor = record.details().cut_off
            || record.certificates().any(|it| it.inherited)
            || quarantine::covers(&node.name, Timestamp::MIN, evidence);
        record.disown(|it| it.inherited);
        note_host(record, true, evidence);
        let instance = ours.and_then(|grounds| grounds.instance.as_deref().cloned());
        record.change_details(|details| details.instance = instance);
        if has_predecessor { Origin::Rejoin } else { Origin::Join }
    };
    record.change_details(|details| details.cut_off = false);
    record.add_own(ClientKey { origin, ..key });
}

/// Records a certificate that was asked for in the node's own name.
pub(super) fn add_renewal(record: &mut Record, key: ClientKey, node: &Node, evidence: &Evidence) {
    let key = ClientKey { origin: Origin::Renewal, ..key };
    let parent = key.parent.and_then(|parent| other_key(record, parent));
    let standing = match (check_may_renew(record, key.parent, key.asked, node, evidence), parent) {
        (Err(RenewalBar::BeforeRecovery), None) => Standing::Disputed,
        (Ok(()), Some(parent)) => parent.standing,
        (Err(_), _) => Standing::Impostor,
        (Ok(()), None) if is_over_old_connection(record, &key) => {
            let parent = record.client_keys.last().and_then(|it| it.certificate);
            return record.add_own(ClientKey { parent, ..key });
        }
        (Ok(()), None) if is_fork(record, &key, node, evidence) => Standing::Disputed,
        (Ok(()), None) => return record.add_own(key),
    };
    record.add_other(key, standing);
}

/// Whether this renews the node's last certificate, though it names an earlier one. A kubelet renews
/// over a connection of its own, which ends after 90 idle seconds. A short certificate is due sooner.
fn is_over_old_connection(record: &Record, key: &ClientKey) -> bool {
    let last = key.parent.and_then(|parent| successors(record, parent)?.last());
    last.is_some_and(|ClientKey { origin, lifetime, .. }| {
        *origin == Origin::Renewal
            && key.asked < lifetime.not_after
            && lifetime.not_after.duration_since(lifetime.issued()) < SHORT_LIFE
    })
}

/// Whether a renewal shows that two hold the certificate that it was asked with.
fn is_fork(record: &Record, key: &ClientKey, node: &Node, evidence: &Evidence) -> bool {
    let Some(parent) = key.parent else {
        // Before Kubernetes 1.32, it could be from either of two holders.
        return second_holders(record, evidence).next().is_some();
    };
    let Some(successors) = successors(record, parent) else {
        return !may_have_unseen_successor(record.client_keys.last(), key.asked, node);
    };
    let lifetime = own_key(record, parent).map(|it| it.lifetime);
    // A kubelet asks only when its certificate is due. If just one of two did, that was two holders.
    let is_due = |asked| lifetime.is_some_and(|it| it.is_due(asked));
    let mut older = successors.iter().filter(|it| it.asked <= key.asked);
    older.any(|it| it.in_use || (it.parent == key.parent && is_due(it.asked) != is_due(key.asked)))
}

/// Notes that a request was made with a certificate, and the second holder that this may show.
pub(crate) fn note_use(record: &mut Record, used: Fingerprint, at: Timestamp, evidence: &Evidence) {
    record.certificates_mut().for_each(|it| it.in_use |= it.certificate == Some(used));
    let Some(key) = own_key(record, used).copied() else { return };
    let Some(later) = successors(record, used) else { return };
    if quarantine::is_void(&record.node, key.lifetime, evidence) {
        return;
    }
    let recovery = later.iter().find(|it| it.origin == Origin::Recovery);
    if recovery.is_some_and(|it| it.lifetime.issued() < at) {
        return record.add_other(key, Standing::Disputed);
    }
    let is_rival = |it: &&ClientKey| {
        let siblings = it.parent.and_then(|parent| successors(record, parent));
        is_join(it) || siblings.is_some_and(|all| all.contains(&key))
    };
    for rival in Vec::from_iter(later.iter().filter(is_rival).copied()) {
        record.add_other(rival, Standing::Disputed);
    }
}

/// Fails if the certificate that asks is from before a lift, a later join, a recovery or a removal.
pub(super) fn check_may_renew(
    record: &Record,
    asking: Option<Fingerprint>,
    asked: Timestamp,
    node: &Node,
    evidence: &Evidence,
) -> Result<(), RenewalBar> {
    let is_void = |it: &ClientKey| quarantine::is_void(&record.node, it.lifetime, evidence);
    let known = asking.and_then(|it| record.certificates().find(|key| key.certificate == Some(it)));
    // A certificate that is known only as another's parent was void if that one is.
    let child = || asking.and_then(|it| record.certificates().find(|key| key.parent == Some(it)));
    let settled = record.details().settled.unwrap_or(Timestamp::MIN);
    let own = || record.client_keys.iter().filter(|it| !is_void(it));
    if record.details().cut_off {
        return Err(RenewalBar::Removed);
    }
    if known.or_else(child).is_some_and(is_void)
        || (own().next().is_none() && quarantine::covers(&record.node, settled, evidence))
    {
        return Err(RenewalBar::BeforeLift);
    }
    let Some(asking) = asking else { return Ok(()) };
    if other_key(record, asking).is_some_and(|it| it.standing == Standing::Disowned) {
        return Err(RenewalBar::Disowned);
    }
    // While this is on record, so is every later certificate that we have seen.
    let restart = own().rfind(|it| it.is_restart());
    let is_earlier = |restart: &&ClientKey| match (successors(record, asking), known) {
        (Some(later), _) => later.contains(restart) && restart.parent != Some(asking),
        (None, Some(other)) => other.asked < restart.asked,
        // Not by the last certificate, which whoever has a copy can keep from ever being due.
        (None, None) => {
            !may_have_unseen_successor(Some(restart), asked, node)
                || Some(asked) < record.details().dropped_not_after
        }
    };
    match restart.filter(is_earlier) {
        None => Ok(()),
        Some(ClientKey { origin: Origin::Recovery, .. }) => Err(RenewalBar::BeforeRecovery),
        Some(_) => Err(RenewalBar::Disowned),
    }
}

/// The certificates that show a second holder, until an operator settles or quarantines.
pub(crate) fn second_holders<'r>(
    record: &'r Record,
    evidence: &Evidence,
) -> impl Iterator<Item = &'r OtherKey> {
    record.details().other_keys.iter().filter(|other| {
        other.standing != Standing::Disowned
            && !quarantine::is_void(&record.node, other.key.lifetime, evidence)
    })
}

/// Whether nothing shows which of two holders is the node.
pub(crate) fn is_disputed(record: &Record, evidence: &Evidence) -> bool {
    // Of two keys for one join, it is the first if only that is in use.
    let is_first_in_use = record.client_keys.iter().any(|it| it.in_use);
    second_holders(record, evidence).any(|OtherKey { key, standing }| {
        *standing == Standing::Disputed
            && !(key.origin == Origin::Bootstrap && !key.in_use && is_first_in_use)
    })
}

/// Whether a certificate that we have never seen could be the node's: by a renewal that we missed,
/// or because an admin made it with the CA's key while the node was silent.
fn may_have_unseen_successor(key: Option<&ClientKey>, at: Timestamp, node: &Node) -> bool {
    node.is_unreachable || key.is_none_or(|it| it.certificate.is_none() || it.lifetime.is_due(at))
}

/// The node's certificates after this one. `None` if it is neither the node's nor the parent of one.
fn successors(record: &Record, certificate: Fingerprint) -> Option<&[ClientKey]> {
    let keys = &record.client_keys;
    let after = keys.iter().position(|it| it.certificate == Some(certificate)).map(|at| at + 1);
    keys.get(after.or_else(|| keys.iter().position(|it| it.parent == Some(certificate)))?..)
}

fn own_key(record: &Record, certificate: Fingerprint) -> Option<&ClientKey> {
    record.client_keys.iter().find(|it| it.certificate == Some(certificate))
}

fn other_key(record: &Record, certificate: Fingerprint) -> Option<&OtherKey> {
    record.details().other_keys.iter().find(|it| it.key.certificate == Some(certificate))
}

fn is_join(key: &ClientKey) -> bool {
    matches!(key.origin, Origin::Join | Origin::Rejoin)
}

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
