//! Objects that the API server stores, and that do not decode.

use super::*;

#[test]
fn a_host_that_does_not_decode_admits_nobody_and_can_be_removed() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    install_the_api(&cluster)?;
    let host = |name: &str, spec: Value| {
        let metadata = json!({"namespace": NAMESPACE, "name": name});
        json!({"apiVersion": HOSTS.api_version, "kind": HOSTS.kind, "metadata": metadata, "spec": spec})
    };
    // Either object alone would admit each of these.
    cluster.apply(Machine::openshift("a").addresses(&["a"]))?;
    cluster.apply(host("a", json!({"joinUntil": "2999-01-01T00:00:00.0123456789Z"})))?;
    cluster.apply(Machine::openshift("m").addresses(&["b"]).node("Not a name!"))?;
    cluster.apply(host("b", json!({"joinUntil": "2999-01-01T00:00:00Z"})))?;
    // Its ConfigMap's name does not tell the node.
    cluster.apply(Machine::openshift("c").addresses(&["c"]))?;
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"namespace": NAMESPACE, "name": "stolen", "labels": {"node-approver/quarantine": "true"}},
        "data": {"quarantine.json": r#"{"node": "c", "since": "yesterday"}"#},
    }))?;
    let _approver = controller(&cluster)?.start()?;
    let joins = ["a", "b", "c"].map(|name| cluster.submit(Csr::client(name)).unwrap());
    let reasons = joins.each_ref().map(|join| {
        let decided = || Ok(join.reason()?.or(join.is_approved()?.then(|| "approved".into())));
        try_wait_for("a verdict", decided).unwrap()
    });
    for (reason, words) in reasons.iter().zip(["does not decode", "does not decode", "quarantine"])
    {
        assert!(reason.contains(words), "{reasons:#?}");
    }

    wait_published(&cluster)?;
    assert_eq!(state_of(&cluster, "a")?, "unreadable");
    assert_says(&ends(admin(&cluster, "hosts list"), 0).stderr, "hosts remove a");
    assert_says(&ends(admin(&cluster, "hosts add a"), 2).stderr, "declared already");
    ends(admin(&cluster, "hosts remove a"), 0);
    joins[0].wait_approved().map(drop)
}

#[test]
fn revoked_keys_and_authorities_are_not_enrolled() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let [good, revoked, authority] = ["A", "B", "C"]
        .map(|letter| format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA{}", letter.repeat(42)));
    let marked = format!(
        "@revoked a,192.0.2.1 {revoked}\n@cert-authority *.example {authority}\n\
         cert-authority,no-pty {authority}\n"
    );
    let add = admin(&cluster, "hosts add a --key -");
    assert_fails(add.clone().stdin(&marked), "revoked");
    ends(add.stdin(format!("a {revoked}\n{marked}a,192.0.2.1 {good}\n")), 0);
    assert_eq!(cluster.get(HOSTS, "a")?["spec"]["keys"], json!([good]));
    Ok(())
}

#[test]
fn a_host_with_a_blank_demand_admits_nobody() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    for (verb, key) in [("apply", "keys"), ("create", "keys"), ("create", "requester")] {
        let name = format!("{verb}-{key}");
        let file = cluster.dir().join("host.yaml");
        let manifest = format!(
            "apiVersion: node-approver.io/v1\nkind: DeclaredHost\n\
             metadata: {{namespace: {NAMESPACE}, name: {name}}}\n\
             spec:\n  joinUntil: '2999-01-01T00:00:00Z'\n  {key}:\n"
        );
        std::fs::write(&file, manifest)?;
        cluster.kubectl(&[verb, "-f", &file.to_string_lossy()])?;
        assert_eq!(state_of(&cluster, &name)?, "unreadable");
        cluster.submit(Csr::client(&name))?.wait_reason("does not decode")?;
    }
    Ok(())
}
