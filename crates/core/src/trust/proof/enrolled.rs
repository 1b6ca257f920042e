//! The proofs that belong to a host: its own credential, its keys, and its instance's token.
//!
//! What a proof claims is compared first, and its signature is verified last. So a token that could
//! prove nothing costs no fetch.

use std::sync::Arc;

use node_approver_proof::token::{Holder, Instance};
use node_approver_proof::{HostKey, Identity, Proof, ProofKind};
use node_approver_types::NodeName;

use crate::config::IssuerKind;
use crate::facts::{HostEntry, IndexKey};
use crate::model::Role;
use crate::trust::hosts::{Candidates, HostGroup};
use crate::trust::{Evidence, Result, quarantine};
use crate::{
    BoundToken, Config, HOST_TOKEN_GROUP, Host, MissingProof, Reason, Request, Source,
    WrongIdentity,
};

pub(crate) struct Enrolments<'a> {
    pub node: &'a NodeName,
    pub evidence: &'a Evidence<'a>,
    /// Every object that may describe the node's host. If any of them has keys or a requester, the
    /// request needs a proof.
    demanding: Vec<&'a HostEntry>,
    /// The host that the node is known to run on. A key or a requester counts only if it is enrolled here.
    pub own: Option<HostGroup<'a>>,
    /// A token's subject is like a key only in a join. A recovery does not demand it.
    is_join: bool,
}

impl<'a> Enrolments<'a> {
    pub fn of_join(node: &'a NodeName, own: Option<HostGroup<'a>>, evidence: &'a Evidence) -> Self {
        let demanding = own.iter().flat_map(HostGroup::entries).collect();
        Self { node, evidence, demanding, own, is_join: true }
    }

    /// A host that has failed or is being deleted still demands, unless another has taken its place.
    pub fn of_node(node: &'a NodeName, evidence: &'a Evidence) -> Self {
        let found = Candidates::of(evidence, node);
        let ended = found.not_live.iter().filter(|_| found.ended_host().is_some());
        let demanding = found.live.iter().chain(ended).flat_map(HostGroup::entries).collect();
        Self { node, evidence, demanding, own: found.certain_host(), is_join: false }
    }

    /// Whether the request comes from the host's own credential. A request from the credential of
    /// another host is always held.
    pub fn check_requester(&self, request: &Request, is_needed: bool) -> Result<Option<ProofKind>> {
        let user = &*request.username;
        let hosts = self.evidence.hosts_under(IndexKey::of_text(user));
        let hosts = hosts.filter(|entry| entry.host.requester() == Some(user));
        let tokens = self.evidence.tokens_of(user);
        let holders: Vec<bool> = (hosts.map(|entry| self.is_own(entry)))
            .chain(tokens.map(|token| self.own_entries().any(|entry| is_bound(token, entry))))
            .filter(|_| !request.is_ask_only())
            .collect();
        let (is_own, is_anothers) = (holders.contains(&true), holders.contains(&false));
        if is_needed && !is_own {
            self.demanding.iter().try_for_each(|entry| self.check_has_no_credential(entry))?;
        }
        // A host's token may outlast the host. It must not then serve for any other.
        let is_anothers = is_anothers || (!is_own && request.is_in_group(HOST_TOKEN_GROUP));
        match (is_own, is_anothers) {
            (true, true) => Err(WrongIdentity::SharedRequester.into()),
            (false, true) => Err(WrongIdentity::OtherHostsRequester.into()),
            (is_own, false) => Ok(is_own.then_some(ProofKind::Requester)),
        }
    }

