//! A certificate with its private key, in one PEM text.

use std::path::Path;

use jiff::Timestamp;
use node_approver_api::Access;
use node_approver_types::certificate::Certificate;
use node_approver_types::key::KeyId;
use rcgen::{KeyPair, PublicKeyData};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};

pub(crate) struct Pair {
    pub certificate: Certificate,
    /// The key that is certified.
    pub key: KeyId,
    pub pem: Vec<u8>,
}

impl Pair {
    /// `None` without a certificate. The private key may be missing.
    pub fn parse(pem: Vec<u8>) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(&pem).ok()?;
        let (certificate, key) = (Certificate::from_der(&der)?, KeyId::of_certificate(&der)?);
        Some(Self { certificate, key, pem })
    }

    pub fn in_kubeconfig(path: &Path) -> Option<Self> {
        Self::named_in(path).flatten()
    }

    /// `None` if the kubeconfig names no certificate, and `Some(None)` if that cannot be read.
    pub fn named_in(path: &Path) -> Option<Option<Self>> {
        let user = Access::in_kubeconfig(path).ok()?.user;
        let certificate = user.certificate().transpose()?.unwrap_or_default();
        let key = user.key().ok().flatten().unwrap_or_default();
        Some(Self::parse(format!("{certificate}\n{key}").into()))
    }

    /// `None` if it is missing, damaged or another certificate's.
    pub fn private_key(&self) -> Option<KeyPair> {
        let key = KeyPair::try_from(&PrivateKeyDer::from_pem_slice(&self.pem).ok()?).ok()?;
        (KeyId::of(&key.subject_public_key_info()) == self.key).then_some(key)
    }

    /// Like the kubelet, this goes by the host's clock and ignores the start of the validity.
    pub fn has_expired(&self) -> bool {
        self.certificate.not_after < Timestamp::now()
    }

    pub fn is_valid(&self) -> bool {
        !self.has_expired() && self.private_key().is_some()
    }
}
