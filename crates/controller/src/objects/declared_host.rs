//! DeclaredHosts: an entry of `hosts:` as an object.

use jiff::Timestamp;
use node_approver_api::Resource;
use node_approver_core::model::{Declaration, Host, HostState, JoinStatus, JoinUntil};
use node_approver_proof::Enrolment;
use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::json::{DecodeError, Entries, parts, without_repeats};

pub const RESOURCE: Resource = Resource::v1("node-approver.io", "declaredhosts");
pub const API_VERSION: &str = "node-approver.io/v1";
pub const KIND: &str = "DeclaredHost";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    addresses: Entries<'a>,
    join_until: Option<Timestamp>,
    keys: Vec<String>,
    #[serde(deserialize_with = "not_null")]
    requester: Option<String>,
}

/// A key with nothing after it must not pass for one that is left out.
fn not_null<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    String::deserialize(value).map(Some)
}

/// The host gets no namespace. So it is the same host as one of that name in the configuration
/// file, or on a command line.
pub fn decode(json: &[u8]) -> Result<Host, DecodeError> {
    let (metadata, spec, status) = parts::<Spec, JoinStatus>(json)?;
    let declaration = Declaration {
        name: (*metadata.name).into(),
        resource_version: (*metadata.resource_version).into(),
        join_until: spec.join_until,
        status,
    };
    let addresses = without_repeats(spec.addresses.parsed());
    let mut host = Host::declared(&metadata.name.parse()?, &addresses, None);
    let is_reopened = declaration.window() == declaration.status.reopened_until;
    let field =
        if is_reopened { ["f:status", "f:reopenedUntil"] } else { ["f:spec", "f:joinUntil"] };
    host.join_until = JoinUntil::new(declaration.window(), metadata.stamp(&field));
    if metadata.deletion_timestamp.is_some() {
        host.state = HostState::Deleting;
    }
    let keys = (!spec.keys.is_empty()).then(|| spec.keys.join("\n"));
    host.enrolment = Enrolment::read(keys.as_deref(), spec.requester.as_deref());
    host.declaration = Some(declaration.into());
    Ok(host)
}

/// The path and the body that write its status, and nothing else.
pub fn status_write(namespace: &str, declaration: &Declaration) -> (String, String) {
    let Declaration { name, resource_version, status, .. } = declaration;
    let metadata = json!({"name": name, "resourceVersion": resource_version});
    let body =
        json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": status});
    (RESOURCE.object(Some(namespace), name) + "/status", body.to_string())
}
