//! What would fix it: a command or a line of configuration wherever there is one.

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};

use super::{Objection, Owner, Reason, RecoveryObstacle, RuleNumber};
use crate::model::{Host, HostApi, JOIN_UNTIL_ANNOTATION};
use crate::name::{Name, NodeName};
use crate::record::{RecordError, object_name_of};
use crate::text::{escaped, time};

/// How long past its request a suggested join window stays open.
const SUGGESTED_WINDOW: SignedDuration = SignedDuration::from_hours(2);

impl Reason {
    pub fn remedy(&self) -> String {
        match self {
            Self::Malformed(_) => {
                "No kubelet sends such a request. Find out who did, and delete it.".into()
            }
            Self::LifetimeTooLong { .. } => {
                "Ask again with a smaller spec.expirationSeconds, or raise maxLifetime.".into()
            }
            Self::NotABootstrapper { .. } => {
                "If nodes really join as this identity, add it to client.requesters. Otherwise \
                 delete the request."
                    .into()
            }
            Self::NotTheNode { .. } => {
                "Only a node may ask for its serving certificate. Have the requester use another \
                 signer, and delete the request."
                    .into()
            }
            Self::SourceUnknown(_) => {
                "This passes in seconds after a start. If it stays, run `node-approver doctor` to \
                 see why the source cannot be read."
                    .into()
            }
            Self::NoHost { node, asked } => format!(
                "Wait for its Machine's addresses, or declare it: `hosts: [{{name: {node}, \
                 joinUntil: {}}}]`. If no such host should exist, shut it down.",
                suggested_end(*asked)
            ),
            Self::NearHost { domain, .. } => add_domain(domain),
            Self::NearMachineName { .. } => {
                "Wait for its addresses. If its provider reports them only after the join, set \
                 `client: {matchMachineName: true}`."
                    .into()
            }
            Self::AmbiguousHost { .. } => {
                "Delete the stale host, or narrow `machines` with namespace and cluster.".into()
            }
            Self::HostNotLive { .. } => {
                "Shut the instance down, or create a new Machine for it.".into()
            }
            Self::HostHasNode { node, .. } => format!(
                "One host is one node. If it has been renamed, run `kubectl delete node {node}`; \
                 otherwise find out who asked."
            ),
            Self::JoinWindowClosed { host, asked, closed: Some(closed) } if asked <= closed => {
                format!("If it should join, {}.", open_window(host, *closed))
            }
            Self::HostHadNode { host, asked, .. } | Self::JoinWindowClosed { host, asked, .. } => {
                format!("If it should join, {}.", open_window(host, *asked))
            }
            Self::RequestPredatesHost { host, created, .. } => format!(
                "The kubelet asks again within 15 minutes, or at once if restarted. To accept this \
                 request, {}.",
                open_window(host, *created)
            ),
            Self::NodeExists { node } => format!(
                "If the host was reinstalled, run `kubectl delete node {node}`. If not, someone \
                 else holds the bootstrap credential: replace it."
            ),
            Self::Abandoned | Self::NodeLockedOut { obstacle: RecoveryObstacle::Abandoned, .. } => {
                "The kubelet asks again within 15 minutes, or at once if restarted.".into()
            }
            Self::JoinsPaused(_) => {
                "Put that right; if you set `client.pausedBecause` yourself, remove it. The request \
                 is then decided again."
                    .into()
            }
            Self::NodeLockedOut { node, .. } => {
                format!("Review and approve it with `node-approver recover {node}`.")
            }
            Self::RecordUnusable { error: RecordError::Newer(_), .. } => {
                "Run the release that wrote it, or a newer one.".into()
            }
            Self::RecordUnusable { node, .. } => format!(
                "The node's next certificate replaces it. To have history before then, restore the \
                 ConfigMap {} from a backup.",
                object_name_of(node)
            ),
            Self::Name { node, name, objection } => remedy_for_name(node, name, objection),
            Self::ProofRequired(missing) => missing.remedy(),
            Self::ProofInvalid(error) => error.remedy(),
        }
    }
}

