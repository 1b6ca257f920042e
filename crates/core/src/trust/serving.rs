//! A serving request: each name needs a witness of its own.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_proof::token::Instance;
use node_approver_types::name::{Name, NodeName};

use super::hosts::{Candidates, HostGroup};
use super::rules::Rules;
use super::{Evidence, conflict, history, proof, protected};
use crate::config::Unmatched;
use crate::model::{Answer, Host, Lookup, Provides, Role, Source};
use crate::reason::{Objection, Reason, hint};
use crate::record::Grant;
use crate::request::Request;
use crate::verdict::{Outcome, Verdict, Witness};

const HOST_SUBNET_LIFETIME: SignedDuration = SignedDuration::from_secs(30);
/// A node cannot make us dial it more often than this by asking again.
const HANDSHAKE_SPACING: SignedDuration = SignedDuration::from_secs(5);

/// How much newer than its Node a Machine may seem, as by another cluster's clock.
const LATEST_CREATION: SignedDuration = SignedDuration::from_mins(10);

/// One node's request, with what all its names share.
pub(crate) struct Serving<'a, 'r> {
    node: &'r NodeName,
    names: &'r [Name],
    received: Timestamp,
    host: Option<HostGroup<'a>>,
    /// Its host is being deleted or has failed. That still vouches, but weakly.
    departing_host: Option<HostGroup<'a>>,
    /// If its host knows no names: those of the instance that its join has proved.
    instance_names: Vec<Name>,
    ambiguity: Option<Reason>,
    rules: Rules<'a, 'r>,
    /// A rule's `requester` asks in the node's place.
    is_stated: bool,
}

impl<'a, 'r> Serving<'a, 'r> {
    pub fn new(
        evidence: &mut Evidence<'a>,
        node: &'r NodeName,
        names: &'r [Name],
        received: Timestamp,
    ) -> Self {
        let candidates = Candidates::of(evidence, node);
        let (host, ambiguity) = candidates
            .live_host(evidence)
            .map_or_else(|why| (None, Some(why)), |host| (host, None));
        // A link alone may yet be overruled by a host in an inventory that is still unknown.
        let are_all_known = evidence.unknown(&[Provides::Hosts]).is_none();
        let host = host.filter(|host| {
            candidates.is_borne_by(host) || (are_all_known && may_run_on(evidence, node, host))
        });
        let departing_host = candidates
            .departing_host()
            .filter(|host| candidates.is_borne_by(host) || may_run_on(evidence, node, host))
            .cloned();
        let rules = Rules::new(evidence.config, node, names, host.is_some(), received);
        let nameless = host.as_ref().filter(|it| it.hosts().all(|host| host.is_nameless()));
        let instance = proof::token::pinned(node, nameless, evidence);
        let mut instance_names = instance.map(Instance::host_names).unwrap_or_default();
        instance_names.extend(instance.and_then(|it| Some(Name::from(IpAddr::V4(it.address?)))));
        let is_stated = false;
        Self {
            node,
            names,
            received,
            host,
            departing_host,
            instance_names,
            ambiguity,
            rules,
            is_stated,
        }
    }

    pub fn asked_by(mut self, request: &Request) -> Self {
        self.is_stated = !request.is_from_its_node();
        if self.is_stated {
            self.rules.keep_those_of(&request.username);
        }
        self
    }

    pub fn verdict(&self, evidence: &mut Evidence<'a>) -> Verdict {
        let (mut vouched, mut reasons) = (Vec::new(), Vec::new());
        for name in self.names {
            match self.witness(evidence, name).and_then(|it| self.check_stated(evidence, name, it))
            {
                Ok(witness) => vouched.push((name.clone(), witness)),
                Err(reason @ Reason::Name { .. }) => reasons.push(reason),
                Err(reason) if reasons.contains(&reason) => {}
                Err(reason) => reasons.insert(0, reason),
            }
        }
        let outcome = if reasons.is_empty() {
            Outcome::Approve
        } else if reasons.iter().any(is_final) {
            reasons.sort_by_key(|reason| !is_final(reason));
            // No look-up could change a refusal.
            evidence.reads.wants.clear();
            Outcome::Refuse
        } else {
            self.look_further(evidence, &mut reasons);
            Outcome::Hold
        };
        Verdict { outcome, reasons, vouched, admission: None }
    }

    pub fn has_host(&self) -> bool {
        self.host.is_some()
    }

