//! Turns issued certificates into records.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use crate::certificate::{Certificate, NODE_USER_PREFIX};
use crate::decide::present_grants;
use crate::facts::{Facts, Touched};
use crate::model::{APPROVAL_REASON, Csr, CsrState, Kind, Node, Source};
use crate::name::{Name, NodeName};
use crate::record::{Grant, Lifetime, Record, RecordedName, ServingHistory};
use crate::settings::Policy;
use crate::verdict::grants_in;

/// A node gets its first client certificate before it can create its Node.
const REGISTRATION_TIME: SignedDuration = SignedDuration::from_hours(1);
/// Bounds the memory that issued requests for unknown nodes can take.
const MAX_WAITING: usize = 20_000;

/// A certificate seen in an issued request or in a handshake.
#[derive(Debug)]
pub(super) struct Sighting {
    kind: Kind,
    lifetime: Lifetime,
    /// Each with its grant, if we approved it.
    names: Vec<(Name, Option<Grant>)>,
    origin: Origin,
}

#[derive(Debug, Clone, Copy)]
enum Origin {
    Request { created: Timestamp, resource_version: u64, is_from_node: bool },
    Handshake,
}

impl Sighting {
    /// `None` if someone other than the node asked for a serving certificate in its name.
    pub fn in_request(
        csr: &Csr,
        kind: Kind,
        node: &NodeName,
        certificate: Certificate,
    ) -> Option<Self> {
        let is_from_node = csr.username.strip_prefix(NODE_USER_PREFIX) == Some(node.as_str());
        let grants = match &csr.state {
            CsrState::Approved { reason, message, .. } if reason == APPROVAL_REASON => {
                grants_in(message)
            }
            _ => None,
        };
        // A name that our own message does not account for gets the grant that promises least.
        let grant_of =
            |name: &Name| Some(grants.as_ref()?.get(name).copied().unwrap_or(Grant::Rule));
        (is_from_node || kind == Kind::Client).then(|| Self {
            kind,
            lifetime: certificate.lifetime(),
            names: certificate
                .names
                .into_iter()
                .map(|name| (name.clone(), grant_of(&name)))
                .collect(),
            origin: Origin::Request {
                created: csr.created,
                resource_version: csr.resource_version.parse().unwrap_or_default(),
                is_from_node,
            },
        })
    }

    pub fn in_handshake(certificate: &Certificate) -> Self {
        Self {
            kind: Kind::Serving,
            lifetime: certificate.lifetime(),
            names: certificate.names.iter().map(|name| (name.clone(), None)).collect(),
            origin: Origin::Handshake,
        }
    }

    /// Later certificates compare greater. Of one certificate, its request tells more than a
    /// handshake.
    fn rank(&self) -> (Timestamp, Option<u64>) {
        match self.origin {
            Origin::Request { resource_version, .. } => {
                (self.lifetime.not_before, Some(resource_version))
            }
            Origin::Handshake => (self.lifetime.not_before, None),
        }
    }

    /// A request older than the Node was its predecessor's.
    fn belongs_to(&self, node: &Node) -> bool {
        match self.origin {
            Origin::Handshake => true,
            Origin::Request { created, is_from_node: true, .. } => created >= node.created,
            Origin::Request { created, .. } => {
                node.created.duration_since(created) <= REGISTRATION_TIME
            }
        }
    }
}

/// Sightings that wait for their Node, or for the sources that say on what ground a name stands.
#[derive(Debug, Default)]
pub(super) struct History {
    waiting: HashMap<(NodeName, Kind), Sighting>,
}

impl History {
    pub fn note(&mut self, node: NodeName, sighting: Sighting) {
        let key = (node, sighting.kind);
        let is_better = match self.waiting.get(&key) {
            Some(earlier) => earlier.rank() < sighting.rank(),
            None => self.waiting.len() < MAX_WAITING,
        };
        if is_better {
            self.waiting.insert(key, sighting);
        }
    }

    pub fn waiting_nodes(&self) -> Vec<NodeName> {
        self.waiting.keys().map(|(node, _)| node.clone()).collect()
    }

    pub fn waiting_clients(&self) -> impl Iterator<Item = (&NodeName, Lifetime)> {
        let clients = self.waiting.iter().filter(|((_, kind), _)| *kind == Kind::Client);
        clients.map(|((node, _), sighting)| (node, sighting.lifetime))
    }

