//! What stands in for an object that does not decode. It may have demanded a proof or forbidden a
//! name, so the names that can still be made out admit nobody.

use node_approver_core::model::{Host, HostApi, Object, Source};
use node_approver_core::quarantine::{self, Quarantine};
use node_approver_proof::{Enrolment, HostKeyError};
use node_approver_types::name::Name;

use super::json::{DecodeError, Entries, Lazy, Text, without_repeats};

/// `None` if the object is out of the source's scope, or of a kind that only helps requests.
pub fn stand_in(source: &Source, json: &[u8], error: &DecodeError) -> Option<Object> {
    let object: Lazy = serde_json::from_slice(json).ok()?;
    let text = |path: &str| object.at(path.split('.')).parse::<Text>();
    let (api, namespace) = match source {
        Source::Quarantines => {
            let stored = object.field("data").get(quarantine::DATA_KEY)?;
            let node = serde_json::from_str::<Lazy>(&stored).ok()?.get("node")?.parse().ok()?;
            return Some(Object::Quarantine(Quarantine::of(node).into()));
        }
        Source::DeclaredHosts => (HostApi::Declared, None),
        Source::Inventory(scope) => {
            let cluster = text("spec.clusterName");
            if cluster.zip(scope.cluster.as_ref()).is_some_and(|(its, ours)| *its != **ours) {
                return None;
            }
            (scope.api, text("metadata.namespace").map(|it| (*it).into()))
        }
        _ => return None,
    };
    let entries = |path: &str| object.at(path.split('.')).parse::<Entries>().unwrap_or_default();
    let names = ["metadata.name", "metadata.labels.node", "status.hardware.hostname"];
    let names = names.into_iter().filter_map(|path| text(path)?.parse::<Name>().ok());
    let (declared, reported) = (entries("spec.addresses"), entries("status.addresses"));
    let names = names.chain(declared.parsed()).chain(reported.addresses().map(|(_, it)| it));
    let names = without_repeats(names.filter(|name| name.as_dns().is_some()));
    let link = text("status.nodeRef.name").or(text("status.nodeName"));
    let keys = Err(HostKeyError::Undecodable(error.to_string().into()));
    Some(Object::from(Host {
        api,
        namespace,
        name: (*text("metadata.name")?).into(),
        node_names: names.clone(),
        addresses: names,
        link: link.and_then(|name| name.parse().ok()),
        enrolment: Some(Enrolment { keys, requester: None }.into()),
        ..Host::default()
    }))
}
