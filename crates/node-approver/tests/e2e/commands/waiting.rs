//! `wait`, with stand-ins for kubelets and no approver running.

use super::*;

fn start_cluster() -> Result<Cluster> {
    cluster().crds(&[Crd::OpenShiftMachine]).start()
}

/// A node with a Machine, whose requests an admin has approved.
fn serving_node(cluster: &Cluster, name: &str, ip: &str) -> Result<StandIn> {
    cluster.apply(Machine::openshift(name).addresses(&[name, ip]))?;
    let node = StandIn::new(cluster, name, ip)?;
    let client = node.request_client()?;
    client.approve()?;
    client.wait_issued()?;
    node.register()?;
    let serving = node.request_serving()?;
    serving.approve()?;
    node.serve(&serving)?;
    Ok(node)
}

fn succeeds(wait: &Approver) -> Result<String> {
    assert!(wait.wait_exit()?.success(), "{}", wait.log());
    Ok(wait.log())
}

#[test]
fn a_script_approves_and_the_serving_request_comes_later() -> Result<()> {
    let cluster = start_cluster()?;
    cluster.apply(Machine::openshift("a").addresses(&["a", "127.0.0.2"]))?;
    let node = StandIn::new(&cluster, "a", "127.0.0.2")?;
    let wait = cli(&cluster, &["wait", "node/a"]).spawn()?;
    let count = cli(&cluster, &["wait", "--count", "1"]).spawn()?;
    wait.wait_log("a: has no Node and no pending client request")?;

    let client = node.request_client()?;
    wait.wait_log("a: client request waits for approval")?;
    assert!(client.is_pending()?);
    client.approve()?;
    wait.wait_log("a: has a client certificate, but no Node yet")?;
    node.register()?;
    wait.wait_log("a: presents no serving certificate")?;

    let serving = node.request_serving()?;
    wait.wait_log("a: serving request waits for approval")?;
    serving.approve()?;
    serving.wait_issued()?;
    // The certificate is issued, but the kubelet does not present it yet.
    ends(cli(&cluster, &["wait", "a", "--timeout=1s"]), 1);
    assert_eq!((wait.exit_status()?, count.exit_status()?), (None, None));

    node.serve(&serving)?;
    assert!(succeeds(&wait)?.ends_with("a: serves\n1 node serving.\n"));
    succeeds(&count)?;
    Ok(())
}

#[test]
fn approve_sees_a_named_node_through_and_no_other() -> Result<()> {
    let cluster = start_cluster()?;
    let _a = serving_node(&cluster, "a", "127.0.0.2")?;
    cluster.apply(Machine::openshift("other").addresses(&["other"]))?;
    let other = cluster.submit(Csr::client("other"))?;
    let greedy = cluster.submit(Csr::serving("b", &["b", "127.0.0.99"]))?;
    let node = StandIn::new(&cluster, "b", "127.0.0.3")?;
    let wait = cli(&cluster, &["wait", "--approve", "a", "b=127.0.0.3"]).spawn()?;
    node.join()?;
    let log = succeeds(&wait)?;
    assert_says(&log, "b: approved its client request (joins as declared host b)");
    assert_says(&log, "2 nodes serving.");
    assert_says(&log, "warning: b will not be able to renew");
    assert_says(&log, "`node-approver hosts add b 127.0.0.3`");
    assert!(!log.contains("warning: a "), "{log}");
    assert!(other.is_pending()? && greedy.is_pending()?);
    Ok(())
}

