//! Reads a CSR once into what a decision needs, so strictly that the Go signer cannot read its
//! PKCS #10 request another way.
//!
//! The self-signature is not checked here: the API server does so on every write.

#[cfg(test)]
mod tests;

use itertools::Itertools;
use jiff::Timestamp;
use node_approver_proof::{DrillReport, Proofs};
use node_approver_types::{
    ArcStr, COMMON_NAME, Fingerprint, KeyId, NODE_USER_PREFIX, NODES_GROUP, Name, NameError,
    NodeName, ORGANIZATION, list, only_pem_block, quoted, text_of,
};
use x509_cert::SubjectPublicKeyInfo;
use x509_cert::attr::Attributes;
use x509_cert::der::asn1::Uint;
use x509_cert::der::oid::db::rfc5912 as oid;
use x509_cert::der::oid::db::rfc8410::ID_ED_25519;
use x509_cert::der::{DecodeOwned, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::request::{CertReq, CertReqInfo};

use crate::code::Code;
use crate::{Csr, Kind};

pub const MAX_REQUEST_BYTES: usize = 256 * 1024;
pub const MAX_NAMES: usize = 2048;
const MIN_RSA_BITS: usize = 2048;
const PEM_LABEL: &str = "CERTIFICATE REQUEST";
const MAX_OBJECT_NAME_BYTES: usize = 253;
const MAX_METADATA_BYTES: usize = 512 * 1024;

#[derive(Debug, Clone)]
pub struct Request {
    /// Chosen by the requester: escape it before showing it.
    pub name: ArcStr,
    pub kind: Kind,
    pub created: Timestamp,
    /// When this process first saw it. Look-ups from before then do not count for it.
    pub received: Timestamp,
    pub username: Box<str>,
    pub groups: Box<[Box<str>]>,
    /// See [`Csr::credential`].
    pub credential: Option<Fingerprint>,
    pub expiration_seconds: Option<i64>,
    /// The node in the subject. It may be known though the request is malformed.
    pub node: Option<NodeName>,
    /// The names asked for, sorted and without repeats; none in a client request.
    pub names: Result<Box<[Name]>, ShapeError>,
    /// The key to be certified. It is known whenever the node is.
    pub key: Option<KeyId>,
    /// None in a serving request.
    pub proofs: Proofs,
    /// Only the engine's pending requests can be drills.
    pub drill: Option<Box<DrillReport>>,
}

impl Request {
    /// `None` if the request is for neither kubelet signer.
    pub fn read(csr: &Csr, received: Timestamp) -> Option<Self> {
        Self::read_with_drills(csr, received).filter(|it| it.drill.is_none())
    }

    pub(crate) fn read_with_drills(csr: &Csr, received: Timestamp) -> Option<Self> {
        let kind = kind_with_drills(csr)?;
        let subject = subject_of(&csr.request);
        let (node, key) = subject.as_ref().ok().map(|(node, key, _)| (node.clone(), *key)).unzip();
        if csr.signer.is_none() && node.is_none() {
            return None;
        }
        let names = check_object_size(csr).and(subject).and_then(|(.., it)| names_in(&it));
        let annotation = csr.proof.as_deref().filter(|_| kind == Kind::Client);
        let proofs = annotation.map(|text| Proofs::read(text, csr.signed(), csr.created));
        Some(Self {
            name: csr.name.clone(),
            kind,
            created: csr.created,
            received,
            username: csr.username.as_str().into(),
            groups: csr.groups.iter().map(|group| group.as_str().into()).collect(),
            credential: csr.credential,
            expiration_seconds: csr.expiration_seconds,
            node,
            names: names.and_then(|names| suits(kind, &csr.usages, names)).map(Into::into),
            key,
            proofs: proofs.unwrap_or_default(),
            drill: csr.drill.clone(),
        })
    }
}

/// Requests from before signer names existed are told apart by their usages.
pub fn kind_of(csr: &Csr) -> Option<Kind> {
    Kind::BOTH.into_iter().find(|kind| match &csr.signer {
        Some(signer) => signer == kind.signer(),
        None => csr.usages.iter().any(|usage| usage == kind.usage()),
    })
}

pub(crate) fn kind_with_drills(csr: &Csr) -> Option<Kind> {
    kind_of(csr).or(csr.drill.as_ref().map(|_| Kind::Client))
}

/// The API server takes requests whose name fits no URL, or that leave no room for a condition.
/// Approving one would fail for ever, and show as our own trouble.
fn check_object_size(csr: &Csr) -> Result<(), ShapeError> {
    if csr.name.len() > MAX_OBJECT_NAME_BYTES {
        return Err(ShapeError::LongObjectName(csr.name.len()));
    }
    if csr.envelope.len() > MAX_METADATA_BYTES {
        return Err(ShapeError::LargeMetadata);
    }
    Ok(())
}

/// Checks the usages and the names against what the signer of this kind takes.
fn suits(kind: Kind, usages: &[String], names: Vec<Name>) -> Result<Vec<Name>, ShapeError> {
    let required = ["digital signature", kind.usage()];
    let is_allowed = |usage: &String| required.contains(&&**usage) || usage == "key encipherment";
    if !usages.iter().all(is_allowed) || !required.iter().all(|r| usages.iter().any(|u| u == r)) {
        let found = list(usages.iter().map(|usage| quoted(usage)), 8);
        return Err(ShapeError::Usages { found: found.into(), kind });
    }
    match (kind, names.is_empty()) {
        (Kind::Client, false) => Err(ShapeError::NamesInClientRequest),
        (Kind::Serving, true) => Err(ShapeError::NoNames),
        _ => Ok(names),
    }
}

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

/// The node in the subject, its key, and the rest of the request, which is not checked yet.
fn subject_of(pem: &[u8]) -> Result<(NodeName, KeyId, CertReqInfo), ShapeError> {
    if pem.len() > MAX_REQUEST_BYTES {
        return Err(ShapeError::TooLarge(pem.len()));
    }
    let der = only_pem_block(pem, PEM_LABEL).ok_or(ShapeError::NotOnePemBlock)?;
    let CertReq { info, .. } = canonical(&der)?;
    let key = info.public_key.to_der().map_err(|_| ShapeError::NotCanonicalDer)?;
    Ok((node_in(&info.subject)?, KeyId::of(&key), info))
}

/// The parser forgives some things, such as unsorted sets. Encoding again shows whether it did.
fn canonical<T: DecodeOwned + Encode>(der: &[u8]) -> Result<T, ShapeError> {
    let is_same = |value: &T| value.to_der().is_ok_and(|again| again == der);
    T::from_der(der).ok().filter(is_same).ok_or(ShapeError::NotCanonicalDer)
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
            let bits = modulus.len() * 8 - unused_bits;
            if bits < MIN_RSA_BITS { Err(ShapeError::ShortRsaKey(bits)) } else { Ok(()) }
        }
        _ => Err(ShapeError::UnknownKey),
    }
}

