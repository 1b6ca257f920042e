//! Nodes that send heartbeats and are of no use, and those that never came.

use super::dump::{Dump, at};
use super::*;

fn node(name: &str, address: &str, age: i64) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "uid": name, "creationTimestamp": at(-age)},
        "status": {
            "addresses": [{"type": "InternalIP", "address": address}],
            "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": at(0)}],
        },
    })
}

fn ask(objects: &[Value], arguments: &[&str], status: i32) -> Result<Value> {
    let file = tempfile::Builder::new().suffix(".json").tempfile()?;
    std::fs::write(&file, json!({"kind": "List", "items": objects}).to_string())?;
    ends(binary().args(arguments).args(["-o=json", "--from"]).arg(file.path()), status).json()
}

/// The one finding about node `a`, which both commands must have.
fn finding(objects: &[Value]) -> Result<String> {
    let findings = ask(objects, &["explain", "node/a"], 1)?["findings"].take();
    assert_eq!(findings, ask(objects, &["doctor", "a"], 1)?["findings"]);
    assert_eq!(findings.as_array().map(Vec::len), Some(1), "{findings}");
    Ok(findings.to_string())
}

#[test]
fn a_node_that_is_not_ready_gets_the_likely_causes() -> Result<()> {
    let mut a = node("a", "192.0.2.1", 60);
    a["status"]["conditions"][0]["status"] = json!("False");
    assert_says(&finding(&[a])?, "container runtime");
    Ok(())
}

#[test]
fn a_ready_node_that_its_cloud_never_set_up_is_found_unless_it_is_new() -> Result<()> {
    let tainted = |age| {
        let mut a = node("a", "192.0.2.1", age);
        a["spec"] = json!({"taints": [{"key": "node.cloudprovider.kubernetes.io/uninitialized"}]});
        [a]
    };
    assert_says(&finding(&tainted(60))?, "No cloud provider's controller");
    ask(&tainted(1), &["doctor"], 0).map(drop)
}

#[test]
fn a_ready_node_without_a_network_is_quoted() -> Result<()> {
    let with = |status| {
        let mut a = node("a", "192.0.2.1", 60);
        let it = json!({"type": "NetworkUnavailable", "status": status, "message": "table full"});
        a["status"]["conditions"].as_array_mut().unwrap().push(it);
        [a]
    };
    assert_says(&finding(&with("True"))?, "table full");
    ask(&with("False"), &["doctor"], 0).map(drop)
}

#[test]
fn nodes_at_one_address_and_port_are_found() -> Result<()> {
    let mut nodes = ["a", "b"].map(|name| node(name, "192.0.2.1", 60));
    assert_says(&finding(&nodes)?, "--node-ip");
    nodes[1]["status"]["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": 10260}});
    ask(&nodes, &["doctor"], 0).map(drop)
}

#[test]
fn a_machine_that_never_asks_is_found_within_its_join_window() -> Result<()> {
    let machine = json!({
        "apiVersion": "machine.openshift.io/v1beta1", "kind": "Machine",
        "metadata": {"namespace": "openshift-machine-api", "name": "a", "creationTimestamp": at(-40)},
        "spec": {"providerID": "test://a"},
    });
    assert_says(&finding(&[node("b", "192.0.2.2", 60), machine])?, "has no Node after 40m");
    Ok(())
}

#[test]
fn explain_puts_a_held_request_before_its_effect() -> Result<()> {
    let mut dump = Dump::default();
    dump.request("csr", Csr::serving("a", &["192.0.2.1"]), 0);
    let text = ends(dump.given_to(&["explain", "node/a"]), 1).stdout;
    assert_says(&text, "at serving-approved");
    Ok(())
}

#[test]
fn a_name_that_nothing_bears_gets_the_likely_causes() -> Result<()> {
    let found = finding(&[node("b", "192.0.2.2", 60)])?;
    ["console", "another name than the credential"].iter().for_each(|it| assert_says(&found, it));
    Ok(())
}

#[test]
fn a_startup_taint_of_any_owner_is_found_and_no_other_taint() -> Result<()> {
    let tainted = |key| {
        let mut a = node("a", "192.0.2.1", 60);
        a["spec"] = json!({"taints": [{"key": key}]});
        [a]
    };
    for key in ["node.cluster.x-k8s.io/uninitialized", "disks.example/agent-not-ready"] {
        let found = finding(&tainted(key))?;
        assert!(found.contains(key) && !found.contains("cloud provider"), "{found}");
    }
    ask(&tainted("node-role.kubernetes.io/control-plane"), &["doctor"], 0).map(drop)
}

#[test]
fn a_condition_is_a_trouble_by_what_its_name_says() -> Result<()> {
    for (kind, bad, good) in
        [("KernelDeadlock", "True", "False"), ("StorageReady", "False", "True")]
    {
        let with = |status| {
            let mut a = node("a", "192.0.2.1", 60);
            let it = json!({"type": kind, "status": status, "message": "odd"});
            a["status"]["conditions"].as_array_mut().unwrap().push(it);
            [a]
        };
        assert_says(&finding(&with(bad))?, kind);
        ask(&with(good), &["doctor"], 0)?;
    }
    Ok(())
}

#[test]
fn a_host_that_is_not_ready_is_quoted_without_a_configuration() -> Result<()> {
    let with = |ready| {
        let conditions = json!([
            {"type": "Drifted", "status": "False", "message": "no"},
            {"type": "Ready", "status": ready, "message": "the GPU is missing"},
        ]);
        let claim = json!({
            "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim",
            "metadata": {"name": "claim", "creationTimestamp": at(-61)},
            "status": {"nodeName": "a", "conditions": conditions},
        });
        [node("a", "192.0.2.1", 60), claim]
    };
    assert_says(&finding(&with("Unknown"))?, "the GPU is missing");
    ask(&with("True"), &["doctor"], 0).map(drop)
}
