//! The kinds of proof, by the names that users see.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ProofKind {
    LastCertificate,
    Requester,
    Ssh,
    Tpm,
    Gce,
    Aws,
    Oidc,
}

impl ProofKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::LastCertificate => "last-certificate",
            Self::Requester => "requester",
            Self::Ssh => "ssh",
            Self::Tpm => "tpm",
            Self::Gce => "gce",
            Self::Aws => "aws",
            Self::Oidc => "oidc",
        }
    }
}

impl fmt::Display for ProofKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