    /// On what ground a name that we did not approve would be approved today, history apart.
    pub fn present_grant(&self, evidence: &mut Evidence<'a>, name: &Name) -> Option<Grant> {
        if self.is_egress(evidence, name) {
            return Some(Grant::Egress);
        }
        match self.host_with(evidence, name).or_else(|| self.host_implying(evidence, name)) {
            Some(host) => Some(Witness::Host(host.clone()).grant()),
            None => self.rules.could_allow(name).then_some(Grant::Rule),
        }
    }

    fn witness(&self, evidence: &mut Evidence<'a>, name: &Name) -> Result<Witness, Reason> {
        use Provides::{ApiServerNames, Egress, Hosts, Records, Requests};
        let object =
            |objection| Reason::Name { node: self.node.clone(), name: name.clone(), objection };
        if let Some(objection) = protected::service_name(evidence, name) {
            return Err(object(objection));
        }
        if let Some(source) = protected::unknown_source(evidence, name) {
            return Err(Reason::SourceUnknown(source));
        }
        if let Some(objection) = protected::another_nodes_name(evidence, self.node, name) {
            return Err(object(objection));
        }

        if let Some(host) = self.host_with(evidence, name) {
            let objection = match host.api.role() {
                Role::Declaration => conflict::declared_twice(evidence, host, name),
                // On some platforms the guest reports the addresses of its Machine.
                _ => match evidence.unknown(&[Requests, Records, ApiServerNames]) {
                    Some(source) => return Err(Reason::SourceUnknown(source)),
                    None => conflict::live_holder(evidence, self.node, name, self.received),
                },
            };
            return objection.map_or_else(|| Ok(Witness::Host(host.clone())), |it| Err(object(it)));
        }
        let is_no_api_name = evidence.unknown(&[ApiServerNames]).is_none()
            && !evidence.api_server_names().contains(name);
        if is_no_api_name && self.is_egress(evidence, name) {
            return Ok(Witness::Egress);
        }

        // Each of these sources could show that the name is another's, and a weak witness must then yield.
        let unknown = evidence.unknown(&[Requests, Records, Hosts, ApiServerNames]);
        if let Some(source) = unknown.or_else(|| name.as_ip().and(evidence.unknown(&[Egress]))) {
            return Err(Reason::SourceUnknown(source));
        }
        let own = self.host.as_ref().or(self.departing_host.as_ref());
        let weak = match conflict::rival(evidence, self.node, own, name) {
            Some(objection) => Err(objection),
            None => self.weak_witness(evidence, name),
        };
        // Until a fresh list ends, we may not know of the names that another approver has just granted.
        if let Some(source) = evidence.stale().filter(|_| weak.is_ok()) {
            return Err(Reason::SourceUnknown(source));
        }
        weak.or_else(|objection| match name.as_ip().filter(|_| is_no_api_name) {
            Some(address) if self.is_in_host_subnet(evidence, address) => Ok(Witness::Egress),
            _ => Err(self.ambiguity.clone().unwrap_or_else(|| object(objection))),
        })
    }

    /// What vouches for the node does not take a stated requester past its own rules.
    fn check_stated(
        &self,
        evidence: &mut Evidence,
        name: &Name,
        witness: Witness,
    ) -> Result<Witness, Reason> {
        if self.is_stated
            && !matches!(witness, Witness::Operator)
            && let Err(why) = self.rules.vouch(evidence, name)
        {
            let objection = why.unwrap_or(Objection::NotAllowed);
            return Err(Reason::Name { node: self.node.clone(), name: name.clone(), objection });
        }
        Ok(witness)
    }

