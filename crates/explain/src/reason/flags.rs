//! Remedies for an operator who has only kubelet-csr-approver's flags to change.

use ipnet::IpNet;
use node_approver_core::config::Rule;
use node_approver_core::engine::Engine;
use node_approver_core::reason::{Objection, Reason};
use node_approver_core::request::Request;
use node_approver_types::name::{Name, NodeName};

use super::names::Fix;

/// The most that `--max-expiration-sec` takes: 367 days.
pub const MAX_EXPIRATION_SECONDS: i32 = 367 * 24 * 3600;
const NEEDS_A_FILE: &str =
    "That key has no flag: `node-approver config init` turns the flags into a configuration file.";

/// For an operator who has only kubelet-csr-approver's flags to change. `None` if no flag helps.
fn in_flags(engine: &Engine, request: &Request, reason: &Reason) -> Option<String> {
    if let Reason::LifetimeTooLong { asked, .. } = reason {
        let seconds = Some(asked.as_secs()).filter(|it| *it <= MAX_EXPIRATION_SECONDS.into());
        let or = seconds.map(|it| format!(", or raise --max-expiration-sec to {it}"));
        let or = or.unwrap_or_default();
        return Some(format!("Ask again with a smaller spec.expirationSeconds{or}."));
    }
    let Reason::Name { node, name, objection } = reason else { return None };
    let remedy: &str = match objection {
        _ if node.is_localhost() => return None,
        Objection::ApiEndpoint { .. } => &format!(
            "If {node} is a control-plane node, make --api-endpoint-nodes match its whole \
             name. Otherwise it must not have this name."
        ),
        Objection::DnsUnanswered { query, .. } => &format!(
            "The look-up is repeated. If this stays, check the pod's dnsConfig and `dig +search {query}`."
        ),
        Objection::DnsMismatch { .. } => {
            "Add or correct the DNS record, whose addresses must all lie \
            within --provider-ip-prefixes; the look-up is repeated."
        }
        Objection::TooManyLookups { .. } => {
            "Have the node list fewer names, or set --bypass-dns-resolution."
        }
        _ if Fix::of(objection)? == Fix::Witness => &to_allow(engine, request, node, name)?,
        _ => return None,
    };
    Some(remedy.into())
}

/// Every change to the flags before they allow the name in this request.
fn to_allow(engine: &Engine, request: &Request, node: &NodeName, name: &Name) -> Option<String> {
    // The flags translate to one rule, and a copy of it for `--api-endpoint-nodes`.
    let rule @ Rule { dns_names, dns_pattern, .. } = engine.config().serving.rules.first()?;
    let asked = request.names.iter().flatten().filter_map(Name::as_dns).count();
    let exceeded = rule.max_dns_names.filter(|most| asked > *most);
    let uncovered = name.as_ip().filter(|ip| !rule.covers(*ip));
    let unmatched = name.as_dns().filter(|it| dns_pattern.iter().any(|p| !p.is_match(it.as_str())));
    let foreign = name.as_dns().filter(|it| !dns_names.iter().any(|own| own.matches(node, it)));
    let mark = "make --api-endpoint-nodes match the node, which must be a control-plane node";
    let changes = [
        exceeded.map(|_| format!("raise --allowed-dns-names to {asked}")),
        uncovered.map(|ip| format!("add {} to --provider-ip-prefixes", IpNet::from(ip))),
        unmatched.map(|name| format!("make --provider-regex match {name}")),
        (foreign.is_some() && !dns_names.is_empty()).then(|| "set --bypass-hostname-check".into()),
        engine.facts().api_server_names().contains(name).then(|| mark.into()),
    ];
    let changes = changes.into_iter().flatten().join(", and ");
    (!changes.is_empty()).then(|| format!("If it is the node's, {changes}."))
}
