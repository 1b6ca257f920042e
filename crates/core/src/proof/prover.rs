//! The node's side: makes proofs. No decision rests on anything here.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeyPairComponents;
use aws_lc_rs::signature::{self, EcdsaKeyPair, EcdsaSigningAlgorithm, Ed25519KeyPair, RsaKeyPair};
use jiff::Timestamp;
use node_approver_types::key::KeyId;
use num_bigint::BigUint;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use ssh_key::Mpint;
use ssh_key::private::{KeypairData, RsaKeypair};

use super::annotation::{Annotation, Base64, Claim, Entry, VERSION, malformed};
use super::host_key::{rsa_components, ssh_public_key};
use super::{Challenge, HostKeyError};
use crate::model::Csr;
use crate::reason::ProofError;
use crate::trust::proof::Statement;

const CURVES: [&EcdsaSigningAlgorithm; 3] = [
    &signature::ECDSA_P256_SHA256_ASN1_SIGNING,
    &signature::ECDSA_P384_SHA384_ASN1_SIGNING,
    &signature::ECDSA_P521_SHA512_ASN1_SIGNING,
];

/// Something that a node can prove itself with.
pub struct Prover {
    claim: Claim,
    key: Option<SigningKey>,
}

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

impl Prover {
    /// From a certificate and its key, in one PEM text as the kubelet keeps them.
    pub fn last_certificate(pem: &[u8]) -> Result<Self, ProverError> {
        let der = CertificateDer::from_pem_slice(pem).map_err(|_| ProverError::NoCertificate)?;
        let key = PrivateKeyDer::from_pem_slice(pem).ok();
        let key = key.and_then(|key| SigningKey::from_der(key.secret_der()));
        let claim = Claim::LastCertificate(Base64(der.to_vec()));
        Ok(Self { claim, key: Some(key.ok_or(ProverError::NoKey)?) })
    }

    /// From a private key's file. Also gives the public key, as it is enrolled.
    pub fn ssh(text: &str) -> Result<(Self, String), ProverError> {
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let private = ssh_key::PrivateKey::from_openssh(lines.join("\n")).map_err(|_| {
            let is_public = text.parse::<super::HostKey>().is_ok();
            if is_public { ProverError::Public } else { ProverError::NotOpenSsh }
        })?;
        if private.is_encrypted() {
            return Err(ProverError::Encrypted);
        }
        let public = ssh_key::PublicKey::from(private.public_key().key_data().clone());
        let (wire, line) =
            public.to_bytes().ok().zip(public.to_openssh().ok()).ok_or(ProverError::NotOpenSsh)?;
        ssh_public_key(&wire)?;
        let key = SigningKey::from_ssh(private.key_data()).ok_or(ProverError::NoKey)?;
        Ok((Self { claim: Claim::Ssh(Base64(wire)), key: Some(key) }, line))
    }

    /// A TPM's first round, from a SubjectPublicKeyInfo and a `TPMT_PUBLIC`.
    pub fn tpm_offer(endorsement_key: Vec<u8>, attestation_key: Vec<u8>) -> Self {
        let (endorsement_key, attestation_key) = (Base64(endorsement_key), Base64(attestation_key));
        Self { claim: Claim::TpmOffer { endorsement_key, attestation_key }, key: None }
    }

    /// A TPM's second round, from the `secret` that it released for the challenge on `request`.
    pub fn tpm_answer(
        request: &str,
        challenge: &Challenge,
        secret: &[u8],
    ) -> Result<Self, ProverError> {
        let key = Ed25519KeyPair::from_seed_unchecked(secret).map_err(|_| ProverError::NoKey)?;
        let (endorsement_key, request) = (challenge.endorsement_key, request.to_owned());
        let claim = Claim::TpmAnswer { endorsement_key, request };
        Ok(Self { claim, key: Some(SigningKey::Ed25519(key)) })
    }
}

/// The value of the proof annotation for `csr`. `cluster` are the keys of the CAs that the node
/// trusts for the API server, and `now` is that server's time.
pub fn annotate(
    csr: &Csr,
    cluster: &[KeyId],
    now: Timestamp,
    provers: &[Prover],
) -> Result<String, ProofError> {
    let statement = Statement::new(csr, cluster.to_vec(), now)?;
    let entry = |prover: &Prover| {
        let signed = prover.key.as_ref().map(|key| key.sign(&statement.message));
        let signature = signed.transpose().map_err(|_| ProofError::Signature)?.unwrap_or_default();
        Ok(Entry { claim: prover.claim.clone(), signature: Base64(signature) })
    };
    let proofs = provers.iter().map(entry).collect::<Result<_, _>>()?;
    let annotation = Annotation { version: VERSION, time: now, cluster: cluster.to_vec(), proofs };
    let text = serde_json::to_string(&annotation).map_err(malformed)?;
    // What is past a limit fails on the node, where it can be mended.
    Annotation::parse(&text).map(|_| text)
}

enum SigningKey {
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    Rsa(RsaKeyPair),
}

impl SigningKey {
    /// PKCS #8, SEC 1 or PKCS #1.
    fn from_der(der: &[u8]) -> Option<Self> {
        let ecdsa = |curve| EcdsaKeyPair::from_private_key_der(curve, der).ok().map(Self::Ecdsa);
        (CURVES.into_iter().find_map(ecdsa))
            .or_else(|| Ed25519KeyPair::from_pkcs8(der).ok().map(Self::Ed25519))
            .or_else(|| RsaKeyPair::from_pkcs8(der).ok().map(Self::Rsa))
            .or_else(|| RsaKeyPair::from_der(der).ok().map(Self::Rsa))
    }

    fn from_ssh(pair: &KeypairData) -> Option<Self> {
        match pair {
            KeypairData::Ed25519(pair) => {
                Ed25519KeyPair::from_seed_unchecked(pair.private.as_ref()).ok().map(Self::Ed25519)
            }
            KeypairData::Ecdsa(pair) => CURVES.into_iter().find_map(|curve| {
                let (private, public) = (pair.private_key_bytes(), pair.public_key_bytes());
                let pair = EcdsaKeyPair::from_private_key_and_public_key(curve, private, public);
                pair.ok().map(Self::Ecdsa)
            }),
            KeypairData::Rsa(pair) => rsa_from_ssh(pair).map(Self::Rsa),
            _ => None,
        }
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, aws_lc_rs::error::Unspecified> {
        let random = SystemRandom::new();
        match self {
            Self::Ecdsa(key) => Ok(key.sign(&random, message)?.as_ref().to_vec()),
            Self::Ed25519(key) => Ok(key.try_sign(message)?.as_ref().to_vec()),
            Self::Rsa(key) => {
                let mut signed = vec![0; key.public_modulus_len()];
                key.sign(&signature::RSA_PKCS1_SHA256, &random, message, &mut signed)?;
                Ok(signed)
            }
        }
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
