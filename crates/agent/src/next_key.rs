//! The kubelet's next private key, with the PKCS #10 that asks for its certificate.
//!
//! It is saved before any request is sent, and kept until the kubelet has been restarted. So an
//! agent that was killed collects the same certificate, and does not have a second one issued.
//! The file's format and the requests' names must therefore stay the same across releases.

use anyhow::Result;
use node_approver_proof::Challenge;
use node_approver_types::certificate::{NODE_USER_PREFIX, NODES_GROUP};
use node_approver_types::key::KeyId;
use node_approver_types::name::NodeName;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PublicKeyData};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NextKey {
    pub node: NodeName,
    #[serde(rename = "key")]
    pub id: KeyId,
    pub private_key: String,
    pub pkcs10: String,
}

impl NextKey {
    pub fn generate(node: NodeName) -> Result<Self> {
        Self::new(node, &KeyPair::generate()?)
    }

    pub fn new(node: NodeName, pair: &KeyPair) -> Result<Self> {
        let mut request = CertificateParams::default();
        request.distinguished_name = DistinguishedName::new();
        request.distinguished_name.push(DnType::OrganizationName, NODES_GROUP);
        request.distinguished_name.push(DnType::CommonName, format!("{NODE_USER_PREFIX}{node}"));
        Ok(Self {
            node,
            id: KeyId::of(&pair.subject_public_key_info()),
            private_key: pair.serialize_pem(),
            pkcs10: request.serialize_request(pair)?.pem()?,
        })
    }

    /// The name changes with the host keys and the CAs. So once someone has corrected those, a new
    /// request is sent at once.
    pub fn request_name(&self, host_keys: &str, ca_keys: &[KeyId]) -> String {
        self.name(&format!("{host_keys} {ca_keys:?}"))
    }

    /// The name of the second request, which answers a challenge to the TPM.
    pub fn answer_name(&self, challenge: &Challenge) -> String {
        self.name(&challenge.message())
    }

    /// The private key goes into the hash, so that nobody can guess the name and take it first.
    fn name(&self, purpose: &str) -> String {
        let hash = KeyId::of(format!("{purpose}\n{}", self.private_key).as_bytes());
        format!("agent-{:.20}", hash.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Release 0f2d422 wrote this file and named its request, given the host key and CAs below.
    const SAMPLE: &str = include_str!("../samples/node-approver-request.json");

    #[test]
    fn a_released_agents_file_is_read_and_leads_to_the_same_request() {
        let key: NextKey = serde_json::from_str(SAMPLE).unwrap();
        assert_eq!(key.node.to_string(), "worker-1");
        let pair = KeyPair::from_pem(&key.private_key).unwrap();
        assert_eq!(key.id, KeyId::of(&pair.subject_public_key_info()));
        assert_eq!(serde_json::to_string(&key).unwrap(), SAMPLE);

        let host_key =
            "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDsZrFS1MPnFRYGU/TJxIbaaYi3PolQs2axEfYvuSy4h";
        let ca_keys = [
            "023f8535e8e076c3baab7a813fbf9ba5a1765de0c07476d094c14301dd03136c".parse().unwrap(),
            "2c58a699a2f9ad75607472f2e95b97feefa4c061954803249b11d40462315ad5".parse().unwrap(),
        ];
        assert_eq!(key.request_name(host_key, &ca_keys), "agent-fd78c7123e36919c1383");
    }
}
