//! The Rule witness.

use std::net::IpAddr;

use jiff::SignedDuration;
use node_approver_types::{DnsName, Name, NodeName};

use super::Evidence;
use crate::facts::IndexKey;
use crate::{Answer, IpsFrom, Lookup, Objection, Rule, RuleNumber};

/// A request must not make us flood the resolver.
const MAX_LOOKUPS: usize = 16;
const DNS_ANSWER_LIFETIME: SignedDuration = SignedDuration::from_secs(60);

/// The rules that match one node, applied to one of its requests.
pub(super) struct Rules<'a> {
    evidence: &'a Evidence<'a>,
    matching: Vec<(RuleNumber, &'a Rule)>,
    node: &'a NodeName,
    dns_names: Vec<&'a DnsName>,
    pub has_host: bool,
}

impl<'a> Rules<'a> {
    pub fn new(evidence: &'a Evidence, node: &'a NodeName, names: &'a [Name]) -> Self {
        let dns_names = names.iter().filter_map(Name::as_dns).collect();
        let matching = evidence.rules_for(node);
        Self { evidence, matching, node, dns_names, has_host: false }
    }

    /// Leaves the rules that let this user ask in the node's place. Returns the names for which the
    /// node's declared host lets it.
    pub fn limit_to(&mut self, user: &str) -> &'a [Name] {
        self.matching.retain(|(_, rule)| rule.requester.as_deref() == Some(user));
        let hosts =
            self.evidence.hosts_under(IndexKey::of_node(self.node)).map(|entry| &entry.host);
        let mut own = hosts.filter(|host| *host.name == *self.node.as_str());
        own.find(|it| it.serving_requester.as_deref() == Some(user)).map_or(&[], |it| &it.addresses)
    }

    pub fn first(&self) -> Option<RuleNumber> {
        self.matching.first().map(|(number, _)| *number)
    }

    /// Whether some rule allows the name as far as the request alone can tell.
    pub fn could_allow(&self, name: &Name) -> bool {
        self.matching.iter().any(|(_, rule)| self.fits(rule, name))
    }

    /// The first rule that vouches for the name. Else what stopped the first that it fits, if any.
    pub fn vouch(&self, name: &Name) -> Result<RuleNumber, Option<Objection>> {
        let mut nearest = None;
        for (number, rule) in self.matching.iter().filter(|(_, rule)| self.fits(rule, name)) {
            match self.check(*number, rule, name) {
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

    fn check(&self, number: RuleNumber, rule: &Rule, name: &Name) -> Result<(), Objection> {
        if !rule.api_endpoint && self.evidence.api_server_names().contains(name) {
            return Err(Objection::ApiEndpoint { rule: number });
        }
        if rule.require_host && !self.has_host {
            return Err(Objection::RuleNeedsHost { rule: number });
        }
        let mismatch = Objection::DnsMismatch { rule: number };
        match (name, rule.ips_from) {
            (Name::Dns(name), _) if rule.must_resolve => {
                let found = self.resolve(number, name)?;
                let is_inside = !found.is_empty() && found.iter().all(|ip| rule.covers(*ip));
                is_inside.then_some(()).ok_or(mismatch)
            }
            (Name::Dns(_), _) | (Name::Ip(_), IpsFrom::Range) => Ok(()),
            (Name::Ip(_), IpsFrom::DnsIfNamed) if self.dns_names.is_empty() => Ok(()),
            (Name::Ip(_), IpsFrom::Node) if self.evidence.lists(self.node, name) => Ok(()),
            (Name::Ip(_), IpsFrom::Node) => Err(Objection::NotListed { rule: number }),
            (Name::Ip(address), IpsFrom::Dns | IpsFrom::DnsIfNamed) => {
                let (asked, mut unanswered) = (self.dns_names.iter().take(MAX_LOOKUPS), None);
                let is_it = |ip: &IpAddr| ip.to_canonical() == address.ip();
                for name in asked.filter(|name| rule.allows_dns_name(self.node, name)) {
                    match self.resolve(number, name) {
                        Ok(found) if found.iter().any(is_it) => return Ok(()),
                        other => unanswered = unanswered.or(other.err()),
                    }
                }
                Err(unanswered.unwrap_or(mismatch))
            }
        }
    }

    fn resolve(&self, rule: RuleNumber, name: &DnsName) -> Result<&[IpAddr], Objection> {
        if !self.dns_names.iter().take(MAX_LOOKUPS).any(|asked| *asked == name) {
            return Err(Objection::TooManyLookups { rule, limit: MAX_LOOKUPS });
        }
        let since = self.evidence.recent(self.evidence.received, DNS_ANSWER_LIFETIME);
        match self.evidence.ask(Lookup::Dns(name.clone()), since).map(|it| &it.answer) {
            Some(Answer::Dns { addresses: Ok(addresses), .. }) => Ok(addresses),
            it => Err(Objection::DnsUnanswered { rule, query: name.clone(), failed: it.is_some() }),
        }
    }
}
