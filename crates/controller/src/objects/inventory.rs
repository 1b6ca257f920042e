//! Makes hosts of the objects of every API that lists them, and reads the tokens made for them.

use std::net::IpAddr;
use std::sync::Arc;

use node_approver_api::{Collection, Resource};
use node_approver_core::HostState::{self, Deleting, Failed, Live};
use node_approver_core::{
    BoundToken, Host, HostApi, Inventory, JOIN_UNTIL_ANNOTATION, JoinUntil, Object, ObjectKey,
};
use node_approver_proof::{Enrolment, KEYS_ANNOTATION, REQUESTER_ANNOTATION};
use node_approver_types::{DnsName, Name, NodeName};
use serde::Deserialize;
use serde_json::Value;

use super::json::{
    Entries, Identity, Lazy, Metadata, Result, Text, non_empty, parts, without_repeats,
};

/// Each of Cluster API's KubeadmConfigs has the bootstrap token that was made for one Machine.
pub const TOKENS_GROUP: &str = "bootstrap.cluster.x-k8s.io";
pub const TOKENS_KIND: &str = "KubeadmConfig";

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
pub fn host(scope: &Inventory, json: &[u8]) -> Result<Option<Host>> {
    let (metadata, spec, status) = parts::<Spec, Status>(json)?;
    let (api, namespace) = (scope.api, non_empty(&metadata.namespace));
    let as_machine = || machine(api, &metadata, &status).map(Some);
    let label = || metadata.labels.get("machine.openshift.io/cluster-api-cluster");
    let (described, provider_id, cluster) = match api {
        HostApi::OpenShift => (as_machine()?, &spec.provider_id, label()),
        HostApi::ClusterApi => (as_machine()?, &spec.provider_id, spec.cluster_name),
        HostApi::Kubermatic => (as_machine()?, &spec.provider_id, None),
        HostApi::Gardener => (Some(gardener(&metadata, &status)), &spec.provider_id, None),
        HostApi::BareMetalHost => (bare_metal_host(&status), &None, None),
        HostApi::NodeClaim => (Some(node_claim(&status)?), &status.provider_id, None),
        HostApi::Declared => return Ok(None),
    };
    let keys = metadata.annotations.get(KEYS_ANNOTATION);
    let user = metadata.annotations.get(REQUESTER_ANNOTATION);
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
        join_until: join_until(&metadata).unwrap_or(JoinUntil::Unset),
        enrolment: Enrolment::read(keys.as_deref(), user.as_deref()),
        ..it
    }))
}

fn join_until(metadata: &Metadata) -> Option<JoinUntil> {
    let text = metadata.annotations.get(JOIN_UNTIL_ANNOTATION)?;
    let field = ["f:metadata", "f:annotations", &format!("f:{JOIN_UNTIL_ANNOTATION}")];
    Some(match text.trim().parse() {
        Ok(end) => JoinUntil::new(Some(end), metadata.stamp(&field)),
        Err(_) => JoinUntil::Unreadable((*text).into()),
    })
}

/// `namespace/cluster/name` of a Cluster API Machine. None of the three can change.
pub(crate) fn fleet_key(json: &[u8]) -> Result<ObjectKey> {
    // Read on their own, since a Machine that does not decode needs its key too.
    let Identity { name, namespace } = Identity::of(json)?;
    let cluster = serde_json::from_slice::<Lazy>(json)?.field("spec").get("clusterName");
    Ok((fleet_prefix(&namespace.unwrap_or_default(), &cluster.unwrap_or_default()) + &name).into())
}

pub(crate) fn fleet_prefix(namespace: &str, cluster: &str) -> String {
    format!("{namespace}/{cluster}/")
}

