//! Proof of who asks: which proof a client request needs, and whether it has it.
//!
//! A proof replaces no other check. `join` and `recovery` go on with theirs.

pub(crate) mod enrolled;
mod last_certificate;

use node_approver_proof::token::Instance;
use node_approver_proof::{ClientCertificate, Identity, Proof, ProofKind};
use node_approver_types::NodeName;

use self::enrolled::{Enrolments, check_provider_is_known, tokens};
use self::last_certificate::KeyUse;
use super::hosts::HostGroup;
use super::{Evidence, Result};
use crate::{MissingProof, Node, Provides, Request};

pub(super) fn presented_certificate(request: &Request) -> Option<(&Proof, &ClientCertificate)> {
    request.proofs.all().ok()?.iter().find_map(|proof| match &proof.unverified {
        Identity::Certificate(certificate) => Some((proof, certificate)),
        _ => None,
    })
}

/// A host needs each of these that applies to it: its requester, its instance's token, and one of
/// its keys. Also returns the instance, if that was proved.
pub(super) fn of_join<'a>(
    request: &'a Request,
    node: &'a NodeName,
    host: &HostGroup<'a>,
    evidence: &'a Evidence,
) -> Result<(Option<ProofKind>, Option<&'a Instance>)> {
    let enrolled = Enrolments::of_join(node, Some(host.clone()), evidence);
    let requester = enrolled.check_requester(request, true)?;
    let (cloud, instance) = enrolled.check_cloud(request)?.unzip();
    let proof = match cloud {
        // An agent sends every key that it has, whether or not the host enrols any.
        Some(_) if enrolled.keyed().is_none() => cloud,
        _ => enrolled.check_keys(request)?.or(requester),
    };
    if proof.is_none() {
        check_provider_is_known(host, evidence.config)?;
        check_none_is_required(request, evidence)?;
    }
    Ok((proof, instance))
}

/// A host's own bootstrap token has usually expired long before a recovery, so a signature or a
/// person may take its place. But if the host has keys, only a signature by one of those will do.
///
/// No proof is no error unless one is demanded, but that alone lets no node back in. A last
/// certificate comes with the time of its use, which the caller must check.
pub(super) fn of_recovery(
    request: &Request,
    node: &Node,
    evidence: &Evidence,
) -> Result<(Option<ProofKind>, Option<KeyUse>)> {
    // An inventory might show that the host has keys, or is being deleted.
    evidence.check_known(&[Provides::Hosts])?;
    let enrolled = Enrolments::of_node(&node.name, evidence);
    request.proofs.all()?;
    let last = presented_certificate(request);
    enrolled.check_readable()?;
    let usable = last.filter(|_| evidence.config.recovery.with_proof && enrolled.keyed().is_none());
    // A token that fails, as when its issuer is down, does not keep another proof from counting.
    let (proof, key_use) = match (enrolled.check_recovery_token(request), usable) {
        (Ok(Some(kind)), _) => (Some(kind), None),
        (by_token, Some((proof, certificate))) => {
            let key_use = last_certificate::check(proof, certificate, node, evidence);
            (Some(ProofKind::LastCertificate), Some(key_use.or_else(|why| by_token.and(Err(why)))?))
        }
        (by_token, None) => match enrolled.check_keys(request) {
            Ok(Some(kind)) => (Some(kind), None),
            by_key => (by_token.and(by_key)?, None),
        },
    };
    let is_needed = proof.is_none() && !evidence.operator.locked_out.contains(&node.name);
    if enrolled.check_requester(request, is_needed)?.or(proof).is_none() {
        let token = tokens(request).next().map(|(_, holder)| holder.issuer.clone());
        let is_off = last.map(|_| MissingProof::LastCertificateIsOff);
        let is_off = is_off.or(token.map(MissingProof::TokenRecoveryIsOff));
        check_none_is_required(request, evidence).map_err(|why| is_off.unwrap_or(why))?;
    }
    Ok((proof, key_use))
}

/// Without a host there is nothing to prove, so no proof may be needed.
pub(super) fn without_host(request: &Request, node: &NodeName, evidence: &Evidence) -> Result<()> {
    Enrolments::of_join(node, None, evidence).check_requester(request, true)?;
    Ok(check_none_is_required(request, evidence)?)
}

fn check_none_is_required(request: &Request, evidence: &Evidence) -> Result<(), MissingProof> {
    if request.is_ask_only() {
        return Err(MissingProof::AskOnly);
    }
    if evidence.config.client.require_proof { Err(MissingProof::Any) } else { Ok(()) }
}
