//! Makes hosts of the objects of every API that lists them.

mod adapters;
#[cfg(test)]
mod tests;

use node_approver_core::model::{
    Host, HostApi, HostState, Inventory, JOIN_UNTIL_ANNOTATION, JoinUntil, ObjectKey,
};
use node_approver_proof::{Enrolment, KEYS_ANNOTATION, REQUESTER_ANNOTATION};
use serde::Deserialize;

use super::json::{DecodeError, Identity, Lazy, Metadata, Text, non_empty, parts, without_repeats};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    #[serde(rename = "providerID")]
    provider_id: Option<Text<'a>>,
    /// Only in Cluster API. It is immutable, unlike the label that mirrors it.
    cluster_name: Option<Text<'a>>,
}

/// The host that an object of `scope`'s API describes. `None` if it is outside the scope's
/// namespace or cluster, or is nobody's node.
pub fn host(scope: &Inventory, json: &[u8]) -> Result<Option<Host>, DecodeError> {
    let (metadata, spec, status) = parts::<Spec, adapters::Status>(json)?;
    let (api, namespace) = (scope.api, non_empty(&metadata.namespace));
    let machine = || adapters::machine(api, &metadata, &status).map(Some);
    let label = || metadata.labels.get("machine.openshift.io/cluster-api-cluster");
    let (described, provider_id, cluster) = match api {
        HostApi::OpenShift => (machine()?, &spec.provider_id, label()),
        HostApi::ClusterApi => (machine()?, &spec.provider_id, spec.cluster_name),
        HostApi::Kubermatic => (machine()?, &spec.provider_id, None),
        HostApi::Gardener => {
            (Some(adapters::gardener(&metadata, &status)), &spec.provider_id, None)
        }
        HostApi::BareMetalHost => (adapters::bare_metal_host(&status), &None, None),
        HostApi::NodeClaim => (Some(adapters::node_claim(&status)?), &status.provider_id, None),
        HostApi::Declared => return Ok(None),
    };
    let [keys, user] =
        [KEYS_ANNOTATION, REQUESTER_ANNOTATION].map(|it| metadata.annotations.get(it));
    Ok(described.filter(|_| scope.includes(namespace, cluster.as_deref())).map(|it| Host {
        api,
        namespace: namespace.map(Into::into),
        name: (*metadata.name).into(),
        // An object without a creation time gets a window that closed long ago.
        created: Some(it.created.or(metadata.creation_timestamp).unwrap_or_default()),
        addresses: without_repeats(it.addresses.iter().chain(&it.node_names).cloned()),
        node_names: without_repeats(it.node_names.iter().cloned()),
        provider_id: non_empty(provider_id).map(Into::into),
        state: metadata.deletion_timestamp.map_or(it.state, |_| HostState::Deleting),
        join_until: join_until(&metadata),
        enrolment: Enrolment::read(keys.as_deref(), user.as_deref()),
        ..it
    }))
}

fn join_until(metadata: &Metadata) -> JoinUntil {
    let Some(text) = metadata.annotations.get(JOIN_UNTIL_ANNOTATION) else {
        return JoinUntil::Unset;
    };
    let field = ["f:metadata", "f:annotations", &format!("f:{JOIN_UNTIL_ANNOTATION}")];
    match text.trim().parse() {
        Ok(end) => JoinUntil::new(Some(end), metadata.stamp(&field)),
        Err(_) => JoinUntil::Unreadable((*text).into()),
    }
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
