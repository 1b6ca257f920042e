//! A serving request: each name needs a witness of its own.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::SignedDuration;
use node_approver_proof::token::Instance;
use node_approver_types::{Name, NodeName};

use super::conflict::{Conflict, service_name};
use super::hosts::{Candidates, HostGroup, domain_between, near_host};
use super::rules::Rules;
use super::{Evidence, Result, history};
use crate::model::Role;
use crate::record::Grant;
use crate::{
    Answer, Host, Lookup, Objection, Outcome, Provides, Reason, Request, Source, SourceState,
    Unmatched, Verdict, Witness,
};

const HOST_SUBNET_LIFETIME: SignedDuration = SignedDuration::from_secs(30);
/// A node cannot make us dial it more often than this by asking again.
const HANDSHAKE_SPACING: SignedDuration = SignedDuration::from_secs(5);
/// How much newer than its Node a Machine may seem, as by another cluster's clock.
const LATEST_CREATION: SignedDuration = SignedDuration::from_mins(10);

/// One node's request, with what all its names share.
pub(crate) struct Serving<'a> {
    evidence: &'a Evidence<'a>,
    node: &'a NodeName,
    names: &'a [Name],
    pub host: Option<HostGroup<'a>>,
    /// Its host is being deleted or has failed. That still vouches, but weakly.
    departing: Option<HostGroup<'a>>,
    /// If its host knows no names: those of the instance that its join has proved.
    proved: Vec<Name>,
    ambiguity: Option<Reason>,
    rules: Rules<'a>,
    /// If another user asks in the node's place: the names for which its declared host allows that.
    stated: Option<&'a [Name]>,
}

impl<'a> Serving<'a> {
    pub fn new(evidence: &'a Evidence, node: &'a NodeName, names: &'a [Name]) -> Self {
        let candidates = Candidates::of(evidence, node);
        let found = candidates.live_host();
        let (ambiguity, host) = (found.clone().err(), found.unwrap_or_default());
        // A link alone may yet be overruled by a host in an inventory that is still unknown.
        let are_all_known = evidence.check_known(&[Provides::Hosts]).is_ok();
        let host = host.filter(|host| {
            candidates.is_borne_by(host) || (are_all_known && may_run_on(evidence, node, host))
        });
        let departing = (candidates.departing_host().cloned())
            .filter(|host| candidates.is_borne_by(host) || may_run_on(evidence, node, host));
        let mut rules = Rules::new(evidence, node, names);
        rules.has_host = host.is_some();
        let nameless = host.as_ref().filter(|it| it.hosts().all(|host| host.is_nameless()));
        let instance = nameless.and_then(|host| host.pinned(node));
        let mut proved = instance.map(Instance::host_names).unwrap_or_default();
        proved.extend(instance.and_then(|it| Some(Name::from(IpAddr::V4(it.address?)))));
        Self { evidence, node, names, host, departing, proved, ambiguity, rules, stated: None }
    }

    pub fn asked_by(mut self, request: &Request) -> Self {
        if !request.is_from_its_node() {
            self.stated = Some(self.rules.limit_to(&request.username));
        }
        self
    }

    pub fn verdict(&self) -> Verdict {
        let (mut vouched, mut reasons) = (Vec::new(), Vec::new());
        for name in self.names {
            match self.witness(name).and_then(|it| self.limit(name, it)) {
                Ok(witness) => vouched.push((name.clone(), witness)),
                Err(reason @ Reason::Name { .. }) => reasons.push(reason),
                Err(reason) if reasons.contains(&reason) => {}
                Err(reason) => reasons.insert(0, reason),
            }
        }
        let outcome = if reasons.is_empty() {
            Outcome::Approve
        } else if reasons.iter().any(Reason::is_final) {
            reasons.sort_by_key(|reason| !reason.is_final());
            // No look-up could change a refusal.
            self.evidence.reads.borrow_mut().wants.clear();
            Outcome::Refuse
        } else {
            self.look_further(&mut reasons);
            Outcome::Hold
        };
        Verdict { vouched, ..Verdict::of(outcome, reasons) }
    }

    /// On what ground a name that we did not approve would be approved today, history apart.
    pub fn present_grant(&self, name: &Name) -> Option<Grant> {
        if self.is_egress(name) {
            return Some(Grant::Egress);
        }
        match self.host_with(name).or_else(|| self.host_implying(name)) {
            Some(host) => Some(Witness::Host(host.clone()).grant()),
            None => self.rules.could_allow(name).then_some(Grant::Rule),
        }
    }