    /// The object of the node's live host that has this very name. A Machine goes before a declared host.
    fn host_with(&self, evidence: &Evidence, name: &Name) -> Option<&'a Arc<Host>> {
        let is_proved = self.instance_names.contains(name);
        let hosts = self.host.as_ref()?.hosts();
        let hosts = hosts.filter(|host| is_proved || evidence.config.host_has(host, name));
        let hosts = hosts.filter(|host| self.may_vouch(evidence, host, name));
        hosts.min_by_key(|host| (host.api.role() == Role::Declaration, host.api))
    }

    /// A worker's Machine does not vouch for a name of the API server, and an object that does not
    /// decode for any.
    fn may_vouch(&self, evidence: &Evidence, host: &Host, name: &Name) -> bool {
        let own = || self.host.iter().chain(&self.departing_host).flat_map(HostGroup::hosts);
        let may_have_it = !evidence.api_server_names().contains(name)
            || evidence.config.serving.shared_addresses.contains(name)
            || matches!(host.api.role(), Role::Declaration | Role::Server)
            || own().any(|host| host.is_control_plane);
        may_have_it && !host.is_undecodable()
    }

    /// A host that has the name only by way of `domains` or of its link, or that is being deleted. It
    /// is a weak witness.
    fn host_implying(&self, evidence: &Evidence, name: &Name) -> Option<&'a Arc<Host>> {
        let spellings = evidence.config.spellings(name);
        // A link is the node's own word, which is not enough for a name of the API server.
        let is_linked_name =
            *name == self.node.to_name() && !evidence.api_server_names().contains(name);
        let hosts = self.host.iter().chain(&self.departing_host).flat_map(HostGroup::hosts);
        hosts.filter(|host| self.may_vouch(evidence, host, name)).find(|host| {
            (host.is_nameless() && is_linked_name)
                || spellings.iter().any(|s| host.addresses.contains(s))
        })
    }

    fn is_egress(&self, evidence: &mut Evidence, name: &Name) -> bool {
        name.as_ip().is_some_and(|ip| evidence.egress_nodes(ip).any(|node| node == self.node))
    }

    /// Where HostSubnets cannot be watched, the node's own is read as a last resort.
    fn is_in_host_subnet(&self, evidence: &mut Evidence, address: IpAddr) -> bool {
        let lookup = Lookup::HostSubnet(self.node.clone());
        evidence.sources().get(&Source::HostSubnets).is_some_and(|it| it.is_skipped())
            && matches!(
                evidence.ask_recent(lookup, self.received, HOST_SUBNET_LIFETIME).map(|a| &a.answer),
                Some(Answer::HostSubnet { egress: Ok(egress), .. }) if egress.contains(&address)
            )
    }

    fn weak_witness(&self, evidence: &mut Evidence<'a>, name: &Name) -> Result<Witness, Objection> {
        if let Some(host) = self.host_implying(evidence, name) {
            return Ok(Witness::Host(host.clone()));
        }
        let Err(from_history) = history::vouch(evidence, self.node, name) else {
            return Ok(Witness::History);
        };
        let from_rules = match self.rules.vouch(evidence, name) {
            Ok(number) => return Ok(Witness::Rule(number)),
            Err(objection) => objection,
        };
        if evidence.operator.names.get(self.node).is_some_and(|names| names.contains(name)) {
            return Ok(Witness::Operator);
        }
        if from_rules.is_none() && evidence.config.serving.unmatched == Unmatched::Refuse {
            return Err(Objection::NotAllowed);
        }
        let worker = self
            .host
            .iter()
            .flat_map(HostGroup::hosts)
            .find(|it| it.addresses.contains(name) && !it.is_undecodable());
        let as_worker = worker.map(|host| Objection::WorkerWithApiName { host: host.clone() });
        Err(from_rules.or(as_worker).or(from_history).unwrap_or_else(|| {
            hint::nearest_miss(
                name,
                self.host.iter().flat_map(HostGroup::hosts),
                self.rules.first(),
            )
        }))
    }

    /// For a held request: asks for a handshake, whose certificate may become history, and adds the
    /// reasons that concern the node and not one name.
    fn look_further(&self, evidence: &mut Evidence<'a>, reasons: &mut Vec<Reason>) {
        if reasons.iter().all(|reason| matches!(reason, Reason::SourceUnknown(_))) {
            return;
        }
        if evidence.config.history.enabled {
            if evidence.kubelet_ca().is_some() && evidence.node(self.node).is_some() {
                let since = self.received.checked_sub(HANDSHAKE_SPACING).unwrap_or(self.received);
                evidence.ask(Lookup::Handshake(self.node.clone()), since);
            }
            let unusable = evidence.record_error(self.node).cloned();
            reasons.extend(
                unusable.map(|error| Reason::RecordUnusable { node: self.node.clone(), error }),
            );
        }
        if self.host.is_none() && self.ambiguity.is_none() {
            reasons.splice(0..0, hint::near_host(self.node, evidence.hosts_near(self.node)));
        }
    }
}

/// A node can get a new Machine linked to it. But it cannot run on one that was made long after
/// it, unless its history shows that only the object is new.
fn may_run_on(evidence: &mut Evidence, node: &NodeName, group: &HostGroup) -> bool {
    let Some(joined) = evidence.node(node).map(|node| node.created) else { return true };
    group.hosts().any(|host| {
        host.created.is_none_or(|created| created.duration_since(joined) <= LATEST_CREATION)
            || host.addresses.iter().any(|name| history::vouch(evidence, node, name).is_ok())
    })
}

fn is_final(reason: &Reason) -> bool {
    use Objection::{InServiceRange, NotAllowed, Protected};
    matches!(reason, Reason::Name { objection: Protected | InServiceRange(_) | NotAllowed, .. })
}
