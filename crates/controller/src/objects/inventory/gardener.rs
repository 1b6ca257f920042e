//! Machines of `machine.sapcloud.io`. They name their node, and seldom carry addresses.

use node_approver_core::model::HostState;
use node_approver_types::name::NodeName;
use serde::Deserialize;

use super::described::Described;
use super::machine::Spec;
use crate::objects::json::{DecodeError, Entries, Text, parts};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    addresses: Entries<'a>,
    current_status: Option<Current<'a>>,
}

#[derive(Deserialize)]
struct Current<'a> {
    #[serde(borrow)]
    phase: Option<Text<'a>>,
}

pub(super) fn describe(json: &[u8]) -> Result<Described<'_>, DecodeError> {
    let (metadata, spec, status) = parts::<Spec, Status>(json)?;
    let phase = status.current_status.and_then(|current| current.phase).unwrap_or_default();
    // The cloud driver sets the label when it creates the VM. So it is the name the node may
    // take, and becomes a link only once the phase says that the node has joined.
    let node: Option<NodeName> = metadata.labels.get("node").and_then(|name| name.parse().ok());
    let joining = matches!(&*phase, "" | "Pending" | "Available" | "CrashLoopBackOff");
    Ok(Described {
        metadata,
        node_names: node.iter().map(NodeName::to_name).collect(),
        addresses: status.addresses.addresses().map(|(_, address)| address).collect(),
        link: node.filter(|_| !joining),
        provider_id: spec.provider_id,
        ended: match &*phase {
            "Terminating" => Some(HostState::Deleting),
            "Failed" => Some(HostState::Failed),
            _ => None,
        },
        ..Described::default()
    })
}
