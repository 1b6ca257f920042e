//! Tells public keys apart.

use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::certificate::public_key_in;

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
pub struct Fingerprint(#[serde(with = "hex")] [u8; 8]);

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
