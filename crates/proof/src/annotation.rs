//! How proofs travel, as JSON in one annotation, and how they are verified. It is a stored format.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_types::{KeyId, public_key_in};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::statement::{Base64, Statement};
use crate::token::{self, KeySet};
use crate::{
    Cache, Challenge, ClientCertificate, HostKey, Identity, ProofError, Prover, SignedRequest, ssh,
    tpm,
};

pub const PROOF_ANNOTATION: &str = "node-approver/proof";
const MAX_ANNOTATION_BYTES: usize = 16 * 1024;
const MAX_PROOFS: usize = 8;
const VERSION: u64 = 1;
/// Both times are an API server's, but not always the same server's.
const MAX_DELAY: SignedDuration = SignedDuration::from_mins(5);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Annotation<C> {
    version: u64,
    time: Timestamp,
    cluster: Vec<KeyId>,
    proofs: Vec<Entry<C>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry<C> {
    #[serde(rename = "claim")]
    credential: C,
    /// Empty for a token, and in a TPM's first round.
    signature: Base64,
}

/// The proofs on a request, or why its annotation cannot be read. By default there are none.
#[derive(Debug, Clone, Default)]
pub struct Proofs(Option<Arc<Result<Vec<Proof>>>>);

impl Proofs {
    /// `created` is the request's creation, by the API server's clock.
    pub fn read(annotation: &str, request: SignedRequest, created: Timestamp) -> Self {
        let proofs = parse(annotation).and_then(|Annotation { cluster, time, proofs, .. }| {
            let statement = Arc::new(Statement::new(request, cluster, time, created)?);
            let read = |Entry::<Box<Credential>> { credential, signature }| {
                let (unverified, statement) = (credential.identity()?, statement.clone());
                Ok(Proof { unverified, statement, signature: signature.0, credential })
            };
            proofs.into_iter().map(read).collect()
        });
        Self(Some(Arc::new(proofs)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn all(&self) -> Result<&[Proof]> {
        self.0.as_deref().map_or(Ok(&[]), |read| read.as_deref().map_err(Clone::clone))
    }

    /// The challenge for the TPM with this endorsement key. Whoever knows `secret` can answer it,
    /// so that must be fresh from a secure generator.
    pub fn challenge(&self, endorsement_key: KeyId, secret: &[u8; 32]) -> Option<Challenge> {
        let tpm = Identity::HostKey(HostKey::tpm(endorsement_key));
        let proof = self.all().ok()?.iter().find(|proof| proof.unverified == tpm)?;
        let Credential::TpmOffer(offer) = &*proof.credential else { return None };
        offer.challenge(&proof.statement, secret)
    }
}

/// The annotation's value for `request`. `cluster` are the keys of the CAs that the node trusts for
/// the API server, and `now` is that server's time.
pub fn annotate(
    request: SignedRequest,
    cluster: &[KeyId],
    now: Timestamp,
    provers: &[Prover],
) -> Result<String> {
    let statement = Statement::new(request, cluster.to_vec(), now, now)?;
    let entry = |prover: &Prover| {
        let signed = prover.key.as_ref().map(|key| key.sign(&statement.message));
        let signature = signed.transpose().map_err(|_| ProofError::Signature)?.unwrap_or_default();
        Ok(Entry { credential: prover.credential.clone(), signature: Base64(signature) })
    };
    let proofs = provers.iter().map(entry).collect::<Result<_, _>>()?;
    let annotation = Annotation { version: VERSION, time: now, cluster: cluster.to_vec(), proofs };
    let text = serde_json::to_string(&annotation).map_err(ProofError::malformed)?;
    // What is past a limit should fail on the node, where it can be mended.
    parse(&text).map(|_| text)
}

/// The audience that a token needs, if [`annotate`] is to get the same arguments.
pub fn audience(request: SignedRequest, cluster: &[KeyId], now: Timestamp) -> Result<String> {
    Ok(Statement::new(request, cluster.to_vec(), now, now)?.audience())
}

fn parse(text: &str) -> Result<Annotation<Box<Credential>>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    if text.len() > MAX_ANNOTATION_BYTES {
        return Err(ProofError::TooLarge(text.len()));
    }
    let Versioned { version } = serde_json::from_str(text).map_err(ProofError::malformed)?;
    if version != VERSION {
        return Err(ProofError::Version(version));
    }
    let annotation: Annotation<_> = serde_json::from_str(text).map_err(ProofError::malformed)?;
    match annotation.proofs.len() {
        1..=MAX_PROOFS => Ok(annotation),
        count => Err(ProofError::Count(count)),
    }
}

/// What an asker can present. A new kind of proof is a module, and a variant here.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Credential {
    LastCertificate(Base64),
    Ssh(Base64),
    Token(token::Token),
    TpmOffer(tpm::Offer),
    TpmAnswer(tpm::Answer),
}

impl Credential {
    /// Who the asker says that it is.
    fn identity(&self) -> Result<Identity> {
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
    statement: Arc<Statement>,
    signature: Vec<u8>,
    credential: Box<Credential>,
}

/// Why a proof has not passed.
#[derive(Debug, derive_more::From)]
pub enum Unverified {
    /// The proof names none of the cluster's CAs that are known so far.
    NeedsClusterCas,
    /// The token's key is not known of this issuer. Keys from before `since` may be out of date.
    NeedsIssuerKeys { url: String, since: Timestamp },
    /// The asker must first answer a challenge to this endorsement key.
    NeedsAnswer(KeyId),
    /// It never will.
    #[from]
    Invalid(ProofError),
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
    /// `Ok` means that the identity which it names made this very request, for this cluster.
    pub fn verify(&self, context: &mut dyn Context) -> Result<(), Unverified> {
        let statement = &*self.statement;
        if !context.cluster_cas().iter().any(|ca| statement.cluster.contains(ca)) {
            return Err(Unverified::NeedsClusterCas);
        }
        let delay = statement.created.duration_since(statement.signed).abs();
        if delay > MAX_DELAY {
            return Err(ProofError::Time(delay).into());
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
                return Err(Unverified::NeedsAnswer(offer.key_id()));
            }
            Credential::Token(token) => {
                token.check_claims(statement)?;
                let known = context.issuer_keys(token.issuer());
                let Some(keys) = known.as_ref().and_then(|it| token.signers(it)) else {
                    let (url, since) = (token.issuer().into(), statement.created);
                    return Err(Unverified::NeedsIssuerKeys { url, since });
                };
                return Ok(token.check_signature(&keys, context.cache())?);
            }
        };
        Ok(statement.check_signature(&key, &self.signature, context.cache())?)
    }
}
