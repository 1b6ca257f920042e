//! No message here holds raw text from a request or from a key's file.

use jiff::SignedDuration;
use node_approver_types::{clipped, duration};

pub(crate) type Result<T, E = ProofError> = std::result::Result<T, E>;

/// Why a proof shows nobody's identity.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProofError {
    #[error("the proof has {0} bytes, past the limit of 16 KiB")]
    TooLarge(usize),
    #[error("the request has {0} proofs, not 1 to 8")]
    Count(usize),
    #[error("the proof has version {0}, and this approver reads version 1")]
    Version(u64),
    #[error("the proof cannot be read: {0}")]
    Malformed(Box<str>),
    #[error("the certificate in the proof cannot be read")]
    Certificate,
    #[error("the proof is for another cluster: it names none of the API server's CAs that we know")]
    OtherCluster,
    #[error("the proof is dated {} from the request's creation, past the limit of 5m", duration(*.0))]
    Time(SignedDuration),
    #[error("the signature is not that key's, or was made for another request")]
    Signature,
    #[error(
        "the TPM's endorsement key is not RSA, or its attestation key is not a \
         restricted signing key that is bound to it"
    )]
    UnfitTpmKeys,
    #[error("the proof answers a challenge that is gone, or was set more than 30m before")]
    NoChallenge,
    #[error("the proof answers a challenge that was set for another TPM or another new key")]
    OtherChallenge,
    #[error("the token is not a signed JWT with an issuer, a subject, an audience and an expiry")]
    NoToken,
    #[error("the token's audience is not this request alone")]
    Audience,
    #[error("the token had expired, or was not valid yet, when the request was created")]
    TokenTime,
    #[error("the token is not signed by its issuer's key, with that key's algorithm")]
    TokenSignature,
}

impl ProofError {
    pub(crate) fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(clipped(&cause.to_string()).into())
    }
}

/// Why a text is no host's public key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HostKeyError {
    #[error(
        "this is neither an SSH public key (ssh-ed25519 AAAA...) nor tpm-ek:sha256:HEX; \
         `node-approver agent keys` prints both"
    )]
    Unknown,
    #[error("this is a private key; give the public one, from the .pub file")]
    Private,
    #[error("this is several keys; give each on its own")]
    Several,
    #[error("a TPM's key is tpm-ek:sha256: followed by 64 hexadecimal digits")]
    TpmHash,
    #[error("a token's subject is oidc:ISSUER#SUBJECT, on a line of its own")]
    Subject,
    #[error("the SSH key is cut short, mistyped, or not of the type written before it")]
    Damaged,
    #[error("the SSH key's type is {0}, not Ed25519, ECDSA or RSA")]
    Type(Box<str>),
    #[error("the RSA key has {0} bits, not 2,048 to 8,192")]
    RsaSize(u32),
    #[error("this key is marked as revoked, or as a certificate authority's")]
    Marked,
    #[error("the object does not decode: {0}")]
    Undecodable(Box<str>),
}

/// Why a file on the node cannot prove anything.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProverError {
    #[error("it holds no certificate")]
    NoCertificate,
    #[error("it holds no private key of the types ECDSA, Ed25519 and RSA")]
    NoKey,
    #[error("it is not a private key in OpenSSH's format; `ssh-keygen -p -f FILE` converts PEM")]
    NotOpenSsh,
    #[error("it is a public key; name the private one, without .pub")]
    Public,
    #[error("it is protected by a passphrase")]
    Encrypted,
    #[error(transparent)]
    Unsuited(#[from] HostKeyError),
}
