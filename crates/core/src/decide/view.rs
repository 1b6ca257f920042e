//! The only way from a decision to the facts. It notes what was read, so that a change to any of it
//! wakes the request.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};

use crate::facts::{Answered, Answers, Facts, HostEntry, Topic};
use crate::model::{Lookup, Node, Source};
use crate::name::{Name, NodeName};
use crate::record::{Record, RecordError, ServingHistory};
use crate::settings::Policy;

/// What a verdict depends on, besides the policy and the state of the sources.
#[derive(Debug, Default)]
pub(crate) struct Reads {
    pub topics: Vec<Topic>,
    /// Look-ups to make now.
    pub wants: Vec<Lookup>,
    /// When time alone could change the verdict.
    pub recheck_at: Option<Timestamp>,
}

pub(crate) struct View<'a> {
    facts: &'a Facts,
    pub policy: &'a Policy,
    pub now: Timestamp,
    reads: Reads,
}

impl<'a> View<'a> {
    pub fn new(facts: &'a Facts, policy: &'a Policy, now: Timestamp) -> Self {
        Self { facts, policy, now, reads: Reads::default() }
    }

    pub fn into_reads(mut self) -> Reads {
        self.reads.topics.sort_unstable();
        self.reads.topics.dedup();
        self.reads.wants.sort_unstable();
        self.reads.wants.dedup();
        self.reads
    }

    pub fn started(&self) -> Timestamp {
        self.facts.started
    }

    pub fn recheck_at(&mut self, at: Timestamp) {
        if at > self.now && self.reads.recheck_at.is_none_or(|earlier| at < earlier) {
            self.reads.recheck_at = Some(at);
        }
    }

    /// Whether `start + length` lies ahead. If so, the verdict is looked at again then.
    pub fn is_within(&mut self, start: Timestamp, length: SignedDuration) -> bool {
        let end = start.checked_add(length).unwrap_or(Timestamp::MAX);
        self.recheck_at(end);
        self.now < end
    }

    pub fn is_listed(&self, source: &Source) -> bool {
        self.facts.is_listed(source)
    }

    pub fn is_skipped(&self, source: &Source) -> bool {
        self.facts.sources.get(source).is_some_and(|state| state.is_skipped())
    }

    /// The first source among `wanted` that is yet to be listed.
    pub fn unknown(&self, wanted: impl Fn(&Source) -> bool) -> Option<Source> {
        let mut sources = self.facts.sources.iter();
        sources.find(|(source, state)| state.is_unknown() && wanted(source)).map(|(s, _)| s.clone())
    }

    pub fn unknown_inventory(&self) -> Option<Source> {
        self.unknown(|source| matches!(source, Source::Inventory(_)))
    }

    /// Also one that is skipped.
    pub fn unlisted_inventory(&self) -> Option<Source> {
        let mut inventories =
            self.facts.sources.keys().filter(|s| matches!(s, Source::Inventory(_)));
        inventories.find(|source| !self.is_listed(source)).cloned()
    }

    pub fn is_service_name(&self, name: &Name) -> bool {
        let configured = &self.policy.serving.service_ranges;
        self.facts.is_service_name(name)
            || name.as_ip().is_some_and(|ip| configured.iter().any(|range| range.contains(&ip)))
    }

    pub fn is_api_server_name(&self, name: &Name) -> bool {
        self.facts.api_server_names().contains(name)
    }

    pub fn may_be_api_server_name(&self, name: &Name) -> bool {
        self.is_api_server_name(name) || self.unknown(|s| *s == Source::ApiServer).is_some()
    }

    pub fn has_kubelet_ca(&self) -> bool {
        self.facts.kubelet_ca().is_some()
    }

    pub fn node(&mut self, name: &NodeName) -> Option<&'a Node> {
        self.read(Topic::of_node(name));
        self.facts.node(name)
    }

    pub fn node_called(&mut self, name: &Name) -> Option<&'a Node> {
        self.read(Topic::of(name));
        match name {
            Name::Dns(name) => self.facts.nodes.get(name.as_str()),
            Name::Ip(address) => self.facts.nodes.get(&address.to_string()),
        }
    }

    pub fn nodes_listing(&mut self, name: &Name) -> &'a [NodeName] {
        self.read(Topic::of(name));
        self.facts.nodes.listing(name)
    }

    pub fn lists(&mut self, node: &NodeName, name: &Name) -> bool {
        self.nodes_listing(name).binary_search(node).is_ok()
    }

    pub fn hosts_mentioning(
        &mut self,
        topic: Topic,
    ) -> impl Iterator<Item = &'a HostEntry> + use<'a> {
        self.read(topic);
        self.facts.hosts.mentioning(topic)
    }

    pub fn egress_nodes(
        &mut self,
        address: IpAddr,
    ) -> impl Iterator<Item = &'a NodeName> + use<'a> {
        self.read(Topic::of(&address.into()));
        self.facts.egress.nodes_with(address)
    }

    pub fn record(&mut self, node: &NodeName) -> Option<&'a Record> {
        self.facts.record(self.node(node)?)
    }

    pub fn record_error(&mut self, node: &NodeName) -> Option<&'a RecordError> {
        self.read(Topic::of_node(node));
        self.facts.record_error(node)
    }

    /// Whether a serving certificate expired recently enough, or not at all, to count as history.
    pub fn counts(&mut self, serving: &ServingHistory) -> bool {
        self.is_within(serving.lifetime.not_after, self.policy.history.max_age)
    }

    /// The node that an approval has just given the name to, while that claim stands.
    pub fn claimant(&mut self, name: &Name) -> Option<&'a NodeName> {
        self.read(Topic::of(name));
        let claim = self.facts.claims.on(name, self.now)?;
        self.recheck_at(claim.until);
        (!claim.was_listed || self.lists(&claim.node, name)).then_some(&claim.node)
    }

    /// The answer to a look-up made at or after `since`. Asks if there is none, and again from
    /// time to time while the request is held.
    pub fn ask(&mut self, lookup: Lookup, since: Timestamp) -> Option<&'a Answered> {
        self.read(Answers::topic(&lookup));
        let answered = self.facts.answers.get(&lookup).filter(|answered| answered.at >= since);
        match answered.map(Answered::retry_at) {
            Some(retry_at) if self.now < retry_at => self.recheck_at(retry_at),
            _ => self.reads.wants.push(lookup),
        }
        answered
    }

    /// As [`Self::ask`], for an answer that is to count as evidence and so must be recent too.
    pub fn ask_recent(
        &mut self,
        lookup: Lookup,
        since: Timestamp,
        max_age: SignedDuration,
    ) -> Option<&'a Answered> {
        self.ask(lookup, since.max(self.now.checked_sub(max_age).unwrap_or(since)))
    }

    fn read(&mut self, topic: Topic) {
        self.reads.topics.push(topic);
    }
}
