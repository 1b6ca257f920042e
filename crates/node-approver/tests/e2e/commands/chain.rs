//! Every command gives one account of a node, in the cluster's own words.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::dump::{Dump, at};
use super::recovery::keep_alive;
use super::*;

const DAY: i64 = 24 * 60;
/// No rule knows this error.
const ODD: &str = "flux capacitor 7 is out of phase";

fn condition(kind: &str, status: &str) -> Value {
    json!({"type": kind, "status": status, "reason": "Odd", "message": ODD})
}

fn warning(kind: &str, name: &str, reason: &str, message: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Event", "type": "Warning", "reason": reason, "message": message,
        "metadata": {"namespace": "default", "name": format!("{name}.{}", message.len())},
        "involvedObject": {"kind": kind, "name": name}, "lastTimestamp": at(-1),
    })
}

#[test]
fn on_a_cluster_all_commands_name_the_same_link_and_quote_the_same_words() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    let status = json!({"status": {"errorMessage": ODD}});
    cluster
        .apply(Machine::openshift("failed").addresses(&["failed"]).phase("Failed").with(status))?;
    cluster.apply(Node::new("bare"))?;
    cluster.create(warning("Node", "bare", "Odd", ODD))?;
    let mute = StandIn::new(&cluster, "mute", "127.0.0.2")?;
    let denied = StandIn::new(&cluster, "denied", "127.0.0.3")?;
    mute.register()?;
    denied.register()?;
    ["bare", "mute", "denied"].iter().try_for_each(|node| keep_alive(&cluster, node))?;
    let pressure = json!({"conditions": [condition("Ready", "False")]});
    cluster.patch_status(resource::NODES, "mute", pressure)?;
    let path = format!("{}/approval", resource::CSRS.path_of(&denied.request_serving()?.name));
    let denial = json!({"status": {"conditions": [condition("Denied", "True")]}});
    cluster.request("PATCH", &path, Some(&denial))?;

    let links = [
        ("failed", "machine"),
        ("bare", "addresses"),
        ("mute", "serving-request"),
        ("denied", "serving-approved"),
    ];
    let doctor = ends(cli(&cluster, &["doctor", "-o=json"]), 1).json()?;
    let nodes = ends(cli(&cluster, &["nodes", "-o=json"]), 1).json()?;
    let wait = cli(&cluster, &["wait", "--timeout=5s", "-o=json"]).args(links.map(|it| it.0));
    let wait = ends(wait, 1).json()?;
    let recover = cli(&cluster, &["recover", "--dry-run", "-o=json", "bare", "denied"]);
    let recover = ends(recover, 1).json()?;
    for (node, link) in links {
        let explain = ends(cli(&cluster, &["explain", node, "-o=json"]), 1).json()?;
        let lists = [
            &doctor["findings"],
            &explain["findings"],
            &wait["nodes"],
            &nodes["nodes"],
            &recover["nodes"],
        ];
        for (number, list) in lists.into_iter().enumerate() {
            let first = list.as_array().unwrap().iter().find(|it| it["node"] == node);
            // `nodes` and `recover` speak only of Nodes.
            let Some(first) = first.or((number < 3).then_some(list)) else { continue };
            assert!(first["link"] == link && first.to_string().contains(ODD), "{node}: {first:#}");
        }
        let glance = ends(cli(&cluster, &["doctor", node]), 1).stdout;
        let failed = glance.lines().find_map(|line| line.strip_prefix("  FAIL  "));
        assert_eq!(failed, Some(link), "{glance}");
    }
    Ok(())
}

#[test]
fn a_machine_that_never_asks_is_told_that_no_token_is_valid() -> Result<()> {
    let cluster = cluster().start()?;
    let hint =
        || Ok::<_, anyhow::Error>(ends(cli(&cluster, &["wait", "new", "--timeout=1s"]), 1).stdout);
    let token = |id: &str, expiry: &str| {
        json!({
            "apiVersion": "v1", "kind": "Secret", "type": "bootstrap.kubernetes.io/token",
            "metadata": {"namespace": "kube-system", "name": format!("bootstrap-token-{id}")},
            "data": {"expiration": STANDARD.encode(expiry), "token-secret": STANDARD.encode("0123456789abcdef")},
        })
    };
    cluster.kubectl(&["delete", "secrets", "--namespace=kube-system", "--all"])?;
    cluster.create(token("oldone", "2020-01-01T00:00:00Z"))?;
    let said = hint()?;
    assert_says(&said, "bootstrap-token-oldone, expired at 2020-01-01T00:00:00Z");
    assert!(!said.contains("0123456789abcdef"));
    cluster.create(token("newone", "2999-01-01T00:00:00Z"))?;
    assert!(!hint()?.contains("No bootstrap token"));
    Ok(())
}

