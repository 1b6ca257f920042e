//! Proof of who asks: which proof a client request needs, and whether it has it.
//!
//! A proof replaces no other check. `join` and `recovery` go on with theirs.

mod challenge;
mod credential;
mod enrolled;
mod last_certificate;
mod outlook;
mod signature;
mod statement;

pub use self::challenge::{CHALLENGE_REASON, Challenge};
use self::enrolled::Enrolled;
pub(super) use self::last_certificate::Tenure;
pub use self::outlook::Stranded;
pub(crate) use self::outlook::outlook;
pub(crate) use self::signature::Proofs;
pub(crate) use self::statement::Statement;
use super::hosts::{Candidates, HostGroup};
use super::{Applicant, Evidence};
use crate::model::Node;
use crate::proof::ProofKind;
use crate::reason::{MissingProof, Reason};

/// What a request for a Node that exists has shown.
pub(super) enum Shown {
    /// Nothing that lets a node back in by itself, and no more is demanded.
    Nothing,
    HostKey(ProofKind),
    /// It counts only if the node's last heartbeat falls into this time.
    LastCertificate(Tenure),
}

/// A host that has a requester and keys needs both.
pub(super) fn of_join<'a>(
    applicant: Applicant,
    host: &HostGroup<'a>,
    evidence: &mut Evidence<'a>,
) -> Result<Option<ProofKind>, Reason> {
    let enrolled = Enrolled { demanding: host.entries().collect(), own: Some(host) };
    let requester = enrolled.check_requester(applicant.request, true, evidence)?;
    let proof = enrolled.check_keys(applicant, evidence)?.or(requester);
    if proof.is_none() {
        check_none_is_required(applicant, evidence)?;
    }
    Ok(proof)
}

/// A host's own credential is as a rule long gone by now, so a signature may stand for it. Nothing
/// stands for a host's keys.
pub(super) fn of_recovery(
    applicant: Applicant,
    node: &Node,
    evidence: &mut Evidence,
) -> Result<Shown, Reason> {
    let candidates = Candidates::of(evidence, &node.name);
    let own = candidates.certain_host(evidence);
    let demanding = candidates.live.iter().flat_map(HostGroup::entries).collect();
    let enrolled = Enrolled { demanding, own: own.as_ref() };

    let mut proofs = applicant.proofs.all()?.iter();
    let last = proofs.find(|proof| proof.kind == ProofKind::LastCertificate);
    let shown = match last
        .filter(|_| evidence.config.recovery.with_proof && enrolled.keyed().is_none())
    {
        Some(proof) => Shown::LastCertificate(last_certificate::check(proof, node, evidence)?),
        None => enrolled.check_keys(applicant, evidence)?.map_or(Shown::Nothing, Shown::HostKey),
    };
    let is_unsigned = matches!(shown, Shown::Nothing);
    let requester = enrolled.check_requester(applicant.request, is_unsigned, evidence)?;
    if is_unsigned && requester.is_none() {
        check_none_is_required(applicant, evidence).map_err(|reason| match last {
            Some(_) => MissingProof::LastCertificateIsOff.into(),
            None => reason,
        })?;
    }
    Ok(shown)
}

fn check_none_is_required(applicant: Applicant, evidence: &Evidence) -> Result<(), Reason> {
    if applicant.request.is_ask_only() {
        return Err(MissingProof::AskOnly.into());
    }
    if evidence.config.client.require_proof {
        return Err(MissingProof::Any.into());
    }
    Ok(())
}
