//! The admission policy under which Kubernetes refuses all of a node's writes.
//!
//! Each node has its own, with the name written in. One policy with the ConfigMaps as parameters
//! would fail in silence: an API server stops following them for good once a binding is deleted.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use node_approver_api::{DEADLINE, Failure, Resource};
use node_approver_core::quarantine::{LABEL, Quarantine};
use node_approver_types::name::NodeName;
use serde_json::json;

use super::confirm::within;
use crate::commands::admin::{Admin, POLICY_BINDINGS};

const POLICIES: Resource =
    Resource::v1("admissionregistration.k8s.io", "validatingadmissionpolicies");

/// Replaces one that is there, which may be narrower.
pub async fn create(admin: &Admin, node: &NodeName, patience: Duration) -> Result<&'static str> {
    let name = Quarantine::object_name(node);
    let policy = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [
            {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]},
        ]},
        "validations": [{
            // A node's name has no quotes to escape. The second part is for `wait_until`.
            "expression": format!(
                "!(has(request.userInfo.username) && request.userInfo.username == 'system:node:{node}') && \
                 !(has(request.name) && request.name == '{name}' && request.dryRun && request.operation == 'CREATE')"
            ),
            "message": format!("node {node} is in quarantine"),
            "reason": "Forbidden",
        }],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (resource, spec) in [(POLICIES, policy), (POLICY_BINDINGS, binding)] {
        let stored = admin.get(&resource.object(None, &name)).await?.unwrap_or_default();
        let version = stored.pointer("/metadata/resourceVersion");
        let metadata = json!({"name": name, "resourceVersion": version, "labels": {LABEL: "true"}});
        let object = json!({"metadata": metadata, "spec": spec});
        match admin.api.write(&resource.path(None), &object).await {
            Err(error) if error.kind == Failure::NotFound => bail!("that takes Kubernetes 1.30"),
            written => written?,
        }
    }
    wait_until(admin, node, true, patience).await?;
    Ok("Kubernetes refuses all of its writes, so it cannot renew.")
}

pub async fn delete(admin: &Admin, node: &NodeName, patience: Duration) -> Result<&'static str> {
    for resource in [POLICY_BINDINGS, POLICIES] {
        admin.api.delete(&resource.object(None, &Quarantine::object_name(node)), DEADLINE).await?;
    }
    wait_until(admin, node, false, patience).await?;
    Ok("Kubernetes takes its writes again.")
}

/// An API server takes a moment to load a policy. The policy also refuses a dry run of making the
/// quarantine's ConfigMap, which shows that to someone who may not impersonate the node.
async fn wait_until(admin: &Admin, node: &NodeName, denies: bool, limit: Duration) -> Result<()> {
    let path = Resource::CONFIG_MAPS.path(Some(&admin.namespace)) + "?dryRun=All";
    let probe = json!({"metadata": {"name": Quarantine::object_name(node)}});
    let attempt = async || {
        let is_denied = match admin.api.write(&path, &probe).await {
            Err(it) if it.detail.contains("ValidatingAdmissionPolicy 'node-quarantine") => true,
            Err(it) if it.kind != Failure::AlreadyExists => return Err(it.into()),
            _ => false,
        };
        ensure!(is_denied == denies, "the API server has not taken up the change of its policy");
        Ok(())
    };
    within(limit, attempt).await
}
