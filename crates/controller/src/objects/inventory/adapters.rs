//! What each API's objects say of a host: its names, its addresses, its link and its state.

use std::net::IpAddr;

use node_approver_core::model::HostState::{Deleting, Failed, Live};
use node_approver_core::model::{Host, HostApi};
use node_approver_types::name::{DnsName, Name, NodeName};
use serde::Deserialize;

use crate::objects::json::{DecodeError, Entries, Lazy, Metadata, Text, non_empty};

/// The fields that we read, in whichever API has them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Status<'a> {
    addresses: Entries<'a>,
    /// It must parse, since a linked Machine taken for an unlinked one would admit a second node.
    node_ref: Option<Part<'a>>,
    node_name: Option<Text<'a>>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<Text<'a>>,
    phase: Option<Text<'a>>,
    current_status: Option<Part<'a>>,
    error_reason: Option<Text<'a>>,
    error_type: Option<Text<'a>>,
    hardware: Option<Part<'a>>,
    provisioning: Option<Part<'a>>,
    operation_history: Lazy<'a>,
}

/// Likewise, for the objects within the status.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Part<'a> {
    name: Option<Text<'a>>,
    phase: Option<Text<'a>>,
    state: Text<'a>,
    hostname: Text<'a>,
    nics: Entries<'a>,
}

/// The Machines of Cluster API, OpenShift and Kubermatic, whose APIs have a common ancestor.
/// Cluster API's `v1beta1` and `v1beta2` agree on every field we read.
pub(super) fn machine(api: HostApi, metadata: &Metadata, it: &Status) -> Result<Host, DecodeError> {
    let addresses = Vec::from_iter(it.addresses.addresses());
    let names = addresses.iter().filter(|(kind, _)| matches!(&**kind, "InternalDNS" | "Hostname"));
    let link = it.node_ref.as_ref().and_then(|node| non_empty(&node.name));
    let role = metadata.labels.get("machine.openshift.io/cluster-api-machine-role");
    Ok(Host {
        is_control_plane: matches!(role.as_deref(), Some("master" | "control-plane"))
            || metadata.labels.get("cluster.x-k8s.io/control-plane").is_some(),
        node_names: names.map(|(_, name)| name.clone()).collect(),
        addresses: addresses.into_iter().map(|(_, address)| address).collect(),
        link: link.map(str::parse).transpose()?,
        state: match (api, it.phase.as_deref()) {
            (HostApi::Kubermatic, _) => non_empty(&it.error_reason).map_or(Live, |_| Failed),
            (_, Some("Deleting" | "Deleted")) => Deleting,
            // Cluster API sets it only before v1.11. Since then no failure is final, so the fields that
            // remain under `status.deprecated` must not stop a Machine that recovers from joining.
            (_, Some("Failed")) => Failed,
            _ => Live,
        },
        ..Host::default()
    })
}

/// Gardener's Machines name their node, and seldom carry addresses.
pub(super) fn gardener(metadata: &Metadata, status: &Status) -> Host {
    let phase = status.current_status.as_ref().and_then(|it| it.phase.as_deref());
    // The cloud driver sets the label when it creates the VM. So it is the name the node may
    // take, and becomes a link only once the phase says that the node has joined.
    let node: Option<NodeName> = metadata.labels.get("node").and_then(|name| name.parse().ok());
    let joining = matches!(phase, None | Some("" | "Pending" | "Available" | "CrashLoopBackOff"));
    Host {
        node_names: node.iter().map(NodeName::to_name).collect(),
        addresses: status.addresses.addresses().map(|(_, address)| address).collect(),
        link: node.filter(|_| !joining),
        state: match phase {
            Some("Terminating") => Deleting,
            Some("Failed") => Failed,
            _ => Live,
        },
        ..Host::default()
    }
}

/// What inspection found on a server that is now in use.
pub(super) fn bare_metal_host(status: &Status) -> Option<Host> {
    let state = match &*status.provisioning.as_ref()?.state {
        "provisioning" | "provisioned" | "externally provisioned" | "unmanaged" => {
            if status.error_type.as_deref() == Some("provisioning error") { Failed } else { Live }
        }
        "deprovisioning" | "deleting" | "powering off before delete" => Deleting,
        // A spare server is nobody's node, and its inspection address is back in the DHCP pool.
        _ => return None,
    };
    let hostname = status.hardware.iter().filter_map(|it| it.hostname.parse::<DnsName>().ok());
    let nics = status.hardware.iter().flat_map(|it| it.nics.iter());
    Some(Host {
        // A server is registered once and provisioned many times.
        created: status.operation_history.field("provision").field("start").parse(),
        // Inspection reports `localhost` where DHCP gave no name.
        node_names: hostname.filter(|it| it.first_label() != "localhost").map(Name::from).collect(),
        addresses: nics.filter_map(|it| it.field("ip").parse::<IpAddr>()).map(Name::from).collect(),
        state,
        ..Host::default()
    })
}

/// Karpenter finds the Node by a field that the node writes. So a NodeClaim vouches for no name.
pub(super) fn node_claim(status: &Status) -> Result<Host, DecodeError> {
    Ok(Host { link: non_empty(&status.node_name).map(str::parse).transpose()?, ..Host::default() })
}
