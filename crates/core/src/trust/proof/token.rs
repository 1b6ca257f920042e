//! Whether a token is that of the node's host.
//!
//! Its claims are compared first, and its signature is verified last. So a token that could prove
//! nothing costs no fetch.

use node_approver_proof::token::{Holder, Instance};
use node_approver_proof::{HostKey, Identity, Proof, ProofKind};
use node_approver_types::name::NodeName;

use super::enrolled::Enrolments;
use super::verify::{issuer_of, verify};
use crate::config::{Config, IssuerKind};
use crate::model::{Host, Role, Source};
use crate::reason::{MissingProof, Reason, WrongIdentity};
use crate::request::Request;
use crate::trust::Evidence;
use crate::trust::hosts::{Candidates, HostGroup};

/// None of them is verified yet.
pub(super) fn tokens(request: &Request) -> impl Iterator<Item = (&Proof, &Holder)> {
    request.proofs.all().into_iter().flatten().filter_map(|proof| match &proof.unverified {
        Identity::Token(holder) => Some((proof, holder)),
        _ => None,
    })
}

/// Any issuer could write a cloud's claims, so they count only from an issuer of that cloud.
fn instance_of<'h>(holder: &'h Holder, config: &Config) -> Result<&'h Instance, WrongIdentity> {
    let kind = issuer_of(holder, config)?.proof();
    let instance = holder.instance.as_ref().filter(|it| it.key().is_some_and(|key| key.0 == kind));
    instance.ok_or(WrongIdentity::NoInstance)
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
    node: &NodeName,
    group: &HostGroup,
    evidence: &mut Evidence,
) -> Result<Option<(ProofKind, &'r Instance)>, Reason> {
    let config = evidence.config;
    let Some((host, cloud)) = group.hosts().find_map(|it| Some((it, cloud_of(it, config)?))) else {
        return Ok(None);
    };
    request.proofs.all()?;
    let is_borne = Candidates::of(evidence, node).is_borne_by(group);
    let mut failure = MissingProof::Instance(host.clone(), cloud).into();
    for (proof, holder) in tokens(request) {
        failure = match instance_of(holder, config) {
            Err(error) => error.into(),
            Ok(it) if !it.has_provider_id(host.provider_id.as_deref()) => {
                WrongIdentity::OtherInstance(it.provider_id.clone()).into()
            }
            Ok(it) if !is_borne && !is_called(it, node, config) => {
                WrongIdentity::OtherName(it.provider_id.clone()).into()
            }
            Ok(instance) => return verify(proof, evidence).map(|()| Some((cloud, instance))),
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
    evidence: &mut Evidence<'a>,
) -> Result<Option<HostGroup<'a>>, Reason> {
    for (_, holder) in tokens(request) {
        let group = holder.instance.as_ref().and_then(|it| HostGroup::nameless(evidence, it));
        if group.is_some() {
            return Ok(instance_of(holder, evidence.config).map(|_| group)?);
        }
    }
    Ok(None)
}

/// A provisioner may write a Machine's names before its provider ID. Until then we cannot tell
/// whether the Machine needs a token.
pub(super) fn check_provider_is_known(group: &HostGroup, config: &Config) -> Result<(), Reason> {
    let host = &group.main.host;
    let is_unknown = config.issuers.iter().any(|issuer| issuer.kind != IssuerKind::Oidc)
        && !matches!(host.api.role(), Role::Declaration | Role::Server)
        && group.hosts().all(|host| host.provider_id.is_none());
    if is_unknown { Err(MissingProof::ProviderId(host.clone()).into()) } else { Ok(()) }
}

/// `None` if the request has no token that could serve for a recovery.
pub(super) fn of_recovery<'a>(
    request: &Request,
    node: &NodeName,
    enrolled: &Enrolments<'_, 'a>,
    evidence: &mut Evidence<'a>,
) -> Result<Option<ProofKind>, Reason> {
    let mut result = Ok(None);
    for (proof, holder) in tokens(request) {
        let Some(issuer) = evidence.config.issuer(&holder.issuer).filter(|it| it.recovery) else {
            continue;
        };
        let is_the_nodes = match issuer.kind {
            IssuerKind::Oidc => enrolled.check_key(HostKey::subject(&holder.subject), evidence),
            // A host that has keys takes nothing else.
            _ if enrolled.keyed().is_some() => continue,
            _ => check_is_pinned(holder, node, enrolled, evidence),
        };
        match is_the_nodes {
            Ok(()) => return verify(proof, evidence).map(|()| Some(issuer.proof())),
            Err(reason) => result = Err(reason),
        }
    }
    result
}

/// A cloud may give an instance's name to another, so it must be the very one that has joined.
fn check_is_pinned(
    holder: &Holder,
    node: &NodeName,
    enrolled: &Enrolments,
    evidence: &mut Evidence,
) -> Result<(), Reason> {
    let instance = instance_of(holder, evidence.config)?;
    evidence.check_listed(Source::Records)?;
    let pinned = pinned(node, enrolled.own, evidence).ok_or(WrongIdentity::NotPinned)?;
    if pinned.key() != instance.key() {
        return Err(WrongIdentity::OtherInstance(instance.provider_id.clone()).into());
    }
    if pinned.id == instance.id { Ok(()) } else { Err(WrongIdentity::MadeAgain.into()) }
}

/// The instance that the node's join has proved, while its host still has that provider ID.
pub(crate) fn pinned<'a>(
    node: &NodeName,
    own: Option<&HostGroup>,
    evidence: &mut Evidence<'a>,
) -> Option<&'a Instance> {
    let mut hosts = own?.hosts();
    let instance = evidence.record(node)?.details().instance.as_ref()?;
    hosts.any(|host| instance.has_provider_id(host.provider_id.as_deref())).then_some(instance)
}
