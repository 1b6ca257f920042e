//! What would fix it: a command or a line of configuration wherever there is one.

use std::collections::BTreeSet;
use std::slice::from_ref;

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use node_approver_core::record::{RecordError, object_name_of};
use node_approver_core::{
    Engine, Host, HostApi, JOIN_UNTIL_ANNOTATION, Objection, Reason, RecoveryObstacle, RenewalBar,
};
use node_approver_types::{NODE_USER_PREFIX, Name, NodeName, escaped, list, time};

use super::proof;

/// Past this many, one rule for all the names would not fit an Event.
pub(super) const MOST_NAMES: usize = 16;
pub(super) const ENDPOINT: &str = "apiEndpoint: true";
/// How long past its request a suggested join window stays open.
const SUGGESTED_WINDOW: SignedDuration = SignedDuration::from_hours(2);

pub(crate) const NO_HOSTNAME: &str = "The machine had no hostname when its kubelet started, as when DHCP \
    is late. Give it its own, or set its kubelet's --hostname-override, and restart the kubelet.";

pub(crate) const ANOTHERS_NAME: &str = "A node asks in another's name: its hostname has changed, or it was \
    cloned with its credentials. Restore the name with its kubelet's --hostname-override, or empty \
    /var/lib/kubelet/pki and let it join anew.";

/// What would fix it, in sentences, as far as the reason alone shows.
pub fn remedy_for(reason: &Reason) -> String {
    of(reason, from_ref(reason), None)
}

/// `all` are the request's reasons. Without an engine, the Node is taken to list what it asks for.
pub(super) fn of(reason: &Reason, all: &[Reason], engine: Option<&Engine>) -> String {
    use Reason::*;
    use RecoveryObstacle::{Disputed, Other};
    let to_join = |host, at, then| format!("If it should join, {}{then}.", open_window(host, at));
    let again = "The kubelet asks again within 15 minutes, or at once if restarted.";
    let remedy: &str = match reason {
        Malformed(_) => "No kubelet sends such a request. Find out who did, and delete it.",
        LifetimeTooLong { asked, .. } => &format!(
            "Ask again with a smaller spec.expirationSeconds, or raise the limit: `maxLifetime: {}s`.",
            asked.as_secs()
        ),
        NotABootstrapper { username } if username.starts_with(NODE_USER_PREFIX) => ANOTHERS_NAME,
        NotTheNode { username, .. } if username.starts_with(NODE_USER_PREFIX) => ANOTHERS_NAME,
        NotABootstrapper { .. } => {
            "If nodes really join as this identity, add it to client.requesters. Otherwise delete the request."
        }
        NotTheNode { node, .. } => &format!(
            "If it is a kubelet, have its credential count as system:node:{node}, in the group system:nodes; \
             on EKS, aws-auth or an access entry says who it is. Any other program needs another signer."
        ),
        SourceUnknown(_) => {
            "This passes in seconds after a start. If it stays, run `node-approver doctor` to \
             see why the source cannot be read."
        }
        NoHost { node, .. } | Name { node, .. } if node.is_localhost() => NO_HOSTNAME,
        NoHost { node, asked } => &format!(
            "Wait for its Machine's addresses, or declare it: `hosts: [{{name: {node}, joinUntil: {}}}]`, with its IP \
             addresses under `addresses`, which its serving certificate will need. If no such host should exist, shut it down.",
            suggested_end(*asked)
        ),
        NearHost { .. } => &add_domains(all),
        NearMachineName { .. } => {
            "Wait for its addresses. If its provider reports them only after the join, set \
             `client: {matchMachineName: true}`."
        }
        AmbiguousHost { .. } => {
            "Delete the stale host, or narrow `machines` with namespace and cluster."
        }
        HostNotLive { .. } => "Shut the instance down, or create a new Machine for it.",
        HostHasNode { node, .. } => &format!(
            "One host is one node. If its hostname has changed, set it back to {node}, or use its \
             kubelet's --hostname-override; otherwise find out who asked.{}",
            if_gone(node)
        ),
        HostHadNode { host, asked, .. } => &to_join(host, *asked, ", and then restart its kubelet"),
        JoinWindowClosed { host, asked, closed: Some(at) } => &to_join(host, *asked.max(at), ""),
        JoinWindowClosed { host, asked, .. } => &to_join(host, *asked, ""),
        RequestPredatesHost { host, created, .. } => {
            &format!("{again} To accept this request, {}.", open_window(host, *created))
        }
        NodeExists { node } => &format!(
            "If {node} is running, a second machine has its name, such as a clone: change that one's hostname, or its \
             kubelet's --hostname-override. If there is none, someone else holds the bootstrap credential: replace it. \
             If {node} was switched off or reinstalled, it counts as silent within a minute, and this reason changes."
        ),
        Spent { host: Some(host), at, may_follow: false } => &format!(
            "Another requester came first: find out who. If that join broke off, {}.",
            open_window(host, *at)
        ),
        Spent { .. } => {
            "Wait a minute. If the Node appears meanwhile and this kubelet still asks, another \
             machine has taken its name."
        }
        RenewalDenied(node, RenewalBar::NoNode) => {
            &format!("If {node} should be a node, restart its kubelet, which registers it again.")
        }
        RenewalDenied(node, RenewalBar::Quarantine) | Quarantined(node) => &format!(
            "`node-approver quarantine` says why. Once the machine is reinstalled, run \
             `node-approver quarantine --lift {node}`."
        ),
        RenewalDenied(node, RenewalBar::Removed | RenewalBar::BeforeLift) => &format!(
            "Find out who still has its certificate. If {node} should be a node, delete its Node, \
             empty its /var/lib/kubelet/pki, and let it join anew."
        ),
        RenewalDenied(node, _) | NodeLockedOut { node, obstacle: Disputed } => &settle(node),
        NodeLockedOut { obstacle: Other(why), .. } if **why == Abandoned => again,
        Abandoned | RequestPredatesWindow { .. } | AskedBeforeLift(_) => again,
        HostUsed { host, .. } => &format!(
            "If this is its replacement, or its join broke off, run `node-approver hosts reopen \
             {}`, and then restart its kubelet. Otherwise find out who asked.",
            host.name
        ),
        VoidKey(_) => {
            "Reinstall the machine, enrol its new key if its host has keys, and let it join anew. \
             If that has been done, someone has a copy of the old key."
        }
        JoinsPaused(_) => {
            "Put that right; if you set `client.pausedBecause` yourself, remove it. The request \
             is then decided again."
        }
        NodeLockedOut { node, .. } => {
            &format!("Review and approve it with `node-approver recover {node}`.")
        }
        RecordUnusable { error: RecordError::Newer(_), .. } => {
            "Run the release that wrote it, or a newer one."
        }
        RecordUnusable { node, .. } => &format!(
            "The node's next certificate replaces it. To have history before then, restore the \
             ConfigMap {} from a backup.",
            object_name_of(node)
        ),
        Name { node, objection, .. } => &for_name(node, objection, all, engine),
        ProofRequired(missing) => &proof::missing(missing).1,
        ProofInvalid(error) => &proof::invalid(error).1,
        WrongIdentity(error) => &proof::wrong_identity(error).1,
    };
    remedy.into()
}

