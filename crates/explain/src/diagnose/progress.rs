//! How far one node has come on its way to serving.

use std::fmt;

use jiff::Timestamp;
use node_approver_core::engine::Engine;
use node_approver_core::model::{Kind, Lookup, Node};
use node_approver_core::reason::{Reason, RecoveryObstacle};
use node_approver_core::trust::Liveness;
use node_approver_core::verdict::Outcome;
use node_approver_types::name::NodeName;
use node_approver_types::text::escaped;

use super::pending::{Judged, Pending, supersedes};
use super::{Examiner, Finding, FindingCode, Probe, Said};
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
    NotServing(Probe),
    Serving,
    /// This certificate has just been issued, and the kubelet is yet to act on it.
    Issued(Kind),
    /// Only the approver can judge the request, and it gives this reason.
    HeldByApprover(Kind, Said),
    /// Something other than a pending request is in the way.
    Stuck(Finding),
}

impl Stage {
    /// `probe` is the latest look at the node's kubelet.
    pub fn of(
        name: &NodeName,
        engine: &Engine,
        pending: &Pending,
        probe: Option<&Probe>,
        now: Timestamp,
    ) -> Self {
        let examiner = Examiner::new(engine, pending, now);
        let stage = match engine.facts().node(name) {
            None => Self::without_node(name, examiner),
            // A kubelet can serve while it is locked out, so its port alone does not tell.
            Some(node) => Self::short_of_client_certificate(node, examiner)
                .or_else(|| Some(Self::of_kubelet(node, probe?, examiner)))
                .unwrap_or(Self::Checking),
        };
        let request = match &stage {
            Self::Held(kind, _) => pending.latest(name, *kind),
            _ => None,
        };
        request.and_then(|request| Self::left_to_approver(request, examiner)).unwrap_or(stage)
    }

    fn without_node(name: &NodeName, examiner: Examiner) -> Self {
        match Self::under_way(name, Kind::Client, examiner) {
            Some(stage) => stage,
            None if examiner.pending.is_unregistered(name) => {
                examiner.repeats(name, Kind::Client, None).map_or(Self::Unregistered, Self::Stuck)
            }
            None => (examiner.rejection(Some(name), Kind::Client, None))
                .map_or(Self::Absent, Self::Stuck),
        }
    }

    fn of_kubelet(node: &Node, probe: &Probe, examiner: Examiner) -> Self {
        let health = examiner.health(node, probe);
        // While the signer is down, asking would not help it.
        if let Some(expired) = health.cause(FindingCode::ClientCertificateExpired)
            && !examiner.pending.is_unissued(&node.name, Kind::Serving)
        {
            return Self::Stuck(expired.clone());
        }
        if health.serves() == Some(true) {
            return Self::Serving;
        }
        let is_faulty = matches!(health.probe, Probe::Untrusted(_));
        let issued = [Kind::Serving, Kind::Client].into_iter().find(|kind| {
            examiner.is_just_issued(node, *kind) && !matches!(health.probe, Probe::Unchecked(_))
        });
        // Neither says more than that it does not serve and does not ask.
        let is_telling = |cause: &&Finding| {
            !matches!(cause.code, FindingCode::KubeletNotAsking | FindingCode::NodeNotReady)
        };
        let cause = health.causes.iter().find(is_telling).cloned().map(Self::Stuck);
        Self::under_way(&node.name, Kind::Serving, examiner)
            .or(cause)
            .or(issued.filter(|_| !is_faulty).map(Self::Issued))
            .unwrap_or(Self::NotServing(health.probe))
    }

    /// What the approver does with a request that a command cannot judge as it does.
    fn left_to_approver(judged @ (request, verdict): Judged, examiner: Examiner) -> Option<Self> {
        let is_recovery = matches!(verdict.reasons.first(), Some(Reason::NodeLockedOut { .. }));
        let said = examiner.approver_says(judged).map(|it| Self::HeldByApprover(request.kind, it));
        said.or(is_recovery.then_some(Self::Unapproved(request.kind)))
            .filter(|_| examiner.is_blind(verdict))
    }

    fn short_of_client_certificate(node: &Node, examiner: Examiner) -> Option<Self> {
        let Examiner { engine, pending, now, .. } = examiner;
        let (facts, name) = (engine.facts(), &node.name);
        let stage = Self::under_way(name, Kind::Client, examiner)?;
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

    fn under_way(name: &NodeName, kind: Kind, examiner: Examiner) -> Option<Self> {
        let pending = examiner.pending;
        let unissued = pending.is_unissued(name, kind).then_some(Self::Unissued(kind));
        unissued.or_else(|| pending.latest(name, kind).map(Self::of_request))
    }

    fn of_request((request, verdict): Judged) -> Self {
        match verdict.reasons.first() {
            Some(reason) if verdict.outcome != Outcome::Approve => {
                Self::Held(request.kind, reason.clone())
            }
            _ => Self::Unapproved(request.kind),
        }
    }

    /// What to do if it stays here.
    pub fn remedy(&self) -> String {
        match self {
            Self::Held(_, reason) => return reason.remedy(),
            Self::HeldByApprover(_, Said { remedy, .. }) | Self::Stuck(Finding { remedy, .. }) => remedy,
            Self::Issued(_) => "Give its kubelet a minute.",
            Self::Absent => "Check that the machine has this hostname, and that its kubelet runs and reaches the API server with a \
                             bootstrap token that has not expired, and may create requests.",
            Self::Unregistered => "Read its kubelet's log: it should create its Node within seconds. If that says \
                                   Unauthorized, the API server's --client-ca-file lacks the signer's CA.",
            Self::Unapproved(_) => "Start the approver, or pass --approve.",
            Self::Unissued(_) => "The signer is at fault: `node-approver doctor` says more.",
            Self::NotServing(Probe::NoCertificate) => {
                "Restart its kubelet so that it asks. If it does not, look for certificate_manager in its log."
            }
            Self::NotServing(Probe::Untrusted(_)) => {
                "Check that its kubelet has `serverTLSBootstrap: true`, and restart it so that it asks."
            }
            Self::NotServing(Probe::Unchecked(_)) => {
                "Run this where the node can be reached, or with the right to get nodes/proxy."
            }
            Self::Checking | Self::NotServing(_) => "Check that the machine and its kubelet run.",
            Self::Serving => "",
        }
        .to_owned()
    }

    /// As [`Self::remedy`], with all that the cluster adds to it.
    pub fn remedy_for(&self, name: &NodeName, examiner: Examiner) -> String {
        let node = examiner.engine.facts().node(name);
        match (self, node) {
            (Self::Held(kind, _), _) => {
                examiner.pending.latest(name, *kind).map(|it| examiner.remedy(it))
            }
            (Self::Unapproved(Kind::Client), Some(_)) => {
                Some(format!("Start the approver, or run `node-approver recover {name}`."))
            }
            (Self::Unapproved(_), _) => {
                Some(format!("Start the approver, or run `node-approver wait --approve {name}`."))
            }
            (Self::NotServing(probe @ Probe::Unreachable(_)), Some(node)) => {
                examiner.health(node, probe).effect.map(|effect| effect.remedy)
            }
            (Self::NotServing(_), Some(node)) => examiner.about_request(node),
            _ => None,
        }
        .unwrap_or_else(|| self.remedy())
    }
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
            Self::NotServing(Probe::Untrusted(why)) => f.write_str(&escaped(why)),
            Self::NotServing(Probe::Unreachable(why)) => {
                write!(f, "cannot be reached: {}", escaped(why))
            }
            Self::NotServing(Probe::Unchecked(why)) => {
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