    fn witness(&self, name: &Name) -> Result<Witness> {
        use Provides::{ApiServerNames, Egress, Hosts, Records, Requests};
        let (evidence, object) = (self.evidence, |objection| self.objecting(name, objection));
        let conflict = Conflict { evidence, node: self.node, name };
        let protected = service_name(evidence, name)?;
        if let Some(objection) = protected.or_else(|| conflict.node_called_so()) {
            return Err(object(objection));
        }

        if let Some(host) = self.host_with(name) {
            let objection = if host.api.role() == Role::Declaration {
                conflict.declared_twice(host)
            } else {
                // On some platforms the guest reports the addresses of its Machine.
                evidence.check_known(&[Requests, Records, ApiServerNames])?;
                conflict.live_holder()
            };
            return objection.map_or_else(|| Ok(Witness::Host(host.clone())), |it| Err(object(it)));
        }
        let is_no_api_name = evidence.check_known(&[ApiServerNames]).is_ok()
            && !evidence.api_server_names().contains(name);
        if is_no_api_name && self.is_egress(name) {
            return Ok(Witness::Egress);
        }

        // Each of these sources could show that the name is another's, and a weak witness must then yield.
        evidence.check_known(&[Requests, Records, Hosts, ApiServerNames])?;
        name.as_ip().map_or(Ok(()), |_| evidence.check_known(&[Egress]))?;
        let own = self.host.as_ref().or(self.departing.as_ref());
        match conflict.rival(own).map_or_else(|| self.weak_witness(name), Err) {
            // Until a fresh list ends, we may not know of the names that another approver has just granted.
            Ok(witness) => Ok(evidence.check_no_list().map(|()| witness)?),
            Err(_) if is_no_api_name && self.is_in_subnet(name) => Ok(Witness::Egress),
            Err(objection) => Err(self.ambiguity.clone().unwrap_or_else(|| object(objection))),
        }
    }

    /// What vouches for the node does not take a stated requester past the host or the rules that state it.
    fn limit(&self, name: &Name, by: Witness) -> Result<Witness> {
        if self.stated.is_some_and(|on_host| !on_host.contains(name) && by != Witness::Operator)
            && let Err(why) = self.rules.vouch(name)
        {
            return Err(self.objecting(name, why.unwrap_or(Objection::NotAllowed)));
        }
        Ok(by)
    }

    fn objecting(&self, name: &Name, objection: Objection) -> Reason {
        Reason::Name { node: self.node.clone(), name: name.clone(), objection }
    }

