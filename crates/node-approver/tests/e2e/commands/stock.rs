//! Clusters that do not run node-approver, and advice that would do harm.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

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
fn without_our_approver_its_codes_and_inventories_are_not_spoken_of_and_no_step_is_repeated() {
    let mut dump = stock(0);
    dump.node("a", "192.0.2.1", 0).request("csr", Csr::serving("a", &["192.0.2.1"]), -9);
    let doctor = |dump: &Dump| ends(dump.given_to(&["doctor"]), 1).stdout;
    let times = |text: String| {
        ["[no-witness]", "openshift.io", "approves no serving"].map(|it| text.matches(it).count())
    };
    assert_eq!(times(doctor(&dump)), [0, 0, 1]);
    assert_eq!(times(doctor(dump.lease(NAMESPACE, "node-approver", 0))), [1, 1, 0]);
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
        let report = ends(dump.given_to(&["explain", "csr", "-o=json"]), 1).json()?;
        let reasons = report["requests"][0]["reasons"].as_array().unwrap();
        assert!(!reasons.is_empty());
        reasons.iter().for_each(|it| assert_says(&it["remedy"].to_string(), "-override=a,"));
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

#[test]
fn a_silent_k3s_node_is_not_told_to_bootstrap() -> Result<()> {
    let mut dump = stock(0);
    let silent = json!({"type": "Ready", "status": "Unknown", "lastHeartbeatTime": at(-90)});
    let status = json!({"conditions": [silent], "nodeInfo": {"kubeletVersion": "v1.31.4+k3s1"}});
    let text = account(dump.add(Node::new("a").with(json!({"status": status}))), "a")?.1;
    assert!(text.contains("restart its k3s") && !text.contains("bootstrap-kubeconfig"), "{text}");
    Ok(())
}

#[test]
fn a_machine_that_waits_is_shown_the_request_that_has_no_host() -> Result<()> {
    let mut dump = stock(0);
    dump.machine("a", "192.0.2.1", -40, None).request("csr", Csr::client("dhcp-7"), -5);
    let text = ends(dump.given_to(&["explain", "a"]), 1).stdout;
    assert!(
        text.contains("dhcp-7 asks without a host") && text.contains("?     reaches-api"),
        "{text}"
    );
    assert_says(&ends(dump.given_to(&["nodes"]), 1).stdout, "a, dhcp-7: no Node");
    Ok(())
}

#[test]
fn hosts_that_are_replaced_before_they_are_late_are_found() -> Result<()> {
    let event = |claim: &str, reason: &str| {
        json!({
            "apiVersion": "v1", "kind": "Event", "type": "Normal", "reason": reason, "message": "",
            "metadata": {"namespace": "default", "name": format!("{claim}.{reason}")},
            "involvedObject": {"kind": "NodeClaim", "name": claim},
        })
    };
    let mut dump = stock(0);
    let waits = json!({"type": "Registered", "status": "Unknown", "message": "no such Node"});
    dump.add(json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim",
        "metadata": {"name": "a", "creationTimestamp": at(-2)},
        "status": {"providerID": "test://a", "conditions": [waits]},
    }));
    for claim in ["a", "gone-1", "gone-2", "scaled-down"] {
        dump.add(event(claim, "Launched"));
    }
    dump.add(event("scaled-down", "Registered"));
    assert_says(&ends(dump.given_to(&["doctor"]), 0).stdout, "no such Node");
    let text = account(dump.add(event("gone-3", "Launched")), "a")?.1;
    assert_says(&text, "3 hosts have just come and gone");
    Ok(())
}

#[test]
fn nodes_shows_a_request_that_waits_beside_a_good_certificate() {
    let mut dump = stock(0);
    dump.member("a", "192.0.2.1", 20_000).node_listing("a", &["192.0.2.1", "198.51.100.1"], 0);
    dump.request("csr", Csr::serving("a", &["192.0.2.1", "198.51.100.1"]), -9);
    assert_says(&ends(dump.given_to(&["nodes"]), 1).stdout, "nobody has approved its request");
}

#[test]
fn a_machine_that_reports_nothing_is_not_said_to_be_down() -> Result<()> {
    let mut dump = stock(0);
    dump.machine("m", "192.0.2.1", -90, None).with(|it| it["status"] = json!({}));
    let (codes, text) = account(&dump, "m")?;
    assert_eq!(codes, json!(["machine-not-linked"]));
    assert!(text.contains("?     machine") && text.contains("FAIL  node"), "{text}");
    assert_says(&text, "If its machine runs");
    Ok(())
}

#[test]
fn a_node_that_the_cloud_has_deleted_is_named_and_quoted() -> Result<()> {
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "type": "Normal", "reason": "DeletingNode",
        "message": "no such instance", "metadata": {"namespace": "default", "name": "a.1"},
        "involvedObject": {"kind": "Node", "name": "a"}, "lastTimestamp": at(-9),
    });
    let cluster = cluster().start()?;
    cluster.create(event.clone())?;
    let mut dump = stock(0);
    // Every scale-down looks like this, so it is a finding only for a node that is named.
    assert_says(&ends(dump.add(event).given_to(&["doctor"]), 0).stdout, "Deleted   a,");
    assert_says(&cli(&cluster, &["doctor"]).output()?.stdout, "Deleted   a,");
    for command in [
        dump.given_to(&["explain", "node/a"]),
        cli(&cluster, &["doctor", "a"]),
        cli(&cluster, &["wait", "a", "--timeout=1s"]),
    ] {
        let text = ends(command, 1).stdout;
        assert!(text.contains("no such instance") && text.contains("did not find it"), "{text}");
        assert!(!text.contains("bootstrap token"), "{text}");
    }
    Ok(())
}

#[test]
fn a_first_node_that_never_registers_is_found_if_the_leases_show_that_there_is_no_node()
-> Result<()> {
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(rcgen::DnType::CommonName, "system:node:a");
    params.not_before = std::time::SystemTime::from(at(-30)).into();
    let pem = params.self_signed(&rcgen::KeyPair::generate()?)?.pem();
    let approved = json!({"type": "Approved", "status": "True", "lastUpdateTime": at(-25)});
    let status = json!({"conditions": [approved], "certificate": STANDARD.encode(pem)});
    let mut dump = Dump::default();
    dump.request("csr", Csr::client("a").with(json!({"status": status})), -25);
    ends(dump.given_to(&["doctor", "a"]), 0);
    let (codes, text) = account(dump.lease("kube-system", "kube-controller-manager", 0), "a")?;
    assert_eq!(codes, json!(["node-missing"]));
    assert_says(&text, "--client-ca-file");
    ends(dump.lease("kube-node-lease", "a", 0).given_to(&["doctor", "a"]), 0);
    Ok(())
}

#[test]
fn a_silent_node_may_be_gone_for_good_unless_something_speaks_against_that() -> Result<()> {
    let silent = |minutes| stock(0).node("a", "192.0.2.1", minutes).clone();
    let text = account(&silent(-90), "a")?.1;
    assert_says(&text, "Only if the machine is gone for good, run `kubectl delete node a`");
    for dump in [
        &silent(-10),
        silent(-90).node("b", "192.0.2.2", -91),
        silent(-90).machine("a", "192.0.2.1", -900, Some("a")),
        silent(-90).request("csr", Csr::client("a"), -1),
    ] {
        let text = account(dump, "a")?.1;
        assert!(!text.contains("delete node"), "{text}");
    }
    Ok(())
}
