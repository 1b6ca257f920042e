//! Clusters as their operators have reported them. Every command must give the same account.

use super::dump::{Dump, at};
use super::*;

const DAY: i64 = 24 * 60;

type Change = fn(&mut Dump) -> &mut Dump;

fn dead(dump: &mut Dump) -> &mut Dump {
    dump.node("a", "192.0.2.1", -3 * DAY).record("a", "192.0.2.1", -2 * DAY)
}

fn departing(dump: &mut Dump) -> &mut Dump {
    let machine = dead(dump).machine("a", "192.0.2.1", -9 * DAY, Some("a"));
    machine.with(|it| it["metadata"]["deletionTimestamp"] = json!(at(-1)))
}

fn alive(dump: &mut Dump, expiry: i64) -> &mut Dump {
    dump.member("a", "192.0.2.1", expiry)
}

fn without_certificates(dump: &mut Dump) -> &mut Dump {
    dump.node("a", "192.0.2.1", 0).machine("a", "192.0.2.1", -DAY, Some("a"))
}

fn serving() -> Csr {
    Csr::serving("a", &["a", "192.0.2.1"])
}

fn approved(csr: Csr, minutes: i64) -> Csr {
    let condition = json!({"type": "Approved", "status": "True", "lastUpdateTime": at(minutes)});
    csr.with(json!({"status": {"conditions": [condition]}}))
}

/// What has happened to node `a`, the code for it, and words from its message or remedy.
#[rustfmt::skip]
const BROKEN: [(Change, &str, &str); 11] = [
    (departing, "node-not-ready", "is being deleted"),
    (|d| dead(d).request("csr", Csr::client("a"), -2), "node-locked-out", "recover a"),
    (|d| dead(d).request("csr", approved(Csr::client("a"), -2), -2), "approved-not-issued", "signer"),
    (|d| dead(d).request("csr", Csr::client("localhost").by(Identity::node("a")), -2), "client-certificate-expired", "--hostname-override"),
    (|d| dead(d).request("csr", Csr::client("a").by(Identity::new("ops", &[])), -2), "client-certificate-expired", "client.requesters"),
    (|d| alive(d, 9 * DAY).request("csr", Csr::client("a").by(Identity::node("a")), -9), "renewal-not-approved", "csrapproving"),
    (|d| alive(d, -60), "certificate-expiring", "and restart it"),
    (|d| alive(d, 31 * DAY), "certificate-not-yet-valid", "clock"),
    (|d| alive(d, 9 * DAY).node("a", "192.0.2.8", 0).request("csr", Csr::serving("a", &["192.0.2.8"]), -2), "certificate-lacks-address", "192.0.2.8/32"),
    (|d| without_certificates(d).request("csr", serving().by(Identity::new("role", &[])), -2), "no-serving-certificate", "as system:node:a"),
    (|d| without_certificates(d).request("csr", approved(serving(), -35), -35), "no-serving-certificate", "signer"),
];

#[test]
fn no_command_calls_a_broken_node_well() -> Result<()> {
    let mut wrong = Vec::new();
    for (row, (change, code, words)) in BROKEN.into_iter().enumerate() {
        let mut dump = Dump::healthy();
        change(&mut dump);
        for (command, list) in [("doctor", "/findings"), ("nodes", "/nodes/0/findings")] {
            let output = dump.given_to(&[command, "a", "-o=json"]).output()?;
            let is_it = |it: &Value| {
                it["code"] == code && it["node"] == "a" && it.to_string().contains(words)
            };
            let is_named =
                output.json()?.pointer(list).unwrap().as_array().unwrap().iter().any(is_it);
            wrong.extend((!is_named || output.code != Some(1)).then_some((row, command)));
        }
        let is_dead = row < 5;
        for command in
            [["explain", "node/a"], ["recover", "a"]].iter().take(1 + usize::from(is_dead))
        {
            let output = dump.given_to(command).output()?;
            let is_untrue =
                code == "approved-not-issued" && output.stdout.contains("has not asked");
            wrong.extend((is_untrue || output.code != Some(1)).then_some((row, command[0])));
        }
    }
    assert_eq!(wrong, []);
    Ok(())
}

