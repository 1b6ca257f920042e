//! The proof by one of the host's SSH keys.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::KeyPairComponents;
use aws_lc_rs::signature::{
    self, EcdsaKeyPair, Ed25519KeyPair, ParsedPublicKey, RsaKeyPair, RsaPublicKeyComponents,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use node_approver_types::quoted;
use num_bigint::BigUint;
use serde_json::json;
use ssh_key::private::{KeypairData, RsaKeypair};
use ssh_key::public::{KeyData, RsaPublicKey};
use ssh_key::{EcdsaCurve, Mpint, PrivateKey, PublicKey};

use crate::statement::{Base64, CURVES, SigningKey};
use crate::{HostKey, HostKeyError, Prover, ProverError};

/// From a private key's file. Also gives the public key, as it is enrolled.
pub fn prover(text: &str) -> Result<(Prover, String), ProverError> {
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let private = PrivateKey::from_openssh(lines.join("\n")).map_err(|_| {
        let is_public = text.parse::<HostKey>().is_ok();
        if is_public { ProverError::Public } else { ProverError::NotOpenSsh }
    })?;
    if private.is_encrypted() {
        return Err(ProverError::Encrypted);
    }
    let public = PublicKey::from(private.public_key().key_data().clone());
    let (wire, line) =
        public.to_bytes().ok().zip(public.to_openssh().ok()).ok_or(ProverError::NotOpenSsh)?;
    public_key_info(&wire)?;
    let key = signing_key(private.key_data()).ok_or(ProverError::NoKey)?;
    Ok((Prover { credential: json!({"ssh": Base64(wire)}), key: Some(key) }, line))
}

/// From the two words of a public key's line: its type and its base64.
pub(crate) fn host_key(name: &str, data: &str) -> Result<HostKey, HostKeyError> {
    let wire = BASE64_STANDARD.decode(data).map_err(|_| HostKeyError::Damaged)?;
    public_key_info(&wire)?;
    let key = PublicKey::from_openssh(&format!("{name} {data}")).and_then(|key| key.to_bytes());
    Ok(HostKey::ssh(&key.map_err(|_| HostKeyError::Damaged)?))
}

/// From SSH's wire form to a SubjectPublicKeyInfo.
pub(crate) fn public_key_info(wire: &[u8]) -> Result<Vec<u8>, HostKeyError> {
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

fn rsa_components(key: &RsaPublicKey) -> RsaPublicKeyComponents<&[u8]> {
    RsaPublicKeyComponents { n: key.n().as_bytes(), e: key.e().as_bytes() }
}

fn signing_key(pair: &KeypairData) -> Option<SigningKey> {
    match pair {
        KeypairData::Ed25519(pair) => {
            Ed25519KeyPair::from_seed_unchecked(pair.private.as_ref()).ok().map(SigningKey::Ed25519)
        }
        KeypairData::Ecdsa(pair) => CURVES.into_iter().find_map(|curve| {
            let (private, public) = (pair.private_key_bytes(), pair.public_key_bytes());
            let pair = EcdsaKeyPair::from_private_key_and_public_key(curve, private, public);
            pair.ok().map(SigningKey::Ecdsa)
        }),
        KeypairData::Rsa(pair) => rsa_from_ssh(pair).map(SigningKey::Rsa),
        _ => None,
    }
}

/// OpenSSH leaves out the two exponents of the Chinese remainder theorem, which AWS-LC requires.
fn rsa_from_ssh(pair: &RsaKeypair) -> Option<RsaKeyPair> {
    let private = pair.private();
    let [d, p, q, inverse] =
        [private.d(), private.p(), private.q(), private.iqmp()].map(Mpint::as_bytes);
    let exponent = |prime| {
        let prime = Some(BigUint::from_bytes_be(prime)).filter(|prime| prime.bits() > 1)?;
        Some((BigUint::from_bytes_be(d) % (prime - 1u8)).to_bytes_be())
    };
    let (dp, dq, public_key) = (exponent(p)?, exponent(q)?, rsa_components(pair.public()));
    let parts = KeyPairComponents { public_key, d, p, q, dP: &*dp, dQ: &*dq, qInv: inverse };
    RsaKeyPair::from_components(&parts).ok()
}
