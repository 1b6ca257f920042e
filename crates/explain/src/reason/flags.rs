//! Remedies for an operator who has only kubelet-csr-approver's flags to change.

use ipnet::IpNet;
use node_approver_core::config::{Config, Remedies, Rule};
use node_approver_core::reason::{Objection, Owner, Reason};
use node_approver_core::request::Request;
use node_approver_types::name::{Name, NodeName};

use crate::wording::Explain;

/// The most that `--max-expiration-sec` takes: 367 days.
pub const MAX_EXPIRATION_SECONDS: i32 = 367 * 24 * 3600;
const NEEDS_A_FILE: &str =
    "That key has no flag: `node-approver config init` turns the flags into a configuration file.";

/// As [`Explain::remedy`], in the terms that the approver is configured in.
pub fn remedy_under(reason: &Reason, config: &Config, request: &Request) -> String {
    // The flags translate to one rule, and a copy of it for `--api-endpoint-nodes`.
    let rule = config.serving.rules.first();
    let in_flags = rule.filter(|_| config.remedies == Remedies::KubeletCsrApprover);
    in_flags.and_then(|rule| for_flags(reason, rule, request)).unwrap_or_else(|| reason.remedy())
}

/// `None` if the usual remedy names no configuration key, and so holds for flags too.
fn for_flags(reason: &Reason, rule: &Rule, request: &Request) -> Option<String> {
    let (node, name, objection) = match reason {
        Reason::Name { node, name, objection } => (node, name, objection),
        Reason::LifetimeTooLong { asked, .. } => {
            let (ask, seconds) =
                ("Ask again with a smaller spec.expirationSeconds", asked.as_secs());
            return Some(match seconds <= MAX_EXPIRATION_SECONDS.into() {
                true => format!("{ask}, or raise --max-expiration-sec to {seconds}."),
                false => format!("{ask}."),
            });
        }
        _ => return None,
    };
    Some(match objection {
        Objection::NotAllowed | Objection::NoWitness { .. } => {
            let changes = changes(rule, node, name, request).into_iter();
            format!("If it is the node's, {}.", changes.reduce(|a, b| format!("{a}, and {b}"))?)
        }
        Objection::ApiEndpoint { .. } => format!(
            "If {node} is a control-plane node, make --api-endpoint-nodes match its whole \
                 name. Otherwise it must not have this name."
        ),
        Objection::DnsUnanswered { query, .. } => format!(
            "The look-up is repeated. If this stays, check the pod's dnsConfig and `dig \
                 +search {query}`."
        ),
        Objection::DnsMismatch { .. } => "Add or correct the DNS record, whose addresses must \
                 all lie within --provider-ip-prefixes; the look-up is repeated."
            .into(),
        Objection::TooManyLookups { .. } => {
            "Have the node list fewer names, or set --bypass-dns-resolution.".into()
        }
        Objection::InServiceRange(_)
        | Objection::Contested { .. }
        | Objection::Taken(Owner::NodeUsingIt(_)) => {
            format!("{} {NEEDS_A_FILE}", reason.remedy())
        }
        _ => return None,
    })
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
