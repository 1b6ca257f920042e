//! The Rule witness.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use node_approver_types::name::{DnsName, Name, NodeName};

use super::Evidence;
use crate::config::{Config, IpsFrom, Rule};
use crate::model::{Answer, Lookup};
use crate::reason::{Objection, RuleNumber};

/// A request must not make us flood the resolver.
const MAX_LOOKUPS: usize = 16;
const DNS_ANSWER_LIFETIME: SignedDuration = SignedDuration::from_secs(60);

/// The rules that match one node, applied to one of its requests.
pub(super) struct Rules<'a, 'r> {
    matching: Vec<(RuleNumber, &'a Rule)>,
    node: &'r NodeName,
    dns_names: Vec<&'r DnsName>,
    has_host: bool,
    received: Timestamp,
}

impl<'a, 'r> Rules<'a, 'r> {
    pub fn new(
        config: &'a Config,
        node: &'r NodeName,
        names: &'r [Name],
        has_host: bool,
        received: Timestamp,
    ) -> Self {
        let numbered = (1..).zip(&config.serving.rules);
        let matching = numbered.filter(|(_, rule)| rule.nodes.matches(node)).collect();
        let dns_names = names.iter().filter_map(Name::as_dns).collect();
        Self { matching, node, dns_names, has_host, received }
    }

    /// Leaves the rules that let this user ask in the node's place.
    pub fn keep_those_of(&mut self, requester: &str) {
        self.matching.retain(|(_, rule)| rule.requester.as_deref() == Some(requester));
    }

    pub fn first(&self) -> Option<RuleNumber> {
        self.matching.first().map(|(number, _)| *number)
    }

    /// Whether some rule allows the name as far as the request alone can tell.
    pub fn could_allow(&self, name: &Name) -> bool {
        self.matching.iter().any(|(_, rule)| self.fits(rule, name))
    }

    /// The first rule that vouches for the name. Else what stopped the first that it fits, if any.
    pub fn vouch(
        &self,
        evidence: &mut Evidence,
        name: &Name,
    ) -> Result<RuleNumber, Option<Objection>> {
        let mut nearest = None;
        for (number, rule) in self.matching.iter().filter(|(_, rule)| self.fits(rule, name)) {
            match self.check(evidence, *number, rule, name) {
                Ok(()) => return Ok(*number),
                Err(objection) => nearest = nearest.or(Some(objection)),
            }
        }
        Err(nearest)
    }

    fn fits(&self, rule: &Rule, name: &Name) -> bool {
        rule.max_dns_names.is_none_or(|most| self.dns_names.len() <= most)
            && match name {
                Name::Dns(name) => rule.allows_dns_name(self.node, name),
                Name::Ip(address) => rule.covers(address.ip()),
            }
    }

    fn check(
        &self,
        evidence: &mut Evidence,
        number: RuleNumber,
        rule: &Rule,
        name: &Name,
    ) -> Result<(), Objection> {
        if !rule.api_endpoint && evidence.api_server_names().contains(name) {
            return Err(Objection::ApiEndpoint { rule: number });
        }
        if rule.require_host && !self.has_host {
            return Err(Objection::RuleNeedsHost { rule: number });
        }
        match (name, rule.ips_from) {
            (Name::Dns(name), _) if rule.must_resolve => {
                let addresses = self.resolve(evidence, number, name)?;
                let is_inside =
                    !addresses.is_empty() && addresses.iter().all(|ip| rule.covers(*ip));
                is_inside.then_some(()).ok_or(Objection::DnsMismatch { rule: number })
            }
            (Name::Dns(_), _) | (Name::Ip(_), IpsFrom::Range) => Ok(()),
            (Name::Ip(_), IpsFrom::DnsIfNamed) if self.dns_names.is_empty() => Ok(()),
            (Name::Ip(_), IpsFrom::Node) => evidence
                .lists(self.node, name)
                .then_some(())
                .ok_or(Objection::NotListed { rule: number }),
            (Name::Ip(address), IpsFrom::Dns | IpsFrom::DnsIfNamed) => {
                self.check_resolves_to(evidence, number, rule, address.ip())
            }
        }
    }

    fn check_resolves_to(
        &self,
        evidence: &mut Evidence,
        number: RuleNumber,
        rule: &Rule,
        address: IpAddr,
    ) -> Result<(), Objection> {
        let mut unanswered = None;
        let asked = self.dns_names.iter().take(MAX_LOOKUPS);
        for name in asked.filter(|name| rule.allows_dns_name(self.node, name)) {
            match self.resolve(evidence, number, name) {
                Ok(addresses) if addresses.iter().any(|ip| ip.to_canonical() == address) => {
                    return Ok(());
                }
                Ok(_) => {}
                Err(objection) => unanswered = unanswered.or(Some(objection)),
            }
        }
        Err(unanswered.unwrap_or(Objection::DnsMismatch { rule: number }))
    }

    fn resolve<'f>(
        &self,
        evidence: &mut Evidence<'f>,
        rule: RuleNumber,
        name: &DnsName,
    ) -> Result<&'f [IpAddr], Objection> {
        if !self.dns_names.iter().take(MAX_LOOKUPS).any(|asked| *asked == name) {
            return Err(Objection::TooManyLookups { rule, limit: MAX_LOOKUPS });
        }
        let answered =
            evidence.ask_recent(Lookup::Dns(name.clone()), self.received, DNS_ANSWER_LIFETIME);
        match answered.map(|answered| &answered.answer) {
            Some(Answer::Dns { addresses: Ok(addresses), .. }) => Ok(addresses),
            other => {
                Err(Objection::DnsUnanswered { rule, query: name.clone(), failed: other.is_some() })
            }
        }
    }
}
