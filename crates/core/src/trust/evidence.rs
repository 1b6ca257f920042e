//! The only way from a decision to the facts. It notes what was read, so that a change to any of it
//! wakes the request.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use educe::Educe;
use jiff::{SignedDuration, Timestamp};
use node_approver_proof::token::KeySet;
use node_approver_proof::{
    Cache, Challenge, ClientCertificate, Context, Proof, ProofError, Unverified,
};
use node_approver_types::{KeyId, Name, NodeName};

use crate::facts::{Admitted, Answered, Claim, ClusterWide, HostEntry, IndexKey, Sequence};
use crate::record::{ClientKey, Record};
use crate::{
    Answer, BoundToken, Config, Facts, Host, Issuer, Lookup, MissingProof, Node, Object, Provides,
    Reason, Request, Rule, RuleNumber, WrongIdentity,
};

/// A key that an issuer has withdrawn counts for no longer than this.
const ISSUER_KEYS_LIFETIME: SignedDuration = SignedDuration::from_mins(10);
/// An older answer says nothing against a token: its keys may just have lapsed.
const ANSWER_LIFETIME: SignedDuration = SignedDuration::from_mins(1);

/// An error is why the request is held.
pub(crate) type Result<T, E = Reason> = std::result::Result<T, E>;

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

/// What concerns every request is read through `Deref`, and needs no note.
#[derive(Educe)]
#[educe(Deref)]
pub(crate) struct Evidence<'a> {
    facts: &'a Facts,
    #[educe(Deref)]
    cluster: &'a ClusterWide,
    pub config: &'a Config,
    pub operator: &'a Operator,
    pub now: Timestamp,
    /// When this process first saw the request, or else `now`. Earlier look-ups do not count for it.
    pub received: Timestamp,
    pub reads: RefCell<Reads>,
    /// Of the request that is being decided.
    pub proof_cache: RefCell<Cache>,
}

impl<'a> Evidence<'a> {
    pub fn of(facts: &'a Facts, config: &'a Config, operator: &'a Operator, at: Timestamp) -> Self {
        let (reads, proof_cache) = Default::default();
        Self { facts, cluster: facts, config, operator, now: at, received: at, reads, proof_cache }
    }

    /// Whether the time lies ahead. If so, the verdict is looked at again then.
    pub fn is_before(&self, at: Timestamp) -> bool {
        let recheck_at = &mut self.reads.borrow_mut().recheck_at;
        if self.now < at && recheck_at.is_none_or(|earlier| at < earlier) {
            *recheck_at = Some(at);
        }
        self.now < at
    }

    pub fn is_within(&self, start: Timestamp, length: SignedDuration) -> bool {
        self.is_before(start.checked_add(length).unwrap_or(Timestamp::MAX))
    }

    /// The rules that match the node, in their order.
    pub fn rules_for(&self, node: &NodeName) -> Vec<(RuleNumber, &Rule)> {
        let (all, places) = (&self.config.serving.rules, self.rules.candidates(node));
        let numbered = places.into_iter().filter_map(|place| Some((place + 1, all.get(place)?)));
        numbered.filter(|(_, rule)| rule.nodes.matches(node)).collect()
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.read(IndexKey::of_node(name)).node(name)
    }

    /// When the Node was first seen.
    pub fn node_order(&self, name: &NodeName) -> Sequence {
        let entry = self.read(IndexKey::of_node(name)).nodes.get(name.as_str());
        entry.map_or(Sequence::FIRST_LIST, |entry| entry.1)
    }

    pub fn node_called(&self, name: &Name) -> Option<&Node> {
        let nodes = &self.read(IndexKey::of(name)).nodes;
        let entry = match name {
            Name::Dns(name) => nodes.get(name.as_str()),
            Name::Ip(address) => nodes.get(address.ip().to_string().as_str()),
        };
        entry.map(|(node, _)| &**node)
    }

    pub fn nodes_listing(&self, name: &Name) -> &[NodeName] {
        self.read(IndexKey::of(name)).nodes_listing(name)
    }

    pub fn lists(&self, node: &NodeName, name: &Name) -> bool {
        self.nodes_listing(name).binary_search(node).is_ok()
    }

    pub fn hosts_under(&self, key: IndexKey) -> impl Iterator<Item = &HostEntry> {
        self.read(key).hosts.mentions.get(key).iter().map(Arc::as_ref)
    }

    pub fn egress_nodes(&self, ip: IpAddr) -> impl Iterator<Item = &NodeName> {
        let key = IndexKey::of(&ip.into());
        let assignments = self.read(key).assignments.mentioning(key).flat_map(Object::egress);
        assignments.filter(move |it| it.address.to_canonical() == ip).map(|it| &it.node)
    }

    /// The record of this very Node, and not of a predecessor.
    pub fn record(&self, node: &NodeName) -> Option<&Record> {
        self.facts.record(self.node(node)?)
    }

    /// The latest record in this name, which may be a deleted Node's.
    pub fn last_record(&self, node: &NodeName) -> Option<&Record> {
        self.read(IndexKey::of_node(node)).records.of(node).next()
    }

    /// The latest bootstrap request that was approved in this name.
    pub fn admitted(&self, node: &NodeName) -> Option<&Admitted> {
        self.read(IndexKey::of_node(node)).decided.admissions.get(node)
    }

    /// Fails if the stored record in this name cannot be read.
    pub fn check_record(&self, node: &NodeName) -> Result<()> {
        let error = self.read(IndexKey::of_node(node)).record_error(node).cloned();
        error.map_or(Ok(()), |error| Err(Reason::RecordUnusable { node: node.clone(), error }))
    }

