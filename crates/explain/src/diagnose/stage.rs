//! How far one node has come on its way to serving.

use std::fmt;

use node_approver_core::model::{Kind, Lookup, Node};
use node_approver_core::reason::{Reason, RecoveryObstacle};
use node_approver_core::trust::Liveness;
use node_approver_core::verdict::Outcome;
use node_approver_types::name::NodeName;
use node_approver_types::text::escaped;

use super::request_index::supersedes;
use super::{
    ClusterView, Finding, FindingCode, KubeletState, Probe, Proxy, PublishedReason, RequestVerdict,
};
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
    /// The Node exists and is being looked at.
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
    /// `probe` is the latest look at the node's kubelet.
    pub fn of(name: &NodeName, probe: Option<&Probe>, cluster: &ClusterView) -> Self {
        let stage = match cluster.engine.facts().node(name) {
            None => Self::without_node(name, cluster),
            // A kubelet can serve while it is locked out, so its port alone does not tell.
            Some(node) => Self::short_of_client_certificate(node, cluster)
                .or_else(|| Some(Self::of_kubelet(node, probe?, cluster)))
                .unwrap_or(Self::Checking),
        };
        let request = match &stage {
            Self::Held(kind, _) => cluster.requests.latest(name, *kind),
            _ => None,
        };
        request.and_then(|request| Self::left_to_approver(request, cluster)).unwrap_or(stage)
    }

    fn without_node(name: &NodeName, cluster: &ClusterView) -> Self {
        match Self::under_way(name, Kind::Client, cluster) {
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
        // While the signer is down, asking would not help it.
        if let Some(expired) = health.cause(FindingCode::ClientCertificateExpired)
            && !cluster.requests.is_unissued(&node.name, Kind::Serving)
        {
            return Self::Stuck(expired.clone());
        }
        if health.serves() == Some(true) {
            return Self::Serving;
        }
        let is_faulty = matches!(health.kubelet, KubeletState::Untrusted(_));
        let issued = [Kind::Serving, Kind::Client].into_iter().find(|kind| {
            cluster.is_just_issued(node, *kind)
                && !matches!(health.kubelet, KubeletState::Unchecked(_))
        });
        // Neither says more than that it does not serve and does not ask.
        let is_telling = |cause: &&Finding| {
            !matches!(cause.code, FindingCode::KubeletNotAsking | FindingCode::NodeNotReady)
        };
        let cause = health.causes.iter().find(is_telling).cloned().map(Self::Stuck);
        Self::under_way(&node.name, Kind::Serving, cluster)
            .or(cause)
            .or(issued.filter(|_| !is_faulty).map(Self::Issued))
            .unwrap_or(Self::NotServing(health.kubelet))
    }

    /// What the approver does with a request that a command cannot judge as it does.
    fn left_to_approver(
        decision @ (request, verdict): RequestVerdict,
        cluster: &ClusterView,
    ) -> Option<Self> {
        let is_recovery = matches!(verdict.reasons.first(), Some(Reason::NodeLockedOut { .. }));
        let said =
            cluster.published_reason(decision).map(|it| Self::HeldByApprover(request.kind, it));
        said.or(is_recovery.then_some(Self::Unapproved(request.kind)))
            .filter(|_| cluster.is_inconclusive(verdict))
    }

    fn short_of_client_certificate(node: &Node, cluster: &ClusterView) -> Option<Self> {
        let (engine, pending, now) = (cluster.engine, &cluster.requests, cluster.now);
        let (facts, name) = (engine.facts(), &node.name);
        let stage = Self::under_way(name, Kind::Client, cluster)?;
        let reading = facts.answer(&Lookup::Heartbeat(name.clone()));
        let liveness = Liveness::of(node, reading);
        if matches!(stage, Self::Held(_, Reason::NodeExists { .. })) {
            return reading.is_none().then_some(Self::Checking);
        }
        // A certificate that is valid on record may have been lost, if the node is silent and asks.
        let client = facts.lifetime(node, Kind::Client).filter(|client| now <= client.not_after);
        let request =
            pending.latest(name, Kind::Client).filter(|_| stage != Self::Unissued(Kind::Client));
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
            _ => pending.is_being_admitted(name).then_some(stage),
        }
    }

    fn under_way(name: &NodeName, kind: Kind, cluster: &ClusterView) -> Option<Self> {
        let pending = &cluster.requests;
        let unissued = pending.is_unissued(name, kind).then_some(Self::Unissued(kind));
        unissued.or_else(|| pending.latest(name, kind).map(Self::of_request))
    }

    fn of_request((request, verdict): RequestVerdict) -> Self {
        match verdict.reasons.first() {
            Some(reason) if verdict.outcome != Outcome::Approve => {
                Self::Held(request.kind, reason.clone())
            }
            _ => Self::Unapproved(request.kind),
        }
    }

    /// What to do if it stays here.
    pub fn remedy(&self, name: &NodeName, cluster: &ClusterView) -> String {
        let node = cluster.engine.facts().node(name);
        match self {
            Self::Held(kind, reason) => {
                let request = cluster.requests.latest(name, *kind);
                return request.map_or_else(|| reason.remedy(), |it| cluster.remedy(it));
            }
            Self::Unapproved(kind) => {
                let is_recovery = *kind == Kind::Client && node.is_some();
                let command = if is_recovery { "recover" } else { "wait --approve" };
                return format!("Start the approver, or run `node-approver {command} {name}`.");
            }
            Self::NotServing(state) if let Some(remedy) = node.and_then(|it| specific_remedy(it, state, cluster)) => return remedy,
            Self::HeldByApprover(_, PublishedReason { remedy, .. }) | Self::Stuck(Finding { remedy, .. }) => remedy,
            Self::Issued(_) => "Give its kubelet a minute.",
            Self::Absent => "Check that the machine has this hostname, and that its kubelet runs and reaches the API server with a \
                             bootstrap token that has not expired, and may create requests.",
            Self::Unregistered => "Read its kubelet's log: it should create its Node within seconds. If that says \
                                   Unauthorized, the API server's --client-ca-file lacks the signer's CA.",
            Self::Unissued(_) => "The signer is at fault: `node-approver doctor` says more.",
            Self::NotServing(KubeletState::NoCertificate) => {
                "Restart its kubelet so that it asks. If it does not, look for certificate_manager in its log."
            }
            Self::NotServing(KubeletState::Untrusted(_)) => {
                "Check that its kubelet has `serverTLSBootstrap: true`, and restart it so that it asks."
            }
            Self::NotServing(KubeletState::Unchecked(_)) => {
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
    let KubeletState::Unreachable(why) = state else { return cluster.about_request(node) };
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
            Self::NotServing(KubeletState::Untrusted(why)) => f.write_str(&escaped(why)),
            Self::NotServing(KubeletState::Unreachable(why)) => {
                write!(f, "cannot be reached: {}", escaped(why))
            }
            Self::NotServing(KubeletState::Unchecked(why)) => {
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
