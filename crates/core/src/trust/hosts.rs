//! Finds the host that a node runs on.

use std::sync::Arc;

use itertools::Itertools;
use node_approver_proof::token::Instance;
use node_approver_types::{Name, NodeName};

use super::{Evidence, Result};
use crate::facts::{HostEntry, IndexKey, Sequence};
use crate::model::Role;
use crate::{Config, Host, HostState, Node, Reason};

impl Config {
    /// The name, and the others that `domains` makes the same host.
    pub fn spellings(&self, name: &Name) -> Vec<Name> {
        let mut spellings = vec![name.clone()];
        let Some(name) = name.as_dns() else { return spellings };
        let domains = self.domains.iter();
        match name.as_str().split_once('.') {
            None => spellings.extend(domains.filter_map(|d| format!("{name}.{d}").parse().ok())),
            Some((short, domain)) if domains.clone().any(|d| d.as_str() == domain) => {
                spellings.extend(short.parse().ok());
            }
            Some(_) => {}
        }
        spellings
    }

    pub(super) fn is_spelling_of(&self, node: &NodeName, name: &Name) -> bool {
        self.spellings(&node.to_name()).contains(name)
    }

    pub(super) fn is_shared(&self, name: &Name) -> bool {
        self.serving.shared_addresses.contains(name)
    }

    pub(super) fn host_has(&self, host: &Host, name: &Name) -> bool {
        host.addresses.contains(name) || self.is_machine_name(host, name)
    }

    fn is_machine_name(&self, host: &Host, name: &Name) -> bool {
        self.client.match_machine_name && name.as_dns().is_some_and(|n| n.as_str() == &*host.name)
    }
}

/// All the objects that describe one host.
#[derive(Clone)]
pub(crate) struct HostGroup<'a> {
    /// The object that stands for the host in messages. It is a declared host only if there is no other.
    pub main: &'a HostEntry,
    others: Vec<&'a HostEntry>,
    evidence: &'a Evidence<'a>,
}

impl<'a> HostGroup<'a> {
    /// OpenShift may show one Machine in two APIs. The copy can lag behind and not mention the node
    /// yet, so it is sought by the Machine's name.
    fn with_mirrors(evidence: &'a Evidence, main: &'a HostEntry) -> Self {
        let mut group = Self { main, others: Vec::new(), evidence };
        let namesakes = evidence.hosts_under(IndexKey::of_text(&main.host.name));
        namesakes.filter(|entry| is_mirror(&main.host, &entry.host)).for_each(|e| group.add(e));
        group
    }

    /// The objects that have this instance in their provider ID, if none of them knows a name.
    pub fn nameless(evidence: &'a Evidence, instance: &Instance) -> Option<Self> {
        let mut all = (evidence.hosts_under(IndexKey::of_text(instance.key()?.1)))
            .filter(|entry| instance.has_provider_id(entry.host.provider_id.as_deref()));
        let group = Self { main: all.next()?, others: all.collect(), evidence };
        Some(group).filter(|group| group.hosts().all(|host| host.is_nameless()))
    }

    pub fn entries(&self) -> impl Iterator<Item = &'a HostEntry> + Clone {
        std::iter::once(self.main).chain(self.others.iter().copied())
    }

    pub fn hosts(&self) -> impl Iterator<Item = &'a Arc<Host>> + Clone {
        self.entries().map(|entry| &entry.host)
    }

    /// The object that is being deleted or has failed, if one is.
    pub fn not_live(&self) -> Option<&'a Arc<Host>> {
        self.hosts().find(|host| host.state != HostState::Live)
    }

    pub fn includes(&self, other: &Host) -> bool {
        self.hosts().any(|host| is_same_host(host, other, self.evidence.config))
    }

    /// The Node that it is linked to, unless another host has the better claim to that Node.
    pub fn standing_link(&self) -> Option<&'a NodeName> {
        self.hosts().filter_map(|host| host.link.as_ref()).find(|link| {
            Candidates::of(self.evidence, link).linked().iter().any(|g| g.includes(&self.main.host))
        })
    }

    /// The instance that the node's join has proved, while this host still has that provider ID.
    pub fn pinned(&self, node: &NodeName) -> Option<&'a Instance> {
        let instance = self.evidence.record(node)?.details().instance.as_ref()?;
        let mut ids = self.hosts().map(|host| host.provider_id.as_deref());
        ids.any(|id| instance.has_provider_id(id)).then_some(instance)
    }

    fn link_order(&self, node: &NodeName) -> Option<Sequence> {
        let links = self.entries().filter(|entry| entry.host.link.as_ref() == Some(node));
        links.map(|entry| entry.link_order).min()
    }

    /// Whether its provider ID is the Node's, if both have one.
    fn provides(&self, node: Option<&Node>) -> Option<bool> {
        let wanted = node?.provider_id.as_ref()?;
        let ids = self.hosts().filter_map(|host| host.provider_id.as_ref());
        ids.map(|id| id.eq_ignore_ascii_case(wanted)).max()
    }

    fn add(&mut self, entry: &'a HostEntry) {
        if self.entries().all(|known| known != entry) {
            self.others.push(entry);
        }
    }
}

