//! `recover`, with stand-ins for kubelets and the approver stopped.

use jiff::{SignedDuration, Timestamp};

use super::*;

#[test]
fn with_nobody_locked_out_it_says_so() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    assert_eq!(ends(cli(&cluster, &["recover"]), 0).stdout, "No node is locked out.\n");
    assert_fails(cli(&cluster, &["recover", "typo"]), "there is no Node typo");
    Ok(())
}

#[test]
fn a_request_in_the_name_of_a_live_node_is_not_approved() -> Result<()> {
    let cluster = cluster().start()?;
    let impostor = impostor(&cluster)?;
    let refusal = ends(cli(&cluster, &["recover", "--yes", "alive"]), 1).stdout;
    assert_says(&refusal, "alive: heartbeating");
    assert_says(&refusal, "may be an impostor, and is not approved");
    assert!(impostor.is_pending()?);
    Ok(())
}

/// A bootstrap request in the name of `alive`, which sends heartbeats.
fn impostor(cluster: &Cluster) -> Result<Request> {
    cluster.apply(Node::new("alive"))?;
    keep_alive(cluster, "alive")?;
    cluster.submit(Csr::client("alive"))
}

/// The node `known` serves, and only its record remembers the certificate.
fn node_with_history(cluster: &Cluster) -> Result<StandIn> {
    let approver = controller(cluster)?.start()?;
    let known = StandIn::new(cluster, "known", "127.0.0.2")?;
    known.register()?;
    let serving = known.request_serving()?;
    serving.approve()?;
    known.serve(&serving)?;
    wait_record(cluster, "known", has_serving)?;
    approver.stop()?;
    cluster.delete_all(resource::CSRS)?;
    Ok(known)
}

/// One heartbeat that lasts for the whole test.
pub fn keep_alive(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.heartbeat(name)?;
    let leases = resource::LEASES.within("kube-node-lease");
    cluster.patch(leases, name, json!({"spec": {"leaseDurationSeconds": 3600}})).map(drop)
}

/// Makes its last heartbeat an hour old, and asks with the bootstrap credential.
pub fn lock_out(cluster: &Cluster, node: &StandIn, name: &str) -> Result<Request> {
    let then = Timestamp::now() - SignedDuration::from_hours(1);
    cluster.fall_silent(name, then)?;
    node.request_client()
}

#[test]
fn a_node_with_history_needs_one_yes() -> Result<()> {
    let cluster = cluster().start()?;
    let node = node_with_history(&cluster)?;
    let impostor = impostor(&cluster)?;
    node.switch_off();
    let client = lock_out(&cluster, &node, "known")?;
    let recover = cli(&cluster, &["recover"]);
    let shown = ends(recover.clone().args(["--dry-run", "--yes"]), 1).stdout;
    let filters =
        vec![(r"\d{4}-[\d-]+T[\d:]+Z", "TIME"), (r"csr-\w+", "CSR"), (r"\w+ ago", "AGE ago")];
    insta::with_settings!({filters => filters}, { insta::assert_snapshot!("dry_run", shown) });

    let declined = ends(recover.clone().arg("-o=json").stdin("n\n"), 1);
    assert_says(&declined.stderr, "Approve the requests of 1 node, 1 with doubts? [y/N]");
    let nodes = declined.json()?["nodes"].take();
    assert_eq!([&nodes[0]["recoverable"], &nodes[1]["recoverable"]], [false, true]);
    assert_says(&ends(recover.clone().stdin("\n"), 1).stdout, "Nothing is approved.");
    assert_says(&ends(recover.clone(), 2).stderr, "pass --yes");
    assert!(client.is_pending()?);

    let log = while_it_comes_back(recover.stdin("y\n"), 0, || {
        client.wait_issued()?;
        node.register()?;
        node.serve(&node.request_serving()?)
    })?;
    assert_says(&log, "known: approved its client request (recovery confirmed by an operator)");
    assert_says(&log, "known: approved its serving request (history: ");
    assert!(log.ends_with("1 node serving.\n"), "{log}");
    assert!(impostor.is_pending()?);
    Ok(())
}