    /// The object of the node's live host that has this very name. A Machine goes before a declared host.
    fn host_with(&self, name: &Name) -> Option<&'a Arc<Host>> {
        let is_proved = self.proved.contains(name);
        let hosts = self.host.as_ref()?.hosts();
        let hosts = hosts.filter(|host| is_proved || self.evidence.config.host_has(host, name));
        let hosts = hosts.filter(|host| self.may_vouch(host, name));
        hosts.min_by_key(|host| (host.api.role() == Role::Declaration, host.api))
    }

    /// A worker's Machine does not vouch for a name of the API server, and an object that does not
    /// decode for any.
    fn may_vouch(&self, host: &Host, name: &Name) -> bool {
        let may_have_it = !self.evidence.api_server_names().contains(name)
            || self.evidence.config.is_shared(name)
            || matches!(host.api.role(), Role::Declaration | Role::Server)
            || self.own_hosts().any(|host| host.is_control_plane);
        may_have_it && !host.is_undecodable()
    }

    /// A host that has the name only by way of `domains` or of its link, or that is being deleted. It
    /// is a weak witness.
    fn host_implying(&self, name: &Name) -> Option<&'a Arc<Host>> {
        let spellings = self.evidence.config.spellings(name);
        // A link is the node's own word, which is not enough for a name of the API server.
        let is_linked_name =
            *name == self.node.to_name() && !self.evidence.api_server_names().contains(name);
        self.own_hosts().filter(|host| self.may_vouch(host, name)).find(|host| {
            (host.is_nameless() && is_linked_name)
                || spellings.iter().any(|s| host.addresses.contains(s))
        })
    }

    fn own_hosts(&self) -> impl Iterator<Item = &'a Arc<Host>> {
        self.host.iter().chain(&self.departing).flat_map(HostGroup::hosts)
    }

    fn is_egress(&self, name: &Name) -> bool {
        name.as_ip().is_some_and(|ip| self.evidence.egress_nodes(ip).any(|node| node == self.node))
    }

    /// Where HostSubnets cannot be watched, the node's own is read as a last resort.
    fn is_in_subnet(&self, name: &Name) -> bool {
        let Self { evidence, node, .. } = *self;
        let is_skipped = evidence.sources.get(&Source::HostSubnets).map(SourceState::is_skipped);
        let Some(address) = name.as_ip().filter(|_| is_skipped == Some(true)) else { return false };
        let since = evidence.recent(evidence.received, HOST_SUBNET_LIFETIME);
        let answer = evidence.ask(Lookup::HostSubnet(node.clone()), since).map(|it| &it.answer);
        matches!(answer, Some(Answer::HostSubnet { egress: Ok(all), .. }) if all.contains(&address))
    }

    fn weak_witness(&self, name: &Name) -> Result<Witness, Objection> {
        if let Some(host) = self.host_implying(name) {
            return Ok(Witness::Host(host.clone()));
        }
        let Err(from_history) = history::vouch(self.evidence, self.node, name) else {
            return Ok(Witness::History);
        };
        let from_rules = match self.rules.vouch(name) {
            Ok(number) => return Ok(Witness::Rule(number)),
            Err(objection) => objection,
        };
        if self.evidence.operator.names.get(self.node).is_some_and(|names| names.contains(name)) {
            return Ok(Witness::Operator);
        }
        if from_rules.is_none() && self.evidence.config.serving.unmatched == Unmatched::Refuse {
            return Err(Objection::NotAllowed);
        }
        Err(from_rules.unwrap_or_else(|| self.nearest_miss(name, from_history)))
    }

    /// The most telling objection to a name that has no witness, and fits no rule.
    fn nearest_miss(&self, name: &Name, from_history: Option<Objection>) -> Objection {
        let (live, rule) = (|| self.host.iter().flat_map(HostGroup::hosts), self.rules.first());
        if let Some(host) = live().find(|it| it.addresses.contains(name) && !it.is_undecodable()) {
            return Objection::WorkerWithApiName { host: host.clone() };
        }
        let near = live().find_map(|host| {
            let domain = host.addresses.iter().find_map(|address| domain_between(name, address))?;
            Some(Objection::NearMatch { host: host.clone(), domain: domain.into() })
        });
        from_history.or(near).unwrap_or_else(|| match live().next().cloned() {
            Some(host) if rule.is_none() && live().all(|host| host.addresses.is_empty()) => {
                Objection::HostHasNoAddresses { host }
            }
            Some(host) => Objection::NotOnHost { host, rule },
            None => Objection::NoWitness { rule },
        })
    }

    /// For a held request: asks for a handshake, whose certificate may become history, and adds the
    /// reasons that concern the node and not one name.
    fn look_further(&self, reasons: &mut Vec<Reason>) {
        let Self { evidence, node, .. } = *self;
        if reasons.iter().all(|reason| matches!(reason, Reason::SourceUnknown(_))) {
            return;
        }
        if evidence.config.history.enabled {
            if evidence.kubelet_ca().is_some() && evidence.node(node).is_some() {
                let since = evidence.received.checked_sub(HANDSHAKE_SPACING);
                evidence.ask(Lookup::Handshake(node.clone()), since.unwrap_or(evidence.received));
            }
            reasons.extend(evidence.check_record(node).err());
        }
        if self.host.is_none() && self.ambiguity.is_none() {
            reasons.splice(0..0, near_host(evidence, node));
        }
    }
}

/// A node can get a new Machine linked to it. But it cannot run on one that was made long after
/// it, unless its history shows that only the object is new.
fn may_run_on(evidence: &Evidence, node: &NodeName, group: &HostGroup) -> bool {
    let Some(joined) = evidence.node(node).map(|node| node.created) else { return true };
    group.hosts().any(|host| {
        host.created.is_none_or(|created| created.duration_since(joined) <= LATEST_CREATION)
            || host.addresses.iter().any(|name| history::vouch(evidence, node, name).is_ok())
    })
}
