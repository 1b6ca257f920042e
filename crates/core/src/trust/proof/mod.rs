//! Proof of who asks: which proof a client request needs, and whether it has it.
//!
//! A proof replaces no other check. `join` and `recovery` go on with theirs.

pub(crate) mod enrolled;
mod last_certificate;

mod verify;

use node_approver_proof::ProofKind;

use self::enrolled::Enrolments;
pub(super) use self::last_certificate::KeyUse;

use super::Evidence;
use super::hosts::{Candidates, HostGroup};
use crate::model::Node;
use crate::reason::{MissingProof, Reason};
use crate::request::Request;
use node_approver_proof::Identity;

/// The proof on a request for a Node that exists.
pub(super) enum RecoveryProof {
    /// No signature, and none is demanded. That alone lets no node back in.
    Nothing,
    HostKey(ProofKind),
    /// It counts only if the node was using the key when it was last heard from.
    LastCertificate(KeyUse),
}

/// A host that has a requester and keys needs both.
pub(super) fn of_join<'a>(
    request: &Request,
    host: &HostGroup<'a>,
    evidence: &mut Evidence<'a>,
) -> Result<Option<ProofKind>, Reason> {
    let enrolled = Enrolments { demanding: host.entries().collect(), own: Some(host) };
    let requester = enrolled.check_requester(request, true, evidence)?;
    let proof = enrolled.check_keys(request, evidence)?.or(requester);
    if proof.is_none() {
        check_none_is_required(request, evidence)?;
    }
    Ok(proof)
}

/// A host's own bootstrap token has usually expired long before a recovery, so a signature or a
/// person may take its place. But if the host has keys, only a signature by one of those will do.
pub(super) fn of_recovery(
    request: &Request,
    node: &Node,
    evidence: &mut Evidence,
) -> Result<RecoveryProof, Reason> {
    let candidates = Candidates::of(evidence, &node.name);
    let own = candidates.certain_host(evidence);
    let enrolled = Enrolments::of_node(&candidates, own.as_ref());

    let last = request.proofs.all()?.iter().find_map(|proof| match &proof.unverified {
        Identity::Certificate(certificate) => Some((proof, certificate)),
        _ => None,
    });
    enrolled.check_readable()?;
    let proof =
        match last.filter(|_| evidence.config.recovery.with_proof && enrolled.keyed().is_none()) {
            Some((proof, certificate)) => RecoveryProof::LastCertificate(last_certificate::check(
                proof,
                certificate,
                node,
                evidence,
            )?),
            None => enrolled
                .check_keys(request, evidence)?
                .map_or(RecoveryProof::Nothing, RecoveryProof::HostKey),
        };
    let is_unsigned = matches!(proof, RecoveryProof::Nothing);
    let is_confirmed = evidence.operator.locked_out.contains(&node.name);
    let requester = enrolled.check_requester(request, is_unsigned && !is_confirmed, evidence)?;
    if is_unsigned && requester.is_none() {
        check_none_is_required(request, evidence).map_err(|reason| match last {
            Some(_) => MissingProof::LastCertificateIsOff.into(),
            None => reason,
        })?;
    }
    Ok(proof)
}

/// Without a host there is nothing to prove, so no proof may be needed.
pub(super) fn of_unknown_host(request: &Request, evidence: &mut Evidence) -> Result<(), Reason> {
    Enrolments { demanding: Default::default(), own: None }
        .check_requester(request, true, evidence)?;
    check_none_is_required(request, evidence)
}

fn check_none_is_required(request: &Request, evidence: &Evidence) -> Result<(), Reason> {
    if request.is_ask_only() {
        return Err(MissingProof::AskOnly.into());
    }
    if evidence.config.client.require_proof {
        return Err(MissingProof::Any.into());
    }
    Ok(())
}
