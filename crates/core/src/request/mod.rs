//! A pending CSR, read once into what a decision needs.

mod pkcs10;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use node_approver_proof::{DrillReport, Proofs};
use node_approver_types::ArcStr;
use node_approver_types::key::{Fingerprint, KeyId};
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::{list, quoted};

use crate::model::{Csr, Kind};
pub use pkcs10::{MAX_NAMES, MAX_REQUEST_BYTES, ShapeError};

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
        let subject = pkcs10::subject_of(&csr.request);
        let (node, key) = subject.as_ref().ok().map(|(node, key, _)| (node.clone(), *key)).unzip();
        if csr.signer.is_none() && node.is_none() {
            return None;
        }
        let names = check_object_size(csr).and(subject).and_then(|(.., it)| pkcs10::names_in(&it));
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
