//! A client request for a Node that does not exist yet.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_types::name::{Name, NodeName};

use super::hosts::{Candidates, HostGroup, is_mirror, node_bearing};
use super::permission::check_unspent;
use super::{Evidence, proof, protected, quarantine, succession};
use crate::config::UnknownHosts;
use crate::facts::{Admitted, IndexKey};
use crate::model::{Host, Provides, Window};
use crate::reason::{Reason, hint};
use crate::request::Request;
use crate::verdict::Admission;

/// How long a used window still admits the key that it was used for.
const REPEATS: SignedDuration = SignedDuration::from_mins(15);

pub(super) fn admit(
    request: &Request,
    node: &NodeName,
    evidence: &mut Evidence,
) -> Result<Admission, Reason> {
    // An unread source might show that the host has joined before, is being deleted or has a namesake.
    evidence.check_known(&[Provides::Hosts, Provides::Tokens, Provides::Records])?;
    let asked = request.created;
    let found = free_host(evidence, node, asked).or_else(|why| match why {
        // A cloud gives the address of an ended instance to another, and so its name.
        Reason::NoHost { .. }
        | Reason::NearHost { .. }
        | Reason::NearMachineName { .. }
        | Reason::HostNotLive { .. } => claimed_host(request, evidence)?.ok_or(why),
        _ => Err(why),
    });
    let (admission, start) = match found {
        Err(Reason::NoHost { .. }) if admits_unknown(node, evidence) => {
            (proof::of_unknown_host(request, evidence).map(|()| Admission::UnknownHost)?, None)
        }
        found => admit_as(request, node, &found?, evidence)?,
    };
    if request.is_abandoned(evidence) {
        return Err(Reason::Abandoned);
    }
    let (host, closes) = match &admission {
        Admission::Join { host, window, .. } => (Some(host.clone()), Some(*window)),
        _ => (None, None),
    };
    if let Some((host, closes)) = host.clone().zip(closes)
        && !evidence.is_within(closes, SignedDuration::from_secs(1))
    {
        return Err(Reason::JoinWindowClosed { host, asked, closed: Some(closes) });
    }
    // We know which window an approval of our own has spent. Any other spends the one that was open.
    let start = start.max(evidence.last_record(node).and_then(|it| it.details().removed));
    let is_same_window =
        |it: &&Admitted| it.window.map_or(Some(it.at) >= start, |it| Some(it) == closes);
    let earlier = evidence.admitted(node).filter(is_same_window);
    // Without a host, nothing could open another window for another requester.
    let earlier =
        earlier.map(|it| Admitted { requester: host.as_ref().and(it.requester.clone()), ..*it });
    check_unspent(request, earlier.as_ref(), evidence)
        .map_err(|spent| Reason::WindowSpent { host, spent })?;
    // A list that is under way may show such an approval.
    evidence.check_known(&[Provides::Requests])?;
    evidence.check_no_list()?;
    Ok(admission)
}

/// Also returns when the window opened, if that is known.
fn admit_as<'a>(
    request: &Request,
    node: &NodeName,
    group: &HostGroup<'a>,
    evidence: &mut Evidence<'a>,
) -> Result<(Admission, Option<Timestamp>), Reason> {
    let asked = request.created;
    for host in group.hosts() {
        let is_called_so = evidence.config.client.match_machine_name;
        let own_name = host.name.parse::<Name>().ok().filter(|_| is_called_so);
        check_unused(evidence, host, &[&host.node_names, own_name.as_slice()].concat())?;
    }
    let (proof, instance) = proof::of_join(request, node, group, evidence)?;
    if let Some(instance) = instance.as_ref().filter(|_| group.main.host.is_nameless()) {
        let names = instance.host_names();
        quarantine::check_names(node, &names, asked, evidence)?;
        check_unused(evidence, &group.main.host, &names)?;
    }
    let (host, window) = window(evidence, group, asked)
        .or_else(|shut| used_window(request, group).unwrap_or(Err(shut)))?;
    check_not_used_before(evidence, node, group, asked)?;
    let start = host.created.max(set_window(group).and_then(|it| it.start));
    let (source, host) = (group.main.source.clone(), group.main.host.clone());
    Ok((Admission::Join { source, host, proof, instance, window }, start))
}

/// Whether the name is free for anyone, under `client.unknownHosts: admit`.
fn admits_unknown(node: &NodeName, evidence: &mut Evidence) -> bool {
    let (config, name) = (evidence.config, node.to_name());
    config.client.unknown_hosts == UnknownHosts::Admit
        && protected::another_nodes_name(evidence, node, &name).is_none()
        && config.spellings(&name).iter().all(|spelling| {
            let mut hosts = evidence.hosts_under(IndexKey::of(spelling)).map(|entry| &entry.host);
            evidence.node_called(spelling).is_none()
                && !hosts.any(|host| {
                    host.addresses.contains(spelling) || host.link.as_ref() == Some(node)
                })
        })
}

/// The one live, unlinked host that bears the name.
fn free_host<'a>(
    evidence: &mut Evidence<'a>,
    node: &NodeName,
    asked: Timestamp,
) -> Result<HostGroup<'a>, Reason> {
    let candidates = Candidates::of(evidence, node);
    let (mut free, mut occupied) = (Vec::new(), None);
    for group in candidates.bearers() {
        match check_unlinked(evidence, group, asked) {
            Ok(()) => free.push(group),
            Err(reason) => occupied = occupied.or(Some(reason)),
        }
    }
    candidates.only(&free)?.ok_or_else(|| {
        let not_live = candidates.not_live.iter().find(|group| candidates.is_borne_by(group));
        occupied
            .or_else(|| Some(Reason::HostNotLive { host: not_live?.not_live()?.clone() }))
            .or_else(|| hint::near_host(node, evidence.hosts_near(node)))
            .unwrap_or_else(|| Reason::NoHost { node: node.clone(), asked })
    })
}

