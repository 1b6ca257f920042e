//! On a live cluster, each broken node gets its own cause, and each remedy works as printed.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use super::dump::record;
use super::recovery::{keep_alive, lock_out, while_it_comes_back};
use super::*;

const WOULD_WAIT: &str = "node_approver_renewals_that_would_wait";

fn start_cluster() -> Result<Cluster> {
    cluster().crds(&[Crd::OpenShiftMachine]).server_names(&["cp", "127.0.0.30"]).start()
}

fn cluster_and_approver(config: &str) -> Result<(Cluster, Approver)> {
    let cluster = start_cluster()?;
    let approver = controller(&cluster)?.config(config).start()?;
    wait_published(&cluster)?;
    Ok((cluster, approver))
}

fn doctor(cluster: &Cluster, node: &str) -> Result<Value> {
    cli(cluster, &["doctor", node, "-o=json", "--ignore=approver-not-running"]).output()?.json()
}

fn remedy(report: &Value, code: &str) -> String {
    let [finding] = findings(report, code)[..] else { panic!("not one {code} in {report:#}") };
    finding["remedy"].as_str().unwrap().to_owned()
}

fn registered(cluster: &Cluster, name: &str, ip: &str) -> Result<StandIn> {
    let node = StandIn::new(cluster, name, ip)?;
    node.register()?;
    keep_alive(cluster, name)?;
    Ok(node)
}

#[test]
fn the_first_recover_asks_once() -> Result<()> {
    let cluster = start_cluster()?;
    let mut nodes = Vec::new();
    for (name, ip) in [("r1", "127.0.0.2"), ("r2", "127.0.0.3"), ("r3", "127.0.0.4")] {
        let node = StandIn::new(&cluster, name, ip)?;
        node.register()?;
        nodes.push((lock_out(&cluster, &node, name)?, node));
    }
    let declined = ends(cli(&cluster, &["recover"]).stdin("n\n"), 1);
    assert_says(&declined.stdout, "only its Node vouches for");
    assert_says(&declined.stderr, "and confirm the 6 names that their Nodes list? [y/N]");
    let log = while_it_comes_back(cli(&cluster, &["recover"]).stdin("y\n"), 0, || {
        nodes.iter().try_for_each(|(client, node)| {
            client.wait_issued()?;
            node.register()?;
            node.serve(&node.request_serving()?)
        })
    })?;
    assert!(log.ends_with("3 nodes serving.\n"), "{log}");
    Ok(())
}

#[test]
fn without_an_approver_the_remedy_is_a_command() -> Result<()> {
    let cluster = start_cluster()?;
    let node = registered(&cluster, "alone", "127.0.0.5")?;
    let request = node.request_serving()?;
    let remedy = remedy(&doctor(&cluster, "alone")?, "request-held");
    let wait = cli(&cluster, &arguments(printed("node-approver wait", &remedy)));
    while_it_comes_back(wait, 0, || node.serve(&request))?;

    // As on a managed cluster, whose nodes ask under a user of its own.
    let join = cluster.submit(Csr::client("managed").by(Identity::new("pool-bootstrap", &[])))?;
    let refused = the_finding(&doctor(&cluster, "managed")?, "request-refused");
    assert!(
        refused.contains("pool-bootstrap") && !refused.contains("client.requesters"),
        "{refused}"
    );
    cluster.kubectl(&arguments(printed("kubectl certificate approve", &refused)))?;
    join.wait_issued().map(drop)
}

/// As a kubelet makes it without `serverTLSBootstrap`.
pub fn self_signed(node: &str) -> Result<Credential> {
    let (mut ca, mut leaf) = (CertificateParams::default(), CertificateParams::new([node.into()])?);
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, format!("{node}-ca@1800000000"));
    leaf.distinguished_name.push(DnType::CommonName, format!("{node}@1800000000"));
    let (ca_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
    let root = ca.self_signed(&ca_key)?.pem();
    let certificate = leaf.signed_by(&key, &Issuer::new(ca, ca_key))?.pem() + &root;
    Ok(Credential { certificate, key: key.serialize_pem() })
}

