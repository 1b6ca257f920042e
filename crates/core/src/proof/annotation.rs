//! How proofs travel: as JSON in one annotation.

use std::ops::Deref;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use node_approver_types::key::KeyId;
use node_approver_types::text::clipped;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::Csr;
use crate::reason::ProofError;

pub const PROOF_ANNOTATION: &str = "node-approver/proof";
const MAX_ANNOTATION_BYTES: usize = 16 * 1024;
const MAX_PROOFS: usize = 8;
pub(crate) const VERSION: u64 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Annotation {
    pub version: u64,
    pub time: Timestamp,
    pub cluster: Vec<KeyId>,
    pub proofs: Vec<Entry>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub claim: Claim,
    /// Empty in a TPM's first round.
    pub signature: Base64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub(crate) enum Claim {
    /// The certificate, in DER.
    LastCertificate(Base64),
    /// The public key, in SSH's wire form.
    Ssh(Base64),
    /// A SubjectPublicKeyInfo and a `TPMT_PUBLIC`.
    TpmOffer { endorsement_key: Base64, attestation_key: Base64 },
    /// `request` names the request that made the offer.
    TpmAnswer { endorsement_key: KeyId, request: String },
}

impl Annotation {
    pub fn of(csr: &Csr) -> Result<Option<Self>, ProofError> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: Option<Metadata>,
        }
        #[derive(Deserialize)]
        struct Metadata {
            annotations: Option<Annotations>,
        }
        #[derive(Deserialize)]
        struct Annotations {
            #[serde(rename = "node-approver/proof")]
            proof: Option<String>,
        }

        // Most requests end here. No JSON encoder that we read from escapes the name's characters.
        if !csr.envelope.contains(PROOF_ANNOTATION) {
            return Ok(None);
        }
        let metadata = decode::<Envelope>(&csr.envelope)?.metadata;
        metadata.and_then(|m| m.annotations?.proof).map(|text| Self::parse(&text)).transpose()
    }

    pub fn parse(text: &str) -> Result<Self, ProofError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }

        if text.len() > MAX_ANNOTATION_BYTES {
            return Err(ProofError::TooLarge(text.len()));
        }
        let Versioned { version } = decode(text)?;
        if version != VERSION {
            return Err(ProofError::Version(version));
        }
        let annotation: Self = decode(text)?;
        match annotation.proofs.len() {
            1..=MAX_PROOFS => Ok(annotation),
            count => Err(ProofError::Count(count)),
        }
    }
}

fn decode<T: DeserializeOwned>(json: &str) -> Result<T, ProofError> {
    serde_json::from_str(json).map_err(malformed)
}

pub(crate) fn malformed(cause: impl ToString) -> ProofError {
    ProofError::Malformed(clipped(&cause.to_string()).into())
}

/// Bytes that are base64 in JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Base64(pub Vec<u8>);

impl Deref for Base64 {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl TryFrom<String> for Base64 {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        STANDARD.decode(text).map(Self)
    }
}

impl From<Base64> for String {
    fn from(bytes: Base64) -> Self {
        STANDARD.encode(bytes.0)
    }
}
