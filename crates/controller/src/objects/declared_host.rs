//! DeclaredHosts: an entry of `hosts:` as an object.

use jiff::Timestamp;
use node_approver_api::Resource;
use node_approver_core::{Declaration, Host, HostState, JoinStatus, JoinUntil};
use node_approver_proof::Enrolment;
use serde::Deserialize;
use serde_json::json;

use super::json::{DecodeError, Entries, Lazy, Result, parts, without_repeats};

pub const RESOURCE: Resource = Resource::v1("node-approver.io", "declaredhosts");
pub const API_VERSION: &str = "node-approver.io/v1";
pub const KIND: &str = "DeclaredHost";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    addresses: Entries<'a>,
    join_until: Option<Timestamp>,
    keys: Option<Vec<String>>,
    requester: Option<String>,
}

/// The host gets no namespace. So it is the same host as one of that name in the configuration
/// file, or on a command line.
pub fn decode(json: &[u8]) -> Result<Host> {
    let (metadata, spec, status) = parts::<Spec, JoinStatus>(json)?;
    // `kubectl apply` drops a null from the object, but keeps it in its copy of the manifest.
    let applied = metadata.annotations.get(LAST_APPLIED).unwrap_or_default();
    let is_blank = |key| has_null(json, key) || has_null(applied.as_bytes(), key);
    let unset = [("keys", spec.keys.is_none()), ("requester", spec.requester.is_none())];
    if let Some((key, _)) = unset.into_iter().find(|(key, is_unset)| *is_unset && is_blank(key)) {
        return Err(DecodeError(format!("spec.{key} is blank; give a value, or remove the key")));
    }
    let (name, resource_version) = ((*metadata.name).into(), (*metadata.resource_version).into());
    let declaration = Declaration { name, resource_version, join_until: spec.join_until, status };
    let addresses = without_repeats(spec.addresses.parsed());
    let mut host = Host::declared(&metadata.name.parse()?, &addresses, None);
    let is_reopened = declaration.window() == declaration.status.reopened_until;
    let field =
        if is_reopened { ["f:status", "f:reopenedUntil"] } else { ["f:spec", "f:joinUntil"] };
    host.join_until = JoinUntil::new(declaration.window(), metadata.stamp(&field));
    if metadata.deletion_timestamp.is_some() {
        host.state = HostState::Deleting;
    }
    let keys = spec.keys.filter(|keys| !keys.is_empty()).map(|keys| keys.join("\n"));
    host.enrolment = Enrolment::read(keys.as_deref(), spec.requester.as_deref());
    host.declaration = Some(declaration.into());
    Ok(host)
}

/// Whether the spec has this key with nothing after it, as a template's unset variable leaves it.
fn has_null(json: &[u8], key: &str) -> bool {
    let object = serde_json::from_slice::<Lazy>(json).unwrap_or_default();
    object.field("spec").field(key).0.is_some_and(|value| value.get() == "null")
}

/// The path and the body that write its status, and nothing else.
pub fn status_write(namespace: &str, declaration: &Declaration) -> (String, String) {
    let Declaration { name, resource_version, status, .. } = declaration;
    let metadata = json!({"name": name, "resourceVersion": resource_version});
    let body =
        json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": status});
    (RESOURCE.object(Some(namespace), name) + "/status", body.to_string())
}