/// The live, unlinked host that bears no name, and whose instance the request's token names.
fn claimed_host<'a>(
    request: &Request,
    evidence: &mut Evidence<'a>,
) -> Result<Option<HostGroup<'a>>, Reason> {
    let Some(group) = proof::token::claimed_host(request, evidence)? else { return Ok(None) };
    if let Some(host) = group.not_live() {
        return Err(Reason::HostNotLive { host: host.clone() });
    }
    check_unlinked(evidence, &group, request.created).map(|()| Some(group))
}

fn check_unlinked<'a>(
    evidence: &mut Evidence<'a>,
    group: &HostGroup<'a>,
    asked: Timestamp,
) -> Result<(), Reason> {
    let Some(link) = group.standing_link(evidence) else { return Ok(()) };
    let (host, node) = (group.main.host.clone(), link.clone());
    if evidence.node(link).is_some() {
        return Err(Reason::HostHasNode { host, node });
    }
    // Only the operator reopens a host that has joined before.
    let is_reopened =
        set_window(group).is_some_and(|it| asked <= it.end && evidence.is_before(it.end));
    is_reopened.then_some(()).ok_or(Reason::HostHadNode { host, node, asked })
}

/// A host that has had a Node needs a window that is not spent, and a request that was made in it.
/// The record shows such a host even if its object has been made again, without its status.
fn check_not_used_before(
    evidence: &mut Evidence,
    node: &NodeName,
    group: &HostGroup,
    asked: Timestamp,
) -> Result<(), Reason> {
    let host = group.main.host.clone();
    let record = evidence.last_record(node);
    let record =
        record.filter(|it| group.hosts().any(|host| it.host == Some(succession::mark(host))));
    let has_joined = group.hosts().any(|host| {
        host.link.as_ref() == Some(node)
            || host.declaration.as_ref().is_some_and(|it| it.status.joined_at.is_some())
    });
    let Some(window) = set_window(group).filter(|it| asked <= it.end) else {
        let had_node = record.map(|_| Reason::HostHadNode { host, node: node.clone(), asked });
        // A DeclaredHost's window is shut just before the approval is written.
        return had_node.filter(|_| !has_joined).map_or(Ok(()), Err);
    };
    let details = record.map(|it| it.details());
    if details.is_some_and(|it| it.joined_until == Some(window.end)) {
        return Err(Reason::HostHadNode { host, node: node.clone(), asked });
    }
    let opened = window.start.or(details.and_then(|it| it.removed));
    let later = opened.filter(|opened| asked.as_second() < opened.as_second());
    let later = later.filter(|_| record.is_some() || has_joined);
    later.map_or(Ok(()), |opened| Err(Reason::RequestPredatesWindow { host, asked, opened }))
}

/// Fails if a Node is called by one of the host's names.
fn check_unused(evidence: &mut Evidence, host: &Arc<Host>, names: &[Name]) -> Result<(), Reason> {
    let node = node_bearing(evidence, names).map(|node| node.name.clone());
    node.map_or(Ok(()), |node| Err(Reason::HostHasNode { host: host.clone(), node }))
}

/// The object that opened the window in which the request was made, and when that closes.
fn window(
    evidence: &Evidence,
    group: &HostGroup,
    asked: Timestamp,
) -> Result<(Arc<Host>, Timestamp), Reason> {
    let policy = &evidence.config.client;
    // A later copy of the Machine in another API does not open the window again.
    let is_original = |host: &Host| {
        !group.hosts().any(|other| is_mirror(host, other) && other.created < host.created)
    };
    let newest = group.hosts().filter(|host| is_original(host)).max_by_key(|host| host.created);
    let host = newest.unwrap_or(&group.main.host).clone();
    let too_new = host.created.filter(|created| created.duration_since(asked) > policy.clock_skew);
    let opened = host.created.filter(|_| too_new.is_none());
    let closes = opened
        .and_then(|at| at.checked_add(policy.join_window).ok())
        .max(set_window(group).map(|it| it.end));
    match (closes, too_new) {
        (Some(closes), _) if asked <= closes => Ok((host, closes)),
        (_, Some(created)) => Err(Reason::RequestPredatesHost { host, asked, created }),
        (closed, None) => Err(Reason::JoinWindowClosed { host, asked, closed }),
    }
}

/// A DeclaredHost's window is shut before the approval is written. That write may fail and be
/// repeated, so the key that used the window still passes for a while.
fn used_window(
    request: &Request,
    group: &HostGroup,
) -> Option<Result<(Arc<Host>, Timestamp), Reason>> {
    let (entry, status) =
        group.entries().find_map(|it| Some((it, &it.host.declaration.as_ref()?.status)))?;
    let (host, joined) = (entry.host.clone(), status.joined_at?);
    Some(match status.key {
        Some(key) if request.key == Some(key) => Ok((host, joined.checked_add(REPEATS).ok()?)),
        _ => Err(Reason::HostUsed { host, joined }),
    })
}

/// The window that the operator has set, by `joinUntil`, its annotation or `hosts reopen`.
fn set_window(group: &HostGroup) -> Option<Window> {
    group.hosts().filter_map(|host| host.join_until.window()).max_by_key(|window| window.end)
}
