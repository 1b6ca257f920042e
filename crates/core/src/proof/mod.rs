//! Proof of who asks: how it is enrolled, written and made. What it proves is decided in `trust`.

pub(crate) mod annotation;
mod enrolment;
pub(crate) mod host_key;
mod prover;

use std::fmt;

pub use self::annotation::PROOF_ANNOTATION;
pub use self::enrolment::{BoundToken, Enrolment, KEYS_ANNOTATION, REQUESTER_ANNOTATION};
pub use self::host_key::{HostKey, HostKeyError};
pub use self::prover::{Prover, ProverError, annotate};
pub use crate::trust::proof::{CHALLENGE_REASON, Challenge, Stranded};

/// The ServiceAccount that agents ask with, in whichever namespace.
pub const AGENT_ACCOUNT: &str = "node-approver-agent";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ProofKind {
    LastCertificate,
    Requester,
    Ssh,
    Tpm,
}

impl ProofKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::LastCertificate => "last-certificate",
            Self::Requester => "requester",
            Self::Ssh => "ssh",
            Self::Tpm => "tpm",
        }
    }
}

impl fmt::Display for ProofKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
