//! The only way from a decision to the facts. It notes what was read, so that a change to any of it
//! wakes the request.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use educe::Educe;
use jiff::{SignedDuration, Timestamp};
use node_approver_proof::token::KeySet;
use node_approver_proof::{Cache, Challenge, Context};
use node_approver_types::key::KeyId;
use node_approver_types::name::{Name, NodeName};

use crate::config::{Config, Rule};
use crate::facts::{Admitted, Answered, Claim, ClusterWide, Facts, HostEntry, IndexKey, Sequence};
use crate::model::{BoundToken, Host, Lookup, Node, Object};
use crate::reason::{Reason, RuleNumber};
use crate::record::{ClientKey, Record};
use crate::request::Request;

/// A key that an issuer has withdrawn counts for no longer than this.
const ISSUER_KEYS_LIFETIME: SignedDuration = SignedDuration::from_mins(10);

/// Evidence from the operator. It never comes from a file or the cluster, and the controller has none.
#[derive(Debug, Clone, Default)]
pub struct Operator {
    /// A person is running a command. A command recovers nothing automatically.
    pub is_present: bool,
    /// Their user name, which goes on each approval.
    pub person: Option<String>,
    /// Approve only for these nodes. `None`: for all.
    pub only_nodes: Option<BTreeSet<NodeName>>,
    /// Decide client requests, also where the configuration leaves them to others.
    pub admits_clients: bool,
    /// They count as declared hosts.
    pub hosts: Vec<Arc<Host>>,
    /// These may get one client certificate though their Node exists, unless it is heartbeating.
    pub locked_out: BTreeSet<NodeName>,
    /// The person is a weak witness for these.
    pub names: BTreeMap<NodeName, BTreeSet<Name>>,
}

impl Operator {
    pub fn covers(&self, request: &Request) -> bool {
        let is_named = |only: &BTreeSet<_>| request.node.as_ref().is_some_and(|n| only.contains(n));
        self.only_nodes.as_ref().is_none_or(is_named)
    }
}

/// What a verdict depends on, besides the configuration and the state of the sources.
#[derive(Debug, Default)]
pub(crate) struct Reads {
    pub keys: Vec<IndexKey>,
    /// Look-ups to make now.
    pub wants: Vec<Lookup>,
    /// When time alone could change the verdict.
    pub recheck_at: Option<Timestamp>,
}

/// What concerns every request is read through `cluster`, and so needs no note.
#[derive(Educe)]
#[educe(Deref)]
pub(crate) struct Evidence<'a> {
    facts: &'a Facts,
    #[educe(Deref)]
    pub cluster: &'a ClusterWide,
    pub config: &'a Config,
    pub operator: &'a Operator,
    pub now: Timestamp,
    pub reads: Reads,
    /// Of the request that is being decided.
    pub proof_cache: Cache,
}

impl<'a> Evidence<'a> {
    pub fn new(
        facts: &'a Facts,
        config: &'a Config,
        operator: &'a Operator,
        now: Timestamp,
    ) -> Self {
        let (reads, proof_cache) = Default::default();
        Self { facts, cluster: facts, config, operator, now, reads, proof_cache }
    }

    /// Whether the time lies ahead. If so, the verdict is looked at again then.
    pub fn is_before(&mut self, at: Timestamp) -> bool {
        if self.now < at && self.reads.recheck_at.is_none_or(|earlier| at < earlier) {
            self.reads.recheck_at = Some(at);
        }
        self.now < at
    }

    pub fn is_within(&mut self, start: Timestamp, length: SignedDuration) -> bool {
        self.is_before(start.checked_add(length).unwrap_or(Timestamp::MAX))
    }

    /// The rules that match the node, in their order.
    pub fn rules_for(&self, node: &NodeName) -> Vec<(RuleNumber, &'a Rule)> {
        let (all, places) = (&self.config.serving.rules, self.rules.candidates(node));
        let numbered = places.into_iter().filter_map(|place| Some((place + 1, all.get(place)?)));
        numbered.filter(|(_, rule)| rule.nodes.matches(node)).collect()
    }

