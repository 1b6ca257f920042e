//! Proof of who asks: which proof a client request needs, and whether it has it.
//!
//! A proof replaces no other check. `join` and `recovery` go on with theirs.

pub(crate) mod enrolled;
mod last_certificate;
pub(crate) mod token;
mod verify;

use jiff::Timestamp;
use node_approver_proof::token::Instance;
use node_approver_proof::{ClientCertificate, Identity, Proof, ProofKind};
use node_approver_types::name::NodeName;

use self::enrolled::Enrolments;
pub(super) use self::last_certificate::KeyUse;

use super::Evidence;
use super::hosts::{Candidates, HostGroup};
use crate::model::Node;
use crate::reason::{MissingProof, Reason, WrongIdentity};
use crate::request::Request;

/// The proof on a request for a Node that exists.
pub(super) enum RecoveryProof {
    /// No signature, and none is demanded. That alone lets no node back in.
    Nothing,
    /// One of the host's keys, or a token.
    HostKey(ProofKind),
    /// It counts only if the node was using the key when it was last heard from.
    LastCertificate(KeyUse),
}

impl RecoveryProof {
    /// What it proves of a node that was last `heard` from then.
    pub fn check(
        self,
        heard: Option<Timestamp>,
        evidence: &Evidence,
    ) -> Result<Option<ProofKind>, WrongIdentity> {
        match self {
            Self::Nothing => Ok(None),
            Self::HostKey(kind) => Ok(Some(kind)),
            Self::LastCertificate(key_use) => {
                key_use.check(heard, evidence).map(|()| Some(ProofKind::LastCertificate))
            }
        }
    }
}

pub(super) fn presented_certificate(request: &Request) -> Option<(&Proof, &ClientCertificate)> {
    request.proofs.all().ok()?.iter().find_map(|proof| match &proof.unverified {
        Identity::Certificate(certificate) => Some((proof, certificate)),
        _ => None,
    })
}

/// A host needs each of these that applies to it: its requester, its instance's token, and one of
/// its keys. Also returns the instance, if that was proved.
pub(super) fn of_join<'a>(
    request: &Request,
    node: &NodeName,
    host: &HostGroup<'a>,
    evidence: &mut Evidence<'a>,
) -> Result<(Option<ProofKind>, Option<Box<Instance>>), Reason> {
    let enrolled =
        Enrolments { demanding: host.entries().collect(), own: Some(host), is_join: true };
    let requester = enrolled.check_requester(request, true, evidence)?;
    let (cloud, instance) = token::of_join(request, node, host, evidence)?.unzip();
    let proof = match cloud {
        // An agent sends every key that it has, whether or not the host enrols any.
        Some(_) if enrolled.keyed().is_none() => cloud,
        _ => enrolled.check_keys(request, evidence)?.or(requester),
    };
    if proof.is_none() {
        token::check_provider_is_known(host, evidence.config)?;
        check_none_is_required(request, evidence)?;
    }
    Ok((proof, instance.cloned().map(Box::new)))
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

    request.proofs.all()?;
    let last = presented_certificate(request);
    enrolled.check_readable()?;
    let usable = last.filter(|_| evidence.config.recovery.with_proof && enrolled.keyed().is_none());
    // A token that fails, as when its issuer is down, does not keep another proof from counting.
    let proof = match (token::of_recovery(request, &node.name, &enrolled, evidence), usable) {
        (Ok(Some(kind)), _) => RecoveryProof::HostKey(kind),
        (by_token, Some((proof, certificate))) => {
            let key_use = last_certificate::check(proof, certificate, node, evidence);
            RecoveryProof::LastCertificate(key_use.or_else(|why| by_token.and(Err(why)))?)
        }
        (by_token, None) => match enrolled.check_keys(request, evidence) {
            Ok(Some(kind)) => RecoveryProof::HostKey(kind),
            by_key => by_token.and(by_key).map(|_| RecoveryProof::Nothing)?,
        },
    };
    let is_unsigned = matches!(proof, RecoveryProof::Nothing);
    let is_confirmed = evidence.operator.locked_out.contains(&node.name);
    let requester = enrolled.check_requester(request, is_unsigned && !is_confirmed, evidence)?;
    if is_unsigned && requester.is_none() {
        check_none_is_required(request, evidence).map_err(|reason| {
            match (last, token::tokens(request).next()) {
                (Some(_), _) => MissingProof::LastCertificateIsOff.into(),
                (None, Some((_, holder))) => {
                    MissingProof::TokenRecoveryIsOff(holder.issuer.clone()).into()
                }
                (None, None) => reason,
            }
        })?;
    }
    Ok(proof)
}

/// Without a host there is nothing to prove, so no proof may be needed.
pub(super) fn of_unknown_host(request: &Request, evidence: &mut Evidence) -> Result<(), Reason> {
    Enrolments { demanding: Default::default(), own: None, is_join: true }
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
