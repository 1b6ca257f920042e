//! The approver's side of every kind of proof.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_types::certificate::public_key_in;
use node_approver_types::key::KeyId;
use serde::Deserialize;

use crate::bytes::Base64;
use crate::challenge::Challenge;
use crate::error::{ProofError, Result};
use crate::identity::{ClientCertificate, HostKey, Identity};
use crate::key_set::KeySet;
use crate::statement::{Cache, Statement};
use crate::{ssh, token, tpm};

/// Both times are an API server's, but not always the same server's.
const MAX_DELAY: SignedDuration = SignedDuration::from_mins(5);

/// What an asker can present. A new kind of proof is a module, and a variant here.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Credential {
    LastCertificate(Base64),
    Ssh(Base64),
    Token(token::Token),
    TpmOffer(tpm::Offer),
    TpmAnswer(tpm::Answer),
}

impl Credential {
    /// Who the asker says that it is.
    pub fn identity(&self) -> Result<Identity> {
        Ok(match self {
            Self::LastCertificate(der) => Identity::Certificate(ClientCertificate::read(der)?),
            Self::Ssh(wire) => Identity::HostKey(HostKey::ssh(wire)),
            Self::Token(token) => Identity::Token(token.holder()?),
            Self::TpmOffer(offer) => Identity::HostKey(HostKey::tpm(offer.key_id())),
            Self::TpmAnswer(answer) => Identity::HostKey(HostKey::tpm(answer.endorsement_key)),
        })
    }
}

/// One of the proofs on a request. Reading it does no public-key work.
#[derive(Debug)]
pub struct Proof {
    /// Who the asker says that it is. Use it only to tell whether the proof is worth verifying.
    pub unverified: Identity,
    pub(crate) statement: Arc<Statement>,
    pub(crate) signature: Vec<u8>,
    pub(crate) credential: Box<Credential>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verification<'a> {
    /// This identity made this very request, for this cluster.
    Verified(&'a Identity),
    /// The proof cannot be verified until the context knows more.
    Needs(Lookup),
    /// The asker must first answer a challenge to this endorsement key.
    Challenge(KeyId),
    Invalid(ProofError),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup {
    /// The proof names none of the cluster's CAs that are known so far.
    ClusterCas,
    /// The token's key is not known of this issuer. Keys from before `since` may be out of date.
    IssuerKeys { url: String, since: Timestamp },
}

/// What a verifier may know besides the proof.
pub trait Context {
    /// The keys of the CAs by which a proof may name this cluster.
    fn cluster_cas(&self) -> &[KeyId];
    /// The challenge that an approver has written on the request of this name.
    fn challenge(&mut self, request: &str) -> Option<Arc<Challenge>>;
    /// The current keys of the issuer with this URL, if the operator trusts it.
    fn issuer_keys(&mut self, url: &str) -> Option<KeySet>;
    fn cache(&mut self) -> &mut Cache;
}

impl Proof {
    pub fn verify(&self, context: &mut dyn Context) -> Verification<'_> {
        self.check(context).unwrap_or_else(Verification::Invalid)
    }

    fn check(&self, context: &mut dyn Context) -> Result<Verification<'_>> {
        let (statement, verified) = (&*self.statement, Verification::Verified(&self.unverified));
        if !context.cluster_cas().iter().any(|ca| statement.cluster.contains(ca)) {
            return Ok(Verification::Needs(Lookup::ClusterCas));
        }
        let delay = statement.created.duration_since(statement.signed).abs();
        if delay > MAX_DELAY {
            return Err(ProofError::Time(delay));
        }
        // The key that must have signed the statement. A token and a TPM's offer have none.
        let key = match &*self.credential {
            Credential::LastCertificate(der) => public_key_in(der).unwrap_or_default(),
            Credential::Ssh(wire) => ssh::public_key_info(wire).unwrap_or_default(),
            Credential::TpmAnswer(answer) => {
                let challenge = context.challenge(&answer.request);
                answer.signer(challenge.as_deref(), statement)?
            }
            Credential::TpmOffer(offer) => {
                offer.check_keys(context.cache())?;
                return Ok(Verification::Challenge(offer.key_id()));
            }
            Credential::Token(token) => {
                token.check_claims(statement)?;
                let known = context.issuer_keys(token.issuer());
                let Some(keys) = known.as_ref().and_then(|it| token.signers(it)) else {
                    let (url, since) = (token.issuer().into(), statement.created);
                    return Ok(Verification::Needs(Lookup::IssuerKeys { url, since }));
                };
                return token.check_signature(&keys, context.cache()).map(|()| verified);
            }
        };
        statement.check_signature(&key, &self.signature, context.cache()).map(|()| verified)
    }
}
