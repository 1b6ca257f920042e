//! Clusters that do not run node-approver, and advice that would do harm.

use super::dump::{Dump, at};
use super::*;

/// A live node, and kube-controller-manager's Lease as of that time.
fn stock(renewed: i64) -> Dump {
    let mut dump = Dump::default();
    dump.node("cp", "192.0.2.10", 0).lease("kube-system", "kube-controller-manager", renewed);
    dump
}

fn auto_approves(dump: &mut Dump) -> &mut Dump {
    dump.add(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding",
        "metadata": {"name": "auto"}, "subjects": [{"kind": "Group", "name": "system:bootstrappers"}],
        "roleRef": {"name": "system:certificates.k8s.io:certificatesigningrequests:nodeclient"},
    }))
}

fn machine(cluster: &str, name: &str, link: Option<&str>) -> Value {
    json!({
        "apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "Machine",
        "metadata": {
            "namespace": "default", "name": name, "creationTimestamp": at(-50),
            "labels": {"cluster.x-k8s.io/cluster-name": cluster},
        },
        "spec": {"clusterName": cluster, "providerID": format!("test://{name}")},
        "status": {"nodeRef": link.map(|it| json!({"name": it}))},
    })
}

/// The codes that `doctor` finds, and all that it and `explain` print for the node.
fn account(dump: &Dump, node: &str) -> Result<(Value, String)> {
    let report = ends(dump.given_to(&["doctor", "-o=json"]), 1).json()?;
    let codes = report["findings"].as_array().unwrap().iter().map(|it| it["code"].clone());
    let text = [&["doctor"][..], &["explain", node]].map(|it| ends(dump.given_to(it), 1).stdout);
    Ok((codes.collect(), text.concat()))
}

#[test]
fn a_join_is_blamed_on_whoever_approves_joins_there() -> Result<()> {
    let mut dump = stock(-4);
    auto_approves(&mut dump).request("csr", Csr::client("a"), -9);
    let (codes, text) = account(&dump, "a")?;
    assert_eq!(codes, json!(["join-not-approved"]));
    assert!(text.contains("may be down") && !text.contains("no-host"), "{text}");
    Ok(())
}

#[test]
fn a_serving_request_is_said_to_lack_an_approver() -> Result<()> {
    let mut dump = stock(0);
    auto_approves(&mut dump).node("a", "192.0.2.1", 0);
    dump.request("csr", Csr::serving("a", &["a", "192.0.2.1"]), -9);
    let (codes, text) = account(&dump, "a")?;
    assert_eq!(codes, json!(["approver-not-running", "request-held", "no-serving-certificate"]));
    assert_says(&text, "`node-approver wait --approve a=a,192.0.2.1`");
    assert!(!ends(dump.given_to(&["doctor"]), 1).stdout.contains("serving.rules"));
    Ok(())
}

#[test]
fn the_machines_of_this_cluster_are_read_and_not_those_that_it_manages() -> Result<()> {
    let mut dump = stock(0);
    auto_approves(&mut dump).add(machine("own", "m", Some("cp")));
    dump.add(machine("tenant", "far", Some("far"))).add(machine("tenant", "late", None));
    ends(dump.given_to(&["doctor"]), 0);
    let (codes, text) = account(dump.add(machine("own", "a", None)), "a")?;
    assert_eq!(codes, json!(["machine-not-linked"]));
    assert_says(&text, "Machine default/a has no Node after 50m");
    Ok(())
}

#[test]
fn a_machine_that_has_lost_its_hostname_is_to_get_it_back_and_nothing_else() -> Result<()> {
    for (base, new) in
        [(stock(0), "localhost"), (Dump::healthy(), "localhost"), (Dump::healthy(), "dhcp-7")]
    {
        let mut dump = base;
        dump.node("a", "192.0.2.1", -60).record("a", "192.0.2.1", 20_000);
        dump.request("csr", Csr::serving(new, &[new, "192.0.2.1"]), -2);
        for node in ["a", new] {
            let text = account(&dump, node)?.1;
            assert_says(text.rsplit_once("Chain of").unwrap().1, "--hostname-override=a,");
            let harm = ["delete", "rules", "--approve", "install one"];
            assert!(!harm.iter().any(|it| text.contains(it)), "{text}");
        }
    }
    Ok(())
}

#[test]
fn no_node_is_to_be_deleted_for_localhost_or_from_the_control_plane() -> Result<()> {
    for (new, role) in [("localhost", "worker"), ("b", "control-plane")] {
        let mut dump = Dump::healthy();
        for (name, ready, heartbeat, created) in
            [("a", "Unknown", -90, -900), (new, "True", 0, -80)]
        {
            let ready =
                json!({"type": "Ready", "status": ready, "lastHeartbeatTime": at(heartbeat)});
            let labels = json!({format!("node-role.kubernetes.io/{role}"): ""});
            dump.add(Node::new(name).addresses(&["192.0.2.1"]).with(json!({
                "metadata": {"creationTimestamp": at(created), "labels": labels},
                "status": {"conditions": [ready], "nodeInfo": {"systemUUID": "4c4c4544-0001"}},
            })));
        }
        let text = account(dump.request("csr", Csr::serving(new, &["192.0.2.1"]), -2), "a")?.1;
        assert!(text.contains("--hostname-override=a,") && !text.contains("delete node"), "{text}");
    }
    Ok(())
}
