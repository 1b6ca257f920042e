//! The approver's side of every kind of proof.

use std::fmt::Debug;
use std::sync::Arc;

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use jiff::{SignedDuration, Timestamp};
use node_approver_types::key::KeyId;

use crate::challenge::Challenge;
use crate::error::ProofError;
use crate::identity::Identity;
use crate::key_set::KeySet;
use crate::statement::Statement;

/// Both times are an API server's, but not always the same server's.
const MAX_DELAY: SignedDuration = SignedDuration::from_mins(5);
/// Each type of key fits exactly one of these, so the asker cannot choose the algorithm.
const ALGORITHMS: [&dyn VerificationAlgorithm; 5] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ED25519,
    &signature::RSA_PKCS1_2048_8192_SHA256,
    &signature::ECDSA_P384_SHA384_ASN1,
    &signature::ECDSA_P521_SHA512_ASN1,
];

/// One of the proofs on a request. Reading it does no public-key work.
#[derive(Debug)]
pub struct Proof {
    /// Who the asker says that it is. Use it only to tell whether the proof is worth verifying.
    pub unverified: Identity,
    pub(crate) statement: Arc<Statement>,
    pub(crate) signature: Vec<u8>,
    pub(crate) verifier: Box<dyn Verifier>,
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

/// The part of a verification that is particular to one kind of proof.
pub(crate) trait Verifier: Debug + Send + Sync {
    /// Who the asker says that it is.
    fn identity(&self) -> Result<Identity, ProofError>;

    fn verify<'a>(&self, proof: &'a Proof, context: &mut dyn Context) -> Verification<'a>;

    /// The challenge whose answer is `secret`, for the kinds that take two rounds.
    fn challenge(&self, _proof: &Proof, _secret: &[u8; 32]) -> Option<Challenge> {
        None
    }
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

impl Proof {
    pub fn verify(&self, context: &mut dyn Context) -> Verification<'_> {
        let Statement { cluster, signed, created, .. } = &*self.statement;
        if !context.cluster_cas().iter().any(|ca| cluster.contains(ca)) {
            return Verification::Needs(Lookup::ClusterCas);
        }
        let delay = created.duration_since(*signed).abs();
        if delay > MAX_DELAY {
            return Verification::Invalid(ProofError::Time(delay));
        }
        self.verifier.verify(self, context)
    }

    /// Verified if this SubjectPublicKeyInfo has signed the statement.
    pub(crate) fn verify_signature(&self, key: &[u8], cache: &mut Cache) -> Verification<'_> {
        let is_valid_under = |algorithm| {
            let key = UnparsedPublicKey::new(algorithm, key);
            key.verify(&self.statement.message, &self.signature).is_ok()
        };
        let inputs = [b"signature", key, &self.signature];
        if cache.get(&inputs, || ALGORITHMS.into_iter().any(is_valid_under)) {
            Verification::Verified(&self.unverified)
        } else {
            Verification::Invalid(ProofError::Signature)
        }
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
