use super::*;

const SECRETS: Resource = Resource::new("v1", "Secret").within("kube-system");

fn manifest(name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": NAMESPACE});
    json!({"apiVersion": HOSTS.api_version, "kind": HOSTS.kind, "metadata": metadata, "spec": spec})
}

/// Asks with the token itself.
fn ask_with(cluster: &Cluster, token: &str, node: &str) -> Result<Request> {
    let request = Csr::client(node).object()?;
    let made = wait_for("the token to work", || {
        cluster.with_token(token.trim()).create(request.clone()).ok()
    })?;
    Ok(cluster.submitted(made["metadata"]["name"].as_str().unwrap()))
}

fn wait_state(cluster: &Cluster, name: &str, state: &str) -> Result<()> {
    try_wait_for(
        state,
        || Ok((cluster.get(HOSTS, name)?["status"]["state"] == state).then_some(())),
    )
}

#[test]
fn the_api_is_optional_and_may_be_installed_later() -> Result<()> {
    let cluster = cluster().start()?;
    let _approver = start_approver(&cluster)?;
    assert_fails(admin(&cluster, "hosts add a"), "no DeclaredHost API");
    assert_eq!(state_of(&cluster, "filed")?, "shut");

    install_the_api(&cluster)?;
    ends(admin(&cluster, "hosts add a"), 0);
    cluster.submit(Csr::client("a"))?.wait_issued().map(drop)
}

#[test]
fn the_api_refuses_bad_manifests() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    install_the_api(&cluster)?;
    let good = json!({"name": "good", "addresses": ["127.0.8.1", "::ffff:1", "Good_1.example."]});
    cluster.create(manifest("good", good))?;
    for (spec, words) in [
        (json!({"name": "other"}), "own name"),
        (json!({"addresses": ["127.0.0.256"]}), "addresses[0]"),
        (json!({"addresses": ["127.0.0.0/8"]}), "addresses[0]"),
        (json!({"addresses": ["*.example"]}), "addresses[0]"),
        (json!({"joinUntil": "2027-01-15"}), "joinUntil"),
        (json!({"keys": ["SHA256:abc"]}), "keys[0]"),
        (json!({"requester": "abcdef.0123456789abcdef"}), "token's secret"),
    ] {
        assert_says(&format!("{:#}", cluster.create(manifest("bad", spec)).unwrap_err()), words);
    }
    Ok(())
}

#[test]
fn a_token_admits_one_machine_as_its_own_host() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    ends(admin(&cluster, "hosts add other"), 0);
    let token = ends(admin(&cluster, "hosts add a 127.0.0.2 --token"), 0).stdout;
    assert_eq!(state_of(&cluster, "a")?, "open");
    let (stranger, thief) =
        (cluster.submit(Csr::client("a"))?, ask_with(&cluster, &token, "other")?);
    stranger.wait_reason("proof-required")?;
    thief.wait_reason("proof-invalid")?;
    ask_with(&cluster, &token, "a")?.wait_issued()?;
    try_wait_for("the join's Event", || {
        let mut events = cluster.list(resource::EVENTS.within("default"))?.into_iter();
        Ok(events.find(|event| event["reason"] == "NodeJoinApproved"))
    })?;
    let second = ask_with(&cluster, &token, "a")?;
    second.wait_reason("node-approver hosts reopen a")?;
    let table = cluster.kubectl(&["get", "declaredhost", "a", "-n", NAMESPACE])?;
    assert!(table.contains("Joined") && table.contains("127.0.0.2"), "{table}");

    let renewed = ends(admin(&cluster, "hosts reopen a --token"), 0).stdout;
    assert_eq!(cluster.list(SECRETS)?.len(), 1);
    second.wait_reason("proof-required")?;
    ask_with(&cluster, &renewed, "a")?.wait_issued()?;
    assert_eq!(state_of(&cluster, "a")?, "joined");
    ends(admin(&cluster, "hosts remove a"), 0);
    assert_eq!((cluster.list(SECRETS)?.len(), state_of(&cluster, "a")?), (0, Value::Null));
    assert!(stranger.is_pending()? && thief.is_pending()? && second.is_pending()?);
    Ok(())
}

