//! How far one node has come on its way to serving.

use std::fmt;

use node_approver_core::model::{Kind, Lookup, Node};
use node_approver_core::reason::{Reason, RecoveryObstacle};
use node_approver_core::trust::Liveness;
use node_approver_core::verdict::Outcome;
use node_approver_types::name::NodeName;
use node_approver_types::text::escaped;

use super::finding::FindingCode::*;
use super::kubelet::KubeletState::{self, NoCertificate, Unchecked, Unreachable, Untrusted};
use super::request_index::{is_lockout, supersedes};
use super::{ClusterView, Finding, Probe, Proxy, PublishedReason};
use crate::wording::Explain;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stage {
    /// There is no Node, and no client request is pending.
    Absent,
    Held(Kind, Reason),
    /// Nothing speaks against the request, but nobody has approved it.
    Unapproved(Kind),
    Unissued(Kind),
    /// It has its client certificate, and is yet to create its Node.
    Unregistered,
    /// The Node exists, and its probe or Lease is still being read.
    Checking,
    /// It has no request under way, and does not serve.
    NotServing(KubeletState),
    Serving,
    /// This certificate has just been issued, and the kubelet is yet to act on it.
    Issued(Kind),
    /// Only the approver can judge the request, and it gives this reason.
    HeldByApprover(Kind, PublishedReason),
    /// Something other than a pending request is in the way.
    Stuck(Finding),
}

impl Stage {
    /// `probe` is the latest probe of the node's kubelet, if one has finished.
    pub fn of(name: &NodeName, probe: Option<&Probe>, cluster: &ClusterView) -> Self {
        let stage = match cluster.engine.facts().node(name) {
            None => Self::without_node(name, cluster),
            // A locked-out kubelet can still serve, so check its client certificate before its
            // port.
            Some(node) => Self::awaiting_client_certificate(node, cluster)
                .or_else(|| Some(Self::of_kubelet(node, probe?, cluster)))
                .unwrap_or(Self::Checking),
        };
        if let Self::Held(kind, _) = stage
            && let Some(pending @ (_, verdict)) = cluster.requests.latest(name, kind)
            && cluster.is_inconclusive(verdict)
        {
            // Our verdict may not be the approver's, so go by what the approver has published.
            return match cluster.published_reason(pending) {
                Some(reason) => Self::HeldByApprover(kind, reason),
                None if is_lockout(verdict) => Self::Unapproved(kind),
                None => stage,
            };
        }
        stage
    }

    fn without_node(name: &NodeName, cluster: &ClusterView) -> Self {
        match Self::of_request(name, Kind::Client, cluster) {
            Some(stage) => stage,
            None if cluster.requests.is_unregistered(name) => {
                cluster.repeats(name, Kind::Client, None).map_or(Self::Unregistered, Self::Stuck)
            }
            None => (cluster.rejection(Some(name), Kind::Client, None))
                .map_or(Self::Absent, Self::Stuck),
        }
    }

    fn of_kubelet(node: &Node, probe: &Probe, cluster: &ClusterView) -> Self {
        let health = cluster.health(node, probe);
        // An expired client certificate comes first, unless the signer is down and could not renew
        // it.
        if let Some(expired) = health.causes.iter().find(|it| it.code == ClientCertificateExpired)
            && !cluster.requests.is_unissued(&node.name, Kind::Serving)
        {
            return Self::Stuck(expired.clone());
        }
        if health.serves() == Some(true) {
            return Self::Serving;
        }
        let may_catch_up = !matches!(health.kubelet, Untrusted(_) | Unchecked(_));
        let issued = [Kind::Serving, Kind::Client]
            .into_iter()
            .find(|kind| cluster.is_just_issued(node, *kind));
        // These two causes say no more than `NotServing` does.
        let is_telling = |it: &&Finding| !matches!(it.code, KubeletNotAsking | NodeNotReady);
        let cause = health.causes.iter().find(is_telling).cloned().map(Self::Stuck);
        Self::of_request(&node.name, Kind::Serving, cluster)
            .or(cause)
            .or(issued.filter(|_| may_catch_up).map(Self::Issued))
            .unwrap_or(Self::NotServing(health.kubelet))
    }

    fn awaiting_client_certificate(node: &Node, cluster: &ClusterView) -> Option<Self> {
        let &ClusterView { engine, ref requests, now, .. } = cluster;
        let (facts, name) = (engine.facts(), &node.name);
        let stage = Self::of_request(name, Kind::Client, cluster)?;
        let reading = facts.answer(&Lookup::Heartbeat(name.clone()));
        let liveness = Liveness::of(node, facts);
        if matches!(stage, Self::Held(_, Reason::NodeExists { .. })) {
            return reading.is_none().then_some(Self::Checking);
        }
        // A certificate that is valid on record may have been lost, if the node is silent and asks.
        let client = facts.lifetime(node, Kind::Client).filter(|client| now <= client.not_after);
        let request =
            requests.latest(name, Kind::Client).filter(|_| stage != Self::Unissued(Kind::Client));
        let has_client = client.is_some_and(|client| {
            now < liveness.silent_from
                || request.is_some_and(|(request, _)| supersedes(client, request))
        });
        match &stage {
            _ if has_client => None,
            // The Lease is being read once more, just before the approval.
            Self::Held(
                _,
                Reason::NodeLockedOut { obstacle: RecoveryObstacle::HeartbeatUnknown, .. },
            ) if liveness.lease_known => Some(Self::Checking),
            Self::Held(_, Reason::NodeLockedOut { .. }) => Some(stage),
            _ => requests.is_being_admitted(name).then_some(stage),
        }
    }

