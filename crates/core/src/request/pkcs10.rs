//! Reads a PKCS #10 request so strictly that the Go signer cannot read it another way.
//!
//! The self-signature is not checked here: the API server does so on every write.

use std::collections::BTreeSet;

use node_approver_types::certificate::{
    COMMON_NAME, NODE_USER_PREFIX, NODES_GROUP, ORGANIZATION, PemBlock, pem_blocks, text_of,
};
use node_approver_types::key::KeyId;
use node_approver_types::name::{Name, NameError, NodeName};
use node_approver_types::text::quoted;
use x509_cert::SubjectPublicKeyInfo;
use x509_cert::attr::Attributes;
use x509_cert::der::asn1::Uint;
use x509_cert::der::oid::db::{rfc5912 as oid, rfc8410::ID_ED_25519};
use x509_cert::der::{DecodeOwned, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::request::CertReq;

use crate::code::{Code, Kind};

pub const MAX_REQUEST_BYTES: usize = 256 * 1024;
pub const MAX_NAMES: usize = 2048;
const MIN_RSA_BITS: usize = 2048;

/// Why a request is nothing a kubelet would send.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ShapeError {
    TooLarge(usize),
    TooManyNames(usize),
    LongObjectName(usize),
    LargeMetadata,
    NotOnePemBlock,
    NotCanonicalDer,
    SubjectLayout,
    Organization(Box<str>),
    CommonName(Box<str>),
    Attributes,
    RepeatedExtension(Box<str>),
    OtherKindOfName,
    Name(NameError),
    ShortRsaKey(usize),
    UnknownKey,
    Usages { found: Box<str>, kind: Kind },
    NamesInClientRequest,
    NoNames,
}

impl ShapeError {
    pub(crate) fn code(&self) -> Code {
        match self {
            Self::TooLarge(_) | Self::TooManyNames(_) => Code::RequestTooLarge,
            Self::LongObjectName(_) | Self::LargeMetadata => Code::RequestTooLarge,
            Self::ShortRsaKey(_) | Self::UnknownKey => Code::WeakKey,
            Self::Usages { .. } => Code::WrongUsages,
            _ => Code::MalformedRequest,
        }
    }
}

type Subject = (NodeName, KeyId);

/// The node in the subject and its key, if that much is readable, and the sorted names asked for.
pub(super) fn read(pem: &[u8]) -> (Option<Subject>, Result<Vec<Name>, ShapeError>) {
    let subject = decode(pem).and_then(|CertReq { info, .. }| {
        let key = info.public_key.to_der().map_err(|_| ShapeError::NotCanonicalDer)?;
        Ok(((node_in(&info.subject)?, KeyId::of(&key)), info))
    });
    match subject {
        Err(error) => (None, Err(error)),
        Ok((subject, info)) => {
            (Some(subject), check_key(&info.public_key).and_then(|()| names_in(&info.attributes)))
        }
    }
}

fn decode(pem: &[u8]) -> Result<CertReq, ShapeError> {
    if pem.len() > MAX_REQUEST_BYTES {
        return Err(ShapeError::TooLarge(pem.len()));
    }
    let text = std::str::from_utf8(pem).map_err(|_| ShapeError::NotOnePemBlock)?;
    let (blocks, stray_text) = pem_blocks(text);
    match blocks.as_slice() {
        [PemBlock { label: "CERTIFICATE REQUEST", der: Some(der) }] if !stray_text => {
            canonical(der)
        }
        _ => Err(ShapeError::NotOnePemBlock),
    }
}

/// The parser forgives some things, such as unsorted sets. Encoding again shows whether it did.
fn canonical<T: DecodeOwned + Encode>(der: &[u8]) -> Result<T, ShapeError> {
    let value =
        T::from_der(der).ok().filter(|value| value.to_der().is_ok_and(|again| again == der));
    value.ok_or(ShapeError::NotCanonicalDer)
}

