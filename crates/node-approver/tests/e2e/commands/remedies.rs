//! Each remedy that is a piece of configuration, applied as printed, releases its request at once.

use std::fs;
use std::path::Path;

use regex::Regex;

use super::dump::Dump;
use super::*;

const HOURS: i64 = 60;

/// When a Machine was created that is older than its Node.
const OLD: i64 = -10_000 * HOURS;

type Objects = fn(&mut Dump) -> &mut Dump;
/// The reason, how the remedy's snippet begins, the cluster, the request and the configuration.
type Row = (&'static str, &'static str, Objects, Csr, Value);

fn listed(dump: &mut Dump) -> &mut Dump {
    dump.node("a", "192.0.2.1", 0)
}

/// A Machine that reports no addresses.
fn bare<'d>(dump: &'d mut Dump, created: i64, link: Option<&str>) -> &'d mut Dump {
    dump.machine("a", "192.0.2.1", created, link).with(|it| it["status"]["addresses"] = json!([]))
}

/// The last certificate had its names by a rule.
fn once_by_rule(dump: &mut Dump) -> &mut Dump {
    listed(dump).record("a", "192.0.2.1", HOURS).with(|record| {
        *record = serde_json::from_str(&record.to_string().replace("machine", "rule")).unwrap();
    })
}

#[rustfmt::skip]
fn serving_rows() -> Vec<Row> {
    let own = || Csr::serving("a", &["a", "192.0.2.1"]);
    let address = || Csr::serving("a", &["192.0.2.1"]);
    let many = || Csr::serving("a", &["a", "a.corp.example", "a.lan", "192.0.2.1", "2001:db8::1"]);
    let short = json!({"nodes": "a", "dnsNames": ["{node}"], "maxDnsNames": 1, "ipRanges": ["10.0.0.0/8"]});
    let long = Csr::serving("worker-1", &["worker-1"]).expiration_seconds(40_000_000);
    let services = || json!({"serving": {"serviceRanges": ["192.0.0.0/16"]}});
    let (rule, shared) = ("{nodes: ", "serving: {sharedAddresses");
    vec![
        ("no-witness", rule, listed, own(), json!({})),
        ("no-witness", rule, listed, many(), json!({})),
        ("no-witness", rule, listed, many(), json!({"serving": {"rules": [short]}})),
        ("name-not-allowed", rule, listed, many(), json!({"serving": {"unmatched": "refuse"}})),
        ("name-not-on-host", rule, |d| listed(d).machine("a", "192.0.2.9", -99, Some("a")), own(), json!({})),
        ("near-match", "domains: [corp.example, lan]", listed, many(), json!({"hosts": [{"name": "a"}]})),
        ("name-not-on-host", "", listed, own(), json!({"hosts": [{"name": "a", "addresses": ["192.0.2.9"]}]})),
        ("host-has-no-addresses", rule, |d| bare(listed(d), OLD, Some("a")), own(), json!({})),
        ("history-expired", rule, |d| listed(d).record("a", "192.0.2.1", -12_000 * HOURS), own(), json!({})),
        ("grant-ended", rule, once_by_rule, own(), json!({})),
        ("name-contested", shared, |d| listed(d).node("b", "192.0.2.1", 0), address(), json!({})),
        ("name-taken", shared, |d| listed(d).machine("b", "192.0.2.1", -99, None), address(), json!({})),
        ("no-witness", shared, |d| listed(d).node("b", "192.0.2.1", 0), many(), json!({})),
        ("protected-name", "serving: {nodeRanges", listed, own(), services()),
        ("protected-name", "serving: {nodeRanges", listed, many(), services()),
        ("near-match", "domains: ", |d| listed(d).machine("a.lan", "192.0.2.1", OLD, Some("a")), own(), json!({})),
        ("near-match", "domains: ", |d| listed(d).machine("a.lan", "192.0.2.1", -99, None), own(), json!({})),
        ("near-match", "domains: ", |d| listed(d).machine("a.lan", "192.0.2.9", -99, None), many(), json!({})),
        ("near-match", "client: {matchMachineName", |d| bare(listed(d), -99, None), own(), json!({})),
        ("lifetime-too-long", "maxLifetime: ", |d| d, long, json!({})),
    ]
}

