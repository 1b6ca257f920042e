//! `nodes`, `config diff`, `doctor`'s flags and `recover`, on dumps.

use super::dump::Dump;
use super::*;
use crate::documented::{blocks, page};

const DAY: i64 = 24 * 60;

/// `worker-2` has gained an address that its Machine lacks, and `edge-1` was off for too long.
fn fleet() -> Dump {
    let mut dump = Dump::healthy();
    dump.member("worker-2", "192.0.2.12", 9 * DAY);
    dump.node_listing("worker-2", &["192.0.2.12", "198.51.100.12"], 0);
    dump.node("edge-1", "192.0.2.31", -3 * DAY).record("edge-1", "192.0.2.31", -DAY);
    dump
}

fn column(report: &Value, list: &str, key: &str) -> Value {
    report[list].as_array().unwrap().iter().map(|each| each[key].clone()).collect()
}

#[test]
fn nodes_tells_who_will_be_stuck_at_the_next_renewal() -> Result<()> {
    let dump = fleet();
    let report = ends(dump.given_to(&["nodes", "-o=json"]), 1).json()?;
    assert_eq!(column(&report, "nodes", "node"), json!(["edge-1", "worker-1", "worker-2"]));
    assert_eq!(column(&report, "nodes", "renewal"), json!(["approve", "approve", "hold"]));
    assert_eq!(column(&report, "nodes", "serving"), json!([null, null, null]));
    assert_eq!(report["nodes"][0]["findings"][0]["code"], "client-certificate-expired");
    assert_eq!(report["nodes"][2]["reasons"][0]["name"], "198.51.100.12");
    ends(dump.given_to(&["nodes", "node/Worker-1"]), 0);
    let host = json!({"name": "worker-1", "keys": [format!("tpm-ek:sha256:{}", "ab".repeat(32))]});
    let enrolled = json!({"version": 1, "hosts": [host]}).to_string();
    let report = ends(dump.given_to(&["nodes", "-o=json"]).config(enrolled), 1).json()?;
    // No agent has shown that it has that key.
    assert_eq!(column(&report, "nodes", "proof"), json!(["", "", ""]));
    assert_fails(dump.given_to(&["nodes", "typo"]), "there is no Node typo");

    let shown = ends(dump.given_to(&["nodes"]).env("COLUMNS", "100"), 1).stdout;
    insta::assert_snapshot!("nodes", shown);
    let readme = blocks(&page("../README.md"), "console");
    let example =
        readme.iter().find_map(|it| it.strip_prefix("$ node-approver nodes --from cluster.yaml\n"));
    assert!(example.is_some_and(|example| shown.starts_with(example)), "{shown}");
    Ok(())
}

#[test]
fn doctor_takes_nodes_a_severity_and_codes_to_ignore() -> Result<()> {
    let dump = fleet();
    let codes = |args: &str, status| {
        let args = Vec::from_iter(["doctor", "-o=json"].into_iter().chain(args.split(' ')));
        column(&ends(dump.given_to(&args), status).json().unwrap(), "findings", "code")
    };
    assert_eq!(codes("worker-1", 0), json!([]));
    assert_eq!(codes("worker-2", 1), json!(["renewal-would-wait"]));
    assert_eq!(codes("worker-2 --fail-on error", 0), json!(["renewal-would-wait"]));
    assert_eq!(codes("worker-2 --ignore name-not-on-host", 0), json!([]));
    assert_eq!(
        codes("--fail-on=error --ignore certificate-expiring,renewal-would-wait", 1),
        json!(["client-certificate-expired"])
    );
    let text =
        ends(dump.given_to(&["doctor", "worker-2", "--ignore=renewal-would-wait"]), 0).stdout;
    assert_says(&text, "No findings (1 ignored)");
    assert_eq!(codes("typo", 1), json!(["node-missing"]));
    let misspelt = ends(dump.given_to(&["doctor", "--ignore=node-silnt"]), 2).stderr;
    assert_says(&misspelt, "did you mean node-silent?");
    Ok(())
}

