//! Client certificates and proofs, with real signatures. Ed25519 makes the same bytes each time.

use std::time::Duration;

use node_approver_core::Csr;
use node_approver_proof::annotate;
use node_approver_types::{CaBundle, Fingerprint, KeyId, certificate_blocks};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData,
};

use crate::cluster::Text;
use crate::der::{self, sequence, tagged};
use crate::fingerprint::hash;
use crate::objects::{DAY, MINUTE, at};

const CLUSTER_CA: Text = "the cluster's CA";

/// A client certificate and its key.
#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub struct Credential {
    /// Named after the request that it was made for.
    pub key: Text,
    pub node: Text,
    /// The machine that asked for it.
    pub host: Option<Text>,
    /// The key that it was renewed from.
    pub parent: Option<Text>,
    pub asked: i64,
    pub issued: i64,
    pub is_forged: bool,
}

impl Credential {
    pub fn certificate(&self) -> String {
        let time = |seconds| {
            rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(at(seconds).as_second() as u64)
        };
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.distinguished_name.push(DnType::CommonName, format!("system:node:{}", self.node));
        params.not_before = time(self.issued - 5 * MINUTE);
        params.not_after = time(self.issued + DAY);
        let issuer = authority(if self.is_forged { "a forger's CA" } else { CLUSTER_CA });
        params.signed_by(&key(self.key), &issuer).unwrap().pem()
    }

    pub fn id(&self) -> Fingerprint {
        Fingerprint::of(&certificate_blocks(self.certificate().as_bytes())[0])
    }

    pub fn prove(&self, csr: Csr) -> Csr {
        let pem = self.certificate() + &key(self.key).serialize_pem();
        let prover = node_approver_proof::last_certificate::prover(pem.as_bytes()).unwrap();
        let proof = annotate(csr.signed(), &[cluster_identity()], csr.created, &[prover]).unwrap();
        Csr { proof: Some(proof.to_string()), ..csr }
    }
}

/// The PKCS #10 of a client request, for the key of this name.
pub fn request(node: Text, name: Text) -> Vec<u8> {
    let request = der::request(der::node_subject(node), key(name).subject_public_key_info(), &[]);
    der::pem("CERTIFICATE REQUEST", &request).into()
}

pub fn cluster_identity() -> KeyId {
    KeyId::of(CLUSTER_CA.as_bytes())
}

pub fn client_ca() -> CaBundle {
    CaBundle::from_pem(CLUSTER_CA.into(), authority(CLUSTER_CA).pem().as_bytes()).unwrap()
}

fn authority(name: Text) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, key(name)).unwrap()
}

fn key(name: Text) -> KeyPair {
    let seed = tagged(0x04, hash(&name).to_be_bytes().repeat(4));
    KeyPair::try_from(sequence(&[tagged(0x02, [0]), der::algorithm(), tagged(0x04, seed)])).unwrap()
}