#[test]
fn what_a_kubelet_presents_is_judged_as_its_clients_would() -> Result<()> {
    let cluster = start_cluster()?;
    let (node, ca) = (registered(&cluster, "a", "127.0.0.6")?, cluster.signer_ca());
    let (names, hour) = (["a", "127.0.0.6"], Duration::from_secs(3600));
    let says = |report: &Value| {
        Vec::from_iter(report["findings"].as_array().unwrap().iter().map(|it| it["code"].clone()))
    };
    assert_says(&remedy(&doctor(&cluster, "a")?, "kubelet-not-asking"), "certificate_manager");
    for (credential, code, words) in [
        (ca.kubelet("a", &["a"])?, "certificate-lacks-address", "--node-ip"),
        (self_signed("a")?, "certificate-self-signed", "serverTLSBootstrap: true"),
        (
            Authority::new("foreign", hour)?.kubelet("a", &names)?,
            "certificate-of-another-ca",
            "kubeletCA",
        ),
        (ca.kubelet("b", &["b", "127.0.0.6"])?, "certificate-of-another-node", "--node-ip"),
        (
            ca.kubelet_until("a", &names, SystemTime::now() - hour / 4)?,
            "serving-certificate-expired",
            "clock",
        ),
    ] {
        node.listener.serve(&credential)?;
        let report = doctor(&cluster, "a")?;
        assert_eq!(says(&report)[..2], [code, "no-serving-certificate"], "{report:#}");
        assert_says(&remedy(&report, code), words);
        assert_eq!(report["serving"], 0);
        assert_says(&ends(cli(&cluster, &["explain", "node/a"]), 1).stdout, code);
    }

    // Its subject is not a node's, as on k3s: it serves, and is no history.
    node.listener.serve(&ca.server(&names)?)?;
    let report = doctor(&cluster, "a")?;
    assert_eq!((says(&report), &report["serving"]), (vec![], &json!(1)));
    ends(cli(&cluster, &["wait", "a"]), 0);
    let listed = ends(cli(&cluster, &["nodes", "a", "-o=json"]), 0).json()?["nodes"][0].take();
    assert_eq!((&listed["serving"], &listed["renewal"]), (&json!(true), &json!("hold")));

    node.listener.serve(&ca.server(&["127.0.0.6"])?)?;
    let report = doctor(&cluster, "a")?;
    assert_eq!(
        (says(&report), &report["serving"]),
        (vec![json!("certificate-lacks-hostname")], &json!(1))
    );
    Ok(())
}

/// A Node that fell silent two hours ago, and whose client certificate expired an hour later.
fn expired(cluster: &Cluster, name: &str) -> Result<()> {
    let hours_ago =
        |hours: i64| Timestamp::from_second(Timestamp::now().as_second() - hours * 3600).unwrap();
    let node = cluster.fall_silent(name, hours_ago(2))?;
    let client = json!({"client": {"notBefore": hours_ago(99), "notAfter": hours_ago(1)}});
    cluster.create(record(name, node["metadata"]["uid"].as_str().unwrap(), client)).map(drop)
}

