//! The Machines of Cluster API, OpenShift and Kubermatic, whose APIs have a common ancestor.

use node_approver_core::model::{HostState, ObjectKey};
use serde::Deserialize;

use super::described::Described;
use crate::objects::json::{DecodeError, Entries, Identity, Lazy, Text, non_empty, parts};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Spec<'a> {
    #[serde(rename = "providerID")]
    pub provider_id: Option<Text<'a>>,
    /// Only in Cluster API. It is immutable, unlike the label that mirrors it.
    cluster_name: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    addresses: Entries<'a>,
    /// It must parse, since a linked Machine taken for an unlinked one would admit a second node.
    node_ref: Option<NodeRef<'a>>,
    phase: Option<Text<'a>>,
    error_reason: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct NodeRef<'a> {
    #[serde(borrow)]
    name: Option<Text<'a>>,
}

/// `cluster.x-k8s.io`. `v1beta1` and `v1beta2` agree on every field we read.
pub(super) fn cluster_api(json: &[u8]) -> Result<Described<'_>, DecodeError> {
    describe(json, |status| match status.phase.as_deref() {
        Some("Deleting" | "Deleted") => Some(HostState::Deleting),
        // Cluster API sets it only before v1.11. Since then no failure is final, so the fields that
        // remain under `status.deprecated` must not stop a Machine that recovers from joining.
        Some("Failed") => Some(HostState::Failed),
        _ => None,
    })
}

/// `machine.openshift.io`, whose phases are among Cluster API's.
pub(super) fn openshift(json: &[u8]) -> Result<Described<'_>, DecodeError> {
    let machine = cluster_api(json)?;
    let cluster = machine.metadata.labels.get("machine.openshift.io/cluster-api-cluster");
    Ok(Described { cluster, ..machine })
}

/// `cluster.k8s.io`, as Kubermatic's machine-controller keeps it.
pub(super) fn kubermatic(json: &[u8]) -> Result<Described<'_>, DecodeError> {
    let ended = |status: &Status| non_empty(&status.error_reason).map(|_| HostState::Failed);
    Ok(Described { cluster: None, ..describe(json, ended)? })
}

fn describe(
    json: &[u8],
    ended: fn(&Status) -> Option<HostState>,
) -> Result<Described<'_>, DecodeError> {
    let (metadata, spec, status) = parts::<Spec, Status>(json)?;
    let addresses = Vec::from_iter(status.addresses.addresses());
    let names = addresses.iter().filter(|(kind, _)| matches!(&**kind, "InternalDNS" | "Hostname"));
    let link = status.node_ref.as_ref().and_then(|node| non_empty(&node.name));
    let role = metadata.labels.get("machine.openshift.io/cluster-api-machine-role");
    Ok(Described {
        is_control_plane: matches!(role.as_deref(), Some("master" | "control-plane"))
            || metadata.labels.get("cluster.x-k8s.io/control-plane").is_some(),
        metadata,
        cluster: spec.cluster_name,
        provisioned: None,
        node_names: names.map(|(_, name)| name.clone()).collect(),
        addresses: addresses.into_iter().map(|(_, address)| address).collect(),
        link: link.map(str::parse).transpose()?,
        provider_id: spec.provider_id,
        ended: ended(&status),
    })
}

/// `namespace/cluster/name` of a Cluster API Machine. None of the three can change.
pub(crate) fn fleet_key(json: &[u8]) -> Result<ObjectKey, DecodeError> {
    // Read on their own, since a Machine that does not decode needs its key too.
    let Identity { name, namespace } = Identity::of(json)?;
    let cluster = serde_json::from_slice::<Lazy>(json)?.field("spec").get("clusterName");
    Ok((fleet_prefix(&namespace.unwrap_or_default(), &cluster.unwrap_or_default()) + &name).into())
}

pub(crate) fn fleet_prefix(namespace: &str, cluster: &str) -> String {
    format!("{namespace}/{cluster}/")
}