/// The hosts that bear a node's name or are linked to it.
pub(crate) struct Candidates<'a> {
    name: NodeName,
    node: Option<&'a Node>,
    spellings: Vec<Name>,
    evidence: &'a Evidence<'a>,
    pub live: Vec<HostGroup<'a>>,
    pub not_live: Vec<HostGroup<'a>>,
}

impl<'a> Candidates<'a> {
    pub fn of(evidence: &'a Evidence, name: &NodeName) -> Self {
        let (node, spellings) = (evidence.node(name), evidence.config.spellings(&name.to_name()));
        let (live, not_live) = Default::default();
        let mut found = Self { name: name.clone(), node, spellings, evidence, live, not_live };
        let all = found.spellings.iter().flat_map(|it| evidence.hosts_under(IndexKey::of(it)));
        let entries = all.filter(|it| found.bears(&it.host) || it.host.link.as_ref() == Some(name));
        // Live Machines come first, so that a declared host is grouped with a Machine's replacement and
        // not with the Machine that is being deleted.
        let rank = |it: &Host| (it.api.role() == Role::Declaration, it.state != HostState::Live);
        let mut groups: Vec<HostGroup> = Vec::new();
        for entry in entries.sorted_by_key(|entry| (rank(&entry.host), *entry)) {
            match groups.iter_mut().find(|group| group.includes(&entry.host)) {
                Some(group) => group.add(entry),
                None => groups.push(HostGroup::with_mirrors(evidence, entry)),
            }
        }
        (found.live, found.not_live) = groups.into_iter().partition(|it| it.not_live().is_none());
        found
    }

    fn bears(&self, host: &Host) -> bool {
        let config = self.evidence.config;
        let bears = |name| host.node_names.contains(name) || config.is_machine_name(host, name);
        self.spellings.iter().any(bears)
    }

    /// The live hosts that bear the node's name.
    pub fn bearers(&self) -> impl Iterator<Item = &HostGroup<'a>> {
        self.live.iter().filter(|group| self.is_borne_by(group))
    }

    pub fn is_borne_by(&self, group: &HostGroup) -> bool {
        group.hosts().any(|host| self.bears(host))
    }

    /// The live hosts whose link to the node counts. Provisioners link by fields that a node writes, so
    /// a node can get any host linked to it. If a host bears the node's name, only such hosts count.
    /// Among those left, the first to be linked counts. If several remain, we cannot tell which is right.
    fn linked(&self) -> Vec<&HostGroup<'a>> {
        let has_bearer = self.bearers().next().is_some();
        let linked = self.live.iter().filter(|group| group.link_order(&self.name).is_some());
        let mut linked = Vec::from_iter(linked.filter(|it| !has_bearer || self.is_borne_by(it)));
        // With the Node gone, the links cannot be ranked. Each of these hosts has had a node of this name.
        if has_bearer && self.node.is_none() {
            return linked;
        }
        // A link has no rank if it may have been to an earlier Node of this name. That is so if it is
        // older than this Node, or if it is from before our start and the provider IDs differ.
        let rank = |g: &HostGroup| {
            let at = g.link_order(&self.name);
            let at = at.filter(|at| *at >= self.evidence.node_order(&self.name))?;
            (at > Sequence::FIRST_LIST || g.provides(self.node) != Some(false)).then_some(at)
        };
        let first = linked.iter().filter_map(|group| rank(group)).min();
        linked.retain(|group| rank(group).is_none_or(|rank| Some(rank) == first));
        // A host that was made after the Node cannot be the one that it first ran on. And a Node's
        // provider ID can be set only once.
        let created = self.node.map(|node| node.created);
        narrow(&mut linked, |g| g.hosts().any(|h| h.created.is_some() && h.created <= created));
        narrow(&mut linked, |group| group.provides(self.node) == Some(true));
        // This comes last, so that a node cannot swap its own host for another by giving that one's ID.
        linked.retain(|group| group.provides(self.node) != Some(false));
        linked
    }

    /// The live host linked to the node, or else the only unlinked one that bears its name.
    pub fn live_host(&self) -> Result<Option<HostGroup<'a>>> {
        let mut hosts = self.linked();
        if hosts.is_empty() {
            hosts.extend(self.bearers().filter(|group| group.standing_link().is_none()));
        }
        self.only(&hosts)
    }

    /// The live host, if it bears the node's name or has its provider ID. A link alone is not enough.
    pub fn certain_host(&self) -> Option<HostGroup<'a>> {
        let host = self.live_host().ok()?;
        host.filter(|host| self.is_borne_by(host) || host.provides(self.node) == Some(true))
    }

    pub fn only(&self, hosts: &[&HostGroup<'a>]) -> Result<Option<HostGroup<'a>>> {
        if hosts.len() > 1 {
            let hosts = hosts.iter().map(|group| group.main.host.clone()).collect();
            return Err(Reason::AmbiguousHost { node: self.name.clone(), hosts });
        }
        Ok(hosts.first().copied().cloned())
    }

    /// The host that the Node is leaving, unless a live one has taken its place.
    pub fn departing_host(&self) -> Option<&HostGroup<'a>> {
        let mut linked = self.not_live.iter().filter(|g| g.link_order(&self.name).is_some());
        let own = linked.find(|group| group.provides(self.node) != Some(false));
        own.filter(|_| self.node.is_some() && self.live.is_empty())
    }

    /// A host that is not live and may be the node's: no live one is linked to the node.
    pub fn ended_host(&self) -> Option<&'a Arc<Host>> {
        let is_replaced = self.live.iter().any(|group| group.link_order(&self.name).is_some());
        self.not_live.first().filter(|_| !is_replaced)?.not_live()
    }
}

