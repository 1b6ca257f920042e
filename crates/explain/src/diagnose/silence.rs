//! Findings about a Node that has stopped sending heartbeats.

use jiff::SignedDuration;
use node_approver_core::facts::SIGNER_TIMEOUT;
use node_approver_core::model::{Host, HostState, Kind, Node};
use node_approver_core::reason::Reason;
use node_approver_types::text::{duration, escaped, time};

use super::{ClusterView, Finding, FindingCode, STATUS_INTERVAL};
use crate::wording::Explain;

/// A new CA is in force within this time of being made.
const CA_ROLLOUT: SignedDuration = SignedDuration::from_hours(2);

impl ClusterView<'_> {
    /// `None` also if the node is locked out or being admitted: its request's finding explains
    /// that.
    pub(super) fn silence(&self, node: &Node) -> Option<Finding> {
        let name = &node.name;
        if !self.is_silent(node) {
            return None;
        }
        let heard = match self.liveness(node).last_heartbeat {
            Some(last) => format!("has been silent since {}", time(last)),
            None => "has never sent a heartbeat".to_owned(),
        };
        if self.unissued_for(name, Kind::Client) >= Some(SIGNER_TIMEOUT) {
            let message =
                format!("it {heard}, and its approved client request waits for the signer");
            let remedy = "Check that kube-controller-manager runs its csrsigning controller, with a valid CA.";
            return Some(Finding::new(FindingCode::ApprovedNotIssued, message, remedy));
        }
        if self.requests.is_locked_out(name)
            || self.requests.is_being_admitted(name)
            || self.is_just_issued(node, Kind::Client)
        {
            return None;
        }
        let host = self.host_of(name);
        if let Some(host) = host.as_ref().filter(|host| host.state == HostState::Deleting) {
            let message = format!("it {heard}, and its {host} is being deleted");
            let remedy = "Its controller deletes the Node next. If this stays, look at the Machine's status.";
            return Some(Finding::new(FindingCode::NodeNotReady, message, remedy));
        }
        let let_it_ask = format!(
            "restart its kubelet with a valid token in its --bootstrap-kubeconfig, a file that \
             kubeadm deletes after the join. Once it asks, run `node-approver recover {name}`."
        );
        let (code, message, unasked, remedy) = match self.client_expiry(node) {
            Some(expiry) => (
                FindingCode::ClientCertificateExpired,
                format!("it {heard}, its client certificate expired at {}", time(expiry)),
                "it does not ask for another",
                format!("Switch the machine on, and {let_it_ask}"),
            ),
            None => (
                FindingCode::NodeSilent,
                format!("it {heard}"),
                "does not ask for a client certificate",
                format!(
                    "Check that the machine and its kubelet run, with the right time and under the \
                     name {name}, and reach the API server. A kubelet does not start with a damaged \
                     file in /var/lib/kubelet/pki: delete that. If its client certificate has expired \
                     or is lost, {let_it_ask}"
                ),
            ),
        };
        let remedy = self.silence_hint(node, host.as_deref(), code).unwrap_or_default() + &remedy;
        let own = self.requests.latest(name, Kind::Client);
        let request = self.requests.by_sender.get(name.as_str()).copied().or(own);
        if let Some(pending @ (request, verdict)) = request
            && let Some(reason) = verdict.reasons.first()
            && !matches!(reason, Reason::NodeExists { .. })
        {
            let (request, why) = (escaped(&request.name), reason.message());
            let message = format!("{message}, and {request} may be its request: {why}");
            let remedy =
                format!("{} If that request is not its own: {remedy}", self.remedy(pending));
            return Some(Finding::new(code, message, remedy));
        }
        Some(Finding::new(code, format!("{message}, and {unasked}"), remedy))
    }

    /// A likely cause of the node's silence, with which the remedy begins.
    fn silence_hint(&self, node: &Node, host: Option<&Host>, code: FindingCode) -> Option<String> {
        if let Some(host) = host.filter(|host| host.state == HostState::Failed) {
            return Some(format!(
                "Its {host} has failed: replace that, unless the machine can be revived. "
            ));
        } else if code != FindingCode::NodeSilent {
            return None;
        } else if node.ready {
            return Some(
                "Its Node is still Ready: kube-controller-manager may be down too. If this is a \
                 dump, the node's clock may just be behind. "
                    .to_owned(),
            );
        }
        let signer = *self.cache.signer.get_or_init(|| self.engine.facts().signer(self.now));
        let made = signer?.authority.not_before;
        let gap = self.liveness(node).last_heartbeat?.duration_since(made).abs();
        (gap < CA_ROLLOUT).then(|| format!(
            "The cluster's CA dates from {}, about when it fell silent. If the CA was replaced, give the \
             kubelet's kubeconfigs the new one, and delete /var/lib/kubelet/pki/kubelet-client-current.pem. ",
            time(made)
        ))
    }

    pub(super) fn fast_clock(&self, node: &Node) -> Option<Finding> {
        // Where the API server's stamp is missing, the heartbeat is the node's own time.
        let ahead = node.last_heartbeat?.duration_since(self.now);
        let ahead = ahead.max(SignedDuration::from_secs(node.clock_lead.unwrap_or(0).into()));
        (ahead > STATUS_INTERVAL).then(|| {
            let message = format!(
                "its clock is {} ahead, so it takes its certificates for older than they are",
                duration(ahead)
            );
            let remedy = "Correct its clock. If every node has this, it is ours that is behind.";
            Finding::new(FindingCode::NodeClockAhead, message, remedy).about(&node.name)
        })
    }
}
