//! Whether a token is that of the node's host.
//!
//! Its claims are compared first, and its signature is verified last. So a token that could prove
//! nothing costs no fetch.

use node_approver_proof::token::{Holder, Instance};
use node_approver_proof::{HostKey, Identity, Proof, ProofKind};
use node_approver_types::name::NodeName;

use super::enrolled::Enrolments;
use crate::config::{Config, IssuerKind};
use crate::model::{Host, Role, Source};
use crate::reason::{MissingProof, WrongIdentity};
use crate::request::Request;
use crate::trust::hosts::{Candidates, HostGroup};
use crate::trust::{Evidence, Result};

/// None of them is verified yet.
pub(super) fn tokens(request: &Request) -> impl Iterator<Item = (&Proof, &Holder)> {
    request.proofs.all().into_iter().flatten().filter_map(|proof| match &proof.unverified {
        Identity::Token(holder) => Some((proof, holder)),
        _ => None,
    })
}

/// Any issuer could write a cloud's claims, so they count only from an issuer of that cloud.
fn instance_of<'h>(holder: &'h Holder, evidence: &Evidence) -> Result<&'h Instance> {
    let kind = evidence.issuer(&holder.issuer)?.proof();
    let instance = holder.instance.as_ref().filter(|it| it.key().is_some_and(|key| key.0 == kind));
    instance.ok_or(WrongIdentity::NoInstance.into())
}

/// The cloud under `issuers` that the host's provider ID belongs to.
fn cloud_of(host: &Host, config: &Config) -> Option<ProofKind> {
    let (cloud, _) = Instance::key_of(host.provider_id.as_ref()?)?;
    config.issuers.iter().any(|issuer| issuer.proof() == cloud).then_some(cloud)
}

/// A host in a cloud under `issuers` joins only with a token of the instance in its provider ID.
/// If it does not bear the node's name, that must be a name of the instance.
pub(super) fn of_join<'r>(
    request: &'r Request,
    enrolled: &Enrolments,
) -> Result<Option<(ProofKind, &'r Instance)>> {
    let (&Enrolments { node, evidence, .. }, config) = (enrolled, enrolled.evidence.config);
    let Some(group) = &enrolled.own else { return Ok(None) };
    let in_cloud = group.hosts().find_map(|host| Some((host, cloud_of(host, config)?)));
    let Some((host, cloud)) = in_cloud else { return Ok(None) };
    request.proofs.all()?;
    let is_borne = Candidates::of(evidence, node).is_borne_by(group);
    let mut failure = MissingProof::Instance(host.clone(), cloud).into();
    for (proof, holder) in tokens(request) {
        failure = match instance_of(holder, evidence) {
            Err(reason) => reason,
            Ok(it) if !it.has_provider_id(host.provider_id.as_deref()) => {
                WrongIdentity::OtherInstance(it.provider_id.clone()).into()
            }
            Ok(it) if !is_borne && !is_called(it, node, config) => {
                WrongIdentity::OtherName(it.provider_id.clone()).into()
            }
            Ok(instance) => return evidence.verify(proof).map(|()| Some((cloud, instance))),
        };
    }
    Err(failure)
}

fn is_called(instance: &Instance, node: &NodeName, config: &Config) -> bool {
    instance.host_names().iter().any(|name| config.is_spelling_of(node, name))
}

/// The host that knows no name, such as a NodeClaim, whose instance a token claims to be. That is
/// only a claim until [`of_join`] has passed, which demands the token for any host that this finds.
pub(crate) fn claimed_host<'a>(
    request: &Request,
    evidence: &'a Evidence,
) -> Result<Option<HostGroup<'a>>> {
    for (_, holder) in tokens(request) {
        let group = holder.instance.as_ref().and_then(|it| HostGroup::nameless(evidence, it));
        if group.is_some() {
            return instance_of(holder, evidence).map(|_| group);
        }
    }
    Ok(None)
}

/// A provisioner may write a Machine's names before its provider ID. Until then we cannot tell
/// whether the Machine needs a token.
pub(super) fn check_provider_is_known(group: &HostGroup, config: &Config) -> Result<()> {
    let host = &group.main.host;
    let is_unknown = config.issuers.iter().any(|issuer| issuer.kind != IssuerKind::Oidc)
        && !matches!(host.api.role(), Role::Declaration | Role::Server)
        && group.hosts().all(|host| host.provider_id.is_none());
    if is_unknown { Err(MissingProof::ProviderId(host.clone()).into()) } else { Ok(()) }
}

/// `None` if the request has no token that could serve for a recovery.
pub(super) fn of_recovery(request: &Request, enrolled: &Enrolments) -> Result<Option<ProofKind>> {
    let mut result = Ok(None);
    for (proof, holder) in tokens(request) {
        let issuer = enrolled.evidence.config.issuer(&holder.issuer);
        let Some(issuer) = issuer.filter(|issuer| issuer.recovery) else { continue };
        let is_the_nodes = match issuer.kind {
            IssuerKind::Oidc => enrolled.check_key(HostKey::subject(&holder.subject)),
            // A host that has keys takes nothing else.
            _ if enrolled.keyed().is_some() => continue,
            _ => check_is_pinned(holder, enrolled),
        };
        match is_the_nodes {
            Ok(()) => return enrolled.evidence.verify(proof).map(|()| Some(issuer.proof())),
            Err(reason) => result = Err(reason),
        }
    }
    result
}

/// A cloud may give an instance's name to another, so it must be the very one that has joined.
fn check_is_pinned(holder: &Holder, enrolled: &Enrolments) -> Result<()> {
    let Enrolments { node, evidence, own, .. } = enrolled;
    let instance = instance_of(holder, evidence)?;
    evidence.check_listed(Source::Records)?;
    let pinned = own.as_ref().and_then(|it| it.pinned(node)).ok_or(WrongIdentity::NotPinned)?;
    if pinned.key() != instance.key() {
        return Err(WrongIdentity::OtherInstance(instance.provider_id.clone()).into());
    }
    if pinned.id == instance.id { Ok(()) } else { Err(WrongIdentity::MadeAgain.into()) }
}
