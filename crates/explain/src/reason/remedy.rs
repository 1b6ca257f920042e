//! What would fix it: a command or a line of configuration wherever there is one.

use std::slice::from_ref;

use jiff::{SignedDuration, Timestamp};
use node_approver_core::model::{Host, HostApi, JOIN_UNTIL_ANNOTATION};
use node_approver_core::reason::{QuarantineHold, Reason, RecoveryObstacle, RenewalBar, Spent};
use node_approver_core::record::{RecordError, object_name_of};
use node_approver_types::certificate::NODE_USER_PREFIX;
use node_approver_types::name::NodeName;
use node_approver_types::text::{escaped, time};

use super::names;
use crate::wording::Explain;

/// How long past its request a suggested join window stays open.
const SUGGESTED_WINDOW: SignedDuration = SignedDuration::from_hours(2);

pub(crate) const NO_HOSTNAME: &str = "The machine had no hostname when its kubelet started, as when DHCP \
    is late. Give it its own, or set its kubelet's --hostname-override, and restart the kubelet.";

pub(super) fn of(reason: &Reason) -> String {
    match reason {
        Reason::Malformed(_) => {
            "No kubelet sends such a request. Find out who did, and delete it.".into()
        }
        Reason::LifetimeTooLong { asked, .. } => format!(
            "Ask again with a smaller spec.expirationSeconds, or raise the limit: `maxLifetime: \
             {}s`.",
            asked.as_secs()
        ),
        Reason::NotABootstrapper { username } | Reason::NotTheNode { username, .. }
            if username.starts_with(NODE_USER_PREFIX) =>
        {
            "A node asks in another's name: its hostname has changed, or it was cloned with its \
             credentials. Restore the name with its kubelet's --hostname-override, or empty \
             /var/lib/kubelet/pki and let it join anew."
                .into()
        }
        Reason::NotABootstrapper { .. } => {
            "If nodes really join as this identity, add it to client.requesters. Otherwise \
             delete the request."
                .into()
        }
        Reason::NotTheNode { node, .. } => format!(
            "If it is a kubelet, have its credential count as system:node:{node}, in the group \
             system:nodes; on EKS, aws-auth or an access entry says who it is. Any other program \
             needs another signer."
        ),
        Reason::SourceUnknown(_) => {
            "This passes in seconds after a start. If it stays, run `node-approver doctor` to \
             see why the source cannot be read."
                .into()
        }
        Reason::NoHost { node, .. } | Reason::Name { node, .. } if node.is_localhost() => {
            NO_HOSTNAME.into()
        }
        Reason::NoHost { node, asked } => format!(
            "Wait for its Machine's addresses, or declare it: `hosts: [{{name: {node}, \
             joinUntil: {}}}]`, with its IP addresses under `addresses`, which its serving \
             certificate will need. If no such host should exist, shut it down.",
            suggested_end(*asked)
        ),
        Reason::NearHost { .. } => names::add_domains(from_ref(reason)),
        Reason::NearMachineName { .. } => {
            "Wait for its addresses. If its provider reports them only after the join, set \
             `client: {matchMachineName: true}`."
                .into()
        }
        Reason::AmbiguousHost { .. } => {
            "Delete the stale host, or narrow `machines` with namespace and cluster.".into()
        }
        Reason::HostNotLive { .. } => {
            "Shut the instance down, or create a new Machine for it.".into()
        }
        Reason::HostHasNode { node, .. } => format!(
            "One host is one node. If its hostname has changed, set it back to {node}, or use its \
             kubelet's --hostname-override; otherwise find out who asked.{}",
            names::if_gone(node)
        ),
        Reason::JoinWindowClosed { host, asked, closed: Some(closed) } if asked <= closed => {
            format!("If it should join, {}.", open_window(host, *closed))
        }
        Reason::HostHadNode { host, asked, .. } => {
            format!(
                "If it should join, {}, and then restart its kubelet.",
                open_window(host, *asked)
            )
        }
        Reason::JoinWindowClosed { host, asked, .. } => {
            format!("If it should join, {}.", open_window(host, *asked))
        }
        Reason::RequestPredatesHost { host, created, .. } => format!(
            "The kubelet asks again within 15 minutes, or at once if restarted. To accept this \
             request, {}.",
            open_window(host, *created)
        ),
        Reason::NodeExists { node } => format!(
            "If {node} is running, a second machine has its name, such as a clone: change that \
             one's hostname, or its kubelet's --hostname-override. If there is none, someone else \
             holds the bootstrap credential: replace it. If {node} was switched off or reinstalled, \
             it counts as silent within a minute, and this reason changes."
        ),
        Reason::WindowSpent { host: Some(host), spent: Spent { at, may_follow: false } } => {
            format!(
                "Another requester came first: find out who. If that join broke off, {}.",
                open_window(host, *at)
            )
        }
        Reason::WindowSpent { .. } => {
            "Wait a minute. If the Node appears meanwhile and this kubelet still asks, another \
             machine has taken its name."
                .into()
        }
        Reason::RenewalDenied(node, RenewalBar::NoNode) => {
            format!("If {node} should be a node, restart its kubelet, which registers it again.")
        }
        Reason::RenewalDenied(node, RenewalBar::Quarantine) => {
            of(&Reason::Quarantined(node.clone(), QuarantineHold::Stands))
        }
        Reason::RenewalDenied(node, RenewalBar::Removed | RenewalBar::BeforeLift) => format!(
            "Find out who still has its certificate. If {node} should be a node, delete its Node, \
             empty its /var/lib/kubelet/pki, and let it join anew."
        ),
        Reason::RenewalDenied(node, _)
        | Reason::NodeLockedOut { node, obstacle: RecoveryObstacle::Disputed } => settle(node),
        Reason::Abandoned
        | Reason::RequestPredatesWindow { .. }
        | Reason::Quarantined(_, QuarantineHold::AskedBeforeLift)
        | Reason::NodeLockedOut { obstacle: RecoveryObstacle::Abandoned, .. } => {
            "The kubelet asks again within 15 minutes, or at once if restarted.".into()
        }
        Reason::HostUsed { host, .. } => format!(
            "If this is its replacement, or its join broke off, run `node-approver hosts reopen \
             {}`, and then restart its kubelet. Otherwise find out who asked.",
            host.name
        ),
        Reason::Quarantined(node, QuarantineHold::Stands) => format!(
            "`node-approver quarantine` says why. Once the machine is reinstalled, run \
             `node-approver quarantine --lift {node}`."
        ),
        Reason::Quarantined(_, QuarantineHold::VoidKey) => {
            "Reinstall the machine, enrol its new key if its host has keys, and let it join anew. \
             If that has been done, someone has a copy of the old key."
                .into()
        }
        Reason::JoinsPaused(_) => {
            "Put that right; if you set `client.pausedBecause` yourself, remove it. The request \
             is then decided again."
                .into()
        }
        Reason::NodeLockedOut { node, .. } => {
            format!("Review and approve it with `node-approver recover {node}`.")
        }
        Reason::RecordUnusable { error: RecordError::Newer(_), .. } => {
            "Run the release that wrote it, or a newer one.".into()
        }
        Reason::RecordUnusable { node, .. } => format!(
            "The node's next certificate replaces it. To have history before then, restore the \
             ConfigMap {} from a backup.",
            object_name_of(node)
        ),
        Reason::Name { node, objection, .. } => {
            names::remedy(node, objection, from_ref(reason), None)
        }
        Reason::ProofRequired(missing) => missing.remedy(),
        Reason::ProofInvalid(error) => error.remedy(),
        Reason::WrongIdentity(error) => error.remedy(),
    }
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
    let namespace = host.namespace.as_ref().map(|ns| format!(" -n {}", escaped(ns)));
    format!(
        "run `kubectl annotate --overwrite{} {}.{} {} {JOIN_UNTIL_ANNOTATION}={until}`",
        namespace.unwrap_or_default(),
        host.api.resource(),
        host.api.group(),
        escaped(&host.name)
    )
}
