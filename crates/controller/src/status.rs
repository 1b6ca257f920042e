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
use jiff::{SignedDuration, Timestamp};
use node_approver_api::{Api, ApiError, DEADLINE, Resource, unless_forbidden};
use node_approver_explain::ApproverState;
use node_approver_types::time;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::approvers::{lease, presence};
use crate::lease::{Leadership, while_leading};

pub const NAME: &str = "node-approver-status";
const ERROR_KEY: &str = "configError";
const MAX_ERROR_CHARACTERS: usize = 1024;
const CONFIG_KEY: &str = "config.yaml.gz";
/// Leaves room below a ConfigMap's limit of 1 MiB.
const MAX_COMPRESSED_BYTES: usize = 1_000_000;
/// One byte past the limit for a configuration, so that its parser reports the excess.
const MAX_CONFIG_BYTES: u64 = (16 << 20) + 1;
/// Bounds memory, since each approver's configuration may inflate to that limit.
const MOST_APPROVERS: usize = 4;
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub started: Timestamp,
    /// The name of its Lease. `None` without leader election.
    pub lease: Option<String>,
    /// `None` if it was too large to publish.
    pub config: Option<Arc<str>>,
    /// Why it rejects the configuration that is on disk now. `config` is then the last good one.
    pub config_error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    metadata: Value,
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

impl Wire {
    fn of(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }

    fn status(&self, prefix: &str) -> Option<Status> {
        let text = |key| self.data.get(&format!("{prefix}{key}"));
        let config = self.binary_data.get(&format!("{prefix}{CONFIG_KEY}")).and_then(|encoded| {
            let (compressed, mut text) = (STANDARD.decode(encoded).ok()?, String::new());
            GzDecoder::new(&*compressed).take(MAX_CONFIG_BYTES).read_to_string(&mut text).ok()?;
            Some(text.into())
        });
        let lease = text("lease").filter(|name| !name.is_empty()).cloned();
        let config_error = text(ERROR_KEY).cloned();
        Some(Status { started: text("started")?.parse().ok()?, lease, config, config_error })
    }

    fn remove(&mut self, prefix: &str) {
        for key in ["version", "started", "lease", ERROR_KEY, CONFIG_KEY] {
            self.data.remove(&format!("{prefix}{key}"));
            self.binary_data.remove(&format!("{prefix}{key}"));
        }
    }
}

impl Status {
    /// The status of each approver that has published in this ConfigMap, the first to do so first.
    pub fn from_json(json: &[u8]) -> Vec<Self> {
        let wire = Wire::of(json);
        let peers = wire.data.keys().filter_map(|key| key.strip_suffix("started"));
        let prefixes = [""].into_iter().chain(peers.filter(|prefix| !prefix.is_empty()));
        prefixes.filter_map(|prefix| wire.status(prefix)).take(MOST_APPROVERS).collect()
    }

    /// The statuses of the approvers that are leading, or of all if none is.
    pub async fn read(api: &Api, namespace: &str) -> Result<Vec<Self>, ApiError> {
        let all = Self::from_json(&read_json(api, namespace).await?);
        let mut leading = Vec::new();
        for status in all.iter().filter(|_| all.len() > 1) {
            leading.extend(status.is_leading(api, namespace).await?.then(|| status.clone()));
        }
        Ok(if leading.is_empty() { all } else { leading })
    }

    /// False also if we may not read its Lease.
    async fn is_leading(&self, api: &Api, namespace: &str) -> Result<bool, ApiError> {
        let Some(name) = &self.lease else { return Ok(false) };
        let lease = unless_forbidden(lease(api, namespace, name).await)?;
        let presence = lease.map(|lease| presence(&lease, Timestamp::now(), CLOCK_SLACK));
        Ok(matches!(presence, Some(ApproverState::Leading(_))))
    }

    /// Writes the status whenever it changes or we come to lead, until either sender is gone.
    pub async fn publish(
        api: Api,
        namespace: String,
        status: watch::Receiver<Self>,
        leadership: watch::Receiver<Leadership>,
    ) {
        let loss = "commands outside the pod may need --config";
        let write = |status: Self| status.write(&api, &namespace);
        while_leading(leadership, status, Duration::MAX, loss, write).await;
    }

    async fn write(self, api: &Api, namespace: &str) -> Result<(), ApiError> {
        let mut wire = Wire::of(&read_json(api, namespace).await?);
        // Two approvers with their own Leases can share a namespace. The later prefixes its keys.
        let lease = self.lease.as_deref().unwrap_or_default();
        let mut prefix = format!("{lease}_");
        wire.remove(&prefix);
        // Without the configuration, which a tenant could make inflate beyond its budget.
        let first = Wire { data: wire.data.clone(), ..Wire::default() }.status("");
        match first.filter(|first| first.lease != self.lease && !lease.is_empty()) {
            Some(first) if first.is_leading(api, namespace).await? => {}
            _ => prefix.clear(),
        }
        wire.remove(&prefix);
        let key = |name: &str| format!("{prefix}{name}");
        wire.data.insert(key("version"), env!("CARGO_PKG_VERSION").into());
        wire.data.insert(key("started"), time(self.started));
        wire.data.insert(key("lease"), lease.into());
        let shorten = |error: String| error.chars().take(MAX_ERROR_CHARACTERS).collect();
        wire.data.extend(self.config_error.map(|error| (key(ERROR_KEY), shorten(error))));
        let config = self.config.as_deref().and_then(compressed);
        wire.binary_data.extend(config.map(|gz| (key(CONFIG_KEY), STANDARD.encode(gz))));
        let version = wire.metadata.get("resourceVersion");
        let metadata = json!({"name": NAME, "resourceVersion": version});
        let map = json!({"metadata": metadata, "data": wire.data, "binaryData": wire.binary_data});
        api.write(&Resource::CONFIG_MAPS.path(Some(namespace)), &map).await
    }
}

/// The ConfigMap. Empty if there is none.
pub async fn read_json(api: &Api, namespace: &str) -> Result<Vec<u8>, ApiError> {
    let path = Resource::CONFIG_MAPS.object(Some(namespace), NAME);
    Ok(api.get_optional(&path, DEADLINE).await?.unwrap_or_default().into())
}

fn compressed(text: &str) -> Option<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).ok()?;
    encoder.finish().ok().filter(|bytes| bytes.len() <= MAX_COMPRESSED_BYTES)
}

#[test]
fn only_a_few_statuses_are_read() {
    let started = |number| (format!("{number}_started"), "2027-01-15T08:00:00Z");
    let json = json!({"data": BTreeMap::from_iter((0..60).map(started))}).to_string();
    assert_eq!(Status::from_json(json.as_bytes()).len(), 4);
}
