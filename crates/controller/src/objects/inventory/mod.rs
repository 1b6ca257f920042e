//! One adapter for each API that lists hosts. docs/inventories.md says how to add another.

mod bare_metal_host;
mod cluster_api;
mod gardener;
mod kubermatic;
mod node_claim;
mod openshift;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use node_approver_core::config::Inventory;
use node_approver_core::model::{Host, HostApi, HostState, JOIN_UNTIL_ANNOTATION, JoinUntil, Key};
use node_approver_proof::{Enrolment, KEYS_ANNOTATION, REQUESTER_ANNOTATION};
use node_approver_types::name::{Name, NodeName};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{
    Address, DecodeError, Entries, Metadata, Text, non_empty, parts, without_repeats,
};

/// What an adapter reads from its object's spec and status. [`host`] does the rest.
#[derive(Default)]
struct Described<'a> {
    metadata: Metadata<'a>,
    cluster: Option<Text<'a>>,
    /// Opens the join window, if not the object's creation.
    provisioned: Option<Timestamp>,
    node_names: Vec<Name>,
    addresses: Vec<Name>,
    link: Option<NodeName>,
    provider_id: Option<Text<'a>>,
    /// `None` while it is live.
    ended: Option<HostState>,
}

/// The host that an object of `scope`'s API describes. `None` if it is outside the scope's
/// namespace or cluster, or is nobody's node.
pub fn host(scope: &Inventory, json: &[u8]) -> Result<Option<Host>, DecodeError> {
    let described = match scope.api {
        HostApi::OpenShift => Some(openshift::describe(json)?),
        HostApi::ClusterApi => Some(cluster_api::describe(json)?),
        HostApi::Kubermatic => Some(kubermatic::describe(json)?),
        HostApi::Gardener => Some(gardener::describe(json)?),
        HostApi::BareMetalHost => bare_metal_host::describe(json)?,
        HostApi::NodeClaim => Some(node_claim::describe(json)?),
        HostApi::Declared => None,
    };
    Ok(described.filter(|host| host.is_within(scope)).map(|host| host.into_host(scope.api)))
}

/// `namespace/cluster/name` of a Cluster API Machine. None of the three can change.
pub(crate) fn fleet_key(json: &[u8]) -> Result<Key, DecodeError> {
    let (metadata, spec, IgnoredAny) = parts::<MachineSpec, _>(json)?;
    let (namespace, cluster) = (metadata.namespace.unwrap_or_default(), spec.cluster_name);
    Ok((fleet_prefix(&namespace, &cluster.unwrap_or_default()) + &metadata.name).into())
}

pub(crate) fn fleet_prefix(namespace: &str, cluster: &str) -> String {
    format!("{namespace}/{cluster}/")
}

impl Described<'_> {
    fn is_within(&self, scope: &Inventory) -> bool {
        let namespace = non_empty(&self.metadata.namespace);
        scope.namespace.as_deref().is_none_or(|wanted| namespace == Some(wanted))
            && scope.cluster.as_deref().is_none_or(|wanted| self.cluster.as_deref() == Some(wanted))
    }

    fn into_host(self, api: HostApi) -> Host {
        let Self { metadata, node_names, addresses, .. } = self;
        let deleting = metadata.deletion_timestamp.map(|_| HostState::Deleting);
        let join_until = metadata.annotations.get(JOIN_UNTIL_ANNOTATION).map(|text| {
            text.trim()
                .parse()
                .map_or_else(|_| JoinUntil::Unreadable((*text).into()), JoinUntil::At)
        });
        let [keys, requester] =
            [KEYS_ANNOTATION, REQUESTER_ANNOTATION].map(|key| metadata.annotations.get(key));
        Host {
            api,
            namespace: non_empty(&metadata.namespace).map(Into::into),
            name: (*metadata.name).into(),
            // An object without a creation time gets a window that closed long ago.
            created: Some(self.provisioned.or(metadata.creation_timestamp).unwrap_or_default()),
            addresses: without_repeats(addresses.into_iter().chain(node_names.iter().cloned())),
            node_names: without_repeats(node_names.into_iter()),
            link: self.link,
            provider_id: non_empty(&self.provider_id).map(Into::into),
            state: deleting.or(self.ended).unwrap_or(HostState::Live),
            join_until: join_until.unwrap_or(JoinUntil::Unset),
            enrolment: Enrolment::read(keys.as_deref(), requester.as_deref()),
            declaration: None,
        }
    }
}

/// The spec and status that the Machine APIs inherited from their common ancestor.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct MachineSpec<'a> {
    #[serde(rename = "providerID")]
    provider_id: Option<Text<'a>>,
    cluster_name: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct MachineStatus<'a> {
    addresses: Entries<Address<'a>>,
    /// Strict: a linked Machine taken for an unlinked one would admit a second node.
    node_ref: Option<NodeRef<'a>>,
    phase: Option<Text<'a>>,
    error_reason: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct NodeRef<'a> {
    #[serde(borrow)]
    name: Option<Text<'a>>,
}

impl MachineStatus<'_> {
    fn addresses(&self) -> Vec<Name> {
        self.addresses.iter().filter_map(|entry| entry.address.parse().ok()).collect()
    }

    fn node_names(&self) -> Vec<Name> {
        let named =
            self.addresses.iter().filter(|a| matches!(&*a.kind, "InternalDNS" | "Hostname"));
        named.filter_map(|entry| entry.address.parse().ok()).collect()
    }

    fn link(&self) -> Result<Option<NodeName>, DecodeError> {
        let name = self.node_ref.as_ref().and_then(|node| non_empty(&node.name));
        Ok(name.map(str::parse).transpose()?)
    }
}