    /// A host that demands one of its keys, if there is one.
    pub fn keyed(&self) -> Option<&'a Arc<Host>> {
        let demands = |key: &HostKey| self.is_join || key.kind != ProofKind::Oidc;
        self.demanding.iter().map(|entry| &entry.host).find(|host| {
            host.enrolment.as_ref().is_some_and(|it| it.keys.is_err())
                || host.keys().iter().any(demands)
        })
    }

    /// Verifies one signature at most, and none by a key that is not enrolled.
    pub fn check_keys(&self, request: &Request) -> Result<Option<ProofKind>> {
        self.check_readable()?;
        let (evidence, mut failure) = (self.evidence, None);
        for proof in request.proofs.all()? {
            let key = match &proof.unverified {
                Identity::HostKey(key) => Ok(*key),
                Identity::Token(token) if self.is_join => match evidence.issuer(&token.issuer) {
                    Ok(issuer) if issuer.kind != IssuerKind::Oidc => continue,
                    issuer => issuer.map(|_| HostKey::subject(&token.subject)),
                },
                _ => continue,
            };
            match key.and_then(|key| self.check_key(key).map(|()| key)) {
                Ok(key) => return evidence.verify(proof).map(|()| Some(key.kind)),
                Err(reason @ Reason::WrongIdentity(WrongIdentity::NotEnrolled(_))) => {
                    failure = failure.or(Some(reason))
                }
                Err(reason) => failure = Some(reason),
            }
        }
        let missing = self.keyed().map(|host| MissingProof::Key(host.clone()).into());
        failure.or(missing).map_or(Ok(None), Err)
    }

    /// Whether the key is the host's, and no other's.
    pub fn check_key(&self, key: HostKey) -> Result<()> {
        if !self.own_entries().any(|entry| entry.host.keys().contains(&key)) {
            return Err(WrongIdentity::NotEnrolled(key).into());
        }
        if self.is_shared(key) {
            return Err(WrongIdentity::SharedKey.into());
        }
        quarantine::check_key(key.id, self.evidence)
    }

    pub fn check_readable(&self) -> Result<(), MissingProof> {
        for HostEntry { host, .. } in &self.demanding {
            if let Some(Err(error)) = host.enrolment.as_ref().map(|it| &it.keys) {
                return Err(MissingProof::Unreadable(host.clone(), error.clone()));
            }
        }
        Ok(())
    }

    pub fn is_shared(&self, key: HostKey) -> bool {
        (self.evidence.hosts_under(IndexKey::of_key(key.id)))
            .any(|entry| entry.host.keys().contains(&key) && !self.is_own(entry))
    }

    /// A host in a cloud under `issuers` joins only with a token of the instance in its provider ID.
    /// If it does not bear the node's name, that must be a name of the instance.
    pub fn check_cloud(&self, request: &'a Request) -> Result<Option<(ProofKind, &'a Instance)>> {
        let (node, evidence, config) = (self.node, self.evidence, self.evidence.config);
        let Some(group) = &self.own else { return Ok(None) };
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

    /// `None` if the request has no token that could serve for a recovery.
    pub fn check_recovery_token(&self, request: &Request) -> Result<Option<ProofKind>> {
        let mut result = Ok(None);
        for (proof, holder) in tokens(request) {
            let issuer = self.evidence.config.issuer(&holder.issuer);
            let Some(issuer) = issuer.filter(|issuer| issuer.recovery) else { continue };
            let is_the_nodes = match issuer.kind {
                IssuerKind::Oidc => self.check_key(HostKey::subject(&holder.subject)),
                // A host that has keys takes nothing else.
                _ if self.keyed().is_some() => continue,
                _ => self.check_is_pinned(holder),
            };
            match is_the_nodes {
                Ok(()) => return self.evidence.verify(proof).map(|()| Some(issuer.proof())),
                Err(reason) => result = Err(reason),
            }
        }
        result
    }

    /// A cloud may give an instance's name to another, so it must be the very one that has joined.
    fn check_is_pinned(&self, holder: &Holder) -> Result<()> {
        let Self { node, evidence, own, .. } = self;
        let instance = instance_of(holder, evidence)?;
        evidence.check_listed(Source::Records)?;
        let pinned = own.as_ref().and_then(|it| it.pinned(node)).ok_or(WrongIdentity::NotPinned)?;
        if pinned.key() != instance.key() {
            return Err(WrongIdentity::OtherInstance(instance.provider_id.clone()).into());
        }
        if pinned.id == instance.id { Ok(()) } else { Err(WrongIdentity::MadeAgain.into()) }
    }

    /// Under `bindTokens` a Machine demands its own token even while we do not know which that is.
    fn check_has_no_credential(&self, entry: &HostEntry) -> Result<()> {
        if entry.host.requester().is_some() {
            return Err(MissingProof::Requester(entry.host.clone()).into());
        }
        match &entry.source {
            Source::Inventory(inventory) if self.evidence.config.binds_tokens(inventory) => {
                self.evidence.check_listed(Source::Tokens(inventory.clone()))?;
                Err(MissingProof::Token(entry.host.clone()).into())
            }
            _ => Ok(()),
        }
    }

    fn own_entries(&self) -> impl Iterator<Item = &'a HostEntry> {
        self.own.iter().flat_map(HostGroup::entries)
    }

    fn is_own(&self, entry: &HostEntry) -> bool {
        self.own_entries().any(|own| own == entry)
    }
}

fn is_bound(token: &BoundToken, HostEntry { source, host, .. }: &HostEntry) -> bool {
    matches!(source, Source::Inventory(inventory) if *inventory == token.inventory)
        && (&host.namespace, &host.name) == (&token.namespace, &token.machine)
}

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

fn is_called(instance: &Instance, node: &NodeName, config: &Config) -> bool {
    instance.host_names().iter().any(|name| config.is_spelling_of(node, name))
}

/// The host that knows no name, such as a NodeClaim, whose instance a token claims to be. That is
/// only a claim until [`Enrolments::check_cloud`] has passed, which
/// demands the token for any host that this finds.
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
