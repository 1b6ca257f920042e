//! The proofs that the operator enrols on a host: its own credential, and its keys.

use std::sync::Arc;

use node_approver_proof::{HostKey, Identity, ProofKind};
use node_approver_types::name::NodeName;

use crate::config::IssuerKind;
use crate::facts::{HostEntry, IndexKey};
use crate::model::{BoundToken, HOST_TOKEN_GROUP, Host, Source};
use crate::reason::{MissingProof, Reason, WrongIdentity};
use crate::request::Request;
use crate::trust::hosts::{Candidates, HostGroup};
use crate::trust::{Evidence, Result, quarantine};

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
