//! How far one node has come on its way to serving.

use std::fmt;

use jiff::Timestamp;

use super::Probe;
use super::pending::{Judged, Pending};
use crate::docket::Docket;
use crate::model::{Kind, Lookup};
use crate::name::NodeName;
use crate::reason::Reason;
use crate::text::escaped;
use crate::verdict::Outcome;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stage {
    /// There is no Node, and no client request is pending.
    Absent,
    Held(Kind, Reason),
    /// Nothing speaks against the request, but nobody has approved it.
    Unapproved(Kind),
    Unissued(Kind),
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
        docket: &Docket,
        pending: &Pending,
        probe: Option<&Probe>,
        now: Timestamp,
    ) -> Self {
        let facts = docket.facts();
        let under_way = |kind| {
            let unissued = pending.is_unissued(name, kind).then_some(Self::Unissued(kind));
            unissued.or_else(|| pending.latest(name, kind).map(Self::of_request))
        };
        let Some(node) = facts.node(name) else {
            return under_way(Kind::Client).unwrap_or(Self::Absent);
        };
        // A kubelet can serve for a while after its client certificate has expired.
        let has_client =
            facts.lifetime(node, Kind::Client).is_some_and(|client| now <= client.not_after);
        match under_way(Kind::Client).filter(|_| !has_client) {
            Some(Self::Held(_, Reason::NodeExists { .. }))
                if facts.answer(&Lookup::Heartbeat(name.clone())).is_none() =>
            {
                return Self::Checking;
            }
            Some(stage @ Self::Held(_, Reason::NodeLockedOut { .. })) => return stage,
            Some(stage) if pending.is_being_admitted(name) => return stage,
            _ => {}
        }
        match probe {
            Some(Probe::Serves(_)) => Self::Serving,
            None => Self::Checking,
            Some(probe) => {
                (pending.locked_out(name).filter(|_| pending.latest(name, Kind::Serving).is_none()))
                    .map(Self::of_request)
                    .or_else(|| under_way(Kind::Serving))
                    .unwrap_or_else(|| Self::NotServing(probe.clone()))
            }
        }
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
            Self::Checking => f.write_str("is being checked"),
            Self::NotServing(Probe::Untrusted(why)) => f.write_str(&escaped(why)),
            Self::NotServing(Probe::Unreachable(why)) => {
                write!(f, "cannot be reached: {}", escaped(why))
            }
            Self::NotServing(Probe::Unchecked(why)) => {
                write!(f, "cannot be checked: {}", escaped(why))
            }
            Self::NotServing(_) => {
                f.write_str("has no serving certificate, and no pending request for one")
            }
            Self::Serving => f.write_str("serves"),
        }
    }
}
