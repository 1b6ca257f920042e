//! What an approver writes on a request for a TPM to answer. It is a stored format.

use jiff::Timestamp;
use node_approver_types::key::KeyId;
use serde::{Deserialize, Serialize};

use crate::bytes::Base64;

/// The reason on a Denied condition that holds a challenge.
pub const CHALLENGE_REASON: &str = "NodeCSRChallenge";
const MESSAGE_PREFIX: &str = "node-approver: ";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Challenge {
    pub endorsement_key: KeyId,
    pub(crate) pkcs10: KeyId,
    /// When the request that it is written on was created.
    pub asked: Timestamp,
    /// The public half of the one-time key that must sign the answer.
    pub(crate) answer_key: Base64,
    pub(crate) credential_blob: Base64,
    pub(crate) encrypted_seed: Base64,
    /// Whoever may decide only drills must not be able to set a challenge for a real request.
    #[serde(skip)]
    pub is_on_drill: bool,
}

impl Challenge {
    /// For the Denied condition: words, and then the challenge as JSON.
    pub fn message(&self) -> String {
        let json = serde_json::to_string(self).unwrap_or_default();
        format!("{MESSAGE_PREFIX}the host's TPM is to answer this in a second request; {json}")
    }

    pub fn in_message(message: &str) -> Option<Self> {
        serde_json::from_str(message.strip_prefix(MESSAGE_PREFIX)?.split_once("; ")?.1).ok()
    }

    /// The arguments of `TPM2_ActivateCredential`, `credentialBlob` and `secret`, without sizes.
    pub fn credential(&self) -> (&[u8], &[u8]) {
        (&self.credential_blob, &self.encrypted_seed)
    }
}