    /// Moves what waits for this node into its record, if the time has come.
    pub fn learn(
        &mut self,
        name: &NodeName,
        facts: &mut Facts,
        policy: &Policy,
        now: Timestamp,
        touched: &mut Touched,
    ) {
        if self.waiting.is_empty() {
            return;
        }
        for kind in Kind::BOTH {
            if !can_learn(facts, kind) {
                continue;
            }
            let Some(node) = facts.node(name) else { return };
            let sighting = self.waiting.remove(&(name.clone(), kind));
            if let Some(sighting) = sighting.filter(|sighting| sighting.belongs_to(node))
                && let Some((record, version)) = updated_record(sighting, node, facts, policy, now)
            {
                facts.records.learn(record, version, touched);
            }
        }
    }

    /// Drops the sightings whose Node can no longer come.
    pub fn prune(&mut self, facts: &Facts, now: Timestamp) {
        if can_learn(facts, Kind::Serving) {
            self.waiting.retain(|_, sighting| match sighting.origin {
                Origin::Request { created, .. } => now.duration_since(created) <= REGISTRATION_TIME,
                Origin::Handshake => false,
            });
        }
    }
}

fn can_learn(facts: &Facts, kind: Kind) -> bool {
    let matters = |source: &Source| match source {
        Source::Nodes | Source::Records => true,
        Source::HostSubnets | Source::EgressIps => kind == Kind::Serving,
        _ => false,
    };
    !facts.sources.iter().any(|(source, state)| matters(source) && state.is_unknown())
}

/// The record with the sighting in it and its serving version, unless it has a newer certificate.
fn updated_record(
    sighting: Sighting,
    node: &Node,
    facts: &Facts,
    policy: &Policy,
    now: Timestamp,
) -> Option<(Record, u64)> {
    let mut record = facts.record(node).cloned().unwrap_or_else(|| Record {
        node: node.name.clone(),
        node_uid: node.uid.clone(),
        serving: None,
        client: None,
    });
    let version = facts.records.serving_version(&node.name);
    if sighting.kind == Kind::Client {
        record.client = record.client.max(Some(sighting.lifetime));
        return Some((record, version));
    }
    let earlier = record.serving.take();
    let rank = sighting.rank();
    if earlier.as_ref().is_some_and(|earlier| (earlier.lifetime.not_before, Some(version)) >= rank)
    {
        return None;
    }
    // History that no longer counts has nothing to hand on.
    let earlier =
        earlier.filter(|e| now.duration_since(e.lifetime.not_after) < policy.history.max_age);
    let names: Vec<Name> = sighting.names.iter().map(|(name, _)| name.clone()).collect();
    let is_same_certificate = earlier.as_ref().is_some_and(|e| e.lifetime == sighting.lifetime);
    let present = present_grants(facts, policy, &node.name, &names, now);
    let names = sighting.names.into_iter().zip(present).map(|((name, approved_on), present)| {
        let before = earlier.as_ref().and_then(|earlier| earlier.grant(&name));
        let witness = match (approved_on, sighting.origin) {
            // "Only by" a grant that ends: what history had before, it keeps.
            (Some(grant), _) if grant.is_lasting() => grant,
            (Some(grant), _) => {
                // A handshake may have shown this very certificate first, without its grounds.
                let is_guess = |before: Grant| is_same_certificate && before == Grant::Observed;
                before.filter(|before| before.is_lasting() && !is_guess(*before)).unwrap_or(grant)
            }
            // We may have approved it ourselves, so it gains nothing by being seen.
            (None, Origin::Handshake) => before.or(present).unwrap_or(Grant::Observed),
            // Someone else's approval stands by itself. But egress addresses move.
            (None, Origin::Request { .. }) => {
                let known = before.filter(|_| is_same_certificate).or(present);
                known.filter(|grant| *grant == Grant::Egress).unwrap_or(Grant::Observed)
            }
        };
        RecordedName { name, witness }
    });
    record.serving = Some(ServingHistory { lifetime: sighting.lifetime, names: names.collect() });
    Some((record, rank.1.unwrap_or_default()))
}
