//! A TPM's two rounds. Its endorsement key cannot sign, so it is asked to decrypt.
//!
//! 1. A request offers the endorsement key and an attestation key.
//! 2. The approver makes a one-time Ed25519 key and encrypts its seed to that TPM. It denies the
//!    request, with this and the public half as the message. Only an approver can write that, and
//!    the cluster cleans a denied request away.
//! 3. A second request with the same PKCS #10 names the first, and is signed by the one-time key.
//!
//! The approver keeps no secret, so any replica can verify the answer.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use jiff::{SignedDuration, Timestamp};
use node_approver_types::key::KeyId;
use serde::{Deserialize, Serialize};

use super::credential;
use super::signature::Proof;
use crate::proof::annotation::{Base64, Claim};
use crate::reason::ProofError;

/// The reason on a Denied condition that holds a challenge.
pub const CHALLENGE_REASON: &str = "NodeCSRChallenge";
/// An agent gives up on a request well before this.
const MAX_AGE: SignedDuration = SignedDuration::from_mins(30);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Challenge {
    pub endorsement_key: KeyId,
    pkcs10: KeyId,
    pub(crate) asked: Timestamp,
    answer_key: Base64,
    credential_blob: Base64,
    encrypted_seed: Base64,
}

impl Challenge {
    /// Whoever knows `secret` can answer. `None` unless the proof offers keys that are fit.
    pub(super) fn new(offer: &Proof, secret: &[u8; 32]) -> Option<Self> {
        let Claim::TpmOffer { endorsement_key, attestation_key } = &offer.entry.claim else {
            return None;
        };
        let name = credential::name_of(attestation_key)?;
        let (blob, encrypted_seed) = credential::make(endorsement_key, &name, secret)?;
        let answer_key = Ed25519KeyPair::from_seed_unchecked(secret).ok()?;
        Some(Self {
            endorsement_key: offer.key,
            pkcs10: offer.statement.pkcs10,
            asked: offer.statement.created,
            answer_key: Base64(answer_key.public_key().as_der().ok()?.as_ref().to_vec()),
            credential_blob: Base64(blob),
            encrypted_seed: Base64(encrypted_seed),
        })
    }

    /// The arguments of `TPM2_ActivateCredential`, `credentialBlob` and `secret`, without sizes.
    pub fn credential(&self) -> (&[u8], &[u8]) {
        (&self.credential_blob, &self.encrypted_seed)
    }

    /// The key that must have signed `answer`, if this challenge is that answer's at all.
    pub(super) fn key_for(&self, answer: &Proof) -> Result<&[u8], ProofError> {
        if (self.endorsement_key, self.pkcs10) != (answer.key, answer.statement.pkcs10) {
            return Err(ProofError::OtherChallenge);
        }
        if answer.statement.created.duration_since(self.asked) > MAX_AGE {
            return Err(ProofError::NoChallenge);
        }
        Ok(&self.answer_key)
    }
}