/// The signer copies other subject fields into the certificate, so none may be there.
fn node_in(subject: &x509_cert::name::Name) -> Result<NodeName, ShapeError> {
    if subject.len() != 2 || subject.iter_rdn().any(|component| component.len() != 1) {
        return Err(ShapeError::SubjectLayout);
    }
    let field = |oid| {
        let attribute = subject.iter().find(|attribute| attribute.oid == oid);
        attribute.and_then(|attribute| text_of(&attribute.value)).ok_or(ShapeError::SubjectLayout)
    };
    let (organization, common_name) = (field(ORGANIZATION)?, field(COMMON_NAME)?);
    if organization != NODES_GROUP {
        return Err(ShapeError::Organization(quoted(organization).into()));
    }
    let node = common_name.strip_prefix(NODE_USER_PREFIX).and_then(|name| name.parse().ok());
    node.ok_or_else(|| ShapeError::CommonName(quoted(common_name).into()))
}

fn check_key(key: &SubjectPublicKeyInfo) -> Result<(), ShapeError> {
    let curve = key.algorithm.parameters.as_ref().and_then(|p| p.decode_as().ok());
    let known = [oid::SECP_256_R_1, oid::SECP_384_R_1, oid::SECP_521_R_1];
    match key.algorithm.oid {
        ID_ED_25519 => Ok(()),
        oid::ID_EC_PUBLIC_KEY if curve.is_some_and(|curve| known.contains(&curve)) => Ok(()),
        oid::RSA_ENCRYPTION => {
            let numbers: Vec<Uint> = canonical(key.subject_public_key.raw_bytes())?;
            let modulus = numbers.first().map(Uint::as_bytes).unwrap_or_default();
            let unused_bits = modulus.first().map_or(0, |byte| byte.leading_zeros() as usize);
            match modulus.len() * 8 - unused_bits {
                bits if bits < MIN_RSA_BITS => Err(ShapeError::ShortRsaKey(bits)),
                _ => Ok(()),
            }
        }
        _ => Err(ShapeError::UnknownKey),
    }
}

fn names_in(attributes: &Attributes) -> Result<Vec<Name>, ShapeError> {
    let extensions = extensions_in(attributes)?;
    // The signer drops every other extension.
    let Some(extension) = extensions.iter().find(|e| e.extn_id == oid::ID_CE_SUBJECT_ALT_NAME)
    else {
        return Ok(Vec::new());
    };
    let requested: Vec<GeneralName> = canonical(extension.extn_value.as_bytes())?;
    if requested.len() > MAX_NAMES {
        return Err(ShapeError::TooManyNames(requested.len()));
    }
    let mut names = requested.iter().map(name_from).collect::<Result<Vec<_>, _>>()?;
    names.sort();
    names.dedup();
    Ok(names)
}

/// Go merges several extension requests where other parsers take the first.
fn extensions_in(attributes: &Attributes) -> Result<Vec<Extension>, ShapeError> {
    let value = match attributes.as_slice() {
        [] => return Ok(Vec::new()),
        [only] if only.oid == oid::ID_EXTENSION_REQ => match only.values.as_slice() {
            [value] => value.to_der().map_err(|_| ShapeError::NotCanonicalDer)?,
            _ => return Err(ShapeError::Attributes),
        },
        _ => return Err(ShapeError::Attributes),
    };
    let extensions: Vec<Extension> = canonical(&value)?;
    let mut seen = BTreeSet::new();
    match extensions.iter().find(|extension| !seen.insert(extension.extn_id)) {
        Some(repeated) => Err(ShapeError::RepeatedExtension(repeated.extn_id.to_string().into())),
        None => Ok(extensions),
    }
}

fn name_from(name: &GeneralName) -> Result<Name, ShapeError> {
    match name {
        GeneralName::DnsName(text) => {
            text.as_str().parse().map(Name::Dns).map_err(ShapeError::Name)
        }
        GeneralName::IpAddress(octets) => {
            Name::from_octets(octets.as_bytes()).ok_or(ShapeError::OtherKindOfName)
        }
        _ => Err(ShapeError::OtherKindOfName),
    }
}