#[rustfmt::skip]
fn joining_rows() -> Vec<Row> {
    let (join, annotate) = (|| Csr::client("a"), "kubectl annotate");
    let installer = join().by(Identity::service_account("ops", "installer"));
    vec![
        ("no-host", "hosts: ", |d| d, join(), json!({})),
        ("join-window-closed", "joinUntil: ", |d| d, join(), json!({"hosts": [{"name": "a"}]})),
        ("join-window-closed", annotate, |d| d.machine("a", "192.0.2.1", -30 * HOURS, None), join(), json!({})),
        ("host-already-joined", annotate, |d| d.machine("a", "192.0.2.1", -30 * HOURS, Some("a")), join(), json!({})),
        ("request-predates-host", annotate, |d| d.machine("a", "192.0.2.1", 0, None), join(), json!({})),
        ("near-match", "domains: ", |d| d.machine("a.lan", "192.0.2.1", -9, None), join(), json!({})),
        ("near-match", "domains: ", |d| d.machine("a.lan", "192.0.2.1", 0, None), join(), json!({})),
        ("near-match", "domains: ", |d| d.machine("a.lan", "192.0.2.1", -9, Some("a.lan")), join(), json!({})),
        ("near-match", "domains: ", |d| d, join(), json!({"hosts": [{"name": "a.lan"}]})),
        ("near-match", "client: {matchMachineName", |d| bare(d, -9, None), join(), json!({})),
        ("near-match", "client: {matchMachineName", |d| bare(d, -30 * HOURS, None), join(), json!({})),
        ("wrong-requester", "client: {requesters", |d| d.machine("a", "192.0.2.1", -9, None), installer, json!({})),
    ]
}

/// Returns the cluster and the configuration as the remedy leaves them.
fn apply(row: Row, name: &str, created: i64) -> (Dump, String) {
    let (code, start, objects, request, mut config) = row;
    let mut dump = Dump::healthy();
    objects(&mut dump).request(name, request, created);
    config["version"] = json!(1);
    let doctor = dump.given_to(&["doctor", "-o=json"]).config(config.to_string());
    let report = ends(doctor, 1).json().unwrap();
    let mut findings = report["findings"].as_array().unwrap().iter();
    let finding = findings.find(|it| it["message"].as_str().unwrap().contains(name)).unwrap();
    let remedy = finding["remedy"].as_str().unwrap();
    assert_eq!(finding["reason"], code, "{finding:#}");
    assert!(remedy.contains(start) && !remedy.contains("kubectl delete"), "{start}: {remedy}");
    snippets(remedy).filter(|it| it.starts_with("kubectl ")).for_each(|it| dump.annotate(it));
    let config = amended(config, remedy).to_string();
    let output = dump.given_to(&["explain", name]).config(&config).output().unwrap();
    assert!(output.stdout.starts_with(&format!("{name}: approve")), "{remedy}\n{output:#?}");
    (dump, config)
}

#[test]
fn what_doctor_prints_releases_the_request_in_one_round() {
    for row in serving_rows().into_iter().chain(joining_rows()) {
        apply(row, "csr-x", -1);
    }
}

/// A kubelet that does not rotate its certificate waits on one request for as long as that exists.
#[test]
fn a_window_that_a_remedy_opens_outlasts_a_reused_request() {
    // A host that has joined before takes no request from before its reopening.
    let is_about_a_first_window =
        |row: &Row| !["wrong-requester", "host-already-joined"].contains(&row.0);
    for row in joining_rows().into_iter().filter(is_about_a_first_window) {
        apply(row, "node-csr-x", -14 * HOURS);
    }
}

#[test]
fn the_remedy_for_an_unknown_host_does_for_its_serving_request_too() {
    let (mut dump, config) = apply(joining_rows().remove(0), "csr-x", -1);
    listed(&mut dump).request("csr-y", Csr::serving("a", &["a", "192.0.2.1"]), 0);
    dump.request("csr-z", Csr::serving("a", &["a", "192.0.2.11"]), 0);
    ends(dump.given_to(&["explain", "csr-y"]).config(&config), 0);
    ends(dump.given_to(&["explain", "csr-z"]).config(&config), 1);
}

