//! A name in which nothing is approved, and the format that this is stored in.

use std::collections::BTreeSet;

use jiff::Timestamp;
use node_approver_types::{KeyId, NodeName};
use serde::{Deserialize, Serialize};

/// The label, with the value `true`, on every quarantine's ConfigMap.
pub const LABEL: &str = "node-approver/quarantine";
pub const DATA_KEY: &str = "quarantine.json";

/// It is kept after the lift, so that the node's old keys and certificates never count again.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Quarantine {
    pub node: NodeName,
    pub since: Option<Timestamp>,
    pub by: Option<String>,
    pub reason: Option<String>,
    /// `None` while it stands.
    pub lifted: Option<Timestamp>,
    pub lifted_by: Option<String>,
    /// Of the node's client certificates, and the SSH keys that were enrolled for its host.
    #[serde(default)]
    pub keys: BTreeSet<KeyId>,
    pub client_not_after: Option<Timestamp>,
    pub serving_not_after: Option<Timestamp>,
    /// Random, and new with each write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
}

/// Whoever has the same checksum has seen the latest write of each.
pub fn checksum<'a>(all: impl IntoIterator<Item = &'a Quarantine>) -> u32 {
    all.into_iter().filter_map(|it| it.revision).fold(0, u32::wrapping_add)
}

impl Quarantine {
    pub fn of(node: NodeName) -> Self {
        Self {
            node,
            since: None,
            by: None,
            reason: None,
            lifted: None,
            lifted_by: None,
            keys: BTreeSet::new(),
            client_not_after: None,
            serving_not_after: None,
            revision: None,
        }
    }

    /// A damaged quarantine is in force, for the node that its ConfigMap is named after.
    pub fn read(object_name: &str, data: Option<&str>) -> Option<Self> {
        let stored = data.and_then(|json| serde_json::from_str(json).ok());
        stored.or_else(|| object_name.strip_prefix("node-quarantine-")?.parse().ok().map(Self::of))
    }

    /// Of its ConfigMap, and of its admission policy.
    pub fn object_name(node: &NodeName) -> String {
        crate::record::name_after("node-quarantine", node)
    }
}