#[test]
fn a_wrong_clock_is_named_and_kills_nobody() -> Result<()> {
    let mut dump = Dump::healthy();
    dump.node("fast", "192.0.2.3", 8 * 60).record("fast", "192.0.2.3", 9 * DAY);
    let report = ends(dump.given_to(&["doctor", "-o=json"]), 1).json()?;
    assert_eq!(report["time"], json!(at(0)));
    assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{report:#}");
    assert_says(&the_finding(&report, "node-clock-ahead"), "8h ahead");

    dump.node_that_is("Unknown", "fast", &["192.0.2.3"], 8 * 60);
    assert_eq!(dump.given_to(&["doctor", "-o=json"]).output()?.json()?["time"], json!(at(0)));

    let mut dump = Dump::healthy();
    dump.node_that_is("True", "slow", &["192.0.2.1"], -8 * 60).node("a", "192.0.2.1", 0);
    let report = ends(dump.request("csr", serving(), -1).given_to(&["doctor"]), 1).stdout;
    assert!(
        report.contains("clock may just be behind") && !report.contains("delete node"),
        "{report}"
    );
    Ok(())
}

#[test]
fn a_renamed_machine_is_through_in_one_round() -> Result<()> {
    let mut dump = Dump::healthy();
    dump.node("a", "192.0.2.1", 0).request("csr", serving(), -1);
    let after = dump.given_to(&["explain", "csr"]);
    dump.node("old", "192.0.2.1", -60).record("old", "192.0.2.1", 9 * DAY);
    let remedy =
        the_finding(&ends(dump.given_to(&["doctor", "a", "-o=json"]), 1).json()?, "request-held");
    let step = remedy.split_once("`kubectl delete node old`").unwrap().1;
    ends(after.config(amended(json!({"version": 1}), step).to_string()), 0);
    Ok(())
}

#[test]
fn a_default_hostname_is_not_to_be_declared_while_a_machine_waits() -> Result<()> {
    let mut dump = Dump::healthy();
    dump.machine("a", "192.0.2.1", -30, None).request("csr", Csr::client("fedora"), -1);
    let report = ends(dump.given_to(&["doctor", "-o=json"]), 1).json()?;
    let remedy = findings(&report, "request-held")[0]["remedy"].as_str().unwrap();
    assert_says(remedy.split("declare it").next().unwrap(), "--hostname-override=a");
    Ok(())
}

#[test]
fn a_k3s_node_has_no_renewal_to_wait_for() {
    let node = Node::new("a").addresses(&["a", "192.0.2.1"]).provider_id("k3s://a");
    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": at(0)});
    let mut dump = Dump::healthy();
    dump.add(node.with(json!({"status": {"conditions": [ready]}})));
    ends(dump.given_to(&["doctor"]), 0);
    assert_says(&ends(dump.given_to(&["nodes"]), 0).stdout, "not requested");
}

fn failed(machine: &mut Value) {
    machine["status"]["phase"] = json!("Failed");
}

/// The finding's code, how its remedy begins, and whether it is about node `a`.
#[rustfmt::skip]
const MISLEADING: [(Change, &str, &str, bool); 8] = [
    // The Machine of a live node, which only its name or provider ID shows.
    (|d| d.node("a", "192.0.2.1", 0).machine("a", "192.0.2.1", -DAY, None).with(|it| it["status"] = json!({})), "machine-not-linked", "Links are", true),
    (|d| {
        d.machine("m", "192.0.2.1", -DAY, None).with(|it| it["spec"]["providerID"] = json!("cloud://1"));
        d.add(Node::new("a").provider_id("cloud://1"))
    }, "machine-not-linked", "Links are", true),
    (|d| dead(d).machine("a", "192.0.2.1", -9, None).request("csr", Csr::client("a"), -1), "node-locked-out", "Machine openshift-machine-api/a is newer", true),
    (|d| d.request("csr", serving(), -3), "node-missing", "A kubelet creates its Node only", true),
    (|d| dead(d).machine("a", "192.0.2.1", -9 * DAY, Some("a")).with(failed), "client-certificate-expired", "Its status", true),
    (departing, "node-not-ready", "Its controller", true),
    (|d| alive(d, 9 * DAY).machine("a", "192.0.2.1", -DAY, None).with(|it| { failed(it); it["metadata"]["name"] = json!("old") }), "machine-failed", "Its status", false),
    (|d| d.node("a", "192.0.2.1", -60).record("a", "192.0.2.1", 9 * DAY).ca_from(-65, 999 * DAY), "node-silent", "The cluster's CA", true),
];

#[test]
fn a_remedy_begins_with_what_the_other_objects_show() -> Result<()> {
    let mut wrong = Vec::new();
    for (row, (change, code, start, is_of_a)) in MISLEADING.into_iter().enumerate() {
        let report =
            change(&mut Dump::healthy()).given_to(&["doctor", "-o=json"]).output()?.json()?;
        let is_right = |it: &&Value| {
            it["remedy"].as_str().unwrap().starts_with(start) && (it["node"] == "a") == is_of_a
        };
        wrong.extend((!findings(&report, code).iter().any(is_right)).then_some(row));
    }
    assert_eq!(wrong, [0; 0]);
    Ok(())
}

#[test]
fn a_replaced_machine_is_through_in_one_round() -> Result<()> {
    for created in [-9, -DAY] {
        let mut after = Dump::healthy();
        after.machine("a", "192.0.2.1", created, None).request("csr", Csr::client("a"), -1);
        let mut before = after.clone();
        departing(&mut before).with(|it| it["metadata"]["name"] = json!("old"));
        let report = ends(before.given_to(&["doctor", "-o=json"]), 1).json()?;
        let remedy = the_finding(&report, "node-locked-out");
        assert_eq!(printed("kubectl delete node", &remedy), "kubectl delete node a");
        snippets(&remedy)
            .filter(|it| it.starts_with("kubectl annotate"))
            .for_each(|it| after.annotate(it));
        ends(after.given_to(&["explain", "csr"]), 0);
        assert_says(
            &ends(before.given_to(&["recover"]), 1).stdout,
            "is newer than its last heartbeat",
        );
    }
    Ok(())
}

#[test]
fn a_gardener_machine_that_never_joins_is_found() -> Result<()> {
    let mut dump = Dump::healthy();
    dump.add(json!({
        "apiVersion": "machine.sapcloud.io/v1alpha1", "kind": "Machine",
        "metadata": {"namespace": "shoot", "name": "m", "labels": {"node": "a"}, "creationTimestamp": at(-DAY)},
        "status": {"currentStatus": {"phase": "Pending"}},
    }));
    let doctor = dump
        .given_to(&["doctor", "-o=json"])
        .config("{version: 1, machines: [{api: machine.sapcloud.io}]}");
    assert_says(
        &the_finding(&ends(doctor, 1).json()?, "machine-not-linked"),
        "has no Node after 1d",
    );
    Ok(())
}
