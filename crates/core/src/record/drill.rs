//! The last word of a node's agent: a drill that has passed, or a report of trouble.

use jiff::{SignedDuration, Timestamp};
use node_approver_proof::DrillReport;
use node_approver_types::key::KeyId;
use serde::{Deserialize, Serialize};

/// An agent drills once a day.
const RECENT: SignedDuration = SignedDuration::from_hours(25);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drill {
    /// When its request was made.
    pub at: Timestamp,
    /// Whether the agents' shared identity asked.
    pub as_agent: bool,
    /// Whether it passed by a key or token of the host, and not by the last certificate.
    #[serde(default)]
    pub by_host: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<DrilledCertificate>,
    #[serde(flatten)]
    pub report: DrillReport,
}

/// The last client certificate that passed a drill and was found to be from the client CA.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrilledCertificate {
    pub sha256: KeyId,
    pub not_after: Timestamp,
}

impl Drill {
    pub fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.at).abs() < RECENT
    }
}