/// The Node that is called by one of these names, in any spelling.
pub(crate) fn node_bearing<'a>(evidence: &'a Evidence, names: &[Name]) -> Option<&'a Node> {
    let mut spellings = names.iter().flat_map(|name| evidence.config.spellings(name));
    spellings.find_map(|it| evidence.node_called(&it))
}

/// Says why no host bears the node's name, if one nearly does. It leads to no approval.
pub(super) fn near_host(evidence: &Evidence, node: &NodeName) -> Option<Reason> {
    let name = Some(node.to_name()).filter(|name| name.as_dns().is_some())?;
    let keys = [IndexKey::of_text(node.first_label()), IndexKey::of_node(node)];
    let hosts = keys.map(|key| evidence.hosts_under(key)).into_iter().flatten();
    hosts.map(|entry| &entry.host).filter(|host| host.state == HostState::Live).find_map(|host| {
        let is_only_called_so =
            &*host.name == node.as_str() && host.link.is_none() && !host.node_names.contains(&name);
        let domain = host.node_names.iter().find_map(|borne| domain_between(&name, borne));
        let (node, host) = (node.clone(), host.clone());
        match domain {
            Some(domain) => Some(Reason::NearHost { node, host, domain: domain.into() }),
            None => is_only_called_so.then_some(Reason::NearMachineName { node, host }),
        }
    })
}

/// The domain that one name has and the other, a single label, lacks.
pub(super) fn domain_between<'n>(a: &'n Name, b: &'n Name) -> Option<&'n str> {
    let (a, b) = (a.as_dns()?.as_str(), b.as_dns()?.as_str());
    let beyond = |long: &'n str, short| long.split_once('.').filter(|(first, _)| *first == short);
    beyond(a, b).or(beyond(b, a)).map(|(_, domain)| domain)
}

/// Keeps the hosts that pass the test, unless none does.
fn narrow(groups: &mut Vec<&HostGroup>, test: impl Fn(&HostGroup) -> bool) {
    if groups.iter().any(|group| test(group)) {
        groups.retain(|group| test(group));
    }
}

pub(super) fn is_mirror(a: &Host, b: &Host) -> bool {
    let differ = a.provider_id.as_ref().zip(b.provider_id.as_ref()).is_some_and(|(a, b)| a != b);
    let are_mirrored = [a, b].iter().all(|host| host.api.role() == Role::MirroredMachine);
    are_mirrored && a.api != b.api && a.name == b.name && !differ
}

fn is_same_host(a: &Host, b: &Host, config: &Config) -> bool {
    let share = |a: &[Name], b: &[Name]| a.iter().any(|it| b.contains(it) && !config.is_shared(it));
    if a.api == b.api {
        return a.namespace == b.namespace && a.name == b.name;
    }
    let (a, b) = if a.api.role() < b.api.role() { (a, b) } else { (b, a) };
    if b.api.role() == Role::Declaration {
        // A node that has got a Machine linked to it must not gain what was declared for another node.
        let is_its_node = |link| b.node_names.iter().any(|name| config.is_spelling_of(link, name));
        // A shared address alone is not enough, since a guest can report any address on its Machine.
        let is_linked = a.link.as_ref().is_some_and(|link| link.as_str() == &*b.name);
        return a.link.as_ref().is_none_or(is_its_node)
            && (a.name == b.name
                || share(&a.node_names, &b.node_names)
                || (is_linked && share(&a.addresses, &b.addresses)));
    }
    is_mirror(a, b)
        || (a.provider_id.is_some() && a.provider_id == b.provider_id)
        || (b.api.role() == Role::Server && share(&a.addresses, &b.addresses))
}