#[test]
fn a_machine_that_reports_trouble_is_quoted_before_its_window_is_over() -> Result<()> {
    let mut dump = Dump::healthy();
    dump.machine("a", "192.0.2.1", -20, None);
    ends(dump.given_to(&["doctor"]), 0);
    dump.with(|it| it["status"] = json!({"conditions": [condition("InstanceExists", "False")]}));
    let report = ends(dump.given_to(&["doctor", "-o=json"]), 1).json()?;
    assert_says(&the_finding(&report, "machine-not-linked"), ODD);
    assert_eq!(report["findings"][0]["link"], "machine");
    Ok(())
}

#[test]
fn a_machine_under_a_new_name_is_known_by_its_system_uuid() -> Result<()> {
    let mut dump = Dump::healthy();
    for (name, ready, heartbeat, created) in
        [("old", "Unknown", -DAY, -9 * DAY), ("new", "True", 0, -DAY + 5)]
    {
        let ready = json!({"type": "Ready", "status": ready, "lastHeartbeatTime": at(heartbeat)});
        dump.add(Node::new(name).addresses(&["192.0.2.1"]).with(json!({
            "metadata": {"creationTimestamp": at(created)},
            "status": {"conditions": [ready], "nodeInfo": {"systemUUID": "4c4c4544-0001"}},
        })));
    }
    let report = ends(dump.given_to(&["doctor", "-o=json"]), 1).json()?;
    let remedy = the_finding(&report, "node-silent");
    assert_eq!(printed("kubectl delete node", &remedy), "kubectl delete node old");
    Ok(())
}

#[test]
fn a_virtual_kubelet_is_approved_once_its_identity_is_stated() -> Result<()> {
    let cluster = cluster().start()?;
    let approver = controller(&cluster)?.config("version: 1").start()?;
    cluster.apply(Node::new("virtual").addresses(&["127.0.0.9"]))?;
    let identity = || Identity::service_account("edge", "kubelet");
    let request =
        cluster.submit(Csr::serving("virtual", &["virtual", "127.0.0.9"]).by(identity()))?;
    let other = cluster.submit(Csr::serving("worker", &["worker"]).by(identity()))?;
    let reason = request.wait_reason("wrong-requester")?;
    approver
        .set_config(amended(json!({"version": 1}), reason.lines().nth(1).unwrap()).to_string())?;
    request.wait_issued()?;
    assert!(!other.wait_reason("wrong-requester")?.contains("requester: '") && other.is_pending()?);
    Ok(())
}

#[test]
fn two_machines_that_share_a_node_are_found() -> Result<()> {
    let rule =
        "{version: 1, serving: {rules: [{nodes: a, ipRanges: [192.0.2.0/24], ipsFrom: range}]}}";
    let mut by_requests = Dump::healthy();
    by_requests.node("a", "192.0.2.1", 0);
    let mut by_events = by_requests.clone();
    for (turn, address) in ["192.0.2.1", "192.0.2.2", "192.0.2.1", "192.0.2.2"].iter().enumerate() {
        by_requests.request(
            &format!("csr-{turn}"),
            Csr::serving("a", &[address]),
            turn as i64 * 15 - 45,
        );
    }
    for boot in ["1111", "22222"] {
        let mut event =
            warning("Node", "a", "Rebooted", &format!("Node a has been rebooted, boot id: {boot}"));
        event["firstTimestamp"] = json!(at(-30));
        by_events.add(event);
    }
    for (dump, sign) in
        [(by_requests, "192.0.2.1, 192.0.2.2, 192.0.2.1"), (by_events, "1111 and 22222")]
    {
        let report = ends(dump.given_to(&["doctor", "-o=json"]).config(rule), 1).json()?;
        let finding = the_finding(&report, "node-shared");
        assert!(finding.contains(sign) && finding.contains("Rename one"), "{finding}");
    }
    Ok(())
}

#[test]
fn explain_fails_on_a_renewal_that_nobody_approves() -> Result<()> {
    let mut dump = Dump::healthy();
    dump.request("csr", Csr::client("worker-1").by(Identity::node("worker-1")), -9);
    for command in [&["doctor"][..], &["explain"], &["explain", "csr"], &["explain", "worker-1"]] {
        assert_says(&ends(dump.given_to(command), 1).stdout, "renewal-not-approved");
    }
    Ok(())
}

#[test]
fn a_request_without_a_proof_is_suspect_where_nodes_have_one() -> Result<()> {
    let mut dump = Dump::healthy();
    dump.node("a", "192.0.2.1", -3 * DAY).record("a", "192.0.2.1", -2 * DAY);
    dump.request("csr", Csr::client("a"), -2);
    for command in ["doctor", "explain", "recover"] {
        let said = |config: &str| ends(dump.given_to(&[command]).config(config), 1).stdout;
        assert_says(&said("{version: 1, recovery: {withProof: true}}"), "suspect an impostor");
        assert!(!said("version: 1").contains("suspect"));
    }
    Ok(())
}
