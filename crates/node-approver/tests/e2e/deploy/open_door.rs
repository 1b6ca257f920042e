//! What the approver says without a gate, and what is left for Kubernetes when the gate goes.

use super::gate::{BINDINGS, GATE, stock_cluster, wait_refused};
use super::*;

const UNCHECKED: &str = "node_approver_joins_unchecked";

#[test]
fn an_open_door_is_reported_from_the_start_until_there_is_a_gate() -> Result<()> {
    let cluster = cluster().start()?;
    let approver = controller(&cluster)?.start()?;
    approver.wait_metric(UNCHECKED, |it| it == 0.0)?;
    approver.stop()?;

    cluster.bind_as_kubeadm()?;
    let approver = controller(&cluster)?.config("version: 1").start()?;
    approver.wait_metric(UNCHECKED, |it| it == 1.0)?;
    approver.wait_log("there is no gate")?;
    approver.set_config("{version: 1, client: {enabled: false}}")?;
    approver.wait_metric(UNCHECKED, |it| it == 0.0)?;
    approver.set_config("version: 1")?;
    approver.wait_metric(UNCHECKED, |it| it == 1.0)?;
    cluster.install_gate()?;
    approver.wait_metric(UNCHECKED, |it| it == 0.0).map(drop)
}

#[test]
fn an_approver_that_may_not_list_bindings_says_so_and_calls_no_door_shut() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let command = controller(&cluster)?;
    let mut role = cluster.get(resource::CLUSTER_ROLES, "node-approver")?;
    let rules = role["rules"].as_array_mut().unwrap();
    rules.retain(|rule| rule["resources"] != json!(["clusterrolebindings"]));
    cluster.update(&role)?;
    let approver = command.start()?;
    approver.wait_log("cannot tell whether Kubernetes admits nodes")?;
    assert_eq!(approver.metrics()?.get(UNCHECKED), None);
    Ok(())
}

#[test]
fn deny_parked_leaves_kubernetes_no_request_for_a_node_or_a_quarantined_name() -> Result<()> {
    let cluster = stock_cluster()?;
    let account = chart_account(&cluster, None)?;
    cluster.install_gate()?;
    cluster.apply(Node::new("live"))?;
    let quarantine = |node: &str, lifted: Value| {
        cluster.apply(json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {
                "namespace": NAMESPACE, "name": format!("node-quarantine-{node}"),
                "labels": {"node-approver/quarantine": "true"},
            },
            "data": {"quarantine.json": json!({"node": node, "lifted": lifted}).to_string()},
        }))
    };
    quarantine("cut-off", Value::Null)?;
    quarantine("forgiven", json!("2020-01-01T00:00:00Z"))?;
    let submit = |csr| cluster.submit(csr).unwrap();
    let own = |node| Csr::client(node).by(Identity::node(node));
    // Go reads past text before the PEM block, and we do not.
    let object = Csr::client("live").object()?;
    let pem = base64::Engine::decode(
        &base64::prelude::BASE64_STANDARD,
        object["spec"]["request"].as_str().unwrap(),
    )?;
    let disguised = Csr::client("live").pem(&format!("text\n{}", String::from_utf8(pem)?));
    let dangerous = [Csr::client("live"), disguised, Csr::client("cut-off"), own("cut-off")];
    let dangerous = dangerous.map(submit);
    let harmless = [Csr::client("new"), Csr::client("forgiven"), own("live")].map(submit);
    dangerous.iter().chain(&harmless).try_for_each(|it| wait_refused(&cluster, it))?;

    let command = binary().args(["deny-parked", "-n", NAMESPACE]).kubeconfig(&account.kubeconfig);
    let output = command.output()?;
    assert_eq!((output.code, &*output.stdout), (Some(0), "Denied 4 requests.\n"), "{output:?}");
    cluster.delete(BINDINGS, GATE)?;
    harmless.iter().try_for_each(|request| request.wait_issued().map(drop))?;
    dangerous.iter().try_for_each(|request| request.wait_denied().map(drop))?;

    cluster.delete(resource::ROLE_BINDINGS.within(NAMESPACE), "node-approver")?;
    let without_quarantines = try_wait_for("the right to go", || {
        Ok(Some(command.output()?).filter(|it| it.code != Some(0)))
    })?;
    assert!(without_quarantines.stderr.contains("keep the gate"), "{without_quarantines:?}");
    Ok(())
}

