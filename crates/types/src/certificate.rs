//! Reads what the approver needs to know of X.509 certificates and keys. It checks no signature.

use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use derive_more::Display;
use jiff::{SignedDuration, Timestamp};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::{Any, Decode, Encode, Tag, Tagged};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, SubjectAltName, SubjectKeyIdentifier,
};
use x509_cert::time::Time;

use crate::{Name, NodeName};

pub const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
pub const ORGANIZATION: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.10");

/// The signer dates certificates this far back.
pub const BACKDATING: SignedDuration = SignedDuration::from_mins(5);

/// What precedes a node's name in its user name and its certificates' common name.
pub const NODE_USER_PREFIX: &str = "system:node:";
/// The group of all nodes, and the organization in their certificates.
pub const NODES_GROUP: &str = "system:nodes";

/// The cure for a control plane whose certificates expire, for those who can connect and who cannot.
pub const RENEW_CONTROL_PLANE: &str = "On kubeadm, run `kubeadm certs renew all` on each control-plane \
    machine, restart its static pods by moving them out of /etc/kubernetes/manifests for 20 s, and \
    copy /etc/kubernetes/admin.conf anew";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    pub common_name: Option<String>,
    pub organizations: Vec<String>,
    /// Its DNS names and addresses, sorted. Wildcards and other kinds of name are left out.
    pub names: Vec<Name>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub is_ca: bool,
    /// How the certificates that this one issues refer to it.
    pub identity: Issuer,
    pub issuer: Issuer,
}

/// A later certificate compares greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lifetime {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Lifetime {
    /// When the signer issued it.
    pub fn issued(self) -> Timestamp {
        self.not_before.checked_add(BACKDATING).unwrap_or(self.not_before)
    }

    /// The share of it that has passed: 0 before it begins, 1 once it is over.
    pub fn used(self, now: Timestamp) -> f64 {
        let whole = self.not_after.duration_since(self.not_before).as_secs_f64().max(1.0);
        (now.duration_since(self.not_before).as_secs_f64() / whole).clamp(0.0, 1.0)
    }

    /// A kubelet renews after 70 to 90% of a certificate's life.
    pub fn is_due(self, now: Timestamp) -> bool {
        self.used(now) >= 0.7
    }
}

/// Tells CAs apart, also a renewed one from its predecessor of the same name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Issuer {
    distinguished_name: Vec<u8>,
    key_id: Option<Vec<u8>>,
}

impl Issuer {
    pub fn matches(&self, other: &Self) -> bool {
        self.distinguished_name == other.distinguished_name
            && self.key_id.as_ref().zip(other.key_id.as_ref()).is_none_or(|(a, b)| a == b)
    }
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let certificate = x509_cert::Certificate::from_der(der).ok()?;
        let body = certificate.tbs_certificate();
        let attributes = |oid| body.subject().iter().filter(move |it| it.oid == oid);
        let subject = |oid| attributes(oid).filter_map(|it| text_of(&it.value).map(str::to_owned));
        let alternative = body.get_extension::<SubjectAltName>().ok()?;
        let mut names = Vec::from_iter(alternative.iter().flat_map(|it| &it.1.0).flat_map(name_of));
        names.sort();
        names.dedup();
        let own_key = body.get_extension::<SubjectKeyIdentifier>().ok()?;
        let issuer_key = body.get_extension::<AuthorityKeyIdentifier>().ok()?;
        Some(Self {
            // Go, and so the API server, goes by the last one.
            common_name: subject(COMMON_NAME).last(),
            organizations: subject(ORGANIZATION).collect(),
            names,
            not_before: timestamp(body.validity().not_before)?,
            not_after: timestamp(body.validity().not_after)?,
            is_ca: body.get_extension::<BasicConstraints>().ok()?.is_some_and(|(_, c)| c.ca),
            identity: Issuer {
                distinguished_name: body.subject().to_der().ok()?,
                key_id: own_key.map(|(_, id)| id.0.as_bytes().to_vec()),
            },
            issuer: Issuer {
                distinguished_name: body.issuer().to_der().ok()?,
                key_id: issuer_key.and_then(|(_, id)| Some(id.key_identifier?.as_bytes().to_vec())),
            },
        })
    }

    /// The first certificate of a PEM chain.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        Self::from_der(certificate_blocks(pem).first()?)
    }

    pub fn lifetime(&self) -> Lifetime {
        Lifetime { not_before: self.not_before, not_after: self.not_after }
    }

    /// The node it was issued to, if it is a node's.
    pub fn node(&self) -> Option<NodeName> {
        let name = self.common_name.as_ref()?.strip_prefix(NODE_USER_PREFIX)?;
        name.parse().ok().filter(|_| self.organizations == [NODES_GROUP])
    }
}

/// The CAs that kubelets' serving certificates chain to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CaBundle {
    /// Where it was found, in words: `ConfigMap ns/name`, a path, `the kubeconfig`.
    pub origin: String,
    pub authorities: Vec<Authority>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Authority {
    pub der: CertificateDer<'static>,
    pub certificate: Certificate,
}

