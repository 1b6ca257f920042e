//! What speaks for and against letting a node back in, for a person to weigh.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use node_approver_core::model::{HostState, Kind, Node};
use node_approver_core::reason::{MissingProof, Reason};
use node_approver_core::record::Record;
use node_approver_core::trust::Liveness;
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::{duration, escaped, list, time};

use super::{ClusterView, Finding, RequestIndex};
use crate::reason::record_error;
use crate::wording::Explain;

const NAMES_SHOWN: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CandidateState {
    /// It is silent, so a bootstrap request in its name may be its own.
    LockedOut,
    /// It is heartbeating, so no bootstrap request is approved for it.
    Heartbeating,
    /// It is silent, and one of its requests has a proof. Requests without one stay held.
    Proven,
}

impl fmt::Display for CandidateState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LockedOut => "locked out",
            Self::Proven => "locked out, and has proved who it is",
            Self::Heartbeating => "heartbeating, so only its serving requests are decided",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecoveryCandidate {
    pub node: NodeName,
    pub state: CandidateState,
    /// Whether there is anything to approve for it, now or once it asks.
    pub is_recoverable: bool,
    /// Whether a bootstrap request in its name is held.
    pub is_asked_for: bool,
    pub evidence: Vec<String>,
    pub doubts: Vec<String>,
    /// A problem that no approval would fix, such as a kubelet that does not ask.
    pub obstacle: Option<Finding>,
    /// The names that only its own Node vouches for. A person who agrees confirms these too.
    pub names_to_confirm: Vec<Name>,
}

impl RecoveryCandidate {
    pub(super) fn of(node: &Node, cluster: &ClusterView) -> Self {
        let &ClusterView { engine, ref requests, now, .. } = cluster;
        let liveness = cluster.liveness(node);
        let state = if now < liveness.silent_from {
            CandidateState::Heartbeating
        } else if requests.proven(&node.name).is_some() {
            CandidateState::Proven
        } else {
            CandidateState::LockedOut
        };
        let mut candidate = Self {
            node: node.name.clone(),
            state,
            is_recoverable: state != CandidateState::Heartbeating
                || requests.latest(&node.name, Kind::Serving).is_some(),
            is_asked_for: requests.held(&node.name, Kind::Client).next().is_some(),
            evidence: Vec::new(),
            doubts: Vec::new(),
            obstacle: None,
            names_to_confirm: Vec::new(),
        };
        candidate.evidence.push(match liveness.last_heartbeat {
            Some(last) => {
                let age = duration(now.duration_since(last));
                format!("its last heartbeat was {age} ago, at {}", time(last))
            }
            None => "it has never sent a heartbeat".to_owned(),
        });
        candidate.weigh_requests(requests, now);
        if state == CandidateState::LockedOut {
            candidate.weigh_expiry(engine.facts().record(node), liveness, now);
        }
        candidate.doubts.extend(cluster.second_holder(node).map(|finding| finding.message));
        if let Some(reason) = cluster.quarantine_reason(&node.name) {
            candidate.is_recoverable = false;
            candidate.doubts.push(reason.message());
        }
        if candidate.is_recoverable {
            candidate.weigh_names(node, cluster);
        }
        candidate
    }

    fn weigh_requests(&mut self, requests: &RequestIndex, now: Timestamp) {
        let node = &self.node;
        if let Some((request, proof)) = requests.proven(node) {
            let name = escaped(&request.name);
            return self
                .evidence
                .push(format!("{name} has the proof {proof}; requests without one stay held"));
        }
        let held: Vec<_> = requests.held(node, Kind::Client).collect();
        let Some(newest) = held.first() else {
            if self.state == CandidateState::LockedOut
                && !requests.is_being_admitted(node)
                && requests.latest(node, Kind::Client).is_none()
            {
                self.doubts.push("it has not asked for a client certificate yet".to_owned());
            }
            return;
        };
        let (name, asker) = (escaped(&newest.name), escaped(&newest.username));
        let age = duration(now.duration_since(newest.created));
        let asked = format!("{asker} sent {name} in its name {age} ago");
        if self.state == CandidateState::Heartbeating {
            self.doubts.push(format!("{asked}: that may be an impostor, and is not approved"));
            return;
        }
        self.evidence.push(asked);
        let verdict = requests.latest(node, Kind::Client).map(|(_, verdict)| verdict);
        if let Some(reason @ Reason::ProofRequired(missing)) =
            verdict.and_then(|it| it.reasons.first())
        {
            let is_waived = matches!(missing, MissingProof::Requester(_) | MissingProof::Token(_));
            let effect =
                if is_waived { "your answer overrules that" } else { "no answer overrules that" };
            self.doubts.push(format!("{}: {effect}", reason.message()));
        }
        let askers: BTreeSet<String> =
            held.iter().map(|request| escaped(&request.username)).collect();
        if askers.len() > 1 {
            let askers = list(askers, NAMES_SHOWN);
            self.doubts.push(format!("different identities ask in its name: {askers}"));
        }
        match held.iter().filter(|request| request.abandoned_at().is_none_or(|at| now < at)).count() {
            0 => self.doubts.push("its kubelet has given up on that request: restart it if no other comes".to_owned()),
            1 => {}
            several => self.doubts.push(format!(
                "the newest of {several} recent requests would be approved: its kubelet has restarted, or one is an impostor's"
            )),
        }
    }

    fn weigh_expiry(&mut self, record: Option<&Record>, liveness: Liveness, now: Timestamp) {
        if !liveness.lease_known {
            self.doubts
                .push("its Lease cannot be read, and without that nothing is approved".to_owned());
        }
        match record.and_then(|record| record.client).map(|client| client.not_after) {
            None => self.doubts.push("no record shows that its client certificate has expired".to_owned()),
            Some(expiry) if now <= expiry => {
                self.doubts.push(format!("its client certificate is valid until {}", time(expiry)));
            }
            Some(expiry) if liveness.last_heartbeat > Some(expiry) => self.doubts.push(format!(
                "it sent a heartbeat after its recorded client certificate expired at {}, so it had a newer one",
                time(expiry)
            )),
            Some(expiry) => self.evidence.push(format!("its client certificate expired at {}", time(expiry))),
        }
    }

    fn weigh_names(&mut self, node: &Node, cluster: &ClusterView) {
        let (facts, host) = (cluster.engine.facts(), cluster.host_of(&node.name));
        if let Some(host) = cluster.replacement_machine(&node.name, cluster.observed.staleness) {
            self.doubts.push(format!(
                "{host} is newer than its last heartbeat: a new machine should join under a new Node"
            ));
        } else if let Some(host) = &host {
            match host.state {
                HostState::Live => self.evidence.push(format!("it runs on {host}")),
                _ => self.doubts.push(format!("its {host} is being deleted or has failed")),
            }
        }
        if let Some(error) = facts.record_error(&node.name) {
            self.doubts.push(format!("its record is not trusted, since {}", record_error(error)));
        }
        if let Some(serving) = facts.record(node).and_then(|record| record.serving.as_ref()) {
            let names = list(serving.names.iter().map(|recorded| &recorded.name), NAMES_SHOWN);
            self.evidence.push(format!("its last serving certificate had {names}"));
        } else if host.is_none() {
            let doubt = "it has no host and no history, so its names may need your confirmation";
            self.doubts.push(doubt.to_owned());
        }
    }
}
