//! A client request for a Node that exists: from a locked-out node, or from an impostor.

use jiff::{SignedDuration, Timestamp};
use node_approver_proof::ProofKind;

use super::hosts::Candidates;
use super::proof::{self, RecoveryProof};
use super::{Evidence, quarantine};
use crate::facts::Answered;
use crate::model::{Answer, Lookup, Node, Provides};
use crate::reason::{Reason, RecoveryObstacle};
use crate::request::Request;
use crate::verdict::Admission;

/// A kubelet's Lease lasts this long unless it says otherwise.
const USUAL_LEASE: SignedDuration = SignedDuration::from_secs(40);
/// A kubelet that renews a Lease writes its Node only every five minutes.
const STATUS_SILENCE: SignedDuration = SignedDuration::from_secs(340);
/// An approval needs a reading of the Lease no older than this.
const FRESH_READING: SignedDuration = SignedDuration::from_secs(5);

/// What one reading of a node's Lease showed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Liveness {
    pub last_heartbeat: Option<Timestamp>,
    /// From when the node counts as silent, unless it is heard from again.
    pub silent_from: Timestamp,
    /// `false`: only the Node's status is known, which lags by minutes.
    pub lease_known: bool,
}

impl Liveness {
    pub fn of(node: &Node, answer: Option<&Answer>) -> Self {
        let (renewed, silence, lease_known) = match answer {
            Some(Answer::Heartbeat { lease: Ok(Some(lease)), .. }) => {
                (Some(lease.renewed), lease.duration, true)
            }
            Some(Answer::Heartbeat { lease: Ok(None), .. }) => (None, USUAL_LEASE, true),
            _ => (None, STATUS_SILENCE, false),
        };
        let last_heartbeat = renewed.max(node.last_heartbeat);
        let silent_from = last_heartbeat
            .map_or(Timestamp::MIN, |last| last.checked_add(silence).unwrap_or(Timestamp::MAX));
        Self { last_heartbeat, silent_from, lease_known }
    }
}

pub(super) fn admit(
    request: &Request,
    node: &Node,
    evidence: &mut Evidence,
) -> Result<Admission, Reason> {
    let lookup = Lookup::Heartbeat(node.name.clone());
    let exists = || Reason::NodeExists { node: node.name.clone() };
    let locked_out = |obstacle| Reason::NodeLockedOut { node: node.name.clone(), obstacle };

    // The proof is checked first, so that a bad one costs no look-up.
    let presented = proof::of_recovery(request, node, evidence)?;
    let Answered { answer, at, .. } =
        evidence.ask(lookup.clone(), request.received).ok_or_else(exists)?;
    let liveness = Liveness::of(node, Some(answer));
    if *at < liveness.silent_from {
        // The node counts as silent only if its Lease is read again after it has run out.
        if !evidence.is_before(liveness.silent_from) {
            evidence.ask(lookup, liveness.silent_from);
        }
        return Err(exists());
    }
    let proof = match presented {
        RecoveryProof::Nothing => None,
        RecoveryProof::HostKey(kind) => Some(kind),
        RecoveryProof::LastCertificate(key_use) => {
            key_use.check(liveness.last_heartbeat, evidence)?;
            Some(ProofKind::LastCertificate)
        }
    };
    let is_confirmed = evidence.operator.locked_out.contains(&node.name);
    let admission = match proof.map(|proof| check_host(evidence, node).map(|()| proof)) {
        Some(Ok(proof)) => Admission::ProvenRecovery(proof),
        _ if is_confirmed => Admission::ConfirmedRecovery,
        Some(Err(obstacle)) => return Err(locked_out(obstacle)),
        None => {
            check_automatic(evidence, node, liveness).map_err(locked_out)?;
            Admission::AutomaticRecovery
        }
    };
    if request.abandoned_at().is_some_and(|at| !evidence.is_before(at)) {
        return Err(locked_out(RecoveryObstacle::Abandoned));
    }
    if !liveness.lease_known
        || evidence.ask_recent(lookup, request.received, FRESH_READING).is_none()
    {
        return Err(locked_out(RecoveryObstacle::HeartbeatUnknown));
    }
    // A list that is under way may show a newer key, or a newer Node.
    evidence.stale().map_or(Ok(admission), |source| Err(Reason::SourceUnknown(source)))
}

fn check_automatic(
    evidence: &mut Evidence,
    node: &Node,
    liveness: Liveness,
) -> Result<(), RecoveryObstacle> {
    let recovery = &evidence.config.recovery;
    if !recovery.automatic || evidence.operator.is_present {
        return Err(RecoveryObstacle::NotAutomatic);
    }
    if !evidence.is_within(evidence.started(), recovery.within) {
        let closed = evidence.started().checked_add(recovery.within).unwrap_or(evidence.now);
        return Err(RecoveryObstacle::WindowClosed { closed });
    }
    check_host(evidence, node)?;
    // The list of requests might show a newer client certificate.
    let unknown = evidence.unknown(&[Provides::Records, Provides::Requests, Provides::Tokens]);
    if let Some(source) = unknown {
        return Err(RecoveryObstacle::SourceUnknown(source));
    }
    let client = evidence.record(&node.name).and_then(|record| record.client);
    let client = client.filter(|it| !quarantine::is_void(&node.name, *it, evidence));
    let expiry = client.ok_or(RecoveryObstacle::NoClientRecord)?.not_after;
    if evidence.is_within(expiry, SignedDuration::from_secs(1)) {
        return Err(RecoveryObstacle::ClientNotExpired { expires: expiry });
    }
    if !evidence.is_within(expiry, evidence.config.history.max_age) {
        return Err(RecoveryObstacle::NoClientRecord);
    }
    if liveness.last_heartbeat.is_some_and(|last| last > expiry) {
        return Err(RecoveryObstacle::HeartbeatAfterExpiry { expired: expiry });
    }
    Ok(())
}

fn check_host(evidence: &mut Evidence, node: &Node) -> Result<(), RecoveryObstacle> {
    // Even an inventory that we may not read stops a recovery. It might show that the host has keys,
    // or is being deleted.
    if let Some(source) = evidence.unlisted_inventory() {
        return Err(RecoveryObstacle::SourceUnknown(source));
    }
    let not_live = Candidates::of(evidence, &node.name).ended_host();
    not_live.map_or(Ok(()), |host| Err(RecoveryObstacle::HostNotLive(host.clone())))
}