/// The sorted names that are asked for, if the key is good.
fn names_in(request: &CertReqInfo) -> Result<Vec<Name>, ShapeError> {
    check_key(&request.public_key)?;
    let extensions = extensions_in(&request.attributes)?;
    // The signer drops every other extension.
    let extension = extensions.iter().find(|it| it.extn_id == oid::ID_CE_SUBJECT_ALT_NAME);
    let Some(extension) = extension else { return Ok(Vec::new()) };
    let requested: Vec<GeneralName> = canonical(extension.extn_value.as_bytes())?;
    if requested.len() > MAX_NAMES {
        return Err(ShapeError::TooManyNames(requested.len()));
    }
    requested.iter().map(name_from).process_results(|names| names.sorted().dedup().collect())
}

/// Go merges several extension requests where other parsers take the first.
fn extensions_in(attributes: &Attributes) -> Result<Vec<Extension>, ShapeError> {
    let values = match attributes.as_slice() {
        [] => return Ok(Vec::new()),
        [only] if only.oid == oid::ID_EXTENSION_REQ => only.values.as_slice(),
        _ => return Err(ShapeError::Attributes),
    };
    let [value] = values else { return Err(ShapeError::Attributes) };
    let value = value.to_der().map_err(|_| ShapeError::NotCanonicalDer)?;
    let extensions: Vec<Extension> = canonical(&value)?;
    match extensions.iter().map(|extension| extension.extn_id).duplicates().next() {
        Some(repeated) => Err(ShapeError::RepeatedExtension(repeated.to_string().into())),
        None => Ok(extensions),
    }
}

fn name_from(name: &GeneralName) -> Result<Name, ShapeError> {
    let other = ShapeError::OtherKindOfName;
    match name {
        GeneralName::DnsName(it) => it.as_str().parse().map(Name::Dns).map_err(ShapeError::Name),
        GeneralName::IpAddress(octets) => Name::from_octets(octets.as_bytes()).ok_or(other),
        _ => Err(other),
    }
}