    pub fn node(&mut self, name: &NodeName) -> Option<&'a Node> {
        self.read(IndexKey::of_node(name)).node(name)
    }

    /// When the Node was first seen.
    pub fn node_order(&mut self, name: &NodeName) -> Sequence {
        let entry = self.read(IndexKey::of_node(name)).nodes.by_name.get(name.as_str());
        entry.map_or(Sequence::FIRST_LIST, |entry| entry.1)
    }

    pub fn node_called(&mut self, name: &Name) -> Option<&'a Node> {
        let nodes = &self.read(IndexKey::of(name)).nodes;
        match name {
            Name::Dns(name) => nodes.get(name.as_str()),
            Name::Ip(address) => nodes.get(&address.ip().to_string()),
        }
    }

    pub fn nodes_listing(&mut self, name: &Name) -> &'a [NodeName] {
        self.read(IndexKey::of(name)).nodes.listing(name)
    }

    pub fn lists(&mut self, node: &NodeName, name: &Name) -> bool {
        self.nodes_listing(name).binary_search(node).is_ok()
    }

    pub fn hosts_under(&mut self, key: IndexKey) -> impl Iterator<Item = &'a HostEntry> + use<'a> {
        self.read(key).hosts.mentions.get(key).iter().map(Arc::as_ref)
    }

    /// A superset of the hosts that have a name with the same first label as the node's.
    pub fn hosts_near(&mut self, node: &NodeName) -> impl Iterator<Item = &'a Arc<Host>> + use<'a> {
        let keys = [IndexKey::of_text(node.first_label()), IndexKey::of_node(node)];
        let hosts = node.to_name().as_dns().map(|_| keys.map(|key| self.hosts_under(key)));
        hosts.into_iter().flatten().flatten().map(|entry| &entry.host)
    }

    pub fn egress_nodes(&mut self, ip: IpAddr) -> impl Iterator<Item = &'a NodeName> + use<'a> {
        let key = IndexKey::of(&ip.into());
        let assignments = self.read(key).assignments.mentioning(key).flat_map(|it| match it {
            Object::Egress(all) => all.as_slice(),
            _ => &[],
        });
        assignments.filter(move |it| it.address.to_canonical() == ip).map(|it| &it.node)
    }

    /// The record of this very Node, and not of a predecessor.
    pub fn record(&mut self, node: &NodeName) -> Option<&'a Record> {
        self.facts.record(self.node(node)?)
    }

    /// The latest record in this name, which may be a deleted Node's.
    pub fn last_record(&mut self, node: &NodeName) -> Option<&'a Record> {
        self.read(IndexKey::of_node(node)).records.of(node).next()
    }

    /// The latest bootstrap request that was approved in this name.
    pub fn admitted(&mut self, node: &NodeName) -> Option<&'a Admitted> {
        self.read(IndexKey::of_node(node)).admissions.0.get(node)
    }

    /// Fails if the stored record in this name cannot be read.
    pub fn check_record(&mut self, node: &NodeName) -> Result<(), Reason> {
        let error = self.read(IndexKey::of_node(node)).record_error(node).cloned();
        error.map_or(Ok(()), |error| Err(Reason::RecordUnusable { node: node.clone(), error }))
    }

    /// A superset of the nodes whose last serving certificate has the name.
    pub fn nodes_recording(&mut self, name: &Name) -> &'a [NodeName] {
        self.read(IndexKey::of(name)).records.mentions.get(IndexKey::of(name))
    }

    /// In the order in which the node asked for them.
    pub fn client_keys(&mut self, node: &NodeName) -> &'a [ClientKey] {
        self.record(node).map_or(&[], |record| &record.client_keys)
    }

    /// Whether the record of another node may have the client key.
    pub fn is_anothers_key(&mut self, key: KeyId, node: &NodeName) -> bool {
        let under = IndexKey::of_key(key);
        self.read(under).records.mentions.get(under).iter().any(|other| other != node)
    }

    pub fn tokens_of(&mut self, requester: &str) -> Vec<&'a BoundToken> {
        let key = IndexKey::of_text(requester);
        let tokens = self.read(key).assignments.mentioning(key).filter_map(|object| match object {
            Object::Token(token) if *token.requester == *requester => Some(&**token),
            _ => None,
        });
        tokens.collect()
    }

    pub fn claims(&mut self, name: &Name) -> &'a [Claim] {
        self.read(IndexKey::of(name)).claims.on(name)
    }

    /// Whether the request is approved and waits for the signer.
    pub fn is_unissued(&mut self, request: &str) -> bool {
        self.read(IndexKey::of_text(request)).backlog.tracked.contains_key(request)
    }

    /// The latest answer to a look-up, without asking for one.
    pub fn answered(&mut self, lookup: &Lookup) -> Option<&'a Answered> {
        self.read(IndexKey::of_lookup(lookup)).answers.0.get(lookup)
    }

    /// The answer to a look-up made at or after `since`. Asks if there is none, and again from
    /// time to time while the request is held.
    pub fn ask(&mut self, lookup: Lookup, since: Timestamp) -> Option<&'a Answered> {
        let answered = self.answered(&lookup).filter(|answered| answered.at >= since);
        if !answered.is_some_and(|answered| self.is_before(answered.retry_at())) {
            self.reads.wants.push(lookup);
        }
        answered
    }

    /// The time from which an answer counts, if it must be from `since` on and at most `max_age` old.
    pub fn recent(&self, since: Timestamp, max_age: SignedDuration) -> Timestamp {
        since.max(self.now.checked_sub(max_age).unwrap_or(since))
    }

    fn read(&mut self, key: IndexKey) -> &'a Facts {
        self.reads.keys.push(key);
        self.facts
    }
}

impl Context for Evidence<'_> {
    fn cluster_cas(&self) -> &[KeyId] {
        &self.facts.cluster.identity
    }

    fn challenge(&mut self, request: &str) -> Option<Arc<Challenge>> {
        self.read(IndexKey::of_text(request)).challenges.0.get(request).cloned()
    }

    fn issuer_keys(&mut self, url: &str) -> Option<KeySet> {
        let lookup = Lookup::IssuerKeys(self.config.issuer(url)?.clone());
        let (keys, fetched) = self.answered(&lookup)?.keys.as_deref()?;
        self.is_within(*fetched, ISSUER_KEYS_LIFETIME).then(|| keys.clone())
    }

    fn cache(&mut self) -> &mut Cache {
        &mut self.proof_cache
    }
}
