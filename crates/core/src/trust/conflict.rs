//! Whether a name is someone else's: a Service's, which no witness outweighs, or another host's or
//! node's, so that a weak witness must yield.

use std::cmp::min_by_key;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use node_approver_types::{DnsName, Lifetime, Name, NodeName};

use super::hosts::HostGroup;
use super::{Evidence, history, silence};
use crate::facts::{CLAIM_LIFETIME, Claim, IndexKey};
use crate::model::HostState::Live;
use crate::model::Role;
use crate::reason::Objection::{EgressOfNode, NameOfNode, OnAnotherHost, UsedByNode};
use crate::{Host, Node, Objection, Provides, Source};

/// A name that a node asks for.
pub(super) struct Conflict<'a> {
    pub evidence: &'a Evidence<'a>,
    pub node: &'a NodeName,
    pub name: &'a Name,
}

impl Conflict<'_> {
    /// No witness outweighs another Node of this name.
    pub fn node_called_so(&self) -> Option<Objection> {
        let mut spellings = self.evidence.config.spellings(self.name);
        if self.evidence.config.is_spelling_of(self.node, self.name) {
            spellings.truncate(1);
        }
        let mut called = spellings.iter().filter_map(|it| self.evidence.node_called(it));
        let other = called.find(|other| other.name != *self.node)?;
        Some(NameOfNode(other.name.clone()))
    }

    /// Who else has the name, if anyone does. `own` is the node's host.
    pub fn rival(&self, own: Option<&HostGroup>) -> Option<Objection> {
        if self.evidence.config.is_shared(self.name) {
            return None;
        }
        let strong = self.another_host(own).or_else(|| {
            let mut assigned = self.evidence.egress_nodes(self.name.as_ip()?);
            assigned.find(|other| *other != self.node).cloned().map(EgressOfNode)
        });
        strong.or_else(|| self.another_node())
    }

    /// Even a Machine yields to another node that lists the name, has a certificate for it and is
    /// heartbeating. A cloud that reuses an address has ended the instance that had it.
    pub fn live_holder(&self) -> Option<Objection> {
        let Self { evidence, node, name } = *self;
        if evidence.config.is_shared(name) || *name == node.to_name() || self.is_held_by(node) {
            return None;
        }
        let claims = evidence.claims(name).iter().filter(|claim| self.stands(claim));
        let claimants = Vec::from_iter(claims.map(|claim| &claim.node));
        let is_heartbeating = |it: &Node| silence::check(it, evidence).is_none();
        let mut others = evidence.nodes_recording(name).iter().chain(claimants.iter().copied());
        let holder = others.find(|other| {
            *other != node
                && evidence.lists(other, name)
                && (claimants.contains(other) || self.is_held_by(other))
                && evidence.node(other).is_some_and(is_heartbeating)
        });
        holder.cloned().map(UsedByNode)
    }

    /// Holds an address that two declared hosts have. A file with such an address does not load, but
    /// the API server cannot refuse two DeclaredHosts for it.
    pub fn declared_twice(&self, host: &Host) -> Option<Objection> {
        let is_declared = |it: &Host| it.api.role() == Role::Declaration && it.state == Live;
        if !is_declared(host) || self.evidence.config.is_shared(self.name) {
            return None;
        }
        let hosts = self.evidence.hosts_under(IndexKey::of(self.name)).map(|entry| &entry.host);
        let all =
            Vec::from_iter(hosts.filter(|it| is_declared(it) && it.addresses.contains(self.name)));
        let other = *all.iter().find(|other| other.name != host.name)?;
        let has_object = all.iter().any(|it| it.declaration.is_some());
        has_object.then(|| OnAnotherHost(other.clone()))
    }

    fn another_host(&self, own: Option<&HostGroup>) -> Option<Objection> {
        let config = self.evidence.config;
        let is_anothers = |it: &Host| it.state == Live && !own.is_some_and(|own| own.includes(it));
        config.spellings(self.name).iter().find_map(|name| {
            let mut hosts = self.evidence.hosts_under(IndexKey::of(name)).map(|entry| &entry.host);
            let other = hosts.find(|it| config.host_has(it, name) && is_anothers(it))?;
            Some(OnAnotherHost(other.clone()))
        })
    }

    fn another_node(&self) -> Option<Objection> {
        let Self { evidence, node, name } = *self;
        // No other node can have this node's own name, so none may block it by listing it.
        if *name == node.to_name() {
            return None;
        }
        let mut is_holder = self.is_held_by(node);
        for claim in evidence.claims(name).iter().filter(|claim| self.stands(claim)) {
            if claim.node != *node {
                return Some(UsedByNode(claim.node.clone()));
            }
            is_holder = true;
        }
        // If the name is the node's own with one of the `domains` added or taken off, only a node for
        // which it is that too can dispute it.
        let is_own = evidence.config.is_spelling_of(node, name);
        let is_rival =
            |it: &&NodeName| *it != node && (!is_own || evidence.config.is_spelling_of(it, name));
        let contested = |other: &NodeName| Objection::Contested { with: other.clone() };
        let listers = evidence.nodes_listing(name);
        if is_holder {
            // A rival both lists the name and has it on record. Either list may hold every node of the
            // cluster, so go through the shorter.
            let fewer = min_by_key(listers, evidence.nodes_recording(name), |nodes| nodes.len());
            let mut rivals = fewer.iter().filter(is_rival).filter(|it| evidence.lists(it, name));
            return rivals.find(|it| self.is_held_by(it)).map(contested);
        }
        match (listers.iter().find(is_rival), evidence.lists(node, name)) {
            (Some(other), true) if !self.is_held_by(other) => Some(contested(other)),
            (Some(other), _) => Some(UsedByNode(other.clone())),
            // Only this node lists the address. It has moved here, even if another still has a certificate for it.
            (None, true) => None,
            (None, false) => {
                let is_valid = |it: Lifetime| evidence.is_before(it.not_after);
                let mut recorded = evidence.nodes_recording(name).iter().filter(is_rival);
                let holder = recorded.find(|other| self.certified(other).is_some_and(is_valid));
                holder.cloned().map(UsedByNode)
            }
        }
    }

    /// An approval reserves its names until the certificate is on record.
    fn stands(&self, claim: &Claim) -> bool {
        let node = self.evidence.node(&claim.node);
        let is_its_node = match &claim.node_uid {
            Some(uid) if node.is_none_or(|node| node.uid != *uid) => return false,
            Some(_) => true,
            None => node.is_some_and(|node| node.created <= claim.made),
        };
        if claim.was_listed && !self.evidence.lists(&claim.node, self.name) {
            return false;
        }
        let is_unissued = claim.request.as_ref().is_some_and(|it| self.evidence.is_unissued(it));
        (is_its_node && is_unissued) || self.evidence.is_within(claim.made, CLAIM_LIFETIME)
    }

    /// Whether the node's last certificate has the name. An expired one counts while it is history.
    fn is_held_by(&self, node: &NodeName) -> bool {
        self.certified(node).is_some_and(|it| history::counts(self.evidence, node, it))
    }

    fn certified(&self, node: &NodeName) -> Option<Lifetime> {
        let serving = self.evidence.record(node)?.serving.as_ref()?;
        serving.grant(self.name).map(|_| serving.lifetime)
    }
}

