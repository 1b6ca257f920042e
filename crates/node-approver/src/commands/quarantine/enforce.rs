//! Puts a quarantine in force, and waits until Kubernetes and the approver obey it. Each step
//! returns what to say of its success.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use node_approver_api::{DEADLINE, Failure, Resource};
use node_approver_controller::status::{self, Status};
use node_approver_controller::{approvers, receipt};
use node_approver_core::quarantine::{LABEL, Quarantine, checksum};
use node_approver_types::NodeName;
use serde_json::{Value, json};

use crate::commands::admin::Admin;
use crate::compat::{kubelet_csr_approver, machine_approver};
use crate::json::{at, set};
use crate::run::{DEFAULT_LEASE, DEFAULT_NAMESPACE};

/// An approver may take 30 s to find an API server that has restarted.
const PATIENCE: Duration = Duration::from_secs(40);
const CORDON_ATTEMPTS: usize = 10;

/// The admission policy under which Kubernetes refuses all of the node's writes. It replaces one
/// that is there, which may be narrower.
///
/// Each node has its own, with the name written in. One policy with the ConfigMaps as parameters
/// would fail in silence: an API server stops following them for good once a binding is deleted.
pub async fn create_policy(admin: &Admin, node: &NodeName) -> Result<&'static str> {
    let name = Quarantine::object_name(node);
    let policy = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [
            {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]},
        ]},
        "validations": [{
            // A node's name has no quotes to escape. The second part is for `check_policy`.
            "expression": format!(
                "!(has(request.userInfo.username) && request.userInfo.username == 'system:node:{node}') && \
                 !(has(request.name) && request.name == '{name}' && request.dryRun && request.operation == 'CREATE')"
            ),
            "message": format!("node {node} is in quarantine"),
            "reason": "Forbidden",
        }],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    match admin.api.put_policy(&name, LABEL, [&policy, &binding]).await {
        Err(it) if it.kind == Failure::NotFound => bail!("that takes Kubernetes 1.30"),
        written => written?,
    }
    patiently(admin, async || check_policy(admin, node, true).await).await?;
    Ok("Kubernetes refuses all of its writes, so it cannot renew.")
}

pub async fn delete_policy(admin: &Admin, node: &NodeName) -> Result<&'static str> {
    for resource in [Resource::POLICY_BINDINGS, Resource::POLICIES] {
        admin.api.delete(&resource.object(None, &Quarantine::object_name(node)), DEADLINE).await?;
    }
    patiently(admin, async || check_policy(admin, node, false).await).await?;
    Ok("Kubernetes takes its writes again.")
}

/// An API server takes a moment to load a policy. The policy also refuses a dry run of making the
/// quarantine's ConfigMap, which shows that to someone who may not impersonate the node.
async fn check_policy(admin: &Admin, node: &NodeName, denies: bool) -> Result<()> {
    let path = Resource::CONFIG_MAPS.path(Some(&admin.namespace)) + "?dryRun=All";
    let probe = json!({"metadata": {"name": Quarantine::object_name(node)}});
    let is_denied = match admin.api.write(&path, &probe).await {
        Err(it) if it.detail.contains("ValidatingAdmissionPolicy 'node-quarantine") => true,
        Err(it) if it.kind != Failure::AlreadyExists => return Err(it.into()),
        _ => false,
    };
    ensure!(is_denied == denies, "the API server has not taken up the change of its policy");
    Ok(())
}

pub async fn cordon(admin: &Admin, node: &NodeName) -> Result<&'static str> {
    let (api, path) = (&admin.api, Resource::NODES.object(None, node.as_str()));
    for _ in 0..CORDON_ATTEMPTS {
        let Some(mut object) = api.read(&path).await? else {
            return Ok("There is no such Node; check that this is the name you meant.");
        };
        set(&mut object, &["spec", "unschedulable"], true);
        match api.put(&path, object.to_string(), DEADLINE).await {
            Err(error) if error.kind == Failure::Conflict => {}
            written => return Ok(written.map(|_| "Its Node is cordoned.")?),
        }
    }
    bail!("it keeps changing")
}

/// A standby needs no asking, since it lists the quarantines when it takes over.
pub async fn confirm(admin: &Admin) -> Result<&'static str> {
    if patiently(admin, async || has_running_confirmed(admin).await).await? {
        return Ok("The running approver has confirmed it.");
    }
    // A drop-in under the original's role leaves no status, and would start without them.
    let Admin { api, namespace, has_status, .. } = admin;
    let lease = approvers::lease(api, "kube-system", kubelet_csr_approver::NAME);
    ensure!(
        *has_status
            || (namespace == DEFAULT_NAMESPACE
                && kubelet_csr_approver::find(api, None).await?.is_none()
                && !matches!(lease.await, Ok(Some(_)))),
        "no approver that may use ConfigMaps has run in the namespace {namespace}"
    );
    Ok("No approver is running. One that starts reads the quarantines before it approves.")
}

/// Tries until it succeeds or the time is up.
async fn patiently<T>(admin: &Admin, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let (began, pause) = (Instant::now(), Duration::from_millis(250));
    let patience = admin.global.overrides().request_timeout.unwrap_or(PATIENCE);
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < patience => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
    }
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
        let map = admin.config_map(&receipt::name(lease)).await?;
        ensure!(
            at(&map, &["data", receipt::KEY]) == &wanted,
            "the approver has not confirmed it. It must be running, of this release, and allowed to \
             list, watch, create and update ConfigMaps in the namespace {namespace}"
        );
        is_running = true;
    }
    Ok(is_running)
}

/// By the API server's clock and its stamp of the last write, since the holder's clock may be slow.
fn is_held(lease: &Value, now: Timestamp) -> bool {
    let writes = at(lease, &["metadata", "managedFields"]).as_array().into_iter().flatten();
    let last = writes.filter_map(|write| write["time"].as_str()?.parse().ok()).max();
    at(lease, &["spec", "holderIdentity"]).as_str().is_some_and(|holder| !holder.is_empty())
        && last.map(|it| now.duration_since(it).as_secs())
            <= at(lease, &["spec", "leaseDurationSeconds"]).as_i64()
}
