use HostApi::{BareMetalHost, ClusterApi, Gardener, Kubermatic, NodeClaim, OpenShift};
use jiff::Timestamp;
use node_approver_types::text::list;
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