fn remedy_for_name(node: &NodeName, name: &Name, objection: &Objection) -> String {
    match objection {
        Objection::Protected => format!(
            "No node may have it. Find out why node {node} lists it; the kubelet's --node-ip and \
             --hostname-override choose what it lists."
        ),
        Objection::InServiceRange(_) => format!(
            "If the nodes' network lies within that range, name it: `serving: {{nodeRanges: \
             ['{}']}}`, or wider. Otherwise find out why node {node} lists it.",
            name.as_ip().map(|address| IpNet::from(address).to_string()).unwrap_or_default()
        ),
        Objection::Taken(Owner::NodeNamedSo(other)) => format!(
            "Stop node {node} from listing it, or, if that Node is stale, run `kubectl delete node \
             {other}`."
        ),
        Objection::Taken(Owner::NodeUsingIt(other)) | Objection::Contested { with: other } => {
            format!("If that Node is stale, run `kubectl delete node {other}`. {}", share(name))
        }
        Objection::Taken(Owner::Host(host)) => {
            format!("If {host} is stale, delete or correct it. {}", share(name))
        }
        Objection::Taken(Owner::Egress(_)) => {
            format!("Restart the kubelet on {node} so that it asks with the addresses it has now.")
        }
        Objection::ApiEndpoint { rule } => format!(
            "If {node} is a control-plane node, give it a rule like rule {rule} with `apiEndpoint: \
             true`. Otherwise it must not have this name."
        ),
        Objection::NotListed { .. } => {
            format!("Wait for Node {node} to list it, or restart its kubelet so that it asks anew.")
        }
        Objection::RuleNeedsHost { .. } => format!(
            "Wait for its provisioner to link the node, and check that `machines` lists that API. \
             If nothing provisioned {node}, shut it down."
        ),
        Objection::DnsUnanswered { query, .. } => {
            format!(
                "The look-up is repeated. If this stays, check `dns.servers` and `dig {query}`."
            )
        }
        Objection::DnsMismatch { .. } => {
            "Add or correct the DNS record; the look-up is repeated.".into()
        }
        Objection::NearMatch { domain, .. } => add_domain(domain),
        Objection::HostHasNoAddresses { .. } => {
            format!("Wait for its provider to report them, or {}.", allow(node, name, None))
        }
        Objection::NotOnHost { host, .. } if host.api == HostApi::Declared => {
            format!("If it is the node's, add {name} to the addresses of {host}.")
        }
        Objection::NotOnHost { rule, .. } | Objection::NoWitness { rule } => {
            format!("If it is the node's, {}.", allow(node, name, *rule))
        }
        Objection::NotAllowed
        | Objection::TooManyLookups { .. }
        | Objection::GrantEnded(_)
        | Objection::HistoryExpired { .. } => {
            format!("If it is the node's, {}.", allow(node, name, None))
        }
    }
}

fn allow(node: &NodeName, name: &Name, rule: Option<RuleNumber>) -> String {
    let (key, value) = match name {
        Name::Ip(address) => ("ipRanges", IpNet::from(*address).to_string()),
        Name::Dns(name) => ("dnsNames", name.to_string()),
    };
    match rule {
        Some(rule) => format!("add '{value}' to the {key} of rule {rule}"),
        None => format!(
            "add to serving.rules: `{{nodes: '{}', {key}: ['{value}']}}`",
            node.as_str().replace('.', r"\.")
        ),
    }
}

fn share(name: &Name) -> String {
    format!("If nodes share it, set `serving: {{sharedAddresses: ['{name}']}}`.")
}

fn add_domain(domain: &str) -> String {
    format!("If both names are one host, set `domains: [{domain}]`.")
}

fn suggested_end(from: Timestamp) -> String {
    time(from.checked_add(SUGGESTED_WINDOW).unwrap_or(from))
}

fn open_window(host: &Host, from: Timestamp) -> String {
    let until = suggested_end(from);
    if host.api == HostApi::Declared {
        return format!("set `joinUntil: {until}` on {host}");
    }
    let namespace = host.namespace.as_ref().map(|ns| format!(" -n {}", escaped(ns)));
    format!(
        "run `kubectl annotate --overwrite{} {}.{} {} {JOIN_UNTIL_ANNOTATION}={until}`",
        namespace.unwrap_or_default(),
        host.api.resource(),
        host.api.group(),
        escaped(&host.name)
    )
}
