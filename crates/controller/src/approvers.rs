//! Whether an approver holds its Lease, and who else approves requests.

use jiff::{SignedDuration, Timestamp};
use node_approver_api::{Api, ApiError, DEADLINE, Resource};
use node_approver_explain::ApproverState;
use node_approver_proof::AGENT_ACCOUNT;
use node_approver_types::time;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::objects::Lazy;

/// Whoever has this role gets a client certificate under any node's name.
const ANY_NODE_CLIENT_ROLE: &str =
    "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
const MOST_BINDINGS: usize = 100;
/// Kubernetes sets no limit for that of a binding.
const LONGEST_NAME: usize = 1024;

pub async fn lease(api: &Api, namespace: &str, name: &str) -> Result<Option<Value>, ApiError> {
    api.read(&Resource::LEASES.object(Some(namespace), name)).await
}

/// `slack` allows for the holder's clock and ours to differ.
pub fn presence(lease: &Value, now: Timestamp, slack: SignedDuration) -> ApproverState {
    let text = |pointer| lease.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (holder, renewed) = (text("/spec/holderIdentity"), text("/spec/renewTime").parse().ok());
    let seconds = lease.pointer("/spec/leaseDurationSeconds").and_then(Value::as_i64).unwrap_or(0);
    let allowed = SignedDuration::from_secs(seconds).saturating_add(slack);
    ApproverState::NotRunning(match renewed {
        Some(at) if holder.is_empty() => format!("it gave up its Lease at {}", time(at)),
        Some(at) if now.duration_since(at) <= allowed => {
            return ApproverState::Leading(holder.to_owned());
        }
        Some(at) => format!("it last renewed its Lease at {}", time(at)),
        None => "nobody holds its Lease".to_owned(),
    })
}

/// When the agents' token was made, or else their account, as far as the user may read those. The
/// end of time if that is gone.
pub async fn agents_token_since(api: &Api, namespace: &str) -> Option<Timestamp> {
    for kind in ["secrets", "serviceaccounts"] {
        let path = Resource::v1("", kind).object(Some(namespace), AGENT_ACCOUNT);
        if let Ok(object) = api.read::<Value>(&path).await {
            let Some(object) = object else { return Some(Timestamp::MAX) };
            return object.pointer("/metadata/creationTimestamp")?.as_str()?.parse().ok();
        }
    }
    None
}

/// Whether a provider runs the control plane, and so admits the nodes. `None` until a Node shows it.
pub async fn is_managed(api: &Api) -> Result<Option<bool>, ApiError> {
    let first_node = async |label: &str| {
        let path = format!("{}?limit=1&labelSelector={label}", Resource::NODES.path(None));
        let list: Value = api.parse(&api.get(&path, DEADLINE).await?)?;
        Ok::<_, ApiError>(list.pointer("/items/0").cloned())
    };
    for label in ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"] {
        if first_node(label).await?.is_some() {
            return Ok(Some(false));
        }
    }
    Ok(first_node("").await?.map(|node| node.pointer("/spec/providerID").is_some()))
}

/// A tenant may have made them, so only so many are read, and none as a whole tree.
pub async fn auto_approve_bindings(api: &Api) -> Result<Vec<String>, ApiError> {
    let (mut list, mut names) =
        (api.list(Resource::ROLE_BINDINGS.collection(None), DEADLINE), Vec::new());
    while names.len() < MOST_BINDINGS
        && let Some(json) = list.next().await?
    {
        names.extend(auto_approve_binding(&json));
    }
    Ok(names)
}

/// The ClusterRoleBinding's name, if it lets Kubernetes approve bootstrap requests by itself.
pub fn auto_approve_binding(json: &[u8]) -> Option<String> {
    let binding: Lazy = serde_json::from_slice(json).ok()?;
    let subjects: Vec<IgnoredAny> = binding.field("subjects").parse()?;
    let (name, role) =
        (binding.field("metadata").get("name")?, binding.field("roleRef").get("name")?);
    let approves = !subjects.is_empty() && *role == *ANY_NODE_CLIENT_ROLE;
    approves.then(|| name.chars().take(LONGEST_NAME).collect())
}

#[test]
fn a_binding_counts_whatever_else_it_holds() {
    let (name, deep) = ("n".repeat(5000), format!("{}{}", "[".repeat(200), "]".repeat(200)));
    let role = format!(r#""roleRef": {{"name": "{ANY_NODE_CLIENT_ROLE}"}}"#);
    for (subjects, length) in [("[{}]", Some(LONGEST_NAME)), ("[]", None), ("null", None)] {
        let metadata = format!(r#"{{"name": "{name}", "managedFields": {deep}}}"#);
        let json = format!(r#"{{"metadata": {metadata}, {role}, "subjects": {subjects}}}"#);
        let found = auto_approve_binding(json.as_bytes());
        assert_eq!(found.map(|name| name.len()), length);
    }
}