const API_SERVICE_NAMES: [&str; 4] =
    ["kubernetes", "kubernetes.default", "openshift", "openshift.default"];
const API_SERVICE_PREFIX: &str = "kubernetes.default.svc.";
const DEFAULT_CLUSTER_DOMAIN: &str = "cluster.local";

/// Why the name is a Service's. Fails if a source that could show that is yet to be listed.
pub(super) fn service_name(evidence: &Evidence, name: &Name) -> Result<Option<Objection>, Source> {
    let (objection, needed): (_, &[_]) = match name {
        Name::Ip(address) => (service_address(evidence, address.ip()), &[Provides::ServiceRanges]),
        Name::Dns(name) if is_service_dns_name(evidence, name) => (Some(Objection::Protected), &[]),
        // The API server's certificate tells the cluster's domain.
        Name::Dns(name) if [".svc.", ".pod."].iter().any(|zone| name.as_str().contains(zone)) => {
            (None, &[Provides::ApiServerNames])
        }
        Name::Dns(_) => (None, &[]),
    };
    if objection.is_some() { Ok(objection) } else { evidence.check_known(needed).map(|()| None) }
}

fn service_address(evidence: &Evidence, address: IpAddr) -> Option<Objection> {
    let mut all = evidence.service_ranges().chain(&evidence.config.serving.service_ranges);
    let ranges = all.clone().filter(|range| range.contains(&address));
    let range = *ranges.max_by_key(|range| range.prefix_len())?;
    // The `kubernetes` Service counts as a range of one address. If it cannot be read, take the first
    // address of each range, which is where Kubernetes puts it.
    let is_api_service = range == address.into()
        || (!evidence.is_listed(&Source::KubernetesService)
            && all.any(|range| first_address(range) == address));
    if is_api_service {
        return Some(Objection::Protected);
    }
    let is_the_nodes = evidence.config.serving.node_ranges.iter().any(|own| own.contains(&address));
    (!is_the_nodes).then_some(Objection::InServiceRange(range))
}

fn first_address(range: &IpNet) -> IpAddr {
    match range.network() {
        IpAddr::V4(network) => Ipv4Addr::from_bits(network.to_bits() | 1).into(),
        IpAddr::V6(network) => Ipv6Addr::from_bits(network.to_bits() | 1).into(),
    }
}

fn is_service_dns_name(evidence: &Evidence, name: &DnsName) -> bool {
    let text = name.as_str();
    let api_names = evidence.api_server_names().iter().filter_map(Name::as_dns);
    let domains = api_names.filter_map(|name| name.as_str().strip_prefix(API_SERVICE_PREFIX));
    let mut stems = domains.chain([DEFAULT_CLUSTER_DOMAIN]).filter_map(|domain| name.below(domain));
    API_SERVICE_NAMES.contains(&text)
        || text.starts_with(API_SERVICE_PREFIX)
        || text.ends_with(".svc")
        || stems.any(|stem| stem.ends_with(".svc") || stem.ends_with(".pod"))
}
