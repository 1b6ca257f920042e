//! What would fix it: a command or a line of configuration wherever there is one.

use std::slice::from_ref;

use jiff::{SignedDuration, Timestamp};
use node_approver_core::model::{Host, HostApi, JOIN_UNTIL_ANNOTATION};
use node_approver_core::reason::{QuarantineHold, Reason, RecoveryObstacle, RenewalBar};
use node_approver_core::record::{RecordError, object_name_of};
use node_approver_types::certificate::NODE_USER_PREFIX;
use node_approver_types::name::NodeName;
use node_approver_types::text::{escaped, time};

use super::{message, names, proof};

/// How long past its request a suggested join window stays open.
const SUGGESTED_WINDOW: SignedDuration = SignedDuration::from_hours(2);

pub(crate) const NO_HOSTNAME: &str = "The machine had no hostname when its kubelet started, as when DHCP \
    is late. Give it its own, or set its kubelet's --hostname-override, and restart the kubelet.";

pub(crate) const ANOTHERS_NAME: &str = "A node asks in another's name: its hostname has changed, or it was \
    cloned with its credentials. Restore the name with its kubelet's --hostname-override, or empty \
    /var/lib/kubelet/pki and let it join anew.";

/// Words for a reason, which the core gives as a type.
pub trait Explain {
    /// What is wrong, as a phrase without a full stop.
    fn message(&self) -> String;

    /// What would fix it, in sentences.
    fn remedy(&self) -> String;
}

impl Explain for Reason {
    fn message(&self) -> String {
        message::of(self)
    }

    fn remedy(&self) -> String {
        of(self, from_ref(self), None)
    }
}

/// `all` are the request's reasons. Without an engine, the Node is taken to list what it asks for.
pub(super) fn of(reason: &Reason, all: &[Reason], engine: Option<&Engine>) -> String {
    use QuarantineHold::{AskedBeforeLift, Stands, VoidKey};
    use Reason::*;
    use RecoveryObstacle::Disputed;
    let to_join = |host, at, then| format!("If it should join, {}{then}.", open_window(host, at));
    let again = "The kubelet asks again within 15 minutes, or at once if restarted.";
    let remedy: &str = match reason {
        Malformed(_) => "No kubelet sends such a request. Find out who did, and delete it.",
        LifetimeTooLong { asked, .. } => &format!(
            "Ask again with a smaller spec.expirationSeconds, or raise the limit: `maxLifetime: {}s`.",
            asked.as_secs()
        ),
        NotABootstrapper { username } | NotTheNode { username, .. }
            if username.starts_with(NODE_USER_PREFIX) =>
        {
            ANOTHERS_NAME
        }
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
        WindowSpent { host: Some(host), spent } if !spent.may_follow => &format!(
            "Another requester came first: find out who. If that join broke off, {}.",
            open_window(host, spent.at)
        ),
        WindowSpent { .. } => {
            "Wait a minute. If the Node appears meanwhile and this kubelet still asks, another \
             machine has taken its name."
        }
        RenewalDenied(node, RenewalBar::NoNode) => {
            &format!("If {node} should be a node, restart its kubelet, which registers it again.")
        }
        RenewalDenied(node, RenewalBar::Quarantine) | Quarantined(node, Stands) => &format!(
            "`node-approver quarantine` says why. Once the machine is reinstalled, run \
             `node-approver quarantine --lift {node}`."
        ),
        RenewalDenied(node, RenewalBar::Removed | RenewalBar::BeforeLift) => &format!(
            "Find out who still has its certificate. If {node} should be a node, delete its Node, \
             empty its /var/lib/kubelet/pki, and let it join anew."
        ),
        RenewalDenied(node, _) | NodeLockedOut { node, obstacle: Disputed } => &settle(node),
        Abandoned
        | RequestPredatesWindow { .. }
        | Quarantined(_, AskedBeforeLift)
        | NodeLockedOut { obstacle: RecoveryObstacle::Abandoned, .. } => again,
        HostUsed { host, .. } => &format!(
            "If this is its replacement, or its join broke off, run `node-approver hosts reopen \
             {}`, and then restart its kubelet. Otherwise find out who asked.",
            host.name
        ),
        Quarantined(_, VoidKey) => {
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