    /// A superset of the nodes whose last serving certificate has the name.
    pub fn nodes_recording(&self, name: &Name) -> &[NodeName] {
        self.read(IndexKey::of(name)).records.mentions.get(IndexKey::of(name))
    }

    /// In the order in which the node asked for them.
    pub fn client_keys(&self, node: &NodeName) -> &[ClientKey] {
        self.record(node).map_or(&[], |record| &record.client_keys)
    }

    /// Whether the record of another node may have the client key.
    pub fn is_anothers_key(&self, key: KeyId, node: &NodeName) -> bool {
        let under = IndexKey::of_key(key);
        self.read(under).records.mentions.get(under).iter().any(|other| other != node)
    }

    pub fn tokens_of(&self, requester: &str) -> impl Iterator<Item = &BoundToken> {
        let key = IndexKey::of_text(requester);
        self.read(key).assignments.mentioning(key).filter_map(move |object| match object {
            Object::Token(token) if *token.requester == *requester => Some(&**token),
            _ => None,
        })
    }

    pub fn claims(&self, name: &Name) -> &[Claim] {
        self.read(IndexKey::of(name)).decided.claims.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether the request is approved and waits for the signer.
    pub fn is_unissued(&self, request: &str) -> bool {
        self.read(IndexKey::of_text(request)).backlog.tracked.contains_key(request)
    }

    /// The latest answer to a look-up, without asking for one.
    pub fn answered(&self, lookup: &Lookup) -> Option<&Answered> {
        self.read(IndexKey::of_lookup(lookup)).answers.0.get(lookup)
    }

    /// The answer to a look-up made at or after `since`. Asks if there is none, and again from
    /// time to time while the request is held.
    pub fn ask(&self, lookup: Lookup, since: Timestamp) -> Option<&Answered> {
        let answered = self.answered(&lookup).filter(|answered| answered.at >= since);
        if !answered.is_some_and(|answered| self.is_before(answered.retry_at())) {
            self.reads.borrow_mut().wants.push(lookup);
        }
        answered
    }

    /// The time from which an answer counts, if it must be from `since` on and at most `max_age` old.
    pub fn recent(&self, since: Timestamp, max_age: SignedDuration) -> Timestamp {
        since.max(self.now.checked_sub(max_age).unwrap_or(since))
    }

    /// `Ok` means that the identity which the proof names made this very request, for this cluster.
    pub fn verify(&self, proof: &Proof) -> Result<()> {
        let verification = proof.verify(&mut Verifying(self, &mut self.proof_cache.borrow_mut()));
        match verification {
            Ok(()) => Ok(()),
            Err(Unverified::NeedsClusterCas) => {
                self.check_known(&[Provides::ApiServerNames, Provides::KubeletCa])?;
                Err(ProofError::OtherCluster.into())
            }
            Err(Unverified::NeedsIssuerKeys { url, since }) => self.ask_keys(url, since),
            Err(Unverified::NeedsAnswer(key)) => Err(MissingProof::Answer(key).into()),
            Err(Unverified::Invalid(error)) => Err(error.into()),
        }
    }

    /// All requests share one look-up for each issuer, and its pauses. So no number of unknown keys
    /// makes us fetch more often.
    fn ask_keys(&self, url: String, since: Timestamp) -> Result<()> {
        let lookup = Lookup::IssuerKeys(self.issuer(&url)?.clone());
        let answered = self.ask(lookup, self.recent(Timestamp::MIN, ANSWER_LIFETIME));
        let cause = match answered.map(|it| (&it.answer, it.at >= since)) {
            Some((Answer::IssuerKeys { keys: Err(cause), .. }, _)) => Some(cause.clone()),
            Some((_, true)) => return Err(WrongIdentity::UnknownKey(url).into()),
            _ => None,
        };
        Err(MissingProof::IssuerKeys { url, cause }.into())
    }

    pub fn issuer(&self, url: &str) -> Result<&Arc<Issuer>> {
        self.config.issuer(url).ok_or_else(|| WrongIdentity::UnknownIssuer(url.to_owned()).into())
    }

    /// Whether the client CA has issued the certificate. `None` if we do not have that CA.
    pub fn is_issued(&self, certificate: &ClientCertificate) -> Option<bool> {
        Some(certificate.is_issued_by(self.client_ca()?, &mut self.proof_cache.borrow_mut()))
    }

    fn read(&self, key: IndexKey) -> &Facts {
        self.reads.borrow_mut().keys.push(key);
        self.facts
    }
}

/// What a verifier sees of the evidence.
struct Verifying<'a>(&'a Evidence<'a>, &'a mut Cache);

impl Context for Verifying<'_> {
    fn cluster_cas(&self) -> &[KeyId] {
        &self.0.identity
    }

    fn challenge(&mut self, request: &str) -> Option<Arc<Challenge>> {
        self.0.read(IndexKey::of_text(request)).decided.challenges.get(request).cloned()
    }

    fn issuer_keys(&mut self, url: &str) -> Option<KeySet> {
        let lookup = Lookup::IssuerKeys(self.0.config.issuer(url)?.clone());
        let (keys, fetched) = self.0.answered(&lookup)?.keys.as_deref()?;
        self.0.is_within(*fetched, ISSUER_KEYS_LIFETIME).then(|| keys.clone())
    }

    fn cache(&mut self) -> &mut Cache {
        self.1
    }
}