#[test]
fn a_manifest_that_is_applied_again_reopens_nothing() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let until = |year| manifest("git", json!({"joinUntil": format!("{year}-01-01T00:00:00Z")}));
    let rivals = [(); 4].map(|()| cluster.submit(Csr::client("git")).unwrap());
    cluster.apply(until(2998))?;
    let outcome = |request: &Request| {
        try_wait_for("its verdict", || {
            let is_shut_out =
                request.reason()?.is_some_and(|it| it.contains("host-already-joined"));
            let is_approved = request.is_approved()?;
            Ok((is_shut_out || is_approved).then_some(is_approved))
        })
    };
    assert_eq!(rivals.iter().filter(|request| outcome(request).unwrap()).count(), 1);
    rivals.iter().try_for_each(Request::delete)?;

    for year in [2998, 2997, 2998] {
        cluster.apply(until(year))?;
        assert_eq!(state_of(&cluster, "git")?, "joined");
    }
    cluster.apply(until(2999))?;
    wait_state(&cluster, "git", "Reopened")?;
    // Whoever lets a Node in, that shuts the window.
    cluster.apply(Node::new("git"))?;
    wait_state(&cluster, "git", "Joined")
}

#[test]
fn the_reopen_command_in_a_remedy_works_as_printed() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    ends(admin(&cluster, "hosts add again"), 0);
    cluster.submit(Csr::client("again"))?.wait_issued()?;
    let replacement = cluster.submit(Csr::client("again"))?;
    let held = replacement.wait_reason("host-already-joined")?;
    ends(cli(&cluster, &arguments(printed("node-approver hosts reopen", &held))), 0);
    cluster.submit(Csr::client("again"))?.wait_issued().map(drop)
}

#[test]
fn the_add_command_in_a_warning_works_as_printed() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let node = StandIn::new(&cluster, "passing", "127.0.0.3")?;
    let wait = admin(&cluster, "wait --approve passing=127.0.0.3").spawn()?;
    node.join()?;
    wait.wait_exit()?;
    let renewal = node.request_serving()?;
    renewal.wait_reason("grant-ended")?;
    ends(cli(&cluster, &arguments(printed("node-approver hosts add", &wait.log()))), 0);
    renewal.wait_issued().map(drop)
}

#[test]
fn keys_are_read_from_files_as_they_come() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl";
    let tpm = format!("tpm-ek:sha256:{}", "ab".repeat(32));
    let add = admin(&cluster, "hosts add keyed --key -");
    assert_fails(add.clone().stdin("-----BEGIN OPENSSH PRIVATE KEY-----"), "private key");
    assert_fails(add.clone().stdin(""), "neither an SSH public key");
    ends(add.stdin(format!("\u{feff}# keyed:22\r\nkeyed {key} root@keyed\r\n  - '{tpm}'\r\n")), 0);
    assert_eq!(cluster.get(HOSTS, "keyed")?["spec"]["keys"], json!([key, tpm]));
    cluster.submit(Csr::client("keyed"))?.wait_reason("proof-required").map(drop)
}

#[test]
fn bad_input_and_missing_rights_leave_nothing_behind() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    cluster.create(manifest("good", json!({"addresses": ["127.0.8.1"]})))?;
    ends(admin(&cluster, "hosts add git"), 0);
    cluster.submit(Csr::client("git"))?.wait_issued()?;
    wait_state(&cluster, "git", "Joined")?;
    cluster.apply(Node::new("running"))?;
    let before = (cluster.list(HOSTS)?, cluster.list(SECRETS)?);
    for (line, words) in [
        ("hosts add git --token", "declared already"),
        ("hosts add b 127.0.8.1 --token", "127.0.8.1 already belongs to declared host good"),
        ("hosts add b 127.0.9.9", "already belongs to declared host filed"),
        ("hosts add running --token", "Node running exists"),
        ("hosts add b --token --join-for 0", "no machine could join"),
        ("hosts add b --token --key /nowhere", "/nowhere"),
        ("hosts reopen filed", "configuration file"),
        ("hosts remove typo", "there is no DeclaredHost typo"),
    ] {
        assert_fails(admin(&cluster, line), words);
    }
    for (resources, line, words) in [
        (&["secrets"][..], "hosts add b --token", "cannot declare b"),
        (&["declaredhosts"], "hosts add b --token", "cannot make a token"),
        (&["secrets", "declaredhosts"], "hosts reopen git --token", "declaredhosts/status"),
    ] {
        assert_fails(limited(&cluster, resources, line)?, words);
    }
    assert_eq!((cluster.list(HOSTS)?, cluster.list(SECRETS)?), before);
    Ok(())
}
