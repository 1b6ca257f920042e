//! A serving request: each name needs a witness of its own.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::conflict::{another_nodes_name, rival_claim};
use super::hosting::{Candidates, HostGroup, domain_between, has_name, near_host};
use super::rules::Rules;
use super::view::View;
use crate::model::{Answer, Host, HostApi, Lookup, Source};
use crate::name::{Name, NodeName};
use crate::reason::{Objection, Reason};
use crate::record::Grant;
use crate::settings::Unmatched;
use crate::verdict::{Outcome, Verdict, Witness};

const HOST_SUBNET_LIFETIME: SignedDuration = SignedDuration::from_secs(30);
/// A node cannot make us dial it more often than this by asking again.
const HANDSHAKE_SPACING: SignedDuration = SignedDuration::from_secs(5);

/// One node's request, with what all its names share.
pub(super) struct Hearing<'a, 'r> {
    node: &'r NodeName,
    received: Timestamp,
    host: Option<HostGroup<'a>>,
    /// Its host is being deleted or has failed. That still vouches, but weakly.
    departing_host: Option<HostGroup<'a>>,
    ambiguity: Option<Reason>,
    rules: Rules<'a, 'r>,
}

impl<'a, 'r> Hearing<'a, 'r> {
    pub fn open(
        view: &mut View<'a>,
        node: &'r NodeName,
        names: &'r [Name],
        received: Timestamp,
    ) -> Self {
        let candidates = Candidates::of(view, node);
        let (host, ambiguity) = match candidates.serving_host(view) {
            Ok(host) => (host, None),
            Err(reason) => (None, Some(reason)),
        };
        // A link alone may yet be overruled by a host in an inventory that is still unknown.
        let host =
            host.filter(|host| candidates.is_borne_by(host) || view.unknown_inventory().is_none());
        let departing_host =
            candidates.departing_host().filter(|_| view.node(node).is_some()).cloned();
        let rules = Rules::new(view, node, names, host.is_some(), received);
        Self { node, received, host, departing_host, ambiguity, rules }
    }

    pub fn verdict(&self, view: &mut View<'a>, names: &[Name]) -> Verdict {
        let mut verdict = Verdict::of(Outcome::Approve, Vec::new());
        for name in names {
            match self.witness(view, name) {
                Ok(witness) => verdict.vouched.push((name.clone(), witness)),
                Err(reason @ Reason::Name { .. }) => verdict.reasons.push(reason),
                Err(reason) if verdict.reasons.contains(&reason) => {}
                Err(reason) => verdict.reasons.insert(0, reason),
            }
        }
        if verdict.reasons.iter().any(is_final) {
            verdict.outcome = Outcome::Refuse;
            verdict.reasons.sort_by_key(|reason| !is_final(reason));
        } else if !verdict.reasons.is_empty() {
            verdict.outcome = Outcome::Hold;
            self.look_further(view, &mut verdict.reasons);
        }
        verdict
    }

    /// On what ground a name that we did not approve would be approved today, history apart.
    pub fn present_grant(&self, view: &mut View<'a>, name: &Name) -> Option<Grant> {
        if self.is_egress(view, name) {
            return Some(Grant::Egress);
        }
        match self.host_with(view, name).or_else(|| self.host_implying(view, name)) {
            Some(host) if host.api == HostApi::Declared => Some(Grant::DeclaredHost),
            Some(_) => Some(Grant::Machine),
            None => self.rules.could_allow(name).then_some(Grant::Rule),
        }
    }

    fn witness(&self, view: &mut View<'a>, name: &Name) -> Result<Witness, Reason> {
        let object =
            |objection| Reason::Name { node: self.node.clone(), name: name.clone(), objection };
        if view.is_service_name(name) {
            return Err(object(Objection::Protected));
        }
        if let Some(source) = view.unknown(|source| protects(source, name)) {
            return Err(Reason::SourceUnknown(source));
        }
        if let Some(objection) = another_nodes_name(view, self.node, name) {
            return Err(object(objection));
        }
        if let Some(host) = self.host_with(view, name) {
            return Ok(Witness::Host(host.clone()));
        }
        if self.is_egress(view, name) && !view.may_be_api_server_name(name) {
            return Ok(Witness::Egress);
        }
        if let Some(source) = view.unknown(|source| may_outweigh_weak_witnesses(source, name)) {
            return Err(Reason::SourceUnknown(source));
        }
        let own = self.host.as_ref().or(self.departing_host.as_ref());
        let weak = match rival_claim(view, self.node, own, name) {
            Some(objection) => Err(objection),
            None => self.weak_witness(view, name),
        };
        weak.or_else(|objection| match name.as_ip() {
            Some(address) if self.is_in_host_subnet(view, address) => Ok(Witness::Egress),
            _ => Err(self.ambiguity.clone().unwrap_or_else(|| object(objection))),
        })
    }