pub(crate) fn settle(node: &NodeName) -> String {
    format!(
        "`node-approver explain node/{node}` shows its certificates. Find the one that its kubelet \
         uses, and run `node-approver settle {node} KEY`. If the machine or its key may be in other \
         hands, run `node-approver quarantine {node}`."
    )
}

fn suggested_end(from: Timestamp) -> String {
    time(from.checked_add(SUGGESTED_WINDOW).unwrap_or(from))
}

pub(crate) fn open_window(host: &Host, from: Timestamp) -> String {
    let until = suggested_end(from);
    if host.api == HostApi::Declared {
        return format!("set `joinUntil: {until}` on {host}");
    }
    let (group, resource, name) = (host.api.group(), host.api.resource(), escaped(&host.name));
    let namespace = host.namespace.as_ref().map(|ns| format!(" -n {}", escaped(ns)));
    let object = format!("{} {resource}.{group} {name}", namespace.unwrap_or_default());
    format!("run `kubectl annotate --overwrite{object} {JOIN_UNTIL_ANNOTATION}={until}`")
}

/// What the configuration must gain before a name passes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fix {
    Witness,
    NodeRange,
    Sharing,
}

pub(super) fn fix_for(objection: &Objection) -> Option<Fix> {
    use Objection::*;
    match objection {
        InServiceRange(_) => Some(Fix::NodeRange),
        UsedByNode(_) | OnAnotherHost(_) | Contested { .. } => Some(Fix::Sharing),
        Protected | NameOfNode(_) | EgressOfNode(_) | NearMatch { .. } => None,
        NotListed { .. } | RuleNeedsHost { .. } | DnsUnanswered { .. } | DnsMismatch { .. } => None,
        _ => Some(Fix::Witness),
    }
}

/// For the names in a serving request. One change to the configuration covers them all.
fn for_name(node: &NodeName, why: &Objection, all: &[Reason], engine: Option<&Engine>) -> String {
    use Objection::*;
    let with = |wanted: &[Fix]| {
        Vec::from_iter(all.iter().filter_map(|reason| {
            let Reason::Name { name, objection, .. } = reason else { return None };
            wanted.contains(&fix_for(objection)?).then_some(name)
        }))
    };
    // A name that is exempt from the service range, or shared, still needs a witness.
    let fix = fix_for(why).unwrap_or(Fix::Witness);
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
        OnAnotherHost(host) => format!(" If {host} is stale, correct it."),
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
        NameOfNode(_) => format!(
            "Give node {node} a hostname of its own, or set its kubelet's --hostname-override or \
             --node-ip, so that it no longer lists this.{if_stale}"
        ),
        EgressOfNode(_) => {
            format!("Restart the kubelet on {node} so that it asks with the addresses it has now.")
        }
        UsedByNode(_) | OnAnotherHost(_) | Contested { .. } => format!(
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
