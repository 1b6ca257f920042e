//! Each remedy that is a piece of configuration, applied as printed, releases its request at once.

use super::dump::Dump;
use super::*;

/// The configuration with every snippet of the remedy in it. Lists are extended.
pub fn amended(mut config: Value, remedy: &str) -> Value {
    fn merge(into: &mut Value, from: Value) {
        match (into, from) {
            (Value::Array(list), Value::Array(more)) => list.extend(more),
            (into, Value::Object(keys)) => {
                keys.into_iter().for_each(|(key, value)| merge(&mut into[key], value))
            }
            (into, value) => *into = value,
        }
    }
    let snippets = remedy.split('`').skip(1).step_by(2).filter(|it| it.contains(": "));
    for snippet in snippets.map(|it| serde_saphyr::from_str::<Value>(it).unwrap()) {
        match snippet.get("nodes") {
            Some(_) => merge(&mut config, json!({"serving": {"rules": [snippet]}})),
            None if snippet.get("joinUntil").is_some() => merge(&mut config["hosts"][0], snippet),
            None => merge(&mut config, snippet),
        }
    }
    config
}

type Objects = fn(&mut Dump) -> &mut Dump;

fn listed(dump: &mut Dump) -> &mut Dump {
    dump.node("a", "192.0.2.1", 0)
}

#[test]
fn configuration_that_doctor_prints_releases_the_request_in_one_round() {
    let own = || Csr::serving("a", &["a", "192.0.2.1"]);
    let many = Csr::serving("a", &["a", "a.corp.example", "a.lan", "192.0.2.1", "2001:db8::1"]);
    let rule = |keys: Value| json!({"serving": {"rules": [keys]}});
    let short =
        json!({"nodes": "a", "dnsNames": ["{node}"], "maxDnsNames": 1, "ipRanges": ["10.0.0.0/8"]});
    let rows: [(&str, Objects, Csr, Value); 14] = [
        ("no-witness", listed, own(), json!({})),
        ("no-witness", listed, many.clone(), json!({})),
        ("no-witness", listed, many.clone(), rule(short)),
        ("name-not-allowed", listed, many, json!({"serving": {"unmatched": "refuse"}})),
        (
            "name-not-on-host",
            |d| listed(d).machine("a", "192.0.2.9", -99, Some("a")),
            own(),
            json!({}),
        ),
        (
            "history-expired",
            |d| listed(d).record("a", "192.0.2.1", -500 * 24 * 60),
            own(),
            json!({}),
        ),
        (
            "name-contested",
            |d| listed(d).node("b", "192.0.2.1", 0),
            Csr::serving("a", &["192.0.2.1"]),
            json!({}),
        ),
        (
            "name-taken",
            |d| listed(d).machine("b", "192.0.2.1", -99, None),
            Csr::serving("a", &["192.0.2.1"]),
            json!({}),
        ),
        ("protected-name", listed, own(), json!({"serving": {"serviceRanges": ["192.0.0.0/16"]}})),
        (
            "lifetime-too-long",
            |d| d,
            Csr::serving("worker-1", &["worker-1"]).expiration_seconds(40_000_000),
            json!({}),
        ),
        ("no-host", |d| d, Csr::client("a"), json!({})),
        ("join-window-closed", |d| d, Csr::client("a"), json!({"hosts": [{"name": "a"}]})),
        ("near-match", |d| d.machine("a.lan", "192.0.2.1", -9, None), Csr::client("a"), json!({})),
        ("near-match", |d| d, Csr::client("a"), json!({"hosts": [{"name": "a.lan"}]})),
    ];
    for (code, objects, request, mut config) in rows {
        let mut dump = Dump::healthy();
        objects(&mut dump).request("csr-x", request, -1);
        config["version"] = json!(1);
        let doctor = dump.given_to(&["doctor", "-o=json"]).config(config.to_string());
        let report = ends(doctor, 1).json().unwrap();
        let mut findings = report["findings"].as_array().unwrap().iter();
        let finding =
            findings.find(|it| it["message"].as_str().unwrap().contains("csr-x")).unwrap();
        let remedy = finding["remedy"].as_str().unwrap();
        assert_eq!(finding["reason"], code, "{finding:#}");
        assert!(!remedy.contains("kubectl delete"), "{remedy}");
        let explain =
            dump.given_to(&["explain", "csr-x"]).config(amended(config, remedy).to_string());
        let output = explain.output().unwrap();
        assert!(output.stdout.starts_with("csr-x: approve"), "{remedy}\n{output:#?}");
    }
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