/// The fields that we read, in whichever API has them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    addresses: Entries<'a>,
    /// It must parse, since a linked Machine taken for an unlinked one would admit a second node.
    node_ref: Option<Part<'a>>,
    node_name: Option<Text<'a>>,
    #[serde(rename = "providerID")]
    provider_id: Option<Text<'a>>,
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
fn machine(api: HostApi, metadata: &Metadata, it: &Status) -> Result<Host> {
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
fn gardener(metadata: &Metadata, status: &Status) -> Host {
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
fn bare_metal_host(status: &Status) -> Option<Host> {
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
fn node_claim(status: &Status) -> Result<Host> {
    Ok(Host { link: non_empty(&status.node_name).map(str::parse).transpose()?, ..Host::default() })
}

/// The server filters by cluster. Otherwise each cluster of a fleet would receive those of all.
pub(crate) fn tokens(resource: &Resource, scope: &Inventory) -> Collection {
    let all = resource.collection(scope.namespace.as_deref());
    match &scope.cluster {
        Some(cluster) => all.labels(&format!("cluster.x-k8s.io/cluster-name={cluster}")),
        None => all,
    }
}

/// `None` if it is out of scope, has no token yet, or is a MachinePool's, whose token is shared.
pub(crate) fn token(scope: &Arc<Inventory>, json: &[u8]) -> Result<Option<Object>> {
    // Read without types, so that no error can quote the token.
    let object: Value = serde_json::from_slice(json)?;
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let namespace = text("/metadata/namespace");
    let cluster = text("/metadata/labels/cluster.x-k8s.io~1cluster-name");
    let bound = || {
        let mut owners = object.pointer("/metadata/ownerReferences")?.as_array()?.iter();
        let machine = owners.find(|owner| owner.get("kind").is_some_and(|it| it == "Machine"))?;
        let (id, _) = text("/spec/joinConfiguration/discovery/tlsBootstrapToken")
            .filter(|token| !token.is_empty())
            .or(text("/spec/joinConfiguration/discovery/bootstrapToken/token"))?
            .split_once('.')?;
        Some(BoundToken {
            inventory: scope.clone(),
            namespace: namespace.map(Into::into),
            machine: machine.get("name")?.as_str()?.into(),
            requester: format!("system:bootstrap:{id}").into(),
        })
    };
    let token = bound().filter(|_| scope.includes(namespace, cluster));
    Ok(token.map(|token| Object::Token(token.into())))
}

#[cfg(test)]
mod tests {
    use HostApi::{BareMetalHost, ClusterApi, Gardener, Kubermatic, NodeClaim, OpenShift};
    use jiff::Timestamp;
    use node_approver_types::list;
    use serde_json::{Value, json};

    use super::*;

    fn decode(scope: &Inventory, object: &Value) -> Option<Host> {
        host(scope, object.to_string().as_bytes()).unwrap()
    }

    /// `state | node names | addresses | link`.
    fn summary(api: HostApi, status: Value) -> String {
        let object = json!({"metadata": {"name": "m", "labels": {"node": "vm"}}, "status": status});
        decode(&Inventory::all_of(api), &object).map_or_else(String::new, |host| {
            let (names, addresses) = (list(&host.node_names, 9), list(&host.addresses, 9));
            format!("{:?}|{names}|{addresses}|{}", host.state, list(&host.link, 1))
        })
    }

    #[test]
    fn machines_vouch_for_the_addresses_that_parse() {
        let status = json!({"nodeRef": {"name": "b"}, "addresses": [
            {"type": "InternalIP", "address": ""},
            {"type": "InternalDNS", "address": "Node-A.Corp.Example."},
            {"type": "InternalIP", "address": ["192.0.2.9"]},
            {"type": "ExternalDNS", "address": "public.example"},
            {"type": "Hostname", "address": "*.example"},
            {"address": "2001:db8:0:0:0:0:0:1"},
        ]});
        for api in [OpenShift, ClusterApi, Kubermatic] {
            assert_eq!(
                summary(api, status.clone()),
                "Live|node-a.corp.example|node-a.corp.example, public.example, 2001:db8::1|b"
            );
        }
    }

    #[test]
    fn each_api_has_its_own_life_cycle() {
        let gardener = |phase| json!({"currentStatus": {"phase": phase}});
        let metal = |state, hostname| {
            let nics = json!([{"ip": ""}, {"ip": "192.0.2.1"}, {"ip": "192.0.2.1"}]);
            json!({"provisioning": {"state": state}, "hardware": {"hostname": hostname, "nics": nics}})
        };
        for (api, status, expected) in [
            (OpenShift, json!(null), "Live|||"),
            (OpenShift, json!({"phase": "Failed"}), "Failed|||"),
            (OpenShift, json!({"phase": "Deleting"}), "Deleting|||"),
            (ClusterApi, json!({"phase": "Deleted"}), "Deleting|||"),
            (ClusterApi, json!({"phase": "Failed", "nodeRef": {}}), "Failed|||"),
            (ClusterApi, json!({"deprecated": {"v1beta1": {"failureReason": "x"}}}), "Live|||"),
            (Kubermatic, json!({"errorReason": "CreateError"}), "Failed|||"),
            (Gardener, gardener("Pending"), "Live|vm|vm|"),
            (Gardener, gardener("Running"), "Live|vm|vm|vm"),
            (Gardener, gardener("Terminating"), "Deleting|vm|vm|vm"),
            (BareMetalHost, metal("provisioned", "r1"), "Live|r1|192.0.2.1, r1|"),
            (BareMetalHost, metal("provisioning", "localhost.localdomain"), "Live||192.0.2.1|"),
            (BareMetalHost, metal("deprovisioning", ""), "Deleting||192.0.2.1|"),
            (BareMetalHost, metal("available", "r1"), ""),
            (NodeClaim, json!({"nodeName": "a"}), "Live|||a"),
        ] {
            assert_eq!(summary(api, status.clone()), expected, "{api:?} {status}");
        }
    }

    #[test]
    fn an_unreadable_link_is_not_taken_for_none() {
        for link in [json!("a"), json!({"name": 1}), json!({"name": "Not A Node"})] {
            let object = json!({"metadata": {"name": "m"}, "status": {"nodeRef": link}});
            assert!(host(&Inventory::all_of(OpenShift), object.to_string().as_bytes()).is_err());
        }
    }

    #[test]
    fn a_scope_admits_only_its_namespace_and_cluster() {
        let openshift = json!({"machine.openshift.io/cluster-api-cluster": "prod"});
        for (api, namespace, labels, cluster_name, within) in [
            (ClusterApi, "fleet", json!({}), "prod", true),
            (ClusterApi, "other", json!({}), "prod", false),
            (ClusterApi, "fleet", json!({"cluster.x-k8s.io/cluster-name": "prod"}), "test", false),
            (OpenShift, "fleet", openshift, "", true),
            (OpenShift, "fleet", json!({}), "prod", false),
        ] {
            let (fleet, prod) = (Some("fleet".to_owned()), Some("prod".to_owned()));
            let scope = Inventory { namespace: fleet, cluster: prod, ..Inventory::all_of(api) };
            let object = json!({
                "metadata": {"name": "m", "namespace": namespace, "labels": labels},
                "spec": {"clusterName": cluster_name},
            });
            assert_eq!(decode(&scope, &object).is_some(), within, "{api:?} {object}");
        }
    }

    #[test]
    fn metadata_sets_deletion_and_the_join_window() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (annotation, join_until) in [
            ("1970-01-01T01:00:09+01:00", JoinUntil::new(Some(at(9)), None)),
            ("tomorrow", JoinUntil::Unreadable("tomorrow".into())),
        ] {
            let object = json!({
                "metadata": {
                    "name": "m", "creationTimestamp": at(1), "deletionTimestamp": at(2),
                    "annotations": {JOIN_UNTIL_ANNOTATION: annotation},
                },
                "status": {
                    "provisioning": {"state": "provisioned"},
                    "operationHistory": {"provision": {"start": at(5), "end": null}},
                },
            });
            for (api, opened) in [(OpenShift, 1), (BareMetalHost, 5)] {
                let host = decode(&Inventory::all_of(api), &object).unwrap();
                assert_eq!((host.state, host.created), (HostState::Deleting, Some(at(opened))));
                assert_eq!(host.join_until, join_until);
            }
        }
    }
}
