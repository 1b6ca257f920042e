//! Finds the host that a node runs on.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::view::View;
use crate::facts::{HostEntry, Topic};
use crate::model::{Host, HostApi, HostState};
use crate::name::{Name, NodeName};
use crate::reason::Reason;
use crate::settings::Policy;

/// All the objects that describe one host.
#[derive(Debug, Clone)]
pub(crate) struct HostGroup<'a> {
    first: &'a HostEntry,
    others: SmallVec<[&'a HostEntry; 1]>,
    policy: &'a Policy,
}

impl<'a> HostGroup<'a> {
    pub fn entries(&self) -> impl Iterator<Item = &'a HostEntry> + Clone {
        std::iter::once(self.first).chain(self.others.iter().copied())
    }

    pub fn hosts(&self) -> impl Iterator<Item = &'a Arc<Host>> + Clone {
        self.entries().map(|entry| &entry.host)
    }

    /// The object to name in messages.
    pub fn main(&self) -> &'a Arc<Host> {
        &self.first.host
    }

    /// The object that is being deleted or has failed, if one is.
    pub fn not_live(&self) -> Option<&'a Arc<Host>> {
        self.hosts().find(|host| host.state != HostState::Live)
    }

    pub fn includes(&self, other: &Host) -> bool {
        self.hosts().any(|host| is_same_host(host, other, self.policy))
    }

    pub fn links(&self) -> impl Iterator<Item = &'a NodeName> {
        self.hosts().filter_map(|host| host.link.as_ref())
    }

    fn is_linked_to(&self, node: &NodeName) -> bool {
        self.links().any(|link| link == node)
    }

    fn add(&mut self, entry: &'a HostEntry) {
        if self.entries().all(|known| known != entry) {
            self.others.push(entry);
        }
    }
}

/// The hosts that bear a node's name or are linked to it.
pub(crate) struct Candidates<'a> {
    node: NodeName,
    spellings: SmallVec<[Name; 2]>,
    match_machine_name: bool,
    pub live: SmallVec<[HostGroup<'a>; 1]>,
    pub not_live: Vec<HostGroup<'a>>,
}

impl<'a> Candidates<'a> {
    pub fn of(view: &mut View<'a>, node: &NodeName) -> Self {
        let mut found = Self {
            node: node.clone(),
            spellings: view.policy.spellings(&node.to_name()),
            match_machine_name: view.policy.client.match_machine_name,
            live: SmallVec::new(),
            not_live: Vec::new(),
        };
        let mut entries: SmallVec<[&HostEntry; 2]> = SmallVec::new();
        for spelling in &found.spellings {
            let mentions = view.hosts_mentioning(Topic::of(spelling));
            entries.extend(mentions.filter(|entry| {
                found.bears(&entry.host) || entry.host.link.as_ref() == Some(node)
            }));
        }
        // Live Machines first: a declaration belongs with the replacement, not with its predecessor.
        entries.sort_by_key(|e| {
            (e.host.api == HostApi::Declared, e.host.state != HostState::Live, *e)
        });
        let mut groups: SmallVec<[HostGroup; 1]> = SmallVec::new();
        for entry in entries {
            match groups.iter_mut().find(|group| group.includes(&entry.host)) {
                Some(group) => group.add(entry),
                None => groups.push(with_mirrors(view, entry)),
            }
        }
        for group in groups {
            match group.not_live() {
                None => found.live.push(group),
                Some(_) => found.not_live.push(group),
            }
        }
        found
    }

    fn bears(&self, host: &Host) -> bool {
        let is_called = |name: &Name| name.as_dns().is_some_and(|n| n.as_str() == &*host.name);
        self.spellings.iter().any(|name| {
            host.node_names.contains(name) || (self.match_machine_name && is_called(name))
        })
    }

    pub fn is_borne_by(&self, group: &HostGroup) -> bool {
        group.hosts().any(|host| self.bears(host))
    }

    /// The live hosts whose link to the node stands. More than one means that it cannot be told
    /// which was first.
    fn linked(&self, view: &mut View<'a>) -> SmallVec<[&HostGroup<'a>; 1]> {
        let has_bearer = self.live.iter().any(|group| self.is_borne_by(group));
        let mut linked: SmallVec<[&HostGroup; 1]> = (self.live.iter())
            .filter(|g| g.is_linked_to(&self.node) && (!has_bearer || self.is_borne_by(g)))
            .collect();
        if linked.len() > 1 {
            let order = |group: &HostGroup| {
                let links = group.entries().filter(|e| e.host.link.as_ref() == Some(&self.node));
                links.map(|entry| entry.link_order).min()
            };
            let first = linked.iter().filter_map(|group| order(group)).min();
            linked.retain(|group| order(group) == first);
            // Links that were there at the start: a host made after the Node was not its first,
            // and a provider ID is set only once.
            if let Some(node) = view.node(&self.node) {
                narrow(&mut linked, |host| host.created.is_some_and(|at| at <= node.created));
                narrow(&mut linked, |h| {
                    h.provider_id.is_some() && h.provider_id == node.provider_id
                });
            }
        }
        linked
    }