#[test]
fn a_declared_host_that_names_the_requester_releases_its_request() {
    let mut dump = Dump::healthy();
    let request = Csr::serving("a", &["a", "192.0.2.1"]).by(Identity::new("edge", &[]));
    listed(&mut dump).request("csr", request, -1);
    let explain = |config: &Value| dump.given_to(&["explain", "csr"]).config(config.to_string());
    let mut config = json!({"version": 1, "hosts": [{"name": "a", "addresses": ["192.0.2.1"]}]});
    let remedy = ends(explain(&config), 1).stdout;
    let key = remedy.split_once("A declared host names it as ").unwrap().1.split('.').next();
    config["hosts"][0][key.unwrap()] = json!("edge");
    assert_says(&ends(explain(&config), 0).stdout, "csr: approve");
}

/// The Rust files in the folder and those below, with the lines of their strings joined.
fn sources(folder: &Path) -> String {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let text: String = (paths.filter(|path| !path.ends_with("tests")))
        .map(|path| match path.extension() {
            None => sources(&path),
            Some(it) if it == "rs" => fs::read_to_string(path).unwrap(),
            Some(_) => String::new(),
        })
        .collect();
    Regex::new(r"\\\n\s*|(?m)^\s*//.*").unwrap().replace_all(&text, "").into_owned()
}

#[test]
fn no_remedy_has_a_command_or_a_setting_that_no_test_applies() {
    const CHANGE_NOTHING: [&str; 9] = [
        "systemctl status",
        "dig ",
        "kubectl describe",
        "kubectl get",
        "node-approver agent keys",
        "node-approver config check",
        "node-approver config init",
        "node-approver doctor",
        "node-approver explain",
    ];
    // These are only mentioned, or have no one form: the tests in `agent` and `cloud` run those.
    const ASIDES: [&str; 9] = [
        "deny: true",
        "recovery: true",
        "node-approver agent --key {cloud}",
        "dnsNames: ['{node}']",
        "kubeadm upgrade apply",
        "ssh-keygen -A",
        "apiEndpoint: true",
        "node-approver quarantine",
        "node-approver agent",
    ];
    let tests = sources(&Path::new(REPOSITORY).join("crates/node-approver/tests/e2e"));
    let calls = Regex::new(r#"\bprinted\(\s*"([^"]+)""#).unwrap();
    let calls = calls.captures_iter(&tests).map(|call| call.get(1).unwrap().as_str());
    let rows = serving_rows().into_iter().chain(joining_rows()).map(|row| row.1);
    let known = Vec::from_iter(calls.chain(rows).chain(CHANGE_NOTHING).filter(|it| !it.is_empty()));

    let root = Path::new(REPOSITORY).join("crates/explain/src");
    let remedies =
        (sources(&root.join("reason")) + &sources(&root.join("diagnose"))).replace("{{", "{");
    let mut left = Vec::from_iter(snippets(&remedies).filter(|it| it.contains(' ')));
    assert!(left.len() > 50, "{left:#?}");
    left.retain(|it| !ASIDES.contains(it) && !known.iter().any(|start| it.starts_with(start)));
    assert!(left.is_empty(), "no test takes these from a remedy and applies them: {left:#?}");
}

#[test]
fn a_node_is_to_be_deleted_only_once_it_has_long_been_silent() {
    for (heartbeat, is_advised) in [(0, false), (-10, false), (-600, true)] {
        let mut dump = Dump::healthy();
        listed(&mut dump).node("b", "192.0.2.1", heartbeat);
        dump.request("csr-x", Csr::serving("a", &["192.0.2.1"]), -1);
        dump.request("csr-clone", Csr::client("a"), -1);
        for command in ["explain", "doctor"] {
            let text = ends(dump.given_to(&[command]), 1).stdout;
            assert_eq!(text.contains("kubectl delete node b"), is_advised, "{text}");
            assert!(!text.contains("delete node a"), "{text}");
            assert_says(&text, "fix: If two machines have it by mistake, give a its own");
            assert_says(&text, "such as a clone: change that one's hostname");
        }
    }
}
