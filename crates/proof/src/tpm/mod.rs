//! A TPM's two rounds. Its endorsement key cannot sign, so it is asked to decrypt.
//!
//! 1. A request offers the endorsement key and an attestation key.
//! 2. The approver makes a one-time Ed25519 key and encrypts its seed to that TPM. It denies the
//!    request, with this and the public half as the message. Only an approver can write that, and
//!    the cluster cleans a denied request away.
//! 3. A second request with the same PKCS #10 names the first, and is signed by the one-time key.
//!
//! The approver keeps no secret, so any replica can verify the answer.

mod credential;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use jiff::SignedDuration;
use node_approver_types::key::KeyId;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bytes::Base64;
use crate::challenge::Challenge;
use crate::error::{ProofError, ProverError, Result};
use crate::prover::{Prover, SigningKey};
use crate::statement::{Cache, Statement};

/// How long a challenge may be answered. An agent gives up on a request well before this.
const MAX_AGE: SignedDuration = SignedDuration::from_mins(30);

/// The first round.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Offer {
    endorsement_key: Base64,
    attestation_key: Base64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Answer {
    pub endorsement_key: KeyId,
    /// The name of the request that made the offer.
    pub request: String,
}

/// The second round, from the `secret` that the TPM released for the challenge on `request`.
pub fn answer(request: &str, challenge: &Challenge, secret: &[u8]) -> Result<Prover, ProverError> {
    let key = Ed25519KeyPair::from_seed_unchecked(secret).map_err(|_| ProverError::NoKey)?;
    let answer = Answer { endorsement_key: challenge.endorsement_key, request: request.into() };
    Ok(Prover { credential: json!({"tpmAnswer": answer}), key: Some(SigningKey::Ed25519(key)) })
}

impl Offer {
    /// From a SubjectPublicKeyInfo and a `TPMT_PUBLIC`.
    pub fn new(endorsement_key: Vec<u8>, attestation_key: Vec<u8>) -> Self {
        Self { endorsement_key: Base64(endorsement_key), attestation_key: Base64(attestation_key) }
    }

    pub fn prover(&self) -> Prover {
        Prover { credential: json!({"tpmOffer": self}), key: None }
    }

    pub fn key_id(&self) -> KeyId {
        KeyId::of(&self.endorsement_key)
    }

    pub(crate) fn check_keys(&self, cache: &mut Cache) -> Result<()> {
        let key = self.endorsement_key.as_slice();
        let are_fit = credential::name_of(&self.attestation_key).is_some()
            && cache.get(&[b"endorsement key", key], || credential::can_encrypt_to(key));
        if are_fit { Ok(()) } else { Err(ProofError::UnfitTpmKeys) }
    }

    /// The challenge whose answer is `secret`.
    pub(crate) fn challenge(&self, statement: &Statement, secret: &[u8; 32]) -> Option<Challenge> {
        let name = credential::name_of(&self.attestation_key)?;
        let (blob, encrypted_seed) =
            credential::make_credential(&self.endorsement_key, &name, secret)?;
        let answer_key = Ed25519KeyPair::from_seed_unchecked(secret).ok()?;
        Some(Challenge {
            endorsement_key: self.key_id(),
            pkcs10: statement.pkcs10,
            asked: statement.created,
            answer_key: Base64(answer_key.public_key().as_der().ok()?.as_ref().to_vec()),
            credential_blob: Base64(blob),
            encrypted_seed: Base64(encrypted_seed),
            is_on_drill: statement.is_drill,
        })
    }
}

impl Answer {
    /// The one-time key that must have signed it, by the challenge on the request that it names.
    pub fn signer(&self, challenge: Option<&Challenge>, statement: &Statement) -> Result<Vec<u8>> {
        let challenge = challenge.ok_or(ProofError::NoChallenge)?;
        if challenge.endorsement_key != self.endorsement_key
            || challenge.pkcs10 != statement.pkcs10
            || challenge.is_on_drill != statement.is_drill
        {
            return Err(ProofError::OtherChallenge);
        }
        if statement.created.duration_since(challenge.asked) > MAX_AGE {
            return Err(ProofError::NoChallenge);
        }
        Ok(challenge.answer_key.to_vec())
    }
}
