//! The few fields that the agent reads of its own CertificateSigningRequest.

use jiff::Timestamp;
use node_approver_proof::{CHALLENGE_REASON, Challenge, DRILL_REASON};
use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Csr {
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub name: String,
    pub creation_timestamp: Timestamp,
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(default)]
    pub annotations: Annotations,
}

#[derive(Default, Deserialize)]
pub(crate) struct Annotations {
    /// The approver's explanation of why the request waits.
    #[serde(rename = "node-approver/reason")]
    pub reason: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Spec {
    /// In base64.
    pub request: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    conditions: Vec<Condition>,
    /// In base64. Empty until it is issued.
    pub certificate: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    reason: String,
    message: String,
}

impl Status {
    pub fn is(&self, condition: &str) -> bool {
        self.conditions.iter().any(|it| it.r#type == condition)
    }

    pub fn is_noted_drill(&self) -> bool {
        self.conditions.iter().any(|it| it.r#type == "Denied" && it.reason == DRILL_REASON)
    }

    /// The approver challenges a TPM by denying the request, with the challenge as the message.
    pub fn challenge(&self) -> Option<Challenge> {
        let denied = self.conditions.iter().find(|it| it.r#type == "Denied")?;
        let is_challenge = denied.reason == CHALLENGE_REASON && !self.is("Failed");
        Challenge::in_message(&denied.message).filter(|_| is_challenge)
    }
}
