//! Remedies for the names in a serving request. One change to the configuration covers them all.

use std::collections::BTreeSet;

use ipnet::IpNet;
use jiff::Timestamp;
use node_approver_core::engine::Engine;
use node_approver_core::model::HostApi;
use node_approver_core::reason::{Objection, Owner, Reason};
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::list;

/// Past this many, one rule for all the names would not fit an Event.
pub(super) const MOST_NAMES: usize = 16;
pub(super) const ENDPOINT: &str = "apiEndpoint: true";

/// What the configuration must gain before a name passes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fix {
    Witness,
    NodeRange,
    Sharing,
}

impl Fix {
    pub(super) fn of(objection: &Objection) -> Option<Self> {
        use Objection::*;
        match objection {
            InServiceRange(_) => Some(Self::NodeRange),
            Taken(Owner::NodeUsingIt(_) | Owner::Host(_)) | Contested { .. } => Some(Self::Sharing),
            Protected | Taken(_) | NotListed { .. } | RuleNeedsHost { .. } => None,
            DnsUnanswered { .. } | DnsMismatch { .. } | NearMatch { .. } => None,
            _ => Some(Self::Witness),
        }
    }
}

fn for_name(node: &NodeName, why: &Objection, all: &[Reason], engine: Option<&Engine>) -> String {
    use Objection::*;
    let with = |wanted: &[Fix]| {
        Vec::from_iter(all.iter().filter_map(|reason| {
            let Reason::Name { name, objection, .. } = reason else { return None };
            wanted.contains(&Fix::of(objection)?).then_some(name)
        }))
    };
    // A name that is exempt from the service range, or shared, still needs a witness.
    let fix = Fix::of(why).unwrap_or(Fix::Witness);
    let mut names = with(&[Fix::Witness, fix]);
    let host = engine.filter(|_| fix == Fix::NodeRange);
    let host = host.and_then(|it| it.query(Timestamp::MAX).host_of(node));
    names.retain(|name| host.as_ref().is_none_or(|host| !host.addresses.contains(name)));
    let endpoints = engine.map_or(&[][..], |it| it.facts().api_server_names());
    let is_endpoint = names.iter().any(|name| endpoints.contains(name))
        || matches!(why, ApiEndpoint { .. } | WorkerWithApiName { .. });
    let rule = own_rule(engine, node, &names, if is_endpoint { ENDPOINT } else { "" });
    let rules = if names.is_empty() { String::new() } else { format!(", rules: [{rule}]") };
    let whose = match names.len() {
        _ if is_endpoint => "it is a control-plane node, as the API server's names demand",
        1 => "it is the node's",
        _ => "they are the node's",
    };
    let add = format!("add to serving.rules: `{rule}`.");
    let if_stale = match why {
        Taken(Owner::Host(host)) => format!(" If {host} is stale, correct it."),
        other => other.rival().map(if_gone).unwrap_or_default(),
    };
    match why {
        Protected => format!(
            "No node may have it. Find out why node {node} lists it; the kubelet's --node-ip and \
             --hostname-override choose what it lists."
        ),
        InServiceRange(_) => format!(
            "If the nodes' network lies within that range, add `serving: {{nodeRanges: \
             [{}]{rules}}}`, or a wider range. Otherwise find out why node {node} lists it.",
            ranges(&with(&[fix]))
        ),
        Taken(Owner::NodeNamedSo(_)) => format!(
            "Give node {node} a hostname of its own, or set its kubelet's --hostname-override or \
             --node-ip, so that it no longer lists this.{if_stale}"
        ),
        Taken(Owner::Egress(_)) => {
            format!("Restart the kubelet on {node} so that it asks with the addresses it has now.")
        }
        Taken(_) | Contested { .. } => format!(
            "If two machines have it by mistake, give {node} its own, with its hostname or its kubelet's \
             --node-ip. If nodes share it on purpose, add `serving: {{sharedAddresses: [{}]{rules}}}`.{if_stale}",
            in_quotes(with(&[fix]))
        ),
        NotListed { .. } => {
            format!("Wait for Node {node} to list it, or restart its kubelet so that it asks anew.")
        }
        RuleNeedsHost { .. } => format!(
            "Wait for its provisioner to link the node, and check that `machines` lists that API. \
             If nothing provisioned {node}, shut it down."
        ),
        DnsUnanswered { query, .. } => format!(
            "The look-up is repeated. If this stays, check `dns.servers` and `dig {query}`."
        ),
        DnsMismatch { .. } => "Add or correct the DNS record; the look-up is repeated.".into(),
        NearMatch { .. } => add_domains(all),
        HostHasNoAddresses { .. } => format!("Wait for its provider, or if {whose}, {add}"),
        NotOnHost { host, .. } if host.api == HostApi::Declared => {
            format!("If {whose}, add {} to the addresses of {host}.", list(&names, MOST_NAMES))
        }
        _ => format!("If {whose}, {add}"),
    }
}

fn add_domains(all: &[Reason]) -> String {
    let domains = BTreeSet::from_iter(all.iter().filter_map(|reason| match reason {
        Reason::NearHost { domain, .. }
        | Reason::Name { objection: Objection::NearMatch { domain, .. }, .. } => Some(domain),
        _ => None,
    }));
    format!("If both names are one host, add `domains: [{}]`.", list(domains, usize::MAX))
}

/// A new rule for just this node. An existing one may cover other nodes, or have more conditions.
pub(super) fn own_rule(by: Option<&Engine>, node: &NodeName, all: &[&Name], more: &str) -> String {
    let (ips, dns): (Vec<&Name>, Vec<&Name>) = all.iter().partition(|n| n.as_ip().is_some());
    let is_listed = |ip: &&Name| by.is_none_or(|it| it.facts().nodes_listing(ip).contains(node));
    let mut keys = vec![format!("nodes: '{}'", node_pattern(node))];
    keys.extend((!dns.is_empty()).then(|| format!("dnsNames: [{}]", in_quotes(&dns))));
    keys.extend((!ips.is_empty()).then(|| format!("ipRanges: [{}]", ranges(&ips))));
    keys.extend((!ips.iter().all(is_listed)).then(|| "ipsFrom: range".to_owned()));
    keys.extend((!more.is_empty()).then(|| more.to_owned()));
    format!("{{{}}}", keys.join(", "))
}

/// The pattern for a rule's `nodes` that matches only this node.
pub(crate) fn node_pattern(node: &NodeName) -> String {
    node.as_str().replace('.', r"\.")
}

/// Only a command can tell whether that Node heartbeats, so only a command advises deleting it.
fn if_gone(other: &NodeName) -> String {
    format!(" If node {other} is gone for good, `node-approver explain` says so once it is silent.")
}

fn ranges(names: &[&Name]) -> String {
    in_quotes(names.iter().filter_map(|name| name.as_ip()).map(IpNet::from))
}

pub(crate) fn in_quotes(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    list(items.into_iter().map(|item| format!("'{item}'")), usize::MAX)
}
