//! How proofs travel: as JSON in one annotation. It is a stored format.

use std::sync::Arc;

use jiff::Timestamp;
use node_approver_types::key::KeyId;
use serde::{Deserialize, Serialize};

use crate::bytes::Base64;
use crate::challenge::Challenge;
use crate::error::{ProofError, Result};
use crate::identity::{HostKey, Identity};
use crate::prover::Prover;
use crate::statement::{SignedRequest, Statement};
use crate::verifier::{Credential, Proof};

pub const PROOF_ANNOTATION: &str = "node-approver/proof";
const MAX_ANNOTATION_BYTES: usize = 16 * 1024;
const MAX_PROOFS: usize = 8;
const VERSION: u64 = 1;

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