impl CaBundle {
    /// Keeps the CA certificates in `pem`. `None` if there are none.
    pub fn from_pem(origin: String, pem: &[u8]) -> Option<Self> {
        Self::from_der(origin, certificate_blocks(pem))
    }

    pub fn from_der(origin: String, certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        let authorities = Vec::from_iter(certificates.into_iter().filter_map(|der| {
            let certificate = Certificate::from_der(&der).filter(|it| it.is_ca)?;
            Some(Authority { der, certificate })
        }));
        (!authorities.is_empty()).then_some(Self { origin, authorities })
    }
}

/// The SHA-256 of a public key's encoding, as a rule its SubjectPublicKeyInfo. In text it is hex.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Display, Serialize, Deserialize,
)]
#[display("{}", hex::encode(_0))]
pub struct KeyId(#[serde(with = "hex")] [u8; 32]);

impl KeyId {
    pub fn of(der: &[u8]) -> Self {
        Self(Sha256::digest(der).into())
    }

    pub fn of_certificate(der: &[u8]) -> Option<Self> {
        public_key_in(der).map(|key| Self::of(&key))
    }
}

impl FromStr for KeyId {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

/// The first 8 bytes of a SHA-256, which is enough where the asker cannot choose what is hashed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(#[serde(with = "hex")] pub [u8; 8]);

impl Fingerprint {
    pub fn of(content: &[u8]) -> Self {
        KeyId::of(content).into()
    }
}

impl From<KeyId> for Fingerprint {
    fn from(KeyId(hash): KeyId) -> Self {
        Self(hash.first_chunk().copied().unwrap_or_default())
    }
}

/// A certificate's SubjectPublicKeyInfo.
pub fn public_key_in(der: &[u8]) -> Option<Vec<u8>> {
    let certificate = x509_cert::Certificate::from_der(der).ok()?;
    certificate.tbs_certificate().subject_public_key_info().to_der().ok()
}

/// A certificate's serial number, as `openssl x509 -serial` prints it.
pub fn serial_in(der: &[u8]) -> Option<String> {
    let certificate = x509_cert::Certificate::from_der(der).ok()?;
    let serial = certificate.tbs_certificate().serial_number().as_bytes();
    Some(hex::encode_upper(serial.strip_prefix(&[0]).unwrap_or(serial)))
}

/// The certificates in a PEM text. Blocks that cannot be read are passed over.
pub fn certificate_blocks(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    let text = crate::file::decode(pem).unwrap_or_default();
    let text = Vec::from_iter(text.lines().map(str::trim_end)).join("\n");
    CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect()
}

/// The content of a text that is one PEM block in plain base64, with only blank lines around it.
/// Go skips what it cannot read; here that is an error, so the two never settle on different blocks.
pub fn only_pem_block(pem: &[u8], label: &str) -> Option<Vec<u8>> {
    let is_blank = |line: &&str| line.trim().is_empty();
    let is_boundary = |line: &str, word| {
        line.trim_end_matches([' ', '\t']) == format!("-----{word} {label}-----")
    };
    let mut lines = str::from_utf8(pem).ok()?.lines();
    let (first, last) = (lines.find(|it| !is_blank(it))?, lines.rfind(|it| !is_blank(it))?);
    let der = BASE64_STANDARD.decode(String::from_iter(lines)).ok();
    der.filter(|_| is_boundary(first, "BEGIN") && is_boundary(last, "END"))
}

/// The text of a subject attribute, in the string types that every parser reads alike.
pub fn text_of(value: &Any) -> Option<&str> {
    let text = std::str::from_utf8(value.value()).ok()?;
    match value.tag() {
        Tag::Utf8String => Some(text),
        Tag::PrintableString | Tag::Ia5String if text.is_ascii() => Some(text),
        _ => None,
    }
}

fn name_of(name: &GeneralName) -> Option<Name> {
    match name {
        GeneralName::DnsName(text) => text.as_str().parse().ok().map(Name::Dns),
        GeneralName::IpAddress(octets) => Name::from_octets(octets.as_bytes()),
        _ => None,
    }
}

fn timestamp(time: Time) -> Option<Timestamp> {
    // "No expiry" is written as the end of the year 9999, a little past what a Timestamp holds.
    let seconds = i64::try_from(time.to_unix_duration().as_secs()).ok()?;
    Some(Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX))
}

#[test]
fn blanks_at_the_ends_of_lines_spoil_no_block() {
    for end in ["", " ", "\t", "\r"] {
        let lines = ["-----BEGIN CERTIFICATE-----", "AQID", "-----END CERTIFICATE-----"];
        let pem = lines.map(|line| format!("{line}{end}\n")).concat();
        assert_eq!(certificate_blocks(pem.as_bytes()), [vec![1, 2, 3].into()], "{end:?}");
    }
}
