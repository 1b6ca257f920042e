//! Certificate authorities and the certificates they issue.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

pub(crate) const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const BACKDATING: Duration = Duration::from_secs(3600);
/// As the real signer does, so that it can be told when a certificate was issued.
const LEAF_BACKDATING: Duration = Duration::from_mins(5);

/// A certificate and its private key, both as PEM.
#[derive(Clone, Debug)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

impl Credential {
    pub(crate) fn der(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let chain = CertificateDer::pem_slice_iter(self.certificate.as_bytes());
        Ok((chain.collect::<Result<_, _>>()?, PrivateKeyDer::from_pem_slice(self.key.as_bytes())?))
    }
}

/// A self-signed certificate authority.
#[derive(Clone)]
pub struct Authority {
    name: String,
    issuer: Arc<Issuer<'static, KeyPair>>,
    credential: Credential,
}

impl Authority {
    pub fn new(name: &str, lifetime: Duration) -> Result<Self> {
        let mut params = subject(name, None, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        params.not_before = (SystemTime::now() - BACKDATING).into();
        params.not_after = (SystemTime::now() + lifetime).into();
        let key = KeyPair::generate()?;
        let credential =
            Credential { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() };
        Ok(Self { name: name.to_owned(), issuer: Arc::new(Issuer::new(params, key)), credential })
    }

    /// The common name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The authority's own certificate.
    pub fn pem(&self) -> &str {
        &self.credential.certificate
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// A kubelet's serving certificate, valid for a year.
    pub fn kubelet(&self, node: &str, names: &[&str]) -> Result<Credential> {
        self.kubelet_until(node, names, SystemTime::now() + YEAR)
    }

    /// A kubelet's serving certificate that expires at `expiry`, which may have passed.
    pub fn kubelet_until(
        &self,
        node: &str,
        names: &[&str],
        expiry: SystemTime,
    ) -> Result<Credential> {
        self.issue(node_subject(node, names)?, ExtendedKeyUsagePurpose::ServerAuth, expiry)
    }

    /// A kubelet's client certificate that expires at `expiry`, which may have passed.
    pub fn node_until(&self, node: &str, expiry: SystemTime) -> Result<Credential> {
        self.issue(node_subject(node, &[])?, ExtendedKeyUsagePurpose::ClientAuth, expiry)
    }

    pub fn server(&self, names: &[&str]) -> Result<Credential> {
        let params = subject("server", None, names)?;
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth, SystemTime::now() + YEAR)
    }

    pub fn client(&self, user: &str, group: Option<&str>) -> Result<Credential> {
        let params = subject(user, group, &[])?;
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth, SystemTime::now() + YEAR)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
        expiry: SystemTime,
    ) -> Result<Credential> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        params.not_before = (SystemTime::now().min(expiry) - LEAF_BACKDATING).into();
        params.not_after = expiry.into();
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Credential { certificate, key: key.serialize_pem() })
    }
}

pub(crate) fn node_subject(node: &str, names: &[&str]) -> Result<CertificateParams> {
    subject(&format!("system:node:{node}"), Some("system:nodes"), names)
}

fn subject(name: &str, organization: Option<&str>, names: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names.iter().map(|&n| n.into()).collect::<Vec<_>>())?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// TLS settings that verify servers against the PEM `bundle`.
pub(crate) fn trusting(bundle: &str) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(bundle.as_bytes()) {
        roots.add(certificate?)?;
    }
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}
