//! The ConfigMap in which the leader says how it runs, so that commands elsewhere decide as it does.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use node_approver_core::text::time;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::api::{Api, ApiError, Backoff, Failure, Resource};
use crate::lease::Leadership;

pub const NAME: &str = "node-approver-status";
const CONFIG_KEY: &str = "config.yaml.gz";
/// Leaves room below a ConfigMap's limit of 1 MiB.
const MAX_COMPRESSED_BYTES: usize = 1_000_000;
/// Just past the limit for a configuration, whose reader then names it.
const MAX_CONFIG_BYTES: u64 = (16 << 20) + 1;
const DEADLINE: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub started: Timestamp,
    /// The name of its Lease. `None` without leader election.
    pub lease: Option<String>,
    /// `None` if it was too large to publish.
    pub config: Option<Arc<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    metadata: Metadata,
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
}

impl Status {
    pub fn from_json(json: &[u8]) -> Option<Self> {
        let Wire { mut data, binary_data, .. } = serde_json::from_slice(json).ok()?;
        let config = binary_data.get(CONFIG_KEY).and_then(|encoded| {
            let (compressed, mut text) = (STANDARD.decode(encoded).ok()?, String::new());
            GzDecoder::new(&*compressed).take(MAX_CONFIG_BYTES).read_to_string(&mut text).ok()?;
            Some(text.into())
        });
        let lease = data.remove("lease").filter(|name| !name.is_empty());
        Some(Self { started: data.get("started")?.parse().ok()?, lease, config })
    }

    pub async fn read(api: &Api, namespace: &str) -> Result<Option<Self>, ApiError> {
        let path = Resource::CONFIG_MAPS.object(Some(namespace), NAME);
        Ok(api.get_optional(&path, DEADLINE).await?.and_then(|json| Self::from_json(&json)))
    }

    /// Writes the status whenever it changes or we come to lead, until either sender is gone.
    pub async fn publish(
        api: Api,
        namespace: String,
        mut status: watch::Receiver<Self>,
        mut leadership: watch::Receiver<Leadership>,
    ) {
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        let mut has_warned = false;
        while leadership.wait_for(Leadership::may_write).await.is_ok() {
            let current = status.borrow_and_update().clone();
            if let Err(error) = current.write(&api, &namespace).await {
                let is_passing = error.is_transient() || error.kind == Failure::Conflict;
                if !is_passing && !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("commands outside the pod will need --config: {error}");
                }
                sleep(backoff.pause_after(&error)).await;
                continue;
            }
            backoff.reset();
            tokio::select! {
                changed = status.changed() => if changed.is_err() { return },
                _ = leadership.wait_for(|leadership| !leadership.may_write()) => {}
            }
        }
    }

    async fn write(&self, api: &Api, namespace: &str) -> Result<(), ApiError> {
        let path = Resource::CONFIG_MAPS.object(Some(namespace), NAME);
        let existing = api.get_optional(&path, DEADLINE).await?;
        let version = existing.map(|json| {
            serde_json::from_slice::<Wire>(&json).unwrap_or_default().metadata.resource_version
        });
        let config = self.config.as_deref().and_then(compressed);
        let body = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": NAME, "resourceVersion": version},
            "data": {
                "version": env!("CARGO_PKG_VERSION"),
                "started": time(self.started),
                "lease": self.lease.as_deref().unwrap_or_default(),
            },
            "binaryData": config.map(|config| json!({CONFIG_KEY: STANDARD.encode(config)})),
        })
        .to_string();
        let written = match version {
            Some(_) => api.put(&path, body, DEADLINE).await,
            None => api.post(&Resource::CONFIG_MAPS.path(Some(namespace)), body, DEADLINE).await,
        };
        written.map(drop)
    }
}

fn compressed(text: &str) -> Option<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).ok()?;
    encoder.finish().ok().filter(|bytes| bytes.len() <= MAX_COMPRESSED_BYTES)
}
