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

/// Puts the `usual` remedy in terms of flags, or says that its setting has none.
pub(super) fn in_flags(engine: &Engine, asked: &Request, reason: &Reason, usual: String) -> String {
    let has_setting = [": {", ": [", ": '"].iter().any(|yaml| usual.contains(yaml));
    let usual = if has_setting { format!("{usual} {NEEDS_A_FILE}") } else { usual };
    for_flags(engine, asked, reason).unwrap_or(usual)
}

fn for_flags(engine: &Engine, request: &Request, reason: &Reason) -> Option<String> {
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
        _ if Fix::of(objection)? == Fix::Witness => {
            // The flags translate to one rule, and a copy of it for `--api-endpoint-nodes`.
            let mut all = changes(engine.config().serving.rules.first()?, node, name, request);
            let mark =
                "make --api-endpoint-nodes match the node, which must be a control-plane node";
            all.extend(engine.facts().api_server_names().contains(name).then(|| mark.into()));
            all.first()?;
            &format!("If it is the node's, {}.", all.join(", and "))
        }
        _ => return None,
    };
    Some(remedy.into())
}

/// Every change that the rule needs before it allows the name in this request.
fn changes(rule: &Rule, node: &NodeName, name: &Name, request: &Request) -> Vec<String> {
    let mut changes = Vec::new();
    let asked = request.names.iter().flatten().filter_map(Name::as_dns).count();
    if rule.max_dns_names.is_some_and(|most| asked > most) {
        changes.push(format!("raise --allowed-dns-names to {asked}"));
    }
    match name {
        Name::Ip(address) if rule.covers(address.ip()) => {}
        Name::Ip(address) => {
            changes.push(format!("add {} to --provider-ip-prefixes", IpNet::from(address.ip())));
        }
        Name::Dns(name) => {
            if rule.dns_pattern.as_ref().is_some_and(|pattern| !pattern.is_match(name.as_str())) {
                changes.push(format!("make --provider-regex match {name}"));
            }
            let templates = &rule.dns_names;
            if !templates.is_empty() && !templates.iter().any(|it| it.matches(node, name)) {
                changes.push("set --bypass-hostname-check".into());
            }
        }
    }
    changes
}