    /// The object of the node's live host that has this very name. Machines come before a
    /// declaration.
    fn host_with(&self, view: &View, name: &Name) -> Option<&'a Arc<Host>> {
        let hosts = self.host.as_ref()?.hosts();
        hosts.filter(|host| has_name(view, host, name)).min_by_key(|host| host.api)
    }

    /// A host that speaks for the name less directly, and so yields as weak witnesses do.
    fn host_implying(&self, view: &View, name: &Name) -> Option<&'a Arc<Host>> {
        let spellings = view.policy.spellings(name);
        let mut hosts = self.host.iter().chain(&self.departing_host).flat_map(HostGroup::hosts);
        hosts.find(|host| {
            // All that a NodeClaim knows is which Node came of it.
            let is_its_node = host.api == HostApi::NodeClaim
                && *name == self.node.to_name()
                && !view.is_api_server_name(name);
            is_its_node || spellings.iter().any(|spelling| host.addresses.contains(spelling))
        })
    }

    fn is_egress(&self, view: &mut View, name: &Name) -> bool {
        name.as_ip().is_some_and(|ip| view.egress_nodes(ip).any(|node| node == self.node))
    }

    /// Where HostSubnets cannot be watched, the node's own is read as a last resort.
    fn is_in_host_subnet(&self, view: &mut View, address: IpAddr) -> bool {
        if !view.is_skipped(&Source::HostSubnets) || view.is_api_server_name(&address.into()) {
            return false;
        }
        let lookup = Lookup::HostSubnet(self.node.clone());
        let answered = view.ask_recent(lookup, self.received, HOST_SUBNET_LIFETIME);
        matches!(
            answered.map(|answered| &answered.answer),
            Some(Answer::HostSubnet { egress: Ok(egress), .. }) if egress.contains(&address)
        )
    }

    fn weak_witness(&self, view: &mut View<'a>, name: &Name) -> Result<Witness, Objection> {
        if let Some(host) = self.host_implying(view, name) {
            return Ok(Witness::Host(host.clone()));
        }
        let from_history = match self.history(view, name) {
            Ok(()) => return Ok(Witness::History),
            Err(objection) => objection,
        };
        let from_rules = match self.rules.vouch(view, name) {
            Ok(number) => return Ok(Witness::Rule(number)),
            Err(objection) => objection,
        };
        let confirmed = view.policy.confirmations.names.get(self.node);
        if confirmed.is_some_and(|names| names.contains(name)) {
            return Ok(Witness::Operator);
        }
        if from_rules.is_none() && view.policy.serving.unmatched == Unmatched::Refuse {
            return Err(Objection::NotAllowed);
        }
        Err(from_rules.or(from_history).unwrap_or_else(|| self.nearest_miss(name)))
    }

    fn history(&self, view: &mut View, name: &Name) -> Result<(), Option<Objection>> {
        let record = view.record(self.node).filter(|_| view.policy.history.enabled);
        let serving = record.and_then(|record| record.serving.as_ref()).ok_or(None)?;
        match serving.grant(name).ok_or(None)? {
            grant if !grant.is_lasting() => Err(Some(Objection::GrantEnded(grant))),
            _ if view.counts(serving) => Ok(()),
            _ => Err(Some(Objection::HistoryExpired { expired: serving.lifetime.not_after })),
        }
    }

    fn nearest_miss(&self, name: &Name) -> Objection {
        let rule = self.rules.first();
        let Some(group) = &self.host else { return Objection::NoWitness { rule } };
        let near = group.hosts().find_map(|host| {
            let domain = host.addresses.iter().find_map(|address| domain_between(name, address))?;
            Some(Objection::NearMatch { host: host.clone(), domain: domain.into() })
        });
        let host = group.main().clone();
        near.unwrap_or_else(|| match rule {
            None if group.hosts().all(|host| host.addresses.is_empty()) => {
                Objection::HostHasNoAddresses { host }
            }
            _ => Objection::NotOnHost { host, rule },
        })
    }

    /// For a held request: seeks history in a handshake, and adds what explains the whole.
    fn look_further(&self, view: &mut View<'a>, reasons: &mut Vec<Reason>) {
        if reasons.iter().all(|reason| matches!(reason, Reason::SourceUnknown(_))) {
            return;
        }
        if view.policy.history.enabled {
            if view.has_kubelet_ca() && view.node(self.node).is_some() {
                let since = self.received.checked_sub(HANDSHAKE_SPACING).unwrap_or(self.received);
                view.ask(Lookup::Handshake(self.node.clone()), since);
            }
            let unusable = view.record_error(self.node).cloned();
            reasons.extend(
                unusable.map(|error| Reason::RecordUnusable { node: self.node.clone(), error }),
            );
        }
        if self.host.is_none() && self.ambiguity.is_none() {
            reasons.splice(0..0, near_host(view, self.node));
        }
    }
}

fn is_final(reason: &Reason) -> bool {
    matches!(reason, Reason::Name { objection: Objection::Protected | Objection::NotAllowed, .. })
}

/// Whether the source could show that no node may have the name.
fn protects(source: &Source, name: &Name) -> bool {
    match name {
        Name::Ip(_) => {
            matches!(source, Source::ServiceCidrs | Source::KubernetesService | Source::Network)
        }
        // Its certificate tells the cluster's domain.
        Name::Dns(name) => {
            *source == Source::ApiServer
                && [".svc.", ".pod."].iter().any(|zone| name.as_str().contains(zone))
        }
    }
}

fn may_outweigh_weak_witnesses(source: &Source, name: &Name) -> bool {
    match source {
        // Requests bring the certificates that were issued while the approver was down.
        Source::Inventory(_) | Source::Records | Source::Requests | Source::ApiServer => true,
        Source::HostSubnets | Source::EgressIps => name.as_ip().is_some(),
        _ => false,
    }
}
