//! What a node holds through its pods.

use std::collections::BTreeSet;

use anyhow::Result;
use node_approver_api::Resource;
use node_approver_types::name::NodeName;
use node_approver_types::text::list;
use serde_json::Value;

use crate::commands::admin::Admin;
use crate::render::{BAD, PLAIN, Page};

const PODS: Resource = Resource::v1("", "pods");
/// Our container's name, and those in the Deployments that we can run in.
const APPROVERS: [&str; 3] =
    ["node-approver", "kubelet-csr-approver", "machine-approver-controller"];

pub async fn show(admin: &Admin, node: &NodeName, page: &mut Page) -> Result<()> {
    page.heading(PLAIN, "It holds the tokens and Secrets of these pods:");
    let pods = PODS.collection(None).fields(&format!("spec.nodeName={node}"));
    let pods: Vec<Value> = admin.api.read_all(pods, |json| admin.api.parse(json).ok()).await?;
    if pods.is_empty() {
        page.say(2, PLAIN, "No pod is on it now.");
    }
    for pod in pods {
        let text = |pointer| pod.pointer(pointer).and_then(Value::as_str).unwrap_or("none");
        let (namespace, name) = (text("/metadata/namespace"), text("/metadata/name"));
        let secrets =
            BTreeSet::from_iter(pod.get("spec").into_iter().flat_map(|it| secrets("", it)));
        let secrets = if secrets.is_empty() { "none".into() } else { list(secrets, usize::MAX) };
        let account = text("/spec/serviceAccountName");
        let line = format!("{namespace}/{name}: service account {account}; Secrets: {secrets}");
        page.item(2, PLAIN, "- ", &line);
        let containers = pod.pointer("/spec/containers").and_then(Value::as_array).into_iter();
        if containers.flatten().any(|it| APPROVERS.iter().any(|name| it["name"] == *name)) {
            page.say(4, BAD, &format!(
                "This is the approver. Its token can approve any node's certificate, and undo this \
                 quarantine. Run `kubectl delete pod --force --namespace {namespace} {name}` now, \
                 replace any token that is in a file there, run this command again, and check what \
                 was approved meanwhile."
            ));
        }
    }
    Ok(())
}

/// The Secrets named in a part of a pod's spec. Each kind of volume has a field of its own.
fn secrets<'v>(field: &str, value: &'v Value) -> Vec<&'v str> {
    match value {
        Value::String(name) if field == "secretName" => vec![name],
        Value::Array(items) => items.iter().flat_map(|item| secrets(field, item)).collect(),
        Value::Object(fields) => {
            let own = value["name"].as_str().filter(|_| field.to_lowercase().contains("secret"));
            fields.iter().flat_map(|(field, inner)| secrets(field, inner)).chain(own).collect()
        }
        _ => Vec::new(),
    }
}
