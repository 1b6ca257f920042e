//! Whom a client trusts, and the certificate that it presents.

use std::sync::{Arc, LazyLock};

use node_approver_types::certificate_blocks;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tower::BoxError;

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| crypto::aws_lc_rs::default_provider().into());
/// One copy serves all clients.
static SYSTEM_CAS: LazyLock<Arc<RootCertStore>> =
    LazyLock::new(|| roots(rustls_native_certs::load_native_certs().certs));

#[derive(Clone, Copy)]
pub enum Trust<'a> {
    System,
    /// As PEM.
    Cas(&'a [u8]),
    /// Any chain, from a peer that holds the leaf's key.
    Anyone,
}

impl Trust<'_> {
    /// Plain HTTP has no handshake, and must work on a machine that has no CAs.
    pub(super) fn for_url(self, url: &http::Uri) -> Self {
        if url.scheme_str() == Some("http") { Self::Anyone } else { self }
    }

    /// `identity` is a certificate and its key, as PEM.
    pub fn client(self, identity: Option<(&str, &str)>) -> Result<ClientConfig, BoxError> {
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone());
        let builder = builder.with_safe_default_protocol_versions()?;
        let builder = match self {
            Self::System if SYSTEM_CAS.is_empty() => return Err("this system has no CAs".into()),
            Self::System => builder.with_root_certificates(SYSTEM_CAS.clone()),
            Self::Cas(pem) => {
                let roots = Some(roots(certificate_blocks(pem))).filter(|it| !it.is_empty());
                builder.with_root_certificates(roots.ok_or("its CA is no certificate in PEM")?)
            }
            Self::Anyone => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(KeyHolder))
            }
        };
        let mut config = match identity {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes());
                let key = key.map_err(|_| "its client certificate has no key in PEM")?;
                (builder.with_client_auth_cert(certificate_blocks(certificate.as_bytes()), key))
                    .map_err(|cause| format!("its client certificate and key are unfit: {cause}"))?
            }
            None => builder.with_no_client_auth(),
        };
        // A resumed session would show an old certificate and prove nothing about its key.
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

fn roots(certificates: Vec<CertificateDer>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots.into()
}

#[derive(Debug)]
struct KeyHolder;

impl ServerCertVerifier for KeyHolder {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, leaf, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, leaf, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