    fn of_request(name: &NodeName, kind: Kind, cluster: &ClusterView) -> Option<Self> {
        if cluster.requests.is_unissued(name, kind) {
            return Some(Self::Unissued(kind));
        }
        let (_, verdict) = cluster.requests.latest(name, kind)?;
        let reason = verdict.reasons.first().filter(|_| verdict.outcome != Outcome::Approve);
        Some(reason.map_or(Self::Unapproved(kind), |it| Self::Held(kind, it.clone())))
    }

    pub(super) fn node_missing(&self, name: &NodeName, cluster: &ClusterView) -> Finding {
        Finding::new(NodeMissing, format!("it {self}"), self.remedy(name, cluster)).about(name)
    }

    /// What to do if the node stays at this stage.
    pub fn remedy(&self, name: &NodeName, cluster: &ClusterView) -> String {
        let node = cluster.engine.facts().node(name);
        match self {
            Self::Held(kind, reason) => {
                let request = cluster.requests.latest(name, *kind);
                return request.map_or_else(|| reason.remedy(), |it| cluster.remedy(it));
            }
            Self::Unapproved(Kind::Client) if node.is_some() => {
                return format!("Start the approver, or run `node-approver recover {name}`.");
            }
            Self::Unapproved(_) => {
                return format!("Start the approver, or run `node-approver wait --approve {name}`.");
            }
            Self::NotServing(state) if let Some(remedy) = node.and_then(|it| specific_remedy(it, state, cluster)) => return remedy,
            Self::HeldByApprover(_, PublishedReason { remedy, .. }) | Self::Stuck(Finding { remedy, .. }) => remedy,
            Self::Issued(_) => "Give its kubelet a minute.",
            Self::Absent => "Check that the machine has this hostname, and that its kubelet runs and reaches the API server with a \
                             bootstrap token that has not expired, and may create requests.",
            Self::Unregistered => "Read its kubelet's log: it should create its Node within seconds. If that says \
                                   Unauthorized, the API server's --client-ca-file lacks the signer's CA.",
            Self::Unissued(_) => "The signer is at fault: `node-approver doctor` says more.",
            Self::NotServing(NoCertificate) => {
                "Restart its kubelet so that it asks. If it does not, look for certificate_manager in its log."
            }
            Self::NotServing(Untrusted(_)) => {
                "Check that its kubelet has `serverTLSBootstrap: true`, and restart it so that it asks."
            }
            Self::NotServing(Unchecked(_)) => {
                "Run this where the node can be reached, or with the right to get nodes/proxy."
            }
            Self::Checking | Self::NotServing(_) => "Check that the machine and its kubelet run.",
            Self::Serving => "",
        }
        .to_owned()
    }
}

/// What the rest of the cluster tells about a kubelet that does not serve.
fn specific_remedy(node: &Node, state: &KubeletState, cluster: &ClusterView) -> Option<String> {
    let Unreachable(why) = state else { return cluster.request_remedy(node) };
    let probe = Probe { proxy: Proxy::Unreachable(why.clone()), ..Probe::skipped("") };
    Some(cluster.health(node, &probe).effect?.remedy)
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("has no Node and no pending client request"),
            Self::Held(kind, reason) => {
                write!(f, "{kind} request waits ({}): {}", reason.code(), reason.message())
            }
            Self::Unapproved(kind) => write!(f, "{kind} request waits for approval"),
            Self::Unissued(kind) => {
                write!(f, "{kind} request is approved and waits for the signer")
            }
            Self::Unregistered => f.write_str("has a client certificate, but no Node yet"),
            Self::Checking => f.write_str("is being checked"),
            Self::NotServing(Untrusted(why)) => f.write_str(&escaped(why)),
            Self::NotServing(Unreachable(why)) => {
                write!(f, "cannot be reached: {}", escaped(why))
            }
            Self::NotServing(Unchecked(why)) => {
                write!(f, "cannot be checked: {}", escaped(why))
            }
            Self::NotServing(_) => {
                f.write_str("presents no serving certificate, and has no request pending")
            }
            Self::Serving => f.write_str("serves"),
            Self::Issued(Kind::Client) => f.write_str(
                "presents no serving certificate yet, but has just got its client certificate",
            ),
            Self::Issued(Kind::Serving) => f.write_str("has just got its serving certificate"),
            Self::HeldByApprover(kind, said) => {
                write!(f, "{kind} request waits; the approver says {}", said.reason)
            }
            Self::Stuck(finding) => write!(f, "{} ({})", finding.message, finding.code),
        }
    }
}
