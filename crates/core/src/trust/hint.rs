//! Finds the most telling reason for a name or a node that has no witness. Nothing here can lead
//! to an approval.

use std::sync::Arc;

use node_approver_types::{Name, NodeName};

use crate::model::{Host, HostState};
use crate::reason::{Objection, Reason, RuleNumber};

/// Says why no host bears the node's name, if one of these nearly does.
pub(super) fn near_host(node: &NodeName, hosts: &[&Arc<Host>]) -> Option<Reason> {
    let name = node.to_name();
    hosts.iter().filter(|host| host.state == HostState::Live).find_map(|&host| {
        let is_only_called_so =
            &*host.name == node.as_str() && host.link.is_none() && !host.node_names.contains(&name);
        let domain = host.node_names.iter().find_map(|borne| domain_between(&name, borne));
        let (node, host) = (node.clone(), host.clone());
        match domain {
            Some(domain) => Some(Reason::NearHost { node, host, domain: domain.into() }),
            None => is_only_called_so.then_some(Reason::NearMachineName { node, host }),
        }
    })
}

/// `own` are the objects of the node's host, and `rule` is the first that matches the node.
pub(super) fn nearest_miss(name: &Name, own: &[&Arc<Host>], rule: Option<RuleNumber>) -> Objection {
    let Some(host) = own.first().copied().cloned() else { return Objection::NoWitness { rule } };
    if rule.is_none() && own.iter().all(|host| host.addresses.is_empty()) {
        return Objection::HostHasNoAddresses { host };
    }
    let near = own.iter().find_map(|&host| {
        let domain = host.addresses.iter().find_map(|address| domain_between(name, address))?;
        Some(Objection::NearMatch { host: host.clone(), domain: domain.into() })
    });
    near.unwrap_or(Objection::NotOnHost { host, rule })
}

/// The domain that one name has and the other, a single label, lacks.
fn domain_between<'n>(a: &'n Name, b: &'n Name) -> Option<&'n str> {
    let (a, b) = (a.as_dns()?.as_str(), b.as_dns()?.as_str());
    let beyond = |long: &'n str, short| long.split_once('.').filter(|(first, _)| *first == short);
    beyond(a, b).or(beyond(b, a)).map(|(_, domain)| domain)
}