    /// The live host linked to the node, or else the only unlinked one that bears its name.
    pub fn serving_host(&self, view: &mut View<'a>) -> Result<Option<HostGroup<'a>>, Reason> {
        let mut hosts = self.linked(view);
        if hosts.is_empty() {
            hosts = (self.live.iter())
                .filter(|group| self.is_borne_by(group) && standing_link(view, group).is_none())
                .collect();
        }
        self.only(&hosts)
    }

    pub fn only(&self, hosts: &[&HostGroup<'a>]) -> Result<Option<HostGroup<'a>>, Reason> {
        match hosts {
            [] => Ok(None),
            [only] => Ok(Some((*only).clone())),
            several => Err(Reason::AmbiguousHost {
                node: self.node.clone(),
                hosts: several.iter().map(|group| group.main().clone()).collect(),
            }),
        }
    }

    /// The host that the node is leaving, unless a live one has taken its place.
    pub fn departing_host(&self) -> Option<&HostGroup<'a>> {
        let linked = self.not_live.iter().find(|group| group.is_linked_to(&self.node));
        linked.filter(|_| self.live.is_empty())
    }

    /// A host that is not live and may be the node's: no live one is linked to the node.
    pub fn departing_or_failed_host(&self) -> Option<&HostGroup<'a>> {
        let is_replaced = self.live.iter().any(|group| group.is_linked_to(&self.node));
        self.not_live.first().filter(|_| !is_replaced)
    }
}

/// The Node that a live host is linked to, unless that link is to be ignored.
pub(crate) fn standing_link<'a>(
    view: &mut View<'a>,
    group: &HostGroup<'a>,
) -> Option<&'a NodeName> {
    group.links().find(|link| {
        let rivals = Candidates::of(view, link);
        rivals.linked(view).iter().any(|rival| rival.includes(group.main()))
    })
}

/// Whether the name is among the host's addresses, or under `matchMachineName` its own.
pub(crate) fn has_name(view: &View, host: &Host, name: &Name) -> bool {
    let is_called = name.as_dns().is_some_and(|name| name.as_str() == &*host.name);
    host.addresses.contains(name) || (view.policy.client.match_machine_name && is_called)
}

/// Says why no host bears the name, if one nearly does.
pub(crate) fn near_host(view: &mut View, node: &NodeName) -> Option<Reason> {
    let name = node.to_name();
    let is_only_called_so = |host: &Host| {
        &*host.name == node.as_str() && host.link.is_none() && !host.node_names.contains(&name)
    };
    let stem = Topic::of_text(name.as_dns()?.first_label());
    let mentions = view.hosts_mentioning(stem).chain(view.hosts_mentioning(Topic::of(&name)));
    mentions.map(|entry| &entry.host).filter(|host| host.state == HostState::Live).find_map(
        |host| {
            let (node, shown) = (node.clone(), host.clone());
            match host.node_names.iter().find_map(|borne| domain_between(&name, borne)) {
                Some(domain) => Some(Reason::NearHost { node, host: shown, domain: domain.into() }),
                None if is_only_called_so(host) => {
                    Some(Reason::NearMachineName { node, host: shown })
                }
                None => None,
            }
        },
    )
}

/// The domain that one name has and the other, a single label, lacks.
pub(crate) fn domain_between<'n>(a: &'n Name, b: &'n Name) -> Option<&'n str> {
    let (a, b) = (a.as_dns()?.as_str(), b.as_dns()?.as_str());
    [(a, b), (b, a)].into_iter().find_map(|(long, short)| {
        long.split_once('.').filter(|(first, _)| *first == short).map(|(_, domain)| domain)
    })
}

/// A mirror may lag behind, and so not mention the node at all.
fn with_mirrors<'a>(view: &mut View<'a>, first: &'a HostEntry) -> HostGroup<'a> {
    let mut group = HostGroup { first, others: smallvec![], policy: view.policy };
    for entry in view.hosts_mentioning(Topic::of_text(&first.host.name)) {
        if is_mirror(&first.host, &entry.host) {
            group.add(entry);
        }
    }
    group
}

/// Keeps the hosts that pass the test, unless none does.
fn narrow(groups: &mut SmallVec<[&HostGroup; 1]>, test: impl Fn(&Host) -> bool) {
    if groups.iter().any(|group| group.hosts().any(|host| test(host))) {
        groups.retain(|group| group.hosts().any(|host| test(host)));
    }
}

/// One Machine, which OpenShift shows in its own API and in Cluster API under the same name.
pub(crate) fn is_mirror(a: &Host, b: &Host) -> bool {
    let differ = a.provider_id.as_ref().zip(b.provider_id.as_ref()).is_some_and(|(a, b)| a != b);
    let apis = (a.api.min(b.api), a.api.max(b.api));
    apis == (HostApi::OpenShift, HostApi::ClusterApi) && a.name == b.name && !differ
}

fn is_same_host(a: &Host, b: &Host, policy: &Policy) -> bool {
    let share = |a: &[Name], b: &[Name]| {
        a.iter().any(|name| b.contains(name) && !policy.serving.shared_addresses.contains(name))
    };
    if a.api == b.api {
        return a.namespace == b.namespace && a.name == b.name;
    }
    let (a, b) = if a.api < b.api { (a, b) } else { (b, a) };
    if b.api == HostApi::Declared {
        // Whoever has drawn a Machine's link must not get what was declared for another node.
        let is_its_node = |link: &NodeName| {
            policy.spellings(&link.to_name()).iter().any(|name| b.node_names.contains(name))
        };
        if !a.link.as_ref().is_none_or(is_its_node) {
            return false;
        }
        // An address alone would not do: a guest may report any.
        let is_linked = a.link.as_ref().is_some_and(|link| link.as_str() == &*b.name);
        return a.name == b.name
            || share(&a.node_names, &b.node_names)
            || (is_linked && share(&a.addresses, &b.addresses));
    }
    is_mirror(a, b)
        || (a.provider_id.is_some() && a.provider_id == b.provider_id)
        // A Machine on bare metal copies its addresses from the BareMetalHost.
        || (b.api == HostApi::BareMetalHost && share(&a.addresses, &b.addresses))
}
