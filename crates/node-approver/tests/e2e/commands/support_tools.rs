//! Dumps as support tools write them. What they hide or leave out is unknown, and no fault.

use std::fs;

use super::dump::{Dump, at};
use super::*;

const YEAR: i64 = 365 * 24 * 60;

/// A Ready Node without its kind, whose last status is so many seconds old.
fn node(name: &str, address: &str, age: i64) -> Value {
    let heartbeat = at(0) - jiff::SignedDuration::from_secs(age);
    json!({
        "metadata": {"name": name, "uid": name, "creationTimestamp": at(-YEAR)},
        "status": {
            "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}],
            "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": heartbeat}],
        },
    })
}

fn doctor(files: &[(&str, String)], status: i32) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, text)?;
    }
    ends(binary().args(["doctor", "-o=json", "--from"]).arg(folder.path()), status).json()
}

#[test]
fn a_troubleshoot_bundle_is_read_with_its_addresses_unknown() -> Result<()> {
    let nodes = ["a", "b", "c"].map(|name| node(name, "***HIDDEN***", 5));
    let metadata = json!({"namespace": "app", "name": "x", "creationTimestamp": at(2 * YEAR)});
    let newer = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let others = json!({"items": [{"metadata": metadata}]}).to_string();
    let typed = json!({"apiVersion": "v1", "kind": "NodeList", "items": nodes});
    for nodes in [json!(nodes), json!({"metadata": {}, "items": nodes}), typed] {
        let report = doctor(
            &[
                ("bundle/cluster-resources/nodes.json", nodes.to_string()),
                ("bundle/cluster-resources/configmaps/app.json", json!([newer]).to_string()),
                ("bundle/cluster-resources/pods/app.json", others.clone()),
                ("bundle/cluster-resources/leases/app.json", others.clone()),
                (
                    "bundle/cluster-resources/custom-resources/x/app.yaml",
                    "- ip: ***HIDDEN***\n".into(),
                ),
            ],
            0,
        )?;
        assert_eq!((&report["nodes"], &report["findings"]), (&json!(3), &json!([])));
        assert_eq!(report["time"], "2027-01-15T07:59:55Z");
        assert_says(&report["unchecked"].to_string(), "the addresses on 3 nodes");
    }
    Ok(())
}

#[test]
fn an_insights_archive_is_read_with_its_requests() -> Result<()> {
    let request = json!({
        "TypeMeta": {}, "ObjectMeta": {"name": "csr-b", "creationTimestamp": at(-9)},
        "Spec": {"Username": "system:node:b", "Usages": ["digital signature", "server auth"]},
        "Status": {"Conditions": null, "Cert": null},
    });
    let mut files = vec![
        ("config/node/a.json", node("a", "xxx.x.x.x", 5).to_string()),
        ("config/node/b.json", node("b", "xxx.x.x.x", 5).to_string()),
        ("config/clusteroperator/dns.json", json!({"metadata": {"name": "dns"}}).to_string()),
    ];
    assert_eq!(doctor(&files, 0)?["nodes"], 2);
    files.push(("config/certificatesigningrequests/csr-b.json", request.to_string()));
    let report = doctor(&files, 1)?;
    assert_eq!(report["findings"][0]["link"], "serving-approved");
    assert_says(&the_finding(&report, "request-redacted"), "csr-b");
    Ok(())
}

#[test]
fn a_status_as_old_as_the_kubelets_jitter_allows_is_no_finding() -> Result<()> {
    let nodes = [node("slow", "192.0.2.1", 440), node("quick", "192.0.2.2", 0)];
    let list = json!({"apiVersion": "v1", "kind": "NodeList", "items": nodes});
    assert_eq!(doctor(&[("all.json", list.to_string())], 0)?["time"], json!(at(0)));
    Ok(())
}

#[test]
fn without_nodes_it_is_unknown_what_a_node_lists() -> Result<()> {
    let mut dump = Dump::default();
    dump.request("csr", Csr::serving("a", &["192.0.2.1"]), 0);
    let rule = "{version: 1, serving: {rules: [{nodes: a, ipRanges: [192.0.2.0/24]}]}}";
    for command in ["explain", "doctor"] {
        let text = ends(dump.given_to(&[command]).config(rule), 1).stdout;
        assert!(text.contains("source-unknown") && !text.contains("lists it"), "{text}");
    }
    Ok(())
}
