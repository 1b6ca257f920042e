//! How far one node has come on its way to serving.

use std::fmt;

use jiff::Timestamp;

use super::Probe;
use super::pending::{Judged, Pending, supersedes};
use crate::engine::Engine;
use crate::model::{Kind, Lookup, Node};
use crate::name::NodeName;
use crate::reason::{Reason, RecoveryObstacle};
use crate::text::escaped;
use crate::trust::Liveness;
use crate::verdict::Outcome;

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
        let Some(node) = engine.facts().node(name) else {
            return match Self::under_way(name, Kind::Client, pending) {
                Some(stage) => stage,
                None if pending.is_unregistered(name) => Self::Unregistered,
                None => Self::Absent,
            };
        };
        // A kubelet can serve while it is locked out, so its port alone does not tell.
        Self::short_of_client_certificate(node, engine, pending, now).unwrap_or_else(|| match probe
        {
            Some(Probe::Serves(_)) => Self::Serving,
            None => Self::Checking,
            Some(probe) => Self::under_way(name, Kind::Serving, pending)
                .unwrap_or_else(|| Self::NotServing(probe.clone())),
        })
    }

    fn short_of_client_certificate(
        node: &Node,
        engine: &Engine,
        pending: &Pending,
        now: Timestamp,
    ) -> Option<Self> {
        let (facts, name) = (engine.facts(), &node.name);
        let stage = Self::under_way(name, Kind::Client, pending)?;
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

    fn under_way(name: &NodeName, kind: Kind, pending: &Pending) -> Option<Self> {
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
            Self::Absent => "Check the node's name, and that its kubelet runs and reaches the API server.",
            Self::Unregistered => "Read its kubelet's log: it should create its Node within seconds.",
            Self::Unapproved(_) => "Start the approver, or pass --approve.",
            Self::Unissued(_) => "The signer is at fault: `node-approver doctor` says more.",
            Self::NotServing(Probe::NoCertificate | Probe::Untrusted(_)) => {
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
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("has no Node and no pending client request"),
            Self::Held(kind, reason) => {
                write!(f, "{kind} request waits ({}): {reason}", reason.code())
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
        }
    }
}
