//! A TPM's two rounds. Its endorsement key cannot sign, so it is asked to decrypt.
//!
//! 1. A request offers the endorsement key and an attestation key.
//! 2. The approver makes a one-time Ed25519 key and encrypts its seed to that TPM. It denies the
//!    request, with this and the public half as the message. Only an approver can write that, and
//!    the cluster cleans a denied request away.
//! 3. A second request with the same PKCS #10 names the first, and is signed by the one-time key.
//!
//! The approver keeps no secret, so any replica can verify the answer.

use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::kdf::{self, KbkdfCtrHmacAlgorithmId};
use aws_lc_rs::rsa::{OAEP_SHA256_MGF1SHA256, OaepPublicEncryptingKey, PublicEncryptingKey};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use aws_lc_rs::{hmac, rand};
use jiff::{SignedDuration, Timestamp};
use node_approver_types::KeyId;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use x509_cert::spki::{ObjectIdentifier, SubjectPublicKeyInfoRef};

use crate::error::Result;
use crate::statement::{Base64, SigningKey, Statement};
use crate::{Cache, ProofError, Prover, ProverError};

/// How long a challenge may be answered. An agent gives up on a request well before this.
const MAX_AGE: SignedDuration = SignedDuration::from_mins(30);
/// The reason on a Denied condition that holds a challenge.
pub const CHALLENGE_REASON: &str = "NodeCSRChallenge";
const MESSAGE_PREFIX: &str = "node-approver: ";
const RSA_ENCRYPTION: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const TPM_ALG_SHA256: [u8; 2] = [0x00, 0x0b];
// Bits of TPMA_OBJECT.
const FIXED_TPM: u32 = 1 << 1;
const FIXED_PARENT: u32 = 1 << 4;
const SENSITIVE_DATA_ORIGIN: u32 = 1 << 5;
const RESTRICTED: u32 = 1 << 16;
const SIGN: u32 = 1 << 18;
const REQUIRED: u32 = FIXED_TPM | FIXED_PARENT | SENSITIVE_DATA_ORIGIN | RESTRICTED | SIGN;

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
        let are_fit = name_of(&self.attestation_key).is_some()
            && cache.get(&[b"endorsement key", key], || can_encrypt_to(key));
        if are_fit { Ok(()) } else { Err(ProofError::UnfitTpmKeys) }
    }

    /// The challenge whose answer is `secret`.
    pub(crate) fn challenge(&self, statement: &Statement, secret: &[u8; 32]) -> Option<Challenge> {
        let name = name_of(&self.attestation_key)?;
        let (blob, encrypted_seed) = make_credential(&self.endorsement_key, &name, secret)?;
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

/// What an approver writes on a request for a TPM to answer. It is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Challenge {
    pub endorsement_key: KeyId,
    pkcs10: KeyId,
    /// When the request that it is written on was created.
    pub asked: Timestamp,
    /// The public half of the one-time key that must sign the answer.
    answer_key: Base64,
    credential_blob: Base64,
    encrypted_seed: Base64,
    /// Whoever may decide only drills must not be able to set a challenge for a real request.
    #[serde(skip)]
    pub is_on_drill: bool,
}

impl Challenge {
    /// For the Denied condition: words, and then the challenge as JSON.
    pub fn message(&self) -> String {
        let json = serde_json::to_string(self).unwrap_or_default();
        format!("{MESSAGE_PREFIX}the host's TPM is to answer this in a second request; {json}")
    }

    pub fn in_message(message: &str) -> Option<Self> {
        serde_json::from_str(message.strip_prefix(MESSAGE_PREFIX)?.split_once("; ")?.1).ok()
    }

    /// The arguments of `TPM2_ActivateCredential`, `credentialBlob` and `secret`, without sizes.
    pub fn credential(&self) -> (&[u8], &[u8]) {
        (&self.credential_blob, &self.encrypted_seed)
    }
}

/// The name of the key in a `TPMT_PUBLIC`, if it is an attestation key that cannot leave its TPM.
/// The name covers the attributes, and a TPM releases the secret only if it holds a key so named.
fn name_of(public: &[u8]) -> Option<Vec<u8>> {
    let (_key_type, rest) = public.split_first_chunk::<2>()?;
    let attributes = u32::from_be_bytes(*rest.strip_prefix(&TPM_ALG_SHA256)?.first_chunk()?);
    let name = [&TPM_ALG_SHA256, &*Sha256::digest(public)].concat();
    (attributes & REQUIRED == REQUIRED).then_some(name)
}

/// Whether the SubjectPublicKeyInfo is a plain RSA key. One for RSASSA-PSS parses too, but only signs.
fn can_encrypt_to(key: &[u8]) -> bool {
    SubjectPublicKeyInfoRef::try_from(key).is_ok_and(|key| key.algorithm.oid == RSA_ENCRYPTION)
        && PublicEncryptingKey::from_der(key).is_ok()
}

/// `TPM2_MakeCredential` without a TPM (TPM 2.0 Library, Part 1, "Credential Protection").
/// It is for the endorsement key of the TCG's default template: RSA 2048, with SHA-256 and AES-128.
/// The credential blob and the encrypted seed. `key` is the endorsement key's SubjectPublicKeyInfo.
fn make_credential(key: &[u8], name: &[u8], secret: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let seed: [u8; 32] = rand::generate(&rand::SystemRandom::new()).ok()?.expose();
    let rsa = OaepPublicEncryptingKey::new(PublicEncryptingKey::from_der(key).ok()?).ok()?;
    let mut encrypted_seed = vec![0; rsa.ciphertext_size()];
    rsa.encrypt(&OAEP_SHA256_MGF1SHA256, &seed, &mut encrypted_seed, Some(b"IDENTITY\0")).ok()?;

    let storage_key = kdf_a::<16>(&seed, b"STORAGE\0", name)?;
    let cipher = EncryptingKey::cfb128(UnboundCipherKey::new(&AES_128, &storage_key).ok()?).ok()?;
    let mut identity = sized(secret)?;
    cipher.less_safe_encrypt(&mut identity, EncryptionContext::Iv128([0; 16].into())).ok()?;

    let integrity_key =
        hmac::Key::new(hmac::HMAC_SHA256, &kdf_a::<32>(&seed, b"INTEGRITY\0", &[])?);
    let integrity = hmac::sign(&integrity_key, &[&identity, name].concat());
    Some(([sized(integrity.as_ref())?, identity].concat(), encrypted_seed))
}

fn kdf_a<const BYTES: usize>(seed: &[u8], label: &[u8], context: &[u8]) -> Option<[u8; BYTES]> {
    let bits = u32::try_from(BYTES * 8).ok()?.to_be_bytes();
    let sha256 = kdf::get_kbkdf_ctr_hmac_algorithm(KbkdfCtrHmacAlgorithmId::Sha256)?;
    let mut key = [0; BYTES];
    kdf::kbkdf_ctr_hmac(sha256, seed, &[label, context, &bits].concat(), &mut key).ok()?;
    Some(key)
}

/// A `TPM2B`.
fn sized(bytes: &[u8]) -> Option<Vec<u8>> {
    Some([&u16::try_from(bytes.len()).ok()?.to_be_bytes(), bytes].concat())
}
