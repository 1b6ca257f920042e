//! Who a proof can show the asker to be.

use std::fmt;

use node_approver_types::certificate::Lifetime;
use node_approver_types::key::KeyId;
use node_approver_types::name::NodeName;

use crate::instance::Instance;
use crate::kind::ProofKind;

pub(crate) const OIDC_PREFIX: &str = "oidc:";
pub(crate) const TPM_PREFIX: &str = "tpm-ek:sha256:";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Identity {
    /// The holder of a key that an operator can enrol for a host.
    HostKey(HostKey),
    /// The holder of the key in a client certificate.
    Certificate(ClientCertificate),
    /// Whom an issuer has signed a token for.
    Token(Holder),
}

/// What a token says of its holder. It is true only as far as its issuer is trusted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    pub issuer: String,
    /// The issuer and the subject, as a host enrols them.
    pub subject: String,
    pub instance: Option<Instance>,
}

/// An SSH host key, a TPM's endorsement key, or the subject of an issuer's tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostKey {
    pub kind: ProofKind,
    pub id: KeyId,
}

/// What an asker presents as its last certificate. Anyone can make one that says anything, so only
/// `key` is proven by a signature.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientCertificate {
    pub key: KeyId,
    pub node: Option<NodeName>,
    pub lifetime: Lifetime,
    pub(crate) der: Vec<u8>,
}

impl HostKey {
    pub fn tpm(endorsement_key: KeyId) -> Self {
        Self { kind: ProofKind::Tpm, id: endorsement_key }
    }

    /// From `oidc:ISSUER#SUBJECT`.
    pub fn subject(text: &str) -> Self {
        Self { kind: ProofKind::Oidc, id: KeyId::of(text.as_bytes()) }
    }
}

/// A TPM's key as it is enrolled, and any other by its hash.
impl fmt::Display for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ProofKind::Tpm => write!(f, "{TPM_PREFIX}{}", self.id),
            kind => write!(f, "{kind}:sha256:{}", self.id),
        }
    }
}
