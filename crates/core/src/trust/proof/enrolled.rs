//! The proofs that the operator enrols on a host: its own credential, and its keys.

use std::sync::Arc;

use node_approver_proof::{HostKey, Identity, ProofKind};
use smallvec::SmallVec;

use super::verify::{issuer_of, verify};
use crate::config::IssuerKind;
use crate::facts::{HostEntry, IndexKey};
use crate::model::{BoundToken, HOST_TOKEN_GROUP, Host, Source};
use crate::reason::{MissingProof, Reason, WrongIdentity};
use crate::request::Request;
use crate::trust::hosts::{Candidates, HostGroup};
use crate::trust::{Evidence, quarantine};

pub(crate) struct Enrolments<'g, 'a> {
    /// Every object that may describe the node's host. If any of them has keys or a requester, the
    /// request needs a proof.
    pub demanding: SmallVec<[&'a HostEntry; 2]>,
    /// The host that the node is known to run on. A key or a requester counts only if it is enrolled here.
    pub own: Option<&'g HostGroup<'a>>,
    /// A token's subject is like a key only in a join. A recovery does not demand it.
    pub is_join: bool,
}

impl<'g, 'a> Enrolments<'g, 'a> {
    /// A host that has failed or is being deleted still demands, unless another has taken its place.
    pub fn of_node(candidates: &Candidates<'a>, own: Option<&'g HostGroup<'a>>) -> Self {
        let ended = candidates.not_live.iter().filter(|_| candidates.ended_host().is_some());
        let groups = candidates.live.iter().chain(ended);
        Self { demanding: groups.flat_map(HostGroup::entries).collect(), own, is_join: false }
    }

    /// Whether the request comes from the host's own credential. A request from the credential of
    /// another host is always held.
    pub fn check_requester(
        &self,
        request: &Request,
        is_demanded: bool,
        evidence: &mut Evidence<'a>,
    ) -> Result<Option<ProofKind>, Reason> {
        let user = &*request.username;
        let hosts = evidence.hosts_under(IndexKey::of_text(user));
        let hosts = hosts.filter(|entry| entry.host.requester() == Some(user));
        let tokens = evidence.tokens_of(user).into_iter();
        let holders: SmallVec<[bool; 2]> = (hosts.map(|entry| self.is_own(entry)))
            .chain(tokens.map(|token| self.own_entries().any(|entry| is_bound(token, entry))))
            .filter(|_| !request.is_ask_only())
            .collect();
        let (is_own, is_anothers) = (holders.contains(&true), holders.contains(&false));
        if is_demanded && !is_own {
            self.demanding.iter().try_for_each(|it| check_has_no_own_credential(it, evidence))?;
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
    pub fn check_keys(
        &self,
        request: &Request,
        evidence: &mut Evidence<'a>,
    ) -> Result<Option<ProofKind>, Reason> {
        self.check_readable()?;
        let mut failure = None;
        for proof in request.proofs.all()? {
            let key = match &proof.unverified {
                Identity::HostKey(key) => Ok(*key),
                Identity::Token(token) if self.is_join => match issuer_of(token, evidence.config) {
                    Ok(issuer) if issuer.kind != IssuerKind::Oidc => continue,
                    Ok(_) => Ok(HostKey::subject(&token.subject)),
                    Err(unknown) => Err(unknown.into()),
                },
                _ => continue,
            };
            match key.and_then(|key| self.check_key(key, evidence).map(|()| key)) {
                Ok(key) => return verify(proof, evidence).map(|()| Some(key.kind)),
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
    pub fn check_key(&self, key: HostKey, evidence: &mut Evidence<'a>) -> Result<(), Reason> {
        if !self.own_entries().any(|entry| entry.host.keys().contains(&key)) {
            return Err(WrongIdentity::NotEnrolled(key).into());
        }
        if self.is_shared(key, evidence) {
            return Err(WrongIdentity::SharedKey.into());
        }
        quarantine::check_key(key.id, evidence)
    }

    pub fn check_readable(&self) -> Result<(), MissingProof> {
        for HostEntry { host, .. } in &self.demanding {
            if let Some(Err(error)) = host.enrolment.as_ref().map(|it| &it.keys) {
                return Err(MissingProof::Unreadable(host.clone(), error.clone()));
            }
        }
        Ok(())
    }

    pub fn is_shared(&self, key: HostKey, evidence: &mut Evidence<'a>) -> bool {
        (evidence.hosts_under(IndexKey::of_key(key.id)))
            .any(|entry| entry.host.keys().contains(&key) && !self.is_own(entry))
    }

    fn own_entries(&self) -> impl Iterator<Item = &'a HostEntry> {
        self.own.into_iter().flat_map(HostGroup::entries)
    }

    fn is_own(&self, entry: &HostEntry) -> bool {
        self.own_entries().any(|own| own == entry)
    }
}

fn is_bound(token: &BoundToken, HostEntry { source, host, .. }: &HostEntry) -> bool {
    matches!(source, Source::Inventory(inventory) if *inventory == token.inventory)
        && (&host.namespace, &host.name) == (&token.namespace, &token.machine)
}

/// Under `bindTokens` a Machine demands its own token even while we do not know which that is.
fn check_has_no_own_credential(entry: &HostEntry, evidence: &Evidence) -> Result<(), Reason> {
    if entry.host.requester().is_some() {
        return Err(MissingProof::Requester(entry.host.clone()).into());
    }
    match &entry.source {
        Source::Inventory(inventory) if evidence.config.binds_tokens(inventory) => {
            evidence.check_listed(Source::Tokens(inventory.clone()))?;
            Err(MissingProof::Token(entry.host.clone()).into())
        }
        _ => Ok(()),
    }
}
