//! The ConfigMap in which a cluster's leader notes the certificates that have a line.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use node_approver_api::{Api, ApiError, Backoff, DEADLINE, Resource};
use node_approver_controller::CertificateId;
use serde_json::{Value, json};
use tokio::time::sleep;

/// Its value is the IDs, one after another.
const KEY: &str = "issued.v1";
pub const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Checkpoint {
    pub api: Api,
    pub namespace: String,
    pub name: String,
}

impl Checkpoint {
    /// Waits out an outage. If we may not read it, repeating lines is better than writing none.
    pub async fn read(&self) -> Vec<CertificateId> {
        let path = Resource::CONFIG_MAPS.object(Some(&self.namespace), &self.name);
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        loop {
            match self.api.get_optional(&path, DEADLINE).await {
                Ok(json) => return json.and_then(|json| ids_in(&json)).unwrap_or_default(),
                Err(error) if error.is_transient() => sleep(backoff.pause_after(&error)).await,
                Err(error) => {
                    tracing::warn!("the audit log may repeat the last leader's lines: {error}");
                    return Vec::new();
                }
            }
        }
    }

    pub async fn write(&self, ids: &[CertificateId]) -> Result<(), ApiError> {
        let data = json!({KEY: BASE64_STANDARD.encode(ids.as_flattened())});
        let map = json!({"metadata": {"name": self.name}, "binaryData": data});
        self.api.put_config_map(&self.namespace, &self.name, &map).await
    }
}

fn ids_in(json: &[u8]) -> Option<Vec<CertificateId>> {
    let map: Value = serde_json::from_slice(json).ok()?;
    let bytes = BASE64_STANDARD.decode(map.get("binaryData")?.get(KEY)?.as_str()?).ok()?;
    Some(bytes.as_chunks().0.to_vec())
}

#[test]
fn a_stored_checkpoint_opens() {
    let json = br#"{"binaryData": {"issued.v1": "lEMaIZ0D5aQ="}}"#;
    let id = node_approver_controller::certificate_id("csr-a", "0A1B");
    assert_eq!(ids_in(json), Some(vec![id]));
}
