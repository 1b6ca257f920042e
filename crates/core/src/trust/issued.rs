//! What an issued certificate adds to its node's record.

use jiff::{SignedDuration, Timestamp};
use node_approver_types::certificate::{Certificate, Lifetime};
use node_approver_types::key::{Fingerprint, KeyId};
use node_approver_types::name::{Name, NodeName};

use super::permission::REGISTRATION_TIME;
use super::serving::Serving;
use super::{Evidence, lineage, quarantine, succession};
use crate::approval::Grounds;
use crate::facts::{IndexKey, ServingOrigin, memory};
use crate::model::{Csr, CsrState, Kind, Node};
use crate::record::{ClientKey, Grant, MOST_KEYS, Origin, Record, RecordedName, ServingHistory};

/// How far the clocks of a cluster's API servers may differ.
const SERVERS_SKEW: SignedDuration = SignedDuration::from_secs(5);

/// A node's certificate, seen in an issued request or in a handshake.
#[derive(Debug, Clone)]
pub(crate) struct Issued {
    pub kind: Kind,
    pub lifetime: Lifetime,
    /// When it was asked for, or failing that issued.
    pub asked: Timestamp,
    /// Of its request. It orders certificates issued within one second. `None` for a handshake.
    resource_version: Option<u64>,
    /// The name of its request.
    request: Option<IndexKey>,
    /// Of a client certificate.
    pub key: Option<KeyId>,
    certificate: Option<Fingerprint>,
    /// Of the certificate that its request was made with.
    credential: Option<Fingerprint>,
    approved: Timestamp,
    /// We saw it while there was no Node.
    pub came_before_node: bool,
    is_bootstrap: bool,
    names: Vec<Name>,
    /// `None` unless we approved it.
    grounds: Option<Grounds>,
}

impl Issued {
    /// `None` if someone other than the node asked for a serving certificate in its name.
    pub fn in_request(
        csr: &Csr,
        kind: Kind,
        node: &NodeName,
        seen: &Certificate,
        der: &[u8],
    ) -> Option<Self> {
        let is_bootstrap = !csr.is_from(node);
        let CsrState::Approved { at, .. } = csr.state else { return None };
        (kind == Kind::Client || !is_bootstrap).then(|| Self {
            kind,
            asked: csr.created,
            resource_version: Some(csr.resource_version.parse().unwrap_or_default()),
            request: Some(IndexKey::of_text(&csr.name)),
            key: (kind == Kind::Client).then(|| KeyId::of_certificate(der)).flatten(),
            certificate: Some(Fingerprint::of(der)),
            credential: csr.credential.filter(|_| !is_bootstrap),
            // The approver's clock may have dated the condition, and the signer's the certificate.
            approved: at.min(seen.lifetime().issued()).max(csr.created),
            is_bootstrap,
            grounds: Grounds::of(&csr.state),
            ..Self::in_handshake(seen)
        })
    }

    pub fn in_handshake(seen: &Certificate) -> Self {
        Self {
            kind: Kind::Serving,
            lifetime: seen.lifetime(),
            asked: seen.lifetime().issued(),
            resource_version: None,
            request: None,
            key: None,
            certificate: None,
            credential: None,
            approved: seen.lifetime().issued(),
            came_before_node: false,
            is_bootstrap: false,
            names: seen.names.clone(),
            grounds: None,
        }
    }

    pub fn bytes(&self) -> usize {
        500 + memory::of_names(&self.names) + self.grounds.as_ref().map_or(0, memory::of_texts)
    }

    /// Later certificates compare greater. If one certificate is seen twice, its request outranks a
    /// handshake, since only the request shows the grounds.
    pub fn rank(&self) -> (Timestamp, Option<u64>) {
        (self.lifetime.not_before, self.resource_version)
    }

    /// A certificate from before the Node was made belongs to an earlier Node of that name.
    fn belongs_to(&self, node: &Node) -> bool {
        let lead = if self.is_bootstrap { REGISTRATION_TIME } else { SignedDuration::ZERO };
        let approved_for = self.grounds.as_ref().and_then(|grounds| grounds.node_uid.as_ref());
        node.created.duration_since(self.asked) <= lead
            && approved_for.is_none_or(|uid| *uid == node.uid)
    }

