//! A client request for a Node that exists: from a locked-out node, or from an impostor.

use jiff::SignedDuration;
use node_approver_proof::ProofKind;

use super::hosts::Candidates;
use super::permission::check_unspent;
use super::silence::{self, Liveness};
use super::{Evidence, lineage, proof, quarantine};
use crate::model::{Node, Provides};
use crate::reason::{Reason, RecoveryObstacle, Spent};
use crate::request::Request;
use crate::verdict::Admission;

pub(super) fn admit(
    request: &Request,
    node: &Node,
    evidence: &mut Evidence,
) -> Result<Admission, Reason> {
    let locked_out = |obstacle| Reason::NodeLockedOut { node: node.name.clone(), obstacle };
    // The proof is checked first, so that a bad one costs no look-up.
    let (proof, key_use) = proof::of_recovery(request, node, evidence)?;
    let liveness = silence::check(node, request.received, evidence)
        .ok_or_else(|| Reason::NodeExists { node: node.name.clone() })?;
    key_use.map_or(Ok(()), |it| it.check(liveness.last_heartbeat, evidence))?;
    let is_confirmed = evidence.operator.locked_out.contains(&node.name);
    let admission = match proof.map(|it| check_unattended(evidence, node, Some(it)).map(|()| it)) {
        Some(Ok(proof)) => Admission::ProvenRecovery(proof),
        _ if is_confirmed => Admission::ConfirmedRecovery,
        Some(Err(obstacle)) => return Err(locked_out(obstacle)),
        None => {
            check_automatic(evidence, node, liveness).map_err(locked_out)?;
            Admission::AutomaticRecovery
        }
    };
    if !matches!(admission, Admission::ProvenRecovery(_)) {
        check_first(request, node, liveness, evidence)
            .map_err(|it| locked_out(RecoveryObstacle::Spent(it)))?;
    }
    if request.is_abandoned(evidence) {
        return Err(locked_out(RecoveryObstacle::Abandoned));
    }
    if !liveness.is_certain(node, request.received, evidence) {
        return Err(locked_out(RecoveryObstacle::HeartbeatUnknown));
    }
    // A list that is under way may show a newer key, or a newer Node.
    evidence.check_no_list()?;
    Ok(admission)
}

/// A person's answer, or the time for automatic recovery, admits one machine as each node. Both
/// begin with the process.
fn check_first(
    request: &Request,
    node: &Node,
    liveness: Liveness,
    evidence: &mut Evidence,
) -> Result<(), Spent> {
    let start = evidence.started.max(node.created);
    match evidence.admitted(&node.name).filter(|it| it.at > start) {
        Some(used) if liveness.last_heartbeat > Some(used.at) => {
            Err(Spent { at: used.at, may_follow: false })
        }
        unused => check_unspent(request, unused, evidence),
    }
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
    if !evidence.is_within(evidence.started, recovery.within) {
        let closed = evidence.started.checked_add(recovery.within).unwrap_or(evidence.now);
        return Err(RecoveryObstacle::WindowClosed { closed });
    }
    check_unattended(evidence, node, None)?;
    // The list of requests might show a newer client certificate.
    let needed = [Provides::Records, Provides::Requests, Provides::Tokens];
    evidence.check_known(&needed).map_err(RecoveryObstacle::SourceUnknown)?;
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

/// What only a person may overrule.
pub(super) fn check_unattended(
    evidence: &mut Evidence,
    node: &Node,
    proof: Option<ProofKind>,
) -> Result<(), RecoveryObstacle> {
    if let Some(host) = Candidates::of(evidence, &node.name).ended_host() {
        return Err(RecoveryObstacle::HostNotLive(host.clone()));
    }
    // A host's key does not rest on the lineage, so it settles the matter.
    let is_disputed = proof.is_none_or(|it| it == ProofKind::LastCertificate)
        && evidence.record(&node.name).is_some_and(|it| lineage::is_disputed(it, evidence));
    if is_disputed { Err(RecoveryObstacle::Disputed) } else { Ok(()) }
}