#[test]
fn a_node_that_still_serves_gets_its_client_certificate() -> Result<()> {
    let cluster = cluster().start()?;
    let node = node_with_history(&cluster)?;
    let last = node.request_client()?;
    last.approve()?;
    last.wait_issued()?;

    // Requests are dated to the second, and this one must be younger than the last certificate.
    let second = Timestamp::now().as_second();
    wait_for("the next second", || (Timestamp::now().as_second() > second).then_some(()))?;
    let client = lock_out(&cluster, &node, "known")?;
    ends(cli(&cluster, &["wait", "known", "--timeout=2s"]), 1);
    let lockout = cli(&cluster, &["doctor", "known", "-o=json"]).output()?.json()?;
    let lockout = the_finding(&lockout, "node-locked-out");
    ends(cli(&cluster, &arguments(printed("node-approver recover", &lockout))).stdin("y\n"), 0);
    assert!(client.get()?["status"]["certificate"].is_string());
    Ok(())
}

#[test]
fn names_without_a_witness_need_their_own_confirmation() -> Result<()> {
    let cluster = cluster().start()?;
    // In a cluster without any record, the first question would cover the names too.
    let _known = node_with_history(&cluster)?;
    let impostor = impostor(&cluster)?;
    let node = StandIn::new(&cluster, "new", "127.0.0.3")?;
    node.register()?;
    let client = lock_out(&cluster, &node, "new")?;
    let mut serving = None;
    let log = while_it_comes_back(cli(&cluster, &["recover", "--yes"]).stdin("y\ny\n"), 1, || {
        client.wait_issued()?;
        node.register()?;
        keep_alive(&cluster, "new")?;
        serving = Some(node.request_serving()?);
        Ok(())
    })?;
    let serving = serving.unwrap();
    assert_says(&log, "Stopped at names that are not confirmed");
    ends(cli(&cluster, &["recover", "--yes", "new=new"]), 1);
    ends(cli(&cluster, &["recover", "new"]).stdin("y\nn\n"), 1);
    assert!(serving.is_pending()?);

    let (_, hint) = log.split_once("To confirm them, run `node-approver recover ").unwrap();
    let confirm = cli(&cluster, &["recover", "--yes", hint.split('`').next().unwrap()]);
    let log = while_it_comes_back(confirm, 0, || node.serve(&serving))?;
    assert_says(&log, "new: approved its serving request (operator: ");
    assert!(impostor.is_pending()?);
    Ok(())
}

#[test]
fn names_without_a_witness_can_be_confirmed_at_the_prompt() -> Result<()> {
    let cluster = cluster().start()?;
    // In a cluster without any record, the first question would cover the names too.
    let _known = node_with_history(&cluster)?;
    let asked = StandIn::new(&cluster, "asked", "127.0.0.4")?;
    asked.register()?;
    let serving = asked.request_serving()?;
    let recover = cli(&cluster, &["recover", "asked"]).stdin("y\nyes\n");
    let log = while_it_comes_back(recover, 0, || asked.serve(&serving))?;
    assert_says(&log, "asked asks for names that have no witness");
    Ok(())
}

#[test]
fn a_node_that_is_falling_silent_is_heard_out() -> Result<()> {
    let cluster = cluster().start()?;
    cluster.apply(Node::new("fading").with(json!({"status": {"conditions": []}})))?;
    let client = cluster.submit(Csr::client("fading"))?;
    // It has missed a beat, and leaves a busy machine 22 s before it counts as silent.
    cluster.heartbeat_at("fading", Timestamp::now() - SignedDuration::from_secs(18))?;
    let recover = cli(&cluster, &["recover", "--yes", "fading"]).spawn()?;
    recover.wait_log("Listening for heartbeats")?;
    cluster.heartbeat("fading")?;
    assert_eq!(recover.wait_exit()?.code(), Some(1));
    assert_says(&recover.log(), "fading: heartbeating");
    assert!(client.is_pending()?);
    Ok(())
}

/// Runs the command to its end while `kubelet` plays the node's part. Returns what it printed.
pub fn while_it_comes_back(
    command: ApproverCommand,
    status: i32,
    kubelet: impl FnOnce() -> Result<()>,
) -> Result<String> {
    let running = std::thread::spawn(move || command.arg("--timeout=80s").output());
    let played = kubelet();
    let output = running.join().unwrap()?;
    assert_eq!(output.code, Some(status), "\n{}{}", output.stdout, output.stderr);
    played.map(|()| output.stdout)
}
