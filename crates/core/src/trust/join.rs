//! A client request for a Node that does not exist yet.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_types::name::{Name, NodeName};

use super::hosts::{Candidates, HostGroup, is_mirror};
use super::{Evidence, proof};
use crate::model::{Host, JoinUntil, Provides};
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
    if let Some(source) = evidence.unknown(&[Provides::Hosts, Provides::Tokens]) {
        return Err(Reason::SourceUnknown(source));
    }
    let asked = request.created;
    let group = free_host(evidence, node, asked)?;
    check_no_node_bears_its_names(evidence, &group)?;
    let proof = proof::of_join(request, &group, evidence)?;
    let (host, closes) = window(evidence, &group, asked)
        .or_else(|shut| used_window(request, &group).unwrap_or(Err(shut)))?;
    if request.abandoned_at().is_some_and(|at| !evidence.is_before(at)) {
        return Err(Reason::Abandoned);
    }
    if !evidence.is_within(closes, SignedDuration::from_secs(1)) {
        return Err(Reason::JoinWindowClosed { host, asked, closed: Some(closes) });
    }
    let (source, host) = (group.main().source.clone(), group.main().host.clone());
    Ok(Admission::Join { source, host, proof })
}

/// The one live, unlinked host that bears the name.
fn free_host<'a>(
    evidence: &mut Evidence<'a>,
    node: &NodeName,
    asked: Timestamp,
) -> Result<HostGroup<'a>, Reason> {
    let candidates = Candidates::of(evidence, node);
    let mut free = Vec::new();
    let mut occupied = None;
    for group in candidates.live.iter().filter(|group| candidates.is_borne_by(group)) {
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

fn check_unlinked<'a>(
    evidence: &mut Evidence<'a>,
    group: &HostGroup<'a>,
    asked: Timestamp,
) -> Result<(), Reason> {
    let Some(link) = group.standing_link(evidence) else { return Ok(()) };
    let (host, node) = (group.main().host.clone(), link.clone());
    if evidence.node(link).is_some() {
        return Err(Reason::HostHasNode { host, node });
    }
    // Only the operator reopens a host that has joined before.
    let is_reopened = join_until(group).is_some_and(|end| asked <= end && evidence.is_before(end));
    is_reopened.then_some(()).ok_or(Reason::HostHadNode { host, node, asked })
}

fn check_no_node_bears_its_names(evidence: &mut Evidence, group: &HostGroup) -> Result<(), Reason> {
    let config = evidence.config;
    for host in group.hosts() {
        let own_name = host.name.parse::<Name>().ok().filter(|_| config.client.match_machine_name);
        let mut names = host.node_names.iter().chain(&own_name).flat_map(|n| config.spellings(n));
        if let Some(node) = names.find_map(|name| evidence.node_called(&name)) {
            return Err(Reason::HostHasNode { host: host.clone(), node: node.name.clone() });
        }
    }
    Ok(())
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
    let host = newest.unwrap_or(&group.main().host).clone();
    let too_new = host.created.filter(|created| created.duration_since(asked) > policy.clock_skew);
    let opened = host.created.filter(|_| too_new.is_none());
    let closes =
        opened.and_then(|at| at.checked_add(policy.join_window).ok()).max(join_until(group));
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

fn join_until(group: &HostGroup) -> Option<Timestamp> {
    let ends = group.hosts().filter_map(|host| match host.join_until {
        JoinUntil::At(until) => Some(until),
        JoinUntil::Unset | JoinUntil::Unreadable(_) => None,
    });
    ends.max()
}
