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
use crate::error::{ProofError, ProverError};
use crate::identity::{HostKey, Identity};
use crate::prover::{Prover, SigningKey};
use crate::verifier::{Context, Proof, Verification, Verifier};

/// How long a challenge may be answered. An agent gives up on a request well before this.
const MAX_AGE: SignedDuration = SignedDuration::from_mins(30);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Offer {
    endorsement_key: Base64,
    attestation_key: Base64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Answer {
    endorsement_key: KeyId,
    /// The name of the request that made the offer.
    request: String,
}

/// The first round, from a SubjectPublicKeyInfo and a `TPMT_PUBLIC`.
pub fn offer(endorsement_key: Vec<u8>, attestation_key: Vec<u8>) -> Prover {
    let (endorsement_key, attestation_key) = (Base64(endorsement_key), Base64(attestation_key));
    let offer = Offer { endorsement_key, attestation_key };
    Prover { credential: json!({"tpmOffer": offer}), key: None }
}

/// The second round, from the `secret` that the TPM released for the challenge on `request`.
pub fn answer(request: &str, challenge: &Challenge, secret: &[u8]) -> Result<Prover, ProverError> {
    let key = Ed25519KeyPair::from_seed_unchecked(secret).map_err(|_| ProverError::NoKey)?;
    let answer = Answer { endorsement_key: challenge.endorsement_key, request: request.into() };
    Ok(Prover { credential: json!({"tpmAnswer": answer}), key: Some(SigningKey::Ed25519(key)) })
}

impl Verifier for Offer {
    fn identity(&self) -> Result<Identity, ProofError> {
        Ok(Identity::HostKey(HostKey::tpm(KeyId::of(&self.endorsement_key))))
    }

    fn verify<'a>(&self, _: &'a Proof, context: &mut dyn Context) -> Verification<'a> {
        let key = self.endorsement_key.as_slice();
        let is_rsa = || credential::can_encrypt_to(key);
        if credential::name_of(&self.attestation_key).is_some()
            && context.cache().get(&[b"endorsement key", key], is_rsa)
        {
            Verification::Challenge(KeyId::of(key))
        } else {
            Verification::Invalid(ProofError::UnfitTpmKeys)
        }
    }

    fn challenge(&self, proof: &Proof, secret: &[u8; 32]) -> Option<Challenge> {
        let name = credential::name_of(&self.attestation_key)?;
        let (blob, encrypted_seed) = credential::make(&self.endorsement_key, &name, secret)?;
        let answer_key = Ed25519KeyPair::from_seed_unchecked(secret).ok()?;
        Some(Challenge {
            endorsement_key: KeyId::of(&self.endorsement_key),
            pkcs10: proof.statement.pkcs10,
            asked: proof.statement.created,
            answer_key: Base64(answer_key.public_key().as_der().ok()?.as_ref().to_vec()),
            credential_blob: Base64(blob),
            encrypted_seed: Base64(encrypted_seed),
            is_on_drill: proof.statement.is_drill,
        })
    }
}

impl Verifier for Answer {
    fn identity(&self) -> Result<Identity, ProofError> {
        Ok(Identity::HostKey(HostKey::tpm(self.endorsement_key)))
    }

    fn verify<'a>(&self, proof: &'a Proof, context: &mut dyn Context) -> Verification<'a> {
        let Some(challenge) = context.challenge(&self.request) else {
            return Verification::Invalid(ProofError::NoChallenge);
        };
        if challenge.endorsement_key != self.endorsement_key
            || challenge.pkcs10 != proof.statement.pkcs10
            || challenge.is_on_drill != proof.statement.is_drill
        {
            return Verification::Invalid(ProofError::OtherChallenge);
        }
        if proof.statement.created.duration_since(challenge.asked) > MAX_AGE {
            return Verification::Invalid(ProofError::NoChallenge);
        }
        proof.verify_signature(&challenge.answer_key, context.cache())
    }
}
