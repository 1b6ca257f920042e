//! The drill: a request with the proofs of a recovery, under a signer that nothing issues.
//!
//! A proof signs its request's signer, so that of a drill is worthless on a real request.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const DRILL_SIGNER: &str = "node-approver.io/drill";
/// It holds a [`DrillReport`], as JSON.
pub const DRILL_ANNOTATION: &str = "node-approver/drill";
/// The reason on the Denied condition that closes a drill once it is noted.
pub const DRILL_REASON: &str = "NodeCSRDrill";
const MAX_REPORT_BYTES: usize = 2048;

/// What an agent says of its machine. It is a stored format. No approval rests on it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrillReport {
    /// Why the agent could not bring its node back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Box<str>>,
    /// The first thing on the machine to expire, of those that the agent needs and cannot renew.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Box<Expiry>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub renews_control_plane: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Expiry {
    pub at: Timestamp,
    pub of: String,
}

impl DrillReport {
    pub fn read(annotation: &str) -> Option<Self> {
        (annotation.len() <= MAX_REPORT_BYTES).then(|| serde_json::from_str(annotation).ok())?
    }
}