    /// The node's record with this certificate in it, and the request that its serving certificate
    /// now comes from. `version` is the resource version of the one before.
    pub fn record(
        &self,
        node: &Node,
        version: u64,
        evidence: &mut Evidence,
    ) -> Option<(Record, Option<ServingOrigin>)> {
        if !self.belongs_to(node) {
            return None;
        }
        let mut record = succession::record_of(node, evidence);
        let expiry = record.last_expiry(self.kind).max(Some(self.lifetime.not_after));
        let earlier = record.serving.as_ref();
        let is_last_serving = self.kind == Kind::Serving
            && earlier.is_none_or(|it| (it.lifetime.not_before, Some(version)) <= self.rank());
        if is_last_serving {
            record.serving = Some(self.history(&node.name, earlier, evidence));
        }
        if let Some(used) = self.credential {
            lineage::note_use(&mut record, used, self.asked, evidence);
        }
        if let Some(key) = self.key {
            self.add_client_key(&mut record, key, node, evidence);
        }
        record.note_expiry(self.kind, expiry);
        succession::note_host(&mut record, false, evidence);
        let resource_version = self.resource_version.unwrap_or_default();
        Some((
            record,
            is_last_serving.then_some(ServingOrigin { resource_version, request: self.request }),
        ))
    }

    fn add_client_key(
        &self,
        record: &mut Record,
        key: KeyId,
        node: &Node,
        evidence: &mut Evidence,
    ) {
        let &Self { asked, lifetime, certificate, credential: parent, .. } = self;
        let origin = Origin::FirstSeen;
        let key = ClientKey {
            key,
            asked,
            lifetime,
            origin,
            certificate,
            parent,
            in_use: false,
            inherited: false,
        };
        // Each list shows the requests again, also those that the record has had to drop.
        let is_dropped = record.client_keys.len() == MOST_KEYS
            && record
                .client_keys
                .first()
                .is_some_and(|first| asked <= first.asked && lifetime <= first.lifetime);
        if record.knows(&key) || is_dropped {
            return;
        }
        // What we saw for ourselves outweighs a small difference between two stamps.
        let is_skewed =
            self.came_before_node && self.approved.duration_since(node.created) <= SERVERS_SKEW;
        let approved = if is_skewed { self.approved.min(node.created) } else { self.approved };
        match self.is_bootstrap {
            true => lineage::add_bootstrap(
                record,
                key,
                (approved, self.grounds.as_ref()),
                node,
                evidence,
            ),
            false => lineage::add_renewal(record, key, node, evidence),
        }
    }

    fn history(
        &self,
        node: &NodeName,
        earlier: Option<&ServingHistory>,
        evidence: &mut Evidence,
    ) -> ServingHistory {
        // Grants carry over only from a certificate that still counts as history.
        let max_age = evidence.config.history.max_age;
        let earlier = earlier.filter(|e| evidence.is_within(e.lifetime.not_after, max_age));
        let earlier = earlier.filter(|e| !quarantine::is_void(node, e.lifetime, evidence));
        let is_same_certificate = earlier.is_some_and(|e| e.lifetime == self.lifetime);
        let today = Serving::new(evidence, node, &self.names, evidence.now);
        let names = self.names.iter().map(|name| {
            let before = earlier.and_then(|earlier| earlier.grant(name));
            // If our own approval names no witness for a name, it gets the weakest grant.
            let ours =
                self.grounds.as_ref().map(|g| *g.witnesses.get(name).unwrap_or(&Grant::Rule));
            let witness = match (ours, self.resource_version) {
                (Some(grant), _) if grant.is_lasting() => Some(grant),
                // A lasting grant from an earlier certificate is kept. An observed one from this same
                // certificate is not: a handshake showed it before we knew its grounds.
                (Some(grant), _) => {
                    let is_guess = is_same_certificate && before == Some(Grant::Observed);
                    before.filter(|before| before.is_lasting() && !is_guess).or(Some(grant))
                }
                // It was seen in a handshake. We may have approved it under a rule, so being seen must
                // not make its grant last.
                (None, None) => (before.or_else(|| today.present_grant(evidence, name)))
                    .or((today.has_host() && earlier.is_some()).then_some(Grant::Overruled)),
                // Someone else approved it. If the node has a host, that adds nothing to its history.
                (None, Some(_)) if today.has_host() => (before.filter(|it| it.is_lasting()))
                    .or_else(|| today.present_grant(evidence, name))
                    .or(Some(Grant::Overruled)),
                // Otherwise their word lasts, except for an egress address, which can move.
                (None, Some(_)) => (before.filter(|_| is_same_certificate))
                    .or_else(|| today.present_grant(evidence, name))
                    .filter(|grant| *grant == Grant::Egress),
            };
            RecordedName { name: name.clone(), witness: witness.unwrap_or(Grant::Observed) }
        });
        ServingHistory { lifetime: self.lifetime, names: names.collect() }
    }
}
