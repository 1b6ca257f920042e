//! The keys that an operator enrols for a host.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{self, ParsedPublicKey, RsaPublicKeyComponents};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use node_approver_types::key::KeyId;
use node_approver_types::text::quoted;
use ssh_key::public::{KeyData, RsaPublicKey};
use ssh_key::{EcdsaCurve, PublicKey};

use super::ProofKind;

const TPM_PREFIX: &str = "tpm-ek:sha256:";

/// An SSH host key, or a TPM's endorsement key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostKey {
    pub(crate) kind: ProofKind,
    pub(crate) id: KeyId,
}

/// The messages never repeat the text, which may be a private key.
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
    #[error("the SSH key is cut short, mistyped, or not of the type written before it")]
    Damaged,
    #[error("the SSH key's type is {0}, not Ed25519, ECDSA or RSA")]
    Type(Box<str>),
    #[error("the RSA key has {0} bits, not 2,048 to 8,192")]
    RsaSize(u32),
}

impl HostKey {
    pub fn tpm(endorsement_key: KeyId) -> Self {
        Self { kind: ProofKind::Tpm, id: endorsement_key }
    }

    pub fn kind(&self) -> ProofKind {
        self.kind
    }
}

impl FromStr for HostKey {
    type Err = HostKeyError;

    fn from_str(text: &str) -> Result<Self, HostKeyError> {
        if text.contains("PRIVATE KEY") {
            return Err(HostKeyError::Private);
        }
        // ssh-keyscan prints comment lines, and the host before each key.
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let words: Vec<&str> =
            lines.filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace).collect();
        let tpm = words.iter().map(|word| word.to_ascii_lowercase());
        let tpm = tpm.filter(|word| word.starts_with("tpm-ek")).map(|word| {
            let id = word.strip_prefix(TPM_PREFIX).and_then(|hex| hex.parse().ok());
            id.map(Self::tpm).ok_or(HostKeyError::TpmHash)
        });
        // The wire form begins with a short length, which is AAAA in base64.
        let ssh = words.array_windows().filter(|[_, data]| data.starts_with("AAAA"));
        let mut keys = tpm.chain(ssh.map(|[name, data]| ssh_host_key(name, data)));
        match (keys.next(), keys.next()) {
            (Some(key), None) => key,
            (Some(_), Some(_)) => Err(HostKeyError::Several),
            (None, _) => Err(HostKeyError::Unknown),
        }
    }
}

/// A TPM's key as it is enrolled, and an SSH key by its hash.
impl fmt::Display for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.kind == ProofKind::Tpm { TPM_PREFIX } else { "ssh:sha256:" };
        write!(f, "{prefix}{}", self.id)
    }
}

fn ssh_host_key(name: &str, data: &str) -> Result<HostKey, HostKeyError> {
    let wire = STANDARD.decode(data).map_err(|_| HostKeyError::Damaged)?;
    ssh_public_key(&wire)?;
    let key = PublicKey::from_openssh(&format!("{name} {data}")).and_then(|key| key.to_bytes());
    Ok(HostKey { kind: ProofKind::Ssh, id: KeyId::of(&key.map_err(|_| HostKeyError::Damaged)?) })
}

/// From SSH's wire form to a SubjectPublicKeyInfo.
pub(crate) fn ssh_public_key(wire: &[u8]) -> Result<Vec<u8>, HostKeyError> {
    let key = PublicKey::from_bytes(wire).map_err(|_| HostKeyError::Damaged)?;
    let parsed = match key.key_data() {
        KeyData::Ed25519(key) => ParsedPublicKey::new(&signature::ED25519, key.0),
        KeyData::Ecdsa(key) => {
            let algorithm = match key.curve() {
                EcdsaCurve::NistP256 => &signature::ECDSA_P256_SHA256_ASN1,
                EcdsaCurve::NistP384 => &signature::ECDSA_P384_SHA384_ASN1,
                EcdsaCurve::NistP521 => &signature::ECDSA_P521_SHA512_ASN1,
            };
            ParsedPublicKey::new(algorithm, key.as_sec1_bytes())
        }
        KeyData::Rsa(key) if (2048..=8192).contains(&key.key_size()) => {
            rsa_components(key).to_parsed_public_key(&signature::RSA_PKCS1_2048_8192_SHA256)
        }
        KeyData::Rsa(key) => return Err(HostKeyError::RsaSize(key.key_size())),
        other => return Err(HostKeyError::Type(quoted(other.algorithm().as_str()).into())),
    };
    let der = parsed.ok().and_then(|key| key.as_der().ok()).ok_or(HostKeyError::Damaged)?;
    Ok(der.as_ref().to_vec())
}

pub(super) fn rsa_components(key: &RsaPublicKey) -> RsaPublicKeyComponents<&[u8]> {
    RsaPublicKeyComponents { n: key.n().as_bytes(), e: key.e().as_bytes() }
}
