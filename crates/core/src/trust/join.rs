//! A client request for a Node that does not exist yet.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_types::{Name, NodeName};

use super::hosts::{Candidates, HostGroup, is_mirror, near_host, node_bearing};
use super::proof::{self, enrolled};
use super::requester::check_unspent;
use super::{Evidence, Result, lineage, quarantine};
use crate::facts::{Admitted, IndexKey};
use crate::model::Window;
use crate::record::{Details, Record};
use crate::{
    Admission, Code, Declaration, Host, JoinStatus, Provides, Reason, Request, UnknownHosts,
};

/// How long a used window still admits the key that it was used for.
const REPEATS: SignedDuration = SignedDuration::from_mins(15);

pub(super) struct Join<'a> {
    pub request: &'a Request,
    pub node: &'a NodeName,
    pub evidence: &'a Evidence<'a>,
}

impl<'a> Join<'a> {
    pub fn admit(&self) -> Result<Admission> {
        let Self { request, node, evidence } = *self;
        // An unread source might show that the host has joined before, is being deleted or has a namesake.
        evidence.check_known(&[Provides::Hosts, Provides::Tokens, Provides::Records])?;
        let found = self.free_host().or_else(|why| match why.code() {
            // A cloud gives the address of an ended instance to another, and so its name.
            Code::NoHost | Code::NearMatch | Code::HostNotLive => self.claimed_host()?.ok_or(why),
            _ => Err(why),
        });
        let (admission, start) = match found {
            Err(Reason::NoHost { .. }) if self.is_free_for_anyone() => {
                proof::without_host(request, node, evidence)?;
                (Admission::UnknownHost, None)
            }
            found => self.admit_as(&found?)?,
        };
        if request.is_abandoned(evidence) {
            return Err(Reason::Abandoned);
        }
        let (host, closed) = match &admission {
            Admission::Join { host, window, .. } => (Some(host.clone()), Some(*window)),
            _ => (None, None),
        };
        let is_over = |at| !evidence.is_within(at, SignedDuration::from_secs(1));
        if let Some(host) = host.clone().filter(|_| closed.is_some_and(is_over)) {
            return Err(Reason::JoinWindowClosed { host, asked: request.created, closed });
        }
        // We know which window an approval of our own has spent. Any other spends the one that was open.
        let start = start.max(evidence.last_record(node).and_then(|it| it.details().removed));
        let is_same =
            |it: &&Admitted| it.window.map_or(Some(it.at) >= start, |_| it.window == closed);
        let mut earlier = evidence.admitted(node).filter(is_same).cloned();
        // Without a host, nothing could open another window for another requester.
        earlier.iter_mut().filter(|_| host.is_none()).for_each(|it| it.requester = None);
        check_unspent(request, earlier.as_ref(), host, evidence)?;
        // A list that is under way may show such an approval.
        evidence.check_known(&[Provides::Requests])?;
        evidence.check_no_list()?;
        Ok(admission)
    }

    /// Also returns when the window opened, if that is known.
    fn admit_as(&self, group: &HostGroup<'a>) -> Result<(Admission, Option<Timestamp>)> {
        let Self { request, node, evidence } = *self;
        for host in group.hosts() {
            let own = host.name.parse().ok().filter(|_| evidence.config.client.match_machine_name);
            self.check_unused(host, &[&host.node_names, own.as_slice()].concat())?;
        }
        let (proof, instance) = proof::of_join(request, node, group, evidence)?;
        if let Some(instance) = instance.filter(|_| group.main.host.is_nameless()) {
            quarantine::check_names(node, &instance.host_names(), request.created, evidence)?;
            self.check_unused(&group.main.host, &instance.host_names())?;
        }
        let (host, window) = self.window(group).or_else(|shut| self.used_window(group, shut))?;
        self.check_not_used_before(group)?;
        let start = host.created.max(set_window(group).and_then(|it| it.start));
        let (source, host) = (group.main.source.clone(), group.main.host.clone());
        let instance = instance.cloned().map(Box::new);
        Ok((Admission::Join { source, host, proof, instance, window }, start))
    }

    /// Under `client.unknownHosts: admit`, a name is if no Node and no host has it in any spelling.
    fn is_free_for_anyone(&self) -> bool {
        let Self { node, evidence, .. } = *self;
        let is_free = |name: &Name| {
            let mut hosts = evidence.hosts_under(IndexKey::of(name)).map(|entry| &entry.host);
            evidence.node_called(name).is_none()
                && !hosts.any(|it| it.addresses.contains(name) || it.link.as_ref() == Some(node))
        };
        evidence.config.client.unknown_hosts == UnknownHosts::Admit
            && evidence.config.spellings(&node.to_name()).iter().all(is_free)
    }

