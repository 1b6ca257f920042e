//! The proof by the key of the node's last client certificate, which may have expired.

use std::time::Duration;

use aws_lc_rs::signature::{EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair};
use node_approver_types::{CaBundle, Certificate, KeyId};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use serde_json::json;
use webpki::{EndEntityCert, KeyUsage};

use crate::statement::{Base64, CURVES, SigningKey};
use crate::{Cache, ClientCertificate, ProofError, Prover, ProverError};

/// From a certificate and its key, in one PEM text as the kubelet keeps them.
pub fn prover(pem: &[u8]) -> Result<Prover, ProverError> {
    let der = CertificateDer::from_pem_slice(pem).map_err(|_| ProverError::NoCertificate)?;
    let key = PrivateKeyDer::from_pem_slice(pem).ok().and_then(|key| signing_key(key.secret_der()));
    let credential = json!({"lastCertificate": Base64(der.to_vec())});
    Ok(Prover { credential, key: Some(key.ok_or(ProverError::NoKey)?) })
}

/// From PKCS #8, SEC 1 or PKCS #1.
fn signing_key(der: &[u8]) -> Option<SigningKey> {
    let ecdsa = |curve| EcdsaKeyPair::from_private_key_der(curve, der).ok().map(SigningKey::Ecdsa);
    (CURVES.into_iter().find_map(ecdsa))
        .or_else(|| Ed25519KeyPair::from_pkcs8(der).ok().map(SigningKey::Ed25519))
        .or_else(|| RsaKeyPair::from_pkcs8(der).ok().map(SigningKey::Rsa))
        .or_else(|| RsaKeyPair::from_der(der).ok().map(SigningKey::Rsa))
}

impl ClientCertificate {
    pub(crate) fn read(der: &[u8]) -> Result<Self, ProofError> {
        let read = KeyId::of_certificate(der).zip(Certificate::from_der(der));
        let (key, certificate) = read.ok_or(ProofError::Certificate)?;
        let (node, lifetime) = (certificate.node(), certificate.lifetime());
        Ok(Self { key, node, lifetime, der: der.to_vec() })
    }

    pub fn sha256(&self) -> KeyId {
        KeyId::of(&self.der)
    }

    /// Whether a CA in the bundle issued it for a client.
    pub fn is_issued_by(&self, bundle: &CaBundle, cache: &mut Cache) -> bool {
        // webpki does not check a trust anchor's dates, so its end is checked here. Its start does
        // not count: the CA's certificate may have been renewed since, with the same key.
        let at = self.lifetime.not_before;
        let roots = bundle.authorities.iter().filter(|ca| at <= ca.certificate.not_after);
        let roots: Vec<&[u8]> = roots.map(|ca| &*ca.der).collect();
        let inputs = [&[b"chain", self.der.as_slice()], roots.as_slice()].concat();
        cache.get(&inputs, || {
            let roots: Vec<_> = roots.iter().copied().map(CertificateDer::from).collect();
            let anchors: Vec<_> = roots.iter().flat_map(webpki::anchor_from_trusted_cert).collect();
            let at = Duration::from_secs(at.as_second().try_into().unwrap_or(0));
            let (at, usage) = (UnixTime::since_unix_epoch(at), KeyUsage::client_auth());
            let algorithms = webpki::ALL_VERIFICATION_ALGS;
            EndEntityCert::try_from(&self.der.as_slice().into()).is_ok_and(|leaf| {
                leaf.verify_for_usage(algorithms, &anchors, &[], at, usage, None, None).is_ok()
            })
        })
    }
}
