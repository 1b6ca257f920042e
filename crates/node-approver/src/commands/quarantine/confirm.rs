//! Waits until the approver obeys the quarantines as they are stored.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use node_approver_api::Resource;
use node_approver_controller::status::{self, Status};
use node_approver_controller::{approvers, receipt};
use node_approver_core::quarantine::checksum;
use serde_json::Value;

use crate::commands::admin::{Admin, data};
use crate::compat::{kubelet_csr_approver, machine_approver};
use crate::run::{DEFAULT_LEASE, DEFAULT_NAMESPACE};

const PAUSE: Duration = Duration::from_millis(250);

/// Tries until it succeeds or the time is up.
pub async fn within<T>(patience: Duration, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < patience => tokio::time::sleep(PAUSE).await,
            outcome => return outcome,
        }
    }
}

/// Says why it is in force. A standby needs no asking, since it lists them when it takes over.
pub async fn approver(admin: &Admin, patience: Duration) -> Result<&'static str> {
    if within(patience, async || has_running_confirmed(admin).await).await? {
        return Ok("The running approver has confirmed it.");
    }
    // A drop-in under the original's role leaves no status, and would start without them.
    let Admin { api, namespace, status } = admin;
    ensure!(
        status.is_some()
            || (namespace == DEFAULT_NAMESPACE
                && kubelet_csr_approver::find(api, None).await?.is_none()
                && !matches!(
                    approvers::lease(api, "kube-system", kubelet_csr_approver::NAME).await,
                    Ok(Some(_))
                )),
        "no approver that may use ConfigMaps has run in the namespace {namespace}"
    );
    Ok("No approver is running. One that starts reads the quarantines before it approves.")
}

/// `false` if none runs.
async fn has_running_confirmed(admin: &Admin) -> Result<bool> {
    let Admin { api, namespace, .. } = admin;
    let wanted = checksum(&admin.quarantines().await?).to_string();
    let statuses = Status::from_json(&status::read_json(api, namespace).await?);
    let usual = [DEFAULT_LEASE, machine_approver::LEASE, kubelet_csr_approver::NAME].map(Some);
    let leases = statuses.iter().map(|status| status.lease.as_deref()).chain(usual);
    let (now, mut is_running) = (api.time().await?, false);
    for lease in BTreeSet::from_iter(leases) {
        // Without an election nothing shows that it has stopped.
        if let Some(name) = lease
            && !approvers::lease(api, namespace, name).await?.is_some_and(|it| is_held(&it, now))
        {
            continue;
        }
        let map = admin.get(&admin.path(&Resource::CONFIG_MAPS, &receipt::name(lease))).await?;
        ensure!(
            data(&map, receipt::KEY) == Some(&wanted),
            "the approver has not confirmed it. It must be running, of this release, and allowed to \
             list, watch, create and update ConfigMaps in the namespace {namespace}"
        );
        is_running = true;
    }
    Ok(is_running)
}

/// By the API server's clock and its stamp of the last write, since the holder's clock may be slow.
fn is_held(lease: &Value, now: Timestamp) -> bool {
    let writes = lease.pointer("/metadata/managedFields").and_then(Value::as_array).into_iter();
    let stamps = writes.flatten().filter_map(|write| write["time"].as_str()?.parse().ok());
    let age = stamps.max().map(|last| now.duration_since(last).as_secs());
    lease.pointer("/spec/holderIdentity").is_some_and(|holder| holder != "")
        && age <= lease.pointer("/spec/leaseDurationSeconds").and_then(Value::as_i64)
}
