//! What an issued certificate adds to its node's record.

use jiff::{SignedDuration, Timestamp};
use node_approver_types::{Certificate, Fingerprint, KeyId, Lifetime, Name};

use super::requester::REGISTRATION_TIME;
use super::serving::Serving;
use super::{Evidence, history, lineage};
use crate::approval::Grounds;
use crate::facts::{IndexKey, ServingOrigin, memory};
use crate::record::{ClientKey, Grant, MOST_KEYS, Record, RecordedName, ServingHistory};
use crate::{Csr, CsrState, Kind, Node};

/// How far the clocks of a cluster's API servers may differ.
const SERVERS_SKEW: SignedDuration = SignedDuration::from_secs(5);

/// A node's certificate, seen in an issued request or in a handshake.
#[derive(Debug, Clone)]
pub(crate) struct Issued {
    pub kind: Kind,
    pub lifetime: Lifetime,
    /// When it was asked for, or failing that issued.
    pub asked: Timestamp,
    names: Vec<Name>,
    /// We saw it while there was no Node.
    pub came_before_node: bool,
    request: InRequest,
    /// About what it takes.
    pub bytes: usize,
}

/// What only its request shows. The default stands for a handshake.
#[derive(Debug, Clone, Default)]
struct InRequest {
    origin: Option<ServingOrigin>,
    /// Of a client certificate: its key, and its own hash.
    client: Option<(KeyId, Fingerprint)>,
    /// Of the certificate that the request was made with.
    credential: Option<Fingerprint>,
    approved: Timestamp,
    is_bootstrap: bool,
    /// `None` unless we approved it.
    grounds: Option<Grounds>,
}

impl Issued {
    /// `None` if someone other than the node asked for a serving certificate in its name.
    pub fn in_request(csr: &Csr, kind: Kind, seen: &Certificate, der: &[u8]) -> Option<Self> {
        let is_bootstrap = !csr.is_from(&seen.node()?);
        let CsrState::Approved { at, ref message, .. } = csr.state else { return None };
        let resource_version = csr.resource_version.parse().unwrap_or_default();
        let key = (kind == Kind::Client).then(|| KeyId::of_certificate(der)).flatten();
        let request = Some(IndexKey::of_text(&csr.name));
        let request = InRequest {
            origin: Some(ServingOrigin { resource_version, request }),
            client: key.map(|key| (key, Fingerprint::of(der))),
            credential: csr.credential.filter(|_| !is_bootstrap),
            // The approver's clock may have dated the condition, and the signer's the certificate.
            approved: at.min(seen.lifetime().issued()).max(csr.created),
            is_bootstrap,
            grounds: Grounds::of(&csr.state),
        };
        let mut issued = Self { kind, asked: csr.created, request, ..Self::in_handshake(seen) };
        issued.bytes += issued.request.grounds.as_ref().map_or(0, |_| 2 * message.len());
        (kind == Kind::Client || !is_bootstrap).then_some(issued)
    }

    pub fn in_handshake(seen: &Certificate) -> Self {
        let (kind, lifetime, names) = (Kind::Serving, seen.lifetime(), seen.names.clone());
        let (asked, request) = (lifetime.issued(), InRequest::default());
        let bytes = 500 + memory::of_names(&names);
        Self { kind, lifetime, asked, names, came_before_node: false, request, bytes }
    }

    /// Of a client certificate.
    pub fn key(&self) -> Option<KeyId> {
        self.request.client.map(|(key, _)| key)
    }

    /// Later certificates compare greater. If one certificate is seen twice, its request outranks a
    /// handshake, since only the request shows the grounds.
    pub fn rank(&self) -> (Timestamp, Option<u64>) {
        (self.lifetime.not_before, self.request.origin.map(|it| it.resource_version))
    }

    /// A certificate from before the Node was made belongs to an earlier Node of that name.
    fn belongs_to(&self, node: &Node) -> bool {
        let lead = if self.request.is_bootstrap { REGISTRATION_TIME } else { SignedDuration::ZERO };
        let approved_for = self.request.grounds.as_ref().and_then(|it| it.node_uid.as_ref());
        node.created.duration_since(self.asked) <= lead
            && approved_for.is_none_or(|uid| *uid == node.uid)
    }