#[test]
fn a_node_that_does_not_ask_or_is_denied_is_never_called_well() -> Result<()> {
    let cluster = start_cluster()?;
    cluster.apply(Node::new("bare"))?;
    keep_alive(&cluster, "bare")?;

    let denied = registered(&cluster, "denied", "127.0.0.7")?;
    for _ in 0..2 {
        let path = format!(
            "{}/approval?fieldManager=rival",
            resource::CSRS.path_of(&denied.request_serving()?.name)
        );
        let condition = json!({"type": "Denied", "status": "True", "reason": "No", "message": "regex mismatch"});
        cluster.request("PATCH", &path, Some(&json!({"status": {"conditions": [condition]}})))?;
    }

    let _failed = registered(&cluster, "failed", "127.0.0.8")?;
    let request = cluster.submit(Csr::serving("failed", &["failed"]).usages(&["code signing"]))?;
    request.approve()?;
    try_wait_for("the signer's refusal", || request.condition("Failed"))?;

    cluster.apply(
        Node::new("dead").addresses(&["dead", "127.0.0.9"]).port(Port::reserve()?.address().port()),
    )?;
    expired(&cluster, "dead")?;

    for (node, code, words) in [
        ("bare", "node-has-no-address", "--node-ip"),
        ("denied", "request-denied", r#"denied by rival (No: "regex mismatch")"#),
        ("failed", "request-failed", "SignerValidationFailure"),
        ("dead", "client-certificate-expired", "--bootstrap-kubeconfig"),
    ] {
        assert_says(&the_finding(&doctor(&cluster, node)?, code), words);
        assert_says(&ends(cli(&cluster, &["explain", node]), 1).stdout, words);
        assert_says(&ends(cli(&cluster, &["recover", "--dry-run", node]), 1).stdout, words);
    }
    let wait = cli(&cluster, &["wait", "denied"]).spawn()?;
    wait.wait_log("regex mismatch")?;
    let unasked = ends(cli(&cluster, &["recover"]), 1).stdout;
    assert!(
        unasked.starts_with("dead: locked out") && !unasked.contains("No node is"),
        "{unasked}"
    );
    Ok(())
}

#[test]
fn a_renewal_that_would_wait_is_known_beforehand() -> Result<()> {
    let (cluster, approver) = cluster_and_approver("version: 1")?;
    let node = registered(&cluster, "cp", "127.0.0.30")?;
    approver.wait_metric(WOULD_WAIT, |nodes| nodes == 1.0)?;
    let config =
        amended(json!({"version": 1}), &remedy(&doctor(&cluster, "cp")?, "renewal-would-wait"));
    assert_eq!(config["serving"]["rules"][0]["apiEndpoint"], true);
    let diff = |config: &str| cli(&cluster, &["config", "diff", "-"]).stdin(config);
    assert_says(&ends(diff(&config.to_string()), 0).stdout, "cp, next renewal: hold -> approve");

    let request = node.request_serving()?;
    let annotation = request.wait_reason("no-witness")?;
    assert_eq!(amended(json!({"version": 1}), annotation.lines().nth(1).unwrap()), config);
    approver.set_config(config.to_string())?;
    node.serve(&request)?;
    approver.wait_metric(WOULD_WAIT, |nodes| nodes == 0.0)?;
    wait_record(&cluster, "cp", has_serving)?;
    try_wait_for("the published configuration", || {
        Ok(Some(diff("version: 1").output()?).filter(|output| output.code == Some(1)))
    })?;
    assert_says(&ends(cli(&cluster, &["explain", "cp"]), 0).stdout, "Its kubelet serves.");
    Ok(())
}

#[test]
fn commands_in_remedies_release_their_requests() -> Result<()> {
    let (cluster, approver) = cluster_and_approver("version: 1")?;
    // A host that was renamed needs its old Node deleted, and its join window reopened.
    cluster.apply(Node::new("old"))?;
    expired(&cluster, "old")?;
    cluster.apply(Machine::openshift("m").addresses(&["renamed"]).node("old"))?;
    let request = cluster.submit(Csr::client("renamed"))?;
    request.wait_reason("host-already-joined")?;
    let remedy = remedy(&doctor(&cluster, "renamed")?, "request-held");
    cluster.kubectl(&arguments(printed("kubectl delete node", &remedy)))?;
    cluster.kubectl(&arguments(printed("kubectl annotate", &remedy)))?;
    request.wait_approved()?;
    assert!(!approver.log().contains("delete node"), "{}", approver.log());
    Ok(())
}

#[test]
fn a_rejected_configuration_is_found() -> Result<()> {
    let (cluster, approver) = cluster_and_approver("version: 1")?;
    let wait_until = |is_found: bool| {
        try_wait_for("the status", || {
            let report = cli(&cluster, &["doctor", "-o=json"]).output()?.json()?;
            Ok(Some(report)
                .filter(|report| findings(report, "config-invalid").is_empty() != is_found))
        })
    };
    approver.set_config("version: 1\nservng: {}")?;
    assert_says(&the_finding(&wait_until(true)?, "config-invalid"), "servng");
    approver.set_config("version: 1\nrecovery: {automatic: true}")?;
    wait_until(false).map(drop)
}

#[test]
fn wait_follows_automatic_recovery() -> Result<()> {
    let (cluster, approver) = cluster_and_approver(
        "version: 1\nrecovery: {automatic: true}\nhosts: [{name: woken, addresses: [127.0.0.31]}]",
    )?;
    let node = StandIn::new(&cluster, "woken", "127.0.0.31")?;
    node.register()?;
    expired(&cluster, "woken")?;
    let wait = cli(&cluster, &["wait", "woken"]).spawn()?;
    wait.wait_log("client-certificate-expired")?;
    // With the approver stopped, `wait` is sure to see the request pending.
    approver.signal(Signal::STOP)?;
    let client = node.request_client();
    let seen = wait.wait_log("woken: client request waits for approval");
    approver.signal(Signal::CONT)?;
    seen?;
    client?.wait_issued()?;
    wait.wait_log("has just got its client certificate")?;
    node.register()?;
    node.serve(&node.request_serving()?)?;
    assert!(wait.wait_exit()?.success());
    for (log, words) in [(wait.log(), "recovery is off"), (approver.log(), "delete node")] {
        assert!(!log.contains(words), "{log}");
    }
    Ok(())
}

#[test]
fn commands_without_the_management_cluster_quote_the_approver() -> Result<()> {
    let (cluster, approver) = cluster_and_approver("version: 1")?;
    let machines =
        json!([{"api": "machine.openshift.io", "kubeconfig": cluster.admin_kubeconfig()}]);
    approver.set_config(json!({"version": 1, "machines": machines}).to_string())?;
    cluster.apply(Machine::openshift("far").addresses(&["far", "127.0.0.32"]))?;
    let _node = registered(&cluster, "far", "127.0.0.32")?;
    let request = cluster.submit(Csr::serving("far", &["far", "127.0.0.33"]))?;
    request.wait_reason("name-not-on-host")?;
    let report = try_wait_for("the published configuration", || {
        let report = cli(&cluster, &["explain", &request.name, "-o=json"]).output()?.json()?;
        let is_blind = report["unchecked"].to_string().contains("in another cluster");
        Ok(Some(report)
            .filter(|it| is_blind && it["requests"][0]["reasons"][0]["code"] == "name-not-on-host"))
    })?;
    assert_says(&report["requests"][0]["approverSays"].to_string(), "is not an address of Machine");
    let listed = cli(&cluster, &["nodes", "far", "-o=json"]).output()?.json()?;
    assert_eq!(listed["nodes"][0]["renewalKnown"], false);
    Ok(())
}
