//! The kubelet's next key, while its certificate is asked for.
//!
//! It is on the disk before any request is sent, and until the kubelet has been restarted. So an
//! agent that was killed collects the same certificate, and has no second one issued.

use anyhow::Result;
use node_approver_types::key::KeyId;
use node_approver_types::name::NodeName;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PublicKeyData};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Draft {
    pub node: NodeName,
    pub key: KeyId,
    pub private_key: String,
    pub pkcs10: String,
}

impl Draft {
    pub fn new(node: NodeName) -> Result<Self> {
        let (pair, mut request) = (KeyPair::generate()?, CertificateParams::default());
        request.distinguished_name = DistinguishedName::new();
        request.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        request.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
        Ok(Self {
            node,
            key: KeyId::of(&pair.subject_public_key_info()),
            private_key: pair.serialize_pem(),
            pkcs10: request.serialize_request(&pair)?.pem()?,
        })
    }

    /// A request's name that only we can tell beforehand, so that nobody can take it first.
    pub fn request_name(&self, purpose: &str) -> String {
        let hash = KeyId::of(format!("{purpose}\n{}", self.private_key).as_bytes());
        format!("agent-{:.20}", hash.to_string())
    }
}
