//! What `explain` and `doctor` say about dumps.

use insta::assert_snapshot;

use super::dump::Dump;
use super::*;

#[test]
fn a_troubled_cluster_is_explained_and_diagnosed() {
    let dump = Dump::troubled();
    for command in ["explain", "doctor"] {
        let text = ends(dump.given_to(&[command]).env("COLUMNS", "100"), 1);
        assert_snapshot!(command, text.stdout);
        assert_eq!(text.stderr, "");
    }
    assert_snapshot!("doctor_json", ends(dump.given_to(&["doctor", "-o", "json"]), 1).stdout);
    let json = ends(dump.given_to(&["explain", "node/worker-1", "-o", "json"]), 1);
    assert_snapshot!("explain_json", json.stdout);
}

#[test]
fn a_healthy_dump_has_no_findings_but_is_not_called_well() {
    let dump = Dump::healthy();
    assert_snapshot!("doctor_healthy", ends(dump.given_to(&["doctor"]), 0).stdout);
    assert_eq!(ends(dump.given_to(&["explain"]), 0).stdout, "There are no pending requests.\n");

    let later = ends(dump.given_to(&["doctor", "-o=json", "--at=2027-02-03T08:00:00Z"]), 1);
    assert_says(&the_finding(&later.json().unwrap(), "approver-not-running"), "last renewed");
    assert_says(&later.stdout, "certificate-expiring");
}

#[test]
fn explain_takes_a_request_or_a_node() {
    let dump = Dump::troubled();
    for (subject, status, words) in [
        ("csr-vlan", 1, "1 pending: 1 held"),
        ("certificatesigningrequest.certificates.k8s.io/csr-new", 0, "csr-new: approve"),
        ("csr/csr-database", 1, "csr-database: refuse"),
        ("csr-unissued", 0, "and waits for the signer"),
        ("node/Leaked-1", 1, "96 pending"),
        ("edge-1", 1, "node-approver recover edge-1"),
        ("node/worker-3", 1, "yet to issue 1 approved request"),
    ] {
        assert_says(&ends(dump.given_to(&["explain", subject]), status).stdout, words);
    }
    assert_fails(dump.given_to(&["explain", "nope"]), r#"there is no request or node "nope""#);
    assert_says(&ends(dump.given_to(&["explain", "node/nope"]), 1).stdout, "node-missing at node");
}

#[test]
fn the_remedy_that_explain_gives_releases_the_request() {
    let dump = Dump::troubled();
    for (request, before, after) in
        [("csr-vlan", "serving: {rules: [", "]}"), ("csr-leak0", "", "")]
    {
        let held = ends(dump.given_to(&["explain", request, "-o=json"]), 1).json().unwrap();
        let remedy = held["requests"][0]["reasons"][0]["remedy"].as_str().unwrap();
        let config = format!("version: 1\n{before}{}{after}", remedy.split('`').nth(1).unwrap());
        let released = ends(dump.given_to(&["explain", request]).config(config), 0);
        assert_says(&released.stdout, &format!("{request}: approve"));
    }
}

#[test]
fn hostile_text_stays_text() {
    const HOSTILE: &str = "x\u{1b}[2J\u{9b}\u{202e}\r\nAll is well.";
    let mut dump = Dump::healthy();
    let asker = Identity::new(HOSTILE, &[]);
    dump.request(HOSTILE, Csr::serving("a", &["a"]).by(asker).usages(&[HOSTILE]), -1);
    for command in ["explain", "doctor"] {
        let text = ends(dump.given_to(&[command]), 1).stdout;
        let json = ends(dump.given_to(&[command, "-o=json"]), 1).stdout;
        assert_says(&text, r"x\u{1b}[2J\u{9b}\u{202e}\r\nAll is well.");
        for output in [text, json] {
            assert!(output.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')), "{output:?}");
        }
    }
    let report = ends(dump.given_to(&["explain", "-o=json"]), 1).json().unwrap();
    assert_eq!(report["requests"][0]["name"], HOSTILE);
}

#[test]
fn what_is_damaged_is_named_and_the_rest_is_judged() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut dump = Dump::healthy();
    dump.request("csr-good", Csr::serving("worker-1", &["worker-1"]), 0);
    dump.request("csr-secret", Csr::client("b").pem("REDACTED"), 0);
    std::fs::write(folder.path().join("all.json"), dump.text())?;
    std::fs::write(folder.path().join("broken.yaml"), "kind: Node\nmetadata: {name: [")?;
    std::fs::write(folder.path().join("notes.txt"), "not an object")?;
    for command in ["explain", "doctor"] {
        let output = ends(binary().args([command, "--from"]).arg(folder.path()), 1).stdout;
        for words in ["1 to approve", "broken.yaml", "csr-secret"] {
            assert_says(&output, words);
        }
        assert!(!output.contains("notes.txt"), "{output}");
    }
    Ok(())
}

#[test]
fn input_with_nothing_to_judge_says_so() {
    for command in ["explain", "doctor"] {
        assert_fails(Dump::default().given_to(&[command]), "nothing to judge");
        assert_fails(binary().args([command, "--from=-"]), "no Nodes in standard input");
        assert_fails(binary().args([command, "--from=-"]).stdin("NAME AGE\na 1h"), "nothing to");
        assert_fails(binary().args([command, "--from=/no/dump"]), "cannot read /no/dump");
    }
}

#[test]
fn an_approver_in_openshifts_namespace_is_found_in_a_dump() -> Result<()> {
    let (file, mut dump) = (tempfile::NamedTempFile::new()?, Dump::default());
    dump.node("a", "192.0.2.1", 0);
    dump.lease("openshift-cluster-machine-approver", "cluster-machine-approver-leader", -60);
    std::fs::write(&file, dump.text())?;
    let report = ends(binary().args(["doctor", "--from"]).arg(file.path()), 1);
    assert_says(&report.stdout, "last renewed its Lease at 2027-01-15T07:00:00Z");
    Ok(())
}

#[test]
fn five_thousand_stuck_nodes_fit_one_screen() {
    let mut dump = Dump::healthy();
    for number in 0..5000 {
        let (node, address) =
            (format!("n{number}"), format!("10.1.{}.{}", number / 250, number % 250));
        dump.node(&node, &address, 0);
        dump.request(&format!("csr-{node}"), Csr::serving(&node, &[&node, &address]), -5);
    }
    let report = ends(dump.given_to(&["doctor"]).env("COLUMNS", "100"), 1).stdout;
    assert!(report.lines().count() <= 40, "{report}");
    assert_snapshot!("doctor_large", report);
}