#[test]
fn config_diff_names_who_gains_and_fails_for_who_loses() -> Result<()> {
    const RULE: &str = "version: 1\nserving: {rules: [{nodes: '.*', ipRanges: [198.51.100.0/24]}]}";
    let (mut dump, file) = (fleet(), tempfile::NamedTempFile::new()?);
    dump.request("csr-vlan", Csr::serving("worker-2", &["198.51.100.12"]), 0);
    dump.add(Machine::cluster_api("fleet", "prod", "new").addresses(&["new"]));
    dump.node_listing("new", &[], 0);
    let diff = |old: &str, new: &str| {
        std::fs::write(&file, new).unwrap();
        dump.given_to(&["config", "diff", file.path().to_str().unwrap()]).config(old)
    };
    let gain = ends(diff("version: 1", RULE).arg("-o=json"), 0).json()?;
    assert_eq!(column(&gain, "changes", "request"), json!(["", "csr-vlan"]));
    assert_eq!(column(&gain, "changes", "after"), json!(["approve", "approve"]));

    let loss = ends(diff(RULE, "version: 1"), 1).stdout;
    assert_says(&loss, "worker-2, next renewal: approve -> hold");
    assert_says(&loss, "2 verdicts would change, and 2 approvals be lost.");
    assert_says(&ends(diff(RULE, RULE), 0).stdout, "No verdict would change.");

    // The dump is a stream, so both files' inventories must come from one reading.
    let other = "version: 1\nmachines: [{api: cluster.x-k8s.io}]\nhistory: {enabled: false}";
    let swap = ends(diff("version: 1", other).arg("-o=json"), 1).json()?;
    assert_eq!(column(&swap, "changes", "node"), json!(["edge-1", "worker-1", "new"]));
    assert_says(&ends(diff(RULE, "version: 1\nservng: {}"), 2).stderr, "serving");
    Ok(())
}

#[test]
fn all_evidence_in_a_dump_counts() -> Result<()> {
    let mut dump = Dump::healthy();
    let condition =
        |kind| json!({"type": kind, "status": "True", "reason": "Why", "message": "so\nsaid"});
    let failed = json!({"status": {"conditions": [condition("Approved"), condition("Failed")]}});
    let denied = json!({"status": {"conditions": [condition("Denied")]}});
    dump.request("csr-redacted", Csr::serving("redacted", &["redacted"]).pem("REDACTED"), -9);
    dump.request("csr-failed", Csr::serving("failed", &["failed"]).with(failed), -9);
    dump.request("csr-denied", Csr::client("denied").with(denied.clone()), -9);
    dump.request("csr-impostor", Csr::client("worker-1").with(denied), -9);
    dump.add(Machine::openshift("broken").addresses(&["broken"]).phase("Failed"));
    let unready =
        json!({"type": "Ready", "status": "False", "lastHeartbeatTime": "2027-01-15T08:00:00Z"});
    let node = Node::new("unready").addresses(&["192.0.2.5"]);
    dump.add(node.with(json!({"status": {"conditions": [unready]}})));
    let report =
        ends(dump.given_to(&["doctor", "-o=json", "--at=2027-01-15T08:00:00Z"]), 1).json()?;
    for (code, node) in [
        ("request-redacted", "redacted"),
        ("request-failed", "failed"),
        ("request-denied", "denied"),
        ("machine-failed", "broken"),
        ("node-not-ready", "unready"),
    ] {
        assert_eq!(Vec::from_iter(findings(&report, code).iter().map(|it| &it["node"])), [node]);
        let explained = ends(dump.given_to(&["explain", &format!("node/{node}")]), 1).stdout;
        assert_says(&explained, code);
    }
    assert_says(&the_finding(&report, "request-failed"), r#"(Why: "so\nsaid")"#);
    Ok(())
}

#[test]
fn recover_shows_on_a_dump_what_it_would_ask() -> Result<()> {
    let text = ends(fleet().given_to(&["recover"]), 1).stdout;
    assert_says(&text, "edge-1: locked out");
    assert_says(&text, "--bootstrap-kubeconfig");
    assert_eq!(ends(Dump::healthy().given_to(&["recover"]), 0).stdout, "No node is locked out.\n");

    let mut dump = Dump::default();
    dump.node("a", "192.0.2.1", -DAY).request("csr-a", Csr::client("a"), 0);
    let report = ends(dump.given_to(&["recover", "-o=json"]), 1).json()?;
    assert_eq!(report["nodes"][0]["namesToConfirm"].as_array().unwrap().len(), 2, "{report:#}");
    Ok(())
}
