//! What an issued certificate adds to its node's record.

use jiff::{SignedDuration, Timestamp};
use node_approver_types::certificate::{BACKDATING, Certificate, Lifetime, NODE_USER_PREFIX};
use node_approver_types::key::KeyId;
use node_approver_types::name::{Name, NodeName};

use super::serving::Serving;
use super::{Evidence, quarantine};
use crate::approval::Grounds;
use crate::facts::{IndexKey, ServingOrigin};
use crate::model::{Csr, Kind, Node};
use crate::record::{ClientKey, Grant, Record, RecordedName, ServingHistory};

/// A node gets its first client certificate before it can create its Node.
pub(crate) const REGISTRATION_TIME: SignedDuration = SignedDuration::from_hours(1);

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
    key: Option<KeyId>,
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
        let is_bootstrap = csr.username.strip_prefix(NODE_USER_PREFIX) != Some(node.as_str());
        (kind == Kind::Client || !is_bootstrap).then(|| Self {
            kind,
            asked: csr.created,
            resource_version: Some(csr.resource_version.parse().unwrap_or_default()),
            request: Some(IndexKey::of_text(&csr.name)),
            key: (kind == Kind::Client).then(|| KeyId::of_certificate(der)).flatten(),
            is_bootstrap,
            grounds: Grounds::of(&csr.state),
            ..Self::in_handshake(seen)
        })
    }

    pub fn in_handshake(seen: &Certificate) -> Self {
        Self {
            kind: Kind::Serving,
            lifetime: seen.lifetime(),
            asked: seen.not_before.checked_add(BACKDATING).unwrap_or(seen.not_before),
            resource_version: None,
            request: None,
            key: None,
            is_bootstrap: false,
            names: seen.names.clone(),
            grounds: None,
        }
    }

    pub fn serving_origin(&self) -> Option<ServingOrigin> {
        let resource_version = self.resource_version.unwrap_or_default();
        (self.kind == Kind::Serving)
            .then_some(ServingOrigin { resource_version, request: self.request })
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

    /// The node's record with this certificate in it, unless that has a newer one. `version` is
    /// the resource version that its serving certificate came from.
    pub fn record(&self, node: &Node, version: u64, evidence: &mut Evidence) -> Option<Record> {
        let mut record = evidence
            .record(&node.name)
            .cloned()
            .unwrap_or_else(|| Record::empty(node.name.clone(), node.uid.clone()));
        let earlier = record.serving.as_ref();
        match self.kind {
            _ if !self.belongs_to(node) => return None,
            Kind::Client => record.client = record.client.max(Some(self.lifetime)),
            _ if earlier.is_some_and(|e| (e.lifetime.not_before, Some(version)) > self.rank()) => {
                return None;
            }
            Kind::Serving => record.serving = Some(self.history(&node.name, earlier, evidence)),
        }

        let new = self.key.map(|key| ClientKey { key, asked: self.asked, lifetime: self.lifetime });
        record.add_client_keys(new);
        Some(record)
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
                (None, None) => before.or_else(|| today.present_grant(evidence, name)),
                // Someone else approved it, and that grant lasts, except for an egress address, which can move.
                (None, Some(_)) => (before.filter(|_| is_same_certificate))
                    .or_else(|| today.present_grant(evidence, name))
                    .filter(|grant| *grant == Grant::Egress),
            };
            RecordedName { name: name.clone(), witness: witness.unwrap_or(Grant::Observed) }
        });
        ServingHistory { lifetime: self.lifetime, names: names.collect() }
    }
}
