//! What a proof signs, and how: "I make this request, to this cluster, now."
//!
//! A cluster is named by the keys of the CAs that vouch for its API server. That is all that a
//! credential which may only ask can know of it, and an agent sends its request to no server that
//! they do not vouch for. The statement lists every CA that the agent trusts, and one that the
//! verifier knows too is enough: bundles gain and lose members while a node is off, and a node and
//! a pod may be given different ones. Keys outlast the renewal of a CA's certificate. Clusters
//! that share a CA are thus one cluster here, as they are to their clients.

use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    self, EcdsaKeyPair, EcdsaSigningAlgorithm, Ed25519KeyPair, RsaKeyPair, UnparsedPublicKey,
    VerificationAlgorithm,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use educe::Educe;
use jiff::Timestamp;
use node_approver_types::KeyId;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha512};
use ssh_key::{HashAlg, SshSig};

use crate::error::Result;
use crate::{DRILL_SIGNER, ProofError};

const LABEL: &str = "node-approver/proof/v1";
/// Each type of key fits exactly one of these, so the asker cannot choose the algorithm.
const ALGORITHMS: [&dyn VerificationAlgorithm; 5] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ED25519,
    &signature::RSA_PKCS1_2048_8192_SHA256,
    &signature::ECDSA_P384_SHA384_ASN1,
    &signature::ECDSA_P521_SHA512_ASN1,
];
pub(crate) const CURVES: [&EcdsaSigningAlgorithm; 3] = [
    &signature::ECDSA_P256_SHA256_ASN1_SIGNING,
    &signature::ECDSA_P384_SHA384_ASN1_SIGNING,
    &signature::ECDSA_P521_SHA512_ASN1_SIGNING,
];

/// The parts of a CertificateSigningRequest that a proof signs.
#[derive(Debug, Clone, Copy)]
pub struct SignedRequest<'a> {
    pub name: &'a str,
    pub signer: Option<&'a str>,
    pub usages: &'a [String],
    pub expiration_seconds: Option<i64>,
    /// `spec.request`, after base64 decoding.
    pub pkcs10: &'a [u8],
}

#[derive(Debug)]
pub(crate) struct Statement {
    pub cluster: Vec<KeyId>,
    pub signed: Timestamp,
    /// When the API server took the request.
    pub created: Timestamp,
    /// The SHA-256 of the PKCS #10, as it stands in the request.
    pub pkcs10: KeyId,
    pub is_drill: bool,
    /// The bytes under the signature.
    pub message: Vec<u8>,
}

impl Statement {
    pub fn new(
        request: SignedRequest,
        cluster: Vec<KeyId>,
        signed: Timestamp,
        created: Timestamp,
    ) -> Result<Self> {
        let pkcs10 = KeyId::of(request.pkcs10);
        let mut hash = Sha512::new();
        hash_list(&mut hash, cluster.iter().map(KeyId::to_string));
        hash_list(&mut hash, [signed.as_nanosecond().to_be_bytes()]);
        hash_list(&mut hash, [pkcs10.to_string()]);
        hash_list(&mut hash, [request.name]);
        hash_list(&mut hash, request.signer);
        hash_list(&mut hash, request.usages);
        hash_list(&mut hash, request.expiration_seconds.map(i64::to_be_bytes));
        // OpenSSH's frame for signatures outside SSH (PROTOCOL.sshsig). No SSH or TLS handshake
        // and no PKCS #10 begins as it does, so it serves for every kind of key.
        let message = SshSig::signed_data_for_prehash(LABEL, HashAlg::Sha512, &hash.finalize())
            .map_err(ProofError::malformed)?;
        let is_drill = request.signer == Some(DRILL_SIGNER);
        Ok(Self { cluster, signed, created, pkcs10, is_drill, message })
    }

    pub fn audience(&self) -> String {
        format!("node-approver:{}", KeyId::of(&self.message))
    }

    /// `key` is a SubjectPublicKeyInfo.
    pub fn check_signature(&self, key: &[u8], signature: &[u8], cache: &mut Cache) -> Result<()> {
        let is_valid_under = |algorithm| {
            UnparsedPublicKey::new(algorithm, key).verify(&self.message, signature).is_ok()
        };
        let is_valid = || ALGORITHMS.into_iter().any(is_valid_under);
        let inputs = [b"signature", key, signature];
        if cache.get(&inputs, is_valid) { Ok(()) } else { Err(ProofError::Signature) }
    }
}

/// Each item follows its length, and a length that none can have ends the list. So no two
/// statements hash the same bytes.
fn hash_list(hash: &mut Sha512, items: impl IntoIterator<Item: AsRef<[u8]>>) {
    for item in items {
        hash.update((item.as_ref().len() as u64).to_be_bytes());
        hash.update(item);
    }
    hash.update(u64::MAX.to_be_bytes());
}

/// The results of one request's public-key work. A request is decided again whenever its facts
/// change, and an asker must not be able to make that costly.
#[derive(Debug, Clone, Default)]
pub struct Cache(Vec<(KeyId, bool)>);

impl Cache {
    /// A decision checks one token, one signature and one chain at most.
    const ENTRIES: usize = 3;

    /// `inputs` must be all that the result depends on, apart from the request's statement.
    pub(crate) fn get(&mut self, inputs: &[&[u8]], check: impl FnOnce() -> bool) -> bool {
        let digests = String::from_iter(inputs.iter().map(|input| KeyId::of(input).to_string()));
        let id = KeyId::of(digests.as_bytes());
        let known = self.0.extract_if(.., |(known, _)| *known == id).next();
        let result = known.map_or_else(check, |(_, result)| result);
        self.0.insert(0, (id, result));
        self.0.truncate(Self::ENTRIES);
        result
    }
}

/// Something that a node can prove itself with.
pub struct Prover {
    /// As it stands in the annotation: an object with one key, which names its kind.
    pub(crate) credential: Value,
    /// `None` for a token and for a TPM's offer, which the node does not sign.
    pub(crate) key: Option<SigningKey>,
}

pub(crate) enum SigningKey {
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    Rsa(RsaKeyPair),
}

impl SigningKey {
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let random = SystemRandom::new();
        match self {
            Self::Ecdsa(key) => Ok(key.sign(&random, message)?.as_ref().to_vec()),
            Self::Ed25519(key) => Ok(key.try_sign(message)?.as_ref().to_vec()),
            Self::Rsa(key) => {
                let mut signed = vec![0; key.public_modulus_len()];
                key.sign(&signature::RSA_PKCS1_SHA256, &random, message, &mut signed)?;
                Ok(signed)
            }
        }
    }
}

/// Bytes that are base64 in JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, Educe, Serialize, Deserialize)]
#[educe(Deref)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Base64(pub Vec<u8>);

impl TryFrom<String> for Base64 {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

impl From<Base64> for String {
    fn from(bytes: Base64) -> Self {
        BASE64_STANDARD.encode(bytes.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_is_repeated_only_for_other_inputs() {
        let mut cache = Cache::default();
        assert!(!cache.get(&[b"a", b"b"], || false));
        assert!(cache.get(&[b"ab", b""], || true));
        assert!(!cache.get(&[b"a", b"b"], || panic!("checked twice")));
        assert!(cache.get(&[b"c"], || true) && cache.get(&[b"d"], || true));
        assert!(!cache.get(&[b"a", b"b"], || panic!("the one in use was dropped")));
        assert_eq!(cache.0.len(), Cache::ENTRIES);
    }
}