    /// The node's record with this certificate in it, and the request that its serving certificate
    /// now comes from. `version` is the resource version of the one before.
    pub fn record(
        &self,
        node: &Node,
        version: u64,
        evidence: &Evidence,
    ) -> Option<(Record, Option<ServingOrigin>)> {
        if !self.belongs_to(node) {
            return None;
        }
        let mut record = lineage::record_of(node, evidence);
        let expiry = record.last_expiry(self.kind).max(Some(self.lifetime.not_after));
        let earlier = record.serving.as_ref();
        let is_last_serving = self.kind == Kind::Serving
            && earlier.is_none_or(|it| (it.lifetime.not_before, Some(version)) <= self.rank());
        if is_last_serving {
            record.serving = Some(self.history(&record, evidence));
        }
        if let Some(used) = self.request.credential {
            lineage::note_use(&mut record, used, self.asked, evidence);
        }
        self.add_client_key(&mut record, node, evidence);
        record.note_expiry(self.kind, expiry);
        lineage::note_host(&mut record, false, evidence);
        Some((record, is_last_serving.then(|| self.request.origin.unwrap_or_default())))
    }

    fn add_client_key(&self, record: &mut Record, node: &Node, evidence: &Evidence) {
        let &Self { asked, lifetime, ref request, .. } = self;
        let Some((key, hash)) = request.client else { return };
        let (certificate, parent) = (Some(hash), request.credential);
        let (origin, in_use, inherited) = Default::default();
        let key =
            ClientKey { key, asked, lifetime, origin, certificate, parent, in_use, inherited };
        // Each list shows the requests again, also those that the record has had to drop.
        let first = record.client_keys.first().filter(|_| record.client_keys.len() == MOST_KEYS);
        let is_dropped = first.is_some_and(|it| asked <= it.asked && lifetime <= it.lifetime);
        if record.knows(&key) || is_dropped {
            return;
        }
        if !request.is_bootstrap {
            return lineage::add_renewal(record, key, node, evidence);
        }
        // What we saw for ourselves outweighs a small difference between two stamps.
        let at = request.approved;
        let is_skewed = self.came_before_node && at.duration_since(node.created) <= SERVERS_SKEW;
        let approved = if is_skewed { at.min(node.created) } else { at };
        lineage::add_bootstrap(record, key, (approved, request.grounds.as_ref()), node, evidence);
    }

    fn history(&self, record: &Record, evidence: &Evidence) -> ServingHistory {
        let (node, earlier) = (&record.node, record.serving.as_ref());
        // Grants carry over only from a certificate that still counts as history.
        let earlier = earlier.filter(|it| history::counts(evidence, node, it.lifetime));
        let InRequest { grounds, origin, .. } = &self.request;
        let is_same_certificate = earlier.is_some_and(|e| e.lifetime == self.lifetime);
        let today = Serving::new(evidence, node, &self.names);
        let overruled = today.host.is_some().then_some(Grant::Overruled);
        let names = self.names.iter().map(|name| {
            let before = earlier.and_then(|earlier| earlier.grant(name));
            // If our own approval names no witness for a name, it gets the weakest grant.
            let ours = grounds.as_ref().map(|it| *it.witnesses.get(name).unwrap_or(&Grant::Rule));
            let lasting = before.filter(|it| it.is_lasting());
            let from_same = before.filter(|_| is_same_certificate);
            let present = || today.present_grant(name);
            let witness = match (ours, origin) {
                (Some(grant), _) if grant.is_lasting() => ours,
                // A lasting grant from an earlier certificate is kept. An observed one from this same
                // certificate is not: a handshake showed it before we knew its grounds.
                (Some(_), _) => lasting.filter(|_| from_same != Some(Grant::Observed)).or(ours),
                // It was seen in a handshake. We may have approved it under a rule, so being seen must
                // not make its grant last.
                (None, None) => before.or_else(present).or(overruled.filter(|_| earlier.is_some())),
                // Someone else approved it. If the node has a host, that adds nothing to its history.
                (None, Some(_)) if today.host.is_some() => lasting.or_else(present).or(overruled),
                // Otherwise their word lasts, except for an egress address, which can move.
                (None, Some(_)) => from_same.or_else(present).filter(|it| *it == Grant::Egress),
            };
            RecordedName { name: name.clone(), witness: witness.unwrap_or(Grant::Observed) }
        });
        ServingHistory { lifetime: self.lifetime, names: names.collect() }
    }
}