#[test]
fn all_awaits_a_node_that_was_just_admitted() -> Result<()> {
    let cluster = start_cluster()?;
    let _a = serving_node(&cluster, "a", "127.0.0.2")?;
    let _b = serving_node(&cluster, "b", "127.0.0.3")?;
    let leaked = cluster.submit(Csr::client("leaked"))?;
    cluster.apply(Machine::openshift("c").addresses(&["c", "127.0.0.4"]))?;
    let node = StandIn::new(&cluster, "c", "127.0.0.4")?;
    let client = node.request_client()?;
    let approving = cli(&cluster, &["wait", "--all", "--approve"]).spawn()?;
    client.wait_issued()?;
    let late = cli(&cluster, &["wait", "--all"]).spawn()?;
    for wait in [&approving, &late] {
        wait.wait_log("c: has a client certificate, but no Node yet")?;
        wait.wait_log("b: serves")?;
    }
    node.register()?;
    node.serve(&node.request_serving()?)?;
    for wait in [&approving, &late] {
        assert_says(&succeeds(wait)?, "3 nodes serving.");
    }
    assert!(leaked.is_pending()?);
    Ok(())
}

#[test]
fn a_time_out_says_who_is_stuck_and_why() -> Result<()> {
    let cluster = start_cluster()?;
    let _a = serving_node(&cluster, "a", "127.0.0.2")?;
    cluster.apply(Machine::openshift("other").addresses(&["other"]))?;
    cluster.submit(Csr::client("leaked"))?;
    let node = StandIn::new(&cluster, "d", "127.0.0.5")?;
    node.register()?;
    node.request_serving()?;
    let wait = cli(&cluster, &["wait", "a", "d", "leaked", "typo", "--timeout=8s"]);
    let text = ends(wait.clone().env("COLUMNS", "100"), 1).stdout;
    let (_, ending) = text.split_once("Timed out").unwrap();
    insta::with_settings!({filters => vec![(r"\d{4}-[\d-]+T[\d:]+Z", "TIME"), (r"\s+\(\w+\s+request\s+csr-[^)]*\)", ""), (r"csr-\w+", "CSR")]}, {
        insta::assert_snapshot!("time_out", format!("Timed out{ending}"));
    });

    let report =
        ends(cli(&cluster, &["wait", "--count=2", "--timeout=8s", "-o=json"]), 1).json()?;
    let nodes = report["nodes"].as_array().unwrap().iter();
    let stuck = nodes.filter(|node| node["serving"] == false).map(|node| &node["node"]);
    assert_eq!(Vec::from_iter(stuck), ["d", "leaked"]);
    Ok(())
}

#[test]
fn a_terminal_shows_progress_in_place() -> Result<()> {
    let cluster = start_cluster()?;
    let _a = serving_node(&cluster, "a", "127.0.0.2")?;
    cluster.submit(Csr::client("leaked"))?;
    let wait = on_terminal("$BINARY wait a leaked --timeout 8s").env("NO_COLOR", "1");
    let screen = ends(wait.env("KUBECONFIG", cluster.admin_kubeconfig()), 1).stdout;
    let (boards, ending) = screen.rsplit_once("\x1b[2A\x1b[J").unwrap();
    assert_says(boards, "1 of 2 nodes serving\r\n  leaked: client request waits (no-host)");
    assert!(ending.starts_with("Timed out") && !ending.contains('\x1b'), "{ending:?}");
    assert!(screen.rsplit(['\n', 'J']).all(|line| line.trim_end().len() <= 60), "{screen:?}");
    Ok(())
}

#[test]
fn missing_rights_are_one_sentence() -> Result<()> {
    let cluster = start_cluster()?;
    cluster.submit(Csr::client("leaked"))?;
    let kubeconfig = cluster.kubeconfig_for(&Identity::new("viewer", &[]))?;
    let viewer = |args: &[&str]| binary().args(args).kubeconfig(&kubeconfig);
    for args in [&["explain"][..], &["doctor"], &["wait", "--all"], &["recover"]] {
        assert_fails(viewer(args), r#"User "viewer" cannot list resource "nodes""#);
    }

    let read = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    cluster.grant("viewer", "viewer", None, read)?;
    wait_for("the grant", || (viewer(&["explain"]).output().ok()?.code == Some(1)).then_some(()))?;
    let refused = ends(viewer(&["wait", "--approve", "leaked"]), 2).stderr;
    assert!(refused.starts_with("error: cannot approve: "), "{refused}");
    assert_eq!(refused.lines().count(), 1, "{refused}");
    Ok(())
}
