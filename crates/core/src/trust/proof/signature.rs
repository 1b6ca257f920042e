//! The signatures on a request. Reading them does no public-key work, and none is verified twice.

use std::sync::{Arc, Mutex, PoisonError};

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use node_approver_types::key::KeyId;

use super::last_certificate::Presented;
use super::{Challenge, Statement};
use crate::model::{Csr, Provides};
use crate::proof::annotation::{Annotation, Claim, Entry};
use crate::proof::host_key::ssh_public_key;
use crate::proof::{HostKey, ProofKind};
use crate::reason::{MissingProof, ProofError, Reason};
use crate::trust::Evidence;

/// One for each type of key, so the asker chooses nothing. The others fail on reading the key.
const ALGORITHMS: [&dyn VerificationAlgorithm; 5] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ED25519,
    &signature::RSA_PKCS1_2048_8192_SHA256,
    &signature::ECDSA_P384_SHA384_ASN1,
    &signature::ECDSA_P521_SHA512_ASN1,
];

/// What a request's annotation holds, if it has one.
#[derive(Debug, Clone, Default)]
pub(crate) struct Proofs(Option<Arc<Result<Vec<Proof>, ProofError>>>);

/// All of it is the asker's claim until it is [verified](Self::verify).
#[derive(Debug)]
pub(super) struct Proof {
    pub kind: ProofKind,
    /// For a TPM, the endorsement key.
    pub key: KeyId,
    pub certificate: Option<Presented>,
    pub statement: Arc<Statement>,
    pub entry: Entry,
    is_sound: Memo<KeyId>,
}

impl Proofs {
    pub fn read(csr: &Csr) -> Self {
        let proofs = |Annotation { cluster, time, proofs, .. }| {
            let statement = Arc::new(Statement::new(csr, cluster, time)?);
            proofs.into_iter().map(|entry| Proof::new(statement.clone(), entry)).collect()
        };
        Self(Annotation::of(csr).transpose().map(|read| Arc::new(read.and_then(proofs))))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn all(&self) -> Result<&[Proof], ProofError> {
        self.0.as_deref().map_or(Ok(&[]), |read| read.as_deref().map_err(Clone::clone))
    }

    /// For a request that is held until the TPM with this key has answered.
    pub fn challenge(&self, key: KeyId, secret: &[u8; 32]) -> Option<Challenge> {
        let mut proofs = self.all().ok()?.iter();
        Challenge::new(proofs.find(|it| it.host_key() == Some(HostKey::tpm(key)))?, secret)
    }
}

impl Proof {
    fn new(statement: Arc<Statement>, entry: Entry) -> Result<Self, ProofError> {
        let (kind, key, certificate) = match &entry.claim {
            Claim::LastCertificate(der) => {
                let certificate = Presented::read(der).ok_or(ProofError::Certificate)?;
                (ProofKind::LastCertificate, KeyId::of(&certificate.public_key), Some(certificate))
            }
            Claim::Ssh(key) => (ProofKind::Ssh, KeyId::of(key), None),
            Claim::TpmOffer { endorsement_key: key, .. } => (ProofKind::Tpm, KeyId::of(key), None),
            Claim::TpmAnswer { endorsement_key, .. } => (ProofKind::Tpm, *endorsement_key, None),
        };
        Ok(Self { kind, key, certificate, statement, entry, is_sound: Memo::default() })
    }

    pub fn host_key(&self) -> Option<HostKey> {
        self.certificate.is_none().then_some(HostKey { kind: self.kind, id: self.key })
    }

    /// `Ok` means that the holder of `key` made this very request, for this cluster.
    pub fn verify(&self, evidence: &mut Evidence) -> Result<(), Reason> {
        if !self.statement.names_one_of(evidence.cluster_identity()) {
            let unknown = evidence.unknown(&[Provides::ApiServerNames, Provides::KubeletCa]);
            return Err(unknown.map_or(ProofError::OtherCluster.into(), Reason::SourceUnknown));
        }
        self.statement.check_time()?;
        let is_sound = match &self.entry.claim {
            Claim::LastCertificate(_) => self.is_sound.get(&self.key, || {
                self.certificate.as_ref().is_some_and(|it| self.is_signed_by(&it.public_key))
            }),
            Claim::Ssh(wire) => self
                .is_sound
                .get(&self.key, || ssh_public_key(wire).is_ok_and(|key| self.is_signed_by(&key))),
            Claim::TpmOffer { .. } => {
                let is_fit =
                    self.is_sound.get(&self.key, || Challenge::new(self, &[0; 32]).is_some());
                let answer = MissingProof::Answer(self.key);
                return Err(if is_fit { answer.into() } else { ProofError::UnfitTpmKeys.into() });
            }
            Claim::TpmAnswer { request, .. } => {
                let key =
                    evidence.challenge(request).ok_or(ProofError::NoChallenge)?.key_for(self)?;
                self.is_sound.get(&KeyId::of(key), || self.is_signed_by(key))
            }
        };
        if is_sound { Ok(()) } else { Err(ProofError::Signature.into()) }
    }

    /// `key` is a SubjectPublicKeyInfo.
    fn is_signed_by(&self, key: &[u8]) -> bool {
        let (message, signature) = (&self.statement.message, &self.entry.signature);
        (ALGORITHMS.into_iter()).any(|algorithm| {
            UnparsedPublicKey::new(algorithm, key).verify(message, signature).is_ok()
        })
    }
}

/// The outcome of a costly check, and what it was checked against.
#[derive(Debug)]
pub(super) struct Memo<T>(Mutex<Option<(T, bool)>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: PartialEq + Clone> Memo<T> {
    pub fn get(&self, against: &T, check: impl FnOnce() -> bool) -> bool {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|(earlier, _)| earlier != against);
        last.get_or_insert_with(|| (against.clone(), check())).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_is_repeated_only_against_something_else() {
        let memo = Memo::default();
        assert!(!memo.get(&1, || false));
        assert!(!memo.get(&1, || panic!("checked twice")));
        assert!(memo.get(&2, || true));
    }
}