#[test]
fn deny_parked_heeds_a_quarantine_that_does_not_decode() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    cluster.create_namespace(NAMESPACE)?;
    let labels = json!({"node-approver/quarantine": "true"});
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"namespace": NAMESPACE, "name": "renamed", "labels": labels},
        "data": {"quarantine.json": json!({"node": "cut-off", "lifted": "soon"}).to_string()},
    }))?;
    let parked = cluster.submit(Csr::client("cut-off"))?;
    let output = cli(&cluster, &["deny-parked", "-n", NAMESPACE]).output()?;
    assert_eq!(output.stdout, "Denied 1 request.\n", "{output:?}");
    parked.wait_denied().map(drop)
}

/// Their time of creation is one that Go reads, and we do not.
#[test]
fn deny_parked_passes_over_no_request_or_node_that_does_not_decode() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let odd_node = cluster.create(Node::new("live"))?;
    let [odd, after] = ["a-odd", "b-after"].map(|name| {
        let mut request = Csr::client("live").object().unwrap();
        request["metadata"] = json!({"name": name});
        cluster.impersonating(Identity::bootstrapper()).create(request).unwrap()
    });
    for (key, mut object) in [("minions/live", odd_node), ("certificatesigningrequests/a-odd", odd)]
    {
        object["metadata"]["creationTimestamp"] = json!("9999-12-31T23:59:59Z");
        object["metadata"]["resourceVersion"].take();
        cluster.store(key, &object)?;
    }
    let output = cli(&cluster, &["deny-parked", "-n", NAMESPACE]).output()?;
    assert_eq!(output.stdout, "Denied 2 requests.\n", "{output:?}");
    cluster.submitted(after["metadata"]["name"].as_str().unwrap()).wait_denied()?;
    cluster.submitted("a-odd").wait_denied().map(drop)
}

#[test]
fn an_approver_that_sees_the_gate_go_denies_what_was_parked() -> Result<()> {
    let cluster = cluster().start()?;
    cluster.install_gate()?;
    cluster.apply(Node::new("live"))?;
    let _approver = controller(&cluster)?.start()?;
    let parked = cluster.submit(Csr::client("live"))?;
    parked.wait_reason("")?;
    cluster.delete(BINDINGS, GATE)?;
    assert_eq!(parked.wait_denied()?["reason"], "NodeCSRParked");
    Ok(())
}

/// These are the series on which NodeApproverSourceUnhealthy and NodeApproverRequestHeld fire.
#[test]
fn an_approver_that_may_not_read_quarantines_raises_the_alerts() -> Result<()> {
    let cluster = cluster().start()?;
    let config = "{version: 1, hosts: [{name: a, joinUntil: '2999-01-01T00:00:00Z'}]}";
    let command = controller_with(&cluster, config)?;
    let roles = Resource::new("rbac.authorization.k8s.io/v1", "Role").within(NAMESPACE);
    let mut role = cluster.get(roles, "node-approver")?;
    role["rules"].as_array_mut().unwrap().retain(|it| it["resources"] != json!(["configmaps"]));
    cluster.update(&role)?;
    let approver = command.spawn()?;
    let request = cluster.submit(Csr::client("a"))?;
    approver
        .wait_metric(r#"node_approver_source_healthy{source="quarantines"}"#, |it| it == 0.0)?;
    approver.wait_metric("node_approver_oldest_held_request_seconds", |it| it > 0.0)?;
    assert!(request.is_pending()?);
    Ok(())
}
