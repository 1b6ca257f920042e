//! A client request for a Node that does not exist yet.

use jiff::Timestamp;

use super::hosting::{Candidates, HostGroup, is_mirror, near_host, standing_link};
use super::view::View;
use crate::model::{Host, HostApi, JoinUntil};
use crate::name::{Name, NodeName};
use crate::reason::Reason;
use crate::verdict::Admission;

pub(super) fn admit(
    view: &mut View,
    node: &NodeName,
    asked: Timestamp,
) -> Result<Admission, Reason> {
    let group = free_host(view, node, asked)?;
    check_no_node_bears_its_names(view, &group)?;
    check_window(view, &group, asked)?;
    // Where there is an object to read again, name that one.
    let entry = group.entries().min_by_key(|entry| entry.host.api == HostApi::Declared);
    let entry = entry.ok_or_else(|| Reason::NoHost { node: node.clone(), asked })?;
    Ok(Admission::Join { source: entry.source.clone(), host: entry.host.clone() })
}

/// The one live, unlinked host that bears the name.
fn free_host<'a>(
    view: &mut View<'a>,
    node: &NodeName,
    asked: Timestamp,
) -> Result<HostGroup<'a>, Reason> {
    let candidates = Candidates::of(view, node);
    let mut free = Vec::new();
    let mut occupied = None;
    for group in candidates.live.iter().filter(|group| candidates.is_borne_by(group)) {
        match check_unlinked(view, group, asked) {
            Ok(()) => free.push(group),
            Err(reason) => occupied = occupied.or(Some(reason)),
        }
    }
    if let Some(group) = candidates.only(&free)? {
        return Ok(group);
    }
    let not_live = candidates.not_live.iter().filter(|group| candidates.is_borne_by(group));
    let not_live = not_live.filter_map(HostGroup::not_live).next().cloned();
    Err(occupied
        .or_else(|| view.unknown_inventory().map(Reason::SourceUnknown))
        .or_else(|| not_live.map(|host| Reason::HostNotLive { host }))
        .or_else(|| near_host(view, node))
        .unwrap_or_else(|| Reason::NoHost { node: node.clone(), asked }))
}

fn check_unlinked<'a>(
    view: &mut View<'a>,
    group: &HostGroup<'a>,
    asked: Timestamp,
) -> Result<(), Reason> {
    let Some(link) = standing_link(view, group) else { return Ok(()) };
    let (host, node) = (group.main().clone(), link.clone());
    if view.node(link).is_some() {
        return Err(Reason::HostHasNode { host, node });
    }
    // An annotation left over from the first join must not reopen the Machine to old requests.
    let until = group.hosts().filter_map(|host| join_until(host)).max();
    match until {
        Some(until) if asked <= until && view.now < until => {
            view.recheck_at(until);
            Ok(())
        }
        _ => Err(Reason::HostHadNode { host, node, asked }),
    }
}

fn check_no_node_bears_its_names(view: &mut View, group: &HostGroup) -> Result<(), Reason> {
    for host in group.hosts() {
        let own_name =
            view.policy.client.match_machine_name.then(|| host.name.parse::<Name>().ok());
        for name in host.node_names.iter().chain(&own_name.flatten()) {
            if let Some(node) =
                view.policy.spellings(name).iter().find_map(|name| view.node_called(name))
            {
                return Err(Reason::HostHasNode { host: host.clone(), node: node.name.clone() });
            }
        }
    }
    Ok(())
}

fn check_window(view: &View, group: &HostGroup, asked: Timestamp) -> Result<(), Reason> {
    let extended = group.hosts().filter_map(|host| join_until(host)).max();
    if extended.is_some_and(|until| asked <= until) {
        return Ok(());
    }
    // A mirror made later does not open the window again.
    let is_original = |host: &Host| {
        !group.hosts().any(|other| is_mirror(host, other) && other.created < host.created)
    };
    let newest = group.hosts().filter(|host| is_original(host)).max_by_key(|host| host.created);
    let host = newest.unwrap_or(group.main()).clone();
    let Some(created) = host.created else {
        return Err(Reason::JoinWindowClosed { host, asked, closed: extended });
    };
    let policy = &view.policy.client;
    if created.duration_since(asked) > policy.clock_skew {
        return Err(Reason::RequestPredatesHost { host, asked, created });
    }
    if asked.duration_since(created) > policy.join_window {
        let closed = created.checked_add(policy.join_window).ok().max(extended);
        return Err(Reason::JoinWindowClosed { host, asked, closed });
    }
    Ok(())
}

fn join_until(host: &Host) -> Option<Timestamp> {
    match host.join_until {
        JoinUntil::At(until) => Some(until),
        JoinUntil::Unset | JoinUntil::Unreadable(_) => None,
    }
}