    /// The one live, unlinked host that bears the name.
    fn free_host(&self) -> Result<HostGroup<'a>> {
        let Self { request, node, evidence } = *self;
        let candidates = Candidates::of(evidence, node);
        let free = candidates.bearers().filter(|group| self.check_unlinked(group).is_ok());
        candidates.only(&Vec::from_iter(free))?.ok_or_else(|| {
            let not_live = candidates.not_live.iter().find(|group| candidates.is_borne_by(group));
            (candidates.bearers().find_map(|group| self.check_unlinked(group).err()))
                .or_else(|| Some(Reason::HostNotLive { host: not_live?.not_live()?.clone() }))
                .or_else(|| near_host(evidence, node))
                .unwrap_or_else(|| Reason::NoHost { node: node.clone(), asked: request.created })
        })
    }

    /// The live, unlinked host that bears no name, and whose instance the request's token names.
    fn claimed_host(&self) -> Result<Option<HostGroup<'a>>> {
        let claimed = enrolled::claimed_host(self.request, self.evidence)?;
        let Some(group) = claimed else { return Ok(None) };
        if let Some(host) = group.not_live() {
            return Err(Reason::HostNotLive { host: host.clone() });
        }
        self.check_unlinked(&group).map(|()| Some(group))
    }

    fn check_unlinked(&self, group: &HostGroup) -> Result<()> {
        let Some(node) = group.standing_link().cloned() else { return Ok(()) };
        let (host, asked) = (group.main.host.clone(), self.request.created);
        if self.evidence.node(&node).is_some() {
            return Err(Reason::HostHasNode { host, node });
        }
        // Only the operator reopens a host that has joined before.
        let open =
            set_window(group).filter(|it| asked <= it.end && self.evidence.is_before(it.end));
        open.map(drop).ok_or(Reason::HostHadNode { host, node, asked })
    }

    /// A host that has had a Node needs a window that is not spent, and a request that was made in it.
    /// The record shows such a host even if its object has been made again, without its status.
    fn check_not_used_before(&self, group: &HostGroup) -> Result<()> {
        let (node, host, asked) =
            (self.node.clone(), group.main.host.clone(), self.request.created);
        let is_its = |it: &&Record| group.hosts().any(|host| it.host == Some(lineage::mark(host)));
        let recorded = self.evidence.last_record(&node).filter(is_its).map(Record::details);
        let has_joined = group.hosts().any(|host| {
            host.link.as_ref() == Some(&node)
                || host.declaration.as_ref().is_some_and(|it| it.status.joined_at.is_some())
        });
        let window = set_window(group).filter(|it| asked <= it.end);
        // A DeclaredHost's window is shut just before the approval is written.
        let is_spent =
            |it: &Details| window.map_or(!has_joined, |set| it.joined_until == Some(set.end));
        if recorded.is_some_and(is_spent) {
            return Err(Reason::HostHadNode { host, node, asked });
        }
        let opened = window.and_then(|it| it.start.or_else(|| recorded?.removed));
        let later = opened.filter(|opened| asked.as_second() < opened.as_second());
        let later = later.filter(|_| recorded.is_some() || has_joined);
        later.map_or(Ok(()), |opened| Err(Reason::RequestPredatesWindow { host, asked, opened }))
    }

    /// Fails if a Node is called by one of the host's names.
    fn check_unused(&self, host: &Arc<Host>, names: &[Name]) -> Result<()> {
        let node = node_bearing(self.evidence, names).map(|node| node.name.clone());
        node.map_or(Ok(()), |node| Err(Reason::HostHasNode { host: host.clone(), node }))
    }

    /// The object that opened the window in which the request was made, and when that closes.
    fn window(&self, group: &HostGroup) -> Result<(Arc<Host>, Timestamp)> {
        let (policy, asked) = (&self.evidence.config.client, self.request.created);
        // A later copy of the Machine in another API does not open the window again.
        let is_copy = |a: &Host| group.hosts().any(|b| is_mirror(a, b) && b.created < a.created);
        let newest = group.hosts().filter(|host| !is_copy(host)).max_by_key(|host| host.created);
        let host = newest.unwrap_or(&group.main.host).clone();
        let too_new = host.created.filter(|at| at.duration_since(asked) > policy.clock_skew);
        let opened = host.created.filter(|_| too_new.is_none());
        let by_creation = opened.and_then(|at| at.checked_add(policy.join_window).ok());
        match (by_creation.max(set_window(group).map(|it| it.end)), too_new) {
            (Some(closes), _) if asked <= closes => Ok((host, closes)),
            (_, Some(created)) => Err(Reason::RequestPredatesHost { host, asked, created }),
            (closed, None) => Err(Reason::JoinWindowClosed { host, asked, closed }),
        }
    }

    /// A DeclaredHost's window is shut before the approval is written. That write may fail and be
    /// repeated, so the key that used the window still passes for a while.
    fn used_window(&self, group: &HostGroup, shut: Reason) -> Result<(Arc<Host>, Timestamp)> {
        let found =
            group.hosts().find_map(|it| Some((it.clone(), &it.declaration.as_ref()?.status)));
        let Some((host, &JoinStatus { joined_at: Some(joined), key, .. })) = found else {
            return Err(shut);
        };
        if key.is_none() || key != self.request.key {
            return Err(Reason::HostUsed { host, joined });
        }
        Ok((host, joined.checked_add(REPEATS).map_err(|_| shut)?))
    }
}

/// The window that the operator has set, by `joinUntil`, its annotation or `hosts reopen`.
fn set_window(group: &HostGroup) -> Option<Window> {
    group.hosts().filter_map(|host| host.join_until.window()).max_by_key(|window| window.end)
}

/// The DeclaredHosts whose window a join under this name would use.
pub(crate) fn open_to(evidence: &Evidence, node: &NodeName) -> Vec<Declaration> {
    let candidates = Candidates::of(evidence, node);
    let hosts = candidates.bearers().flat_map(HostGroup::hosts);
    let declarations = hosts.filter_map(|host| host.declaration.as_deref());
    declarations.filter(|it| it.window().is_some()).cloned().collect()
}
