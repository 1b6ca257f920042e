use super::*;

fn renewal(cluster: &Cluster, node: &str) -> Result<Request> {
    cluster.submit(Csr::client(node).by(Identity::node(node)))
}

/// The node `q` renews as on kubeadm, and has had both certificates. Returns its record.
fn renewing_node(cluster: &Cluster) -> Result<Value> {
    let role = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient";
    cluster.bind_group(role, "system:nodes")?;
    cluster.apply(Node::new("q"))?;
    ends(admin(cluster, "hosts add q"), 0);
    renewal(cluster, "q")?.wait_issued()?;
    cluster.submit(Csr::serving("q", &["q"]))?.wait_issued()?;
    wait_record(cluster, "q", has_both_certificates)
}

#[test]
fn without_the_policy_a_renewal_is_a_bypass() -> Result<()> {
    let (cluster, approver) = cluster_and_approver()?;
    let record = renewing_node(&cluster)?;

    assert_fails(limited(&cluster, &["pods"], "quarantine q")?, "q is not in quarantine");
    let said =
        ends(limited(&cluster, &["configmaps"], "quarantine q --reason=a\u{1b}b")?, 1).stdout;
    assert_says(&said, "It can still renew");
    assert_says(&said, &format!("on it, until {}", record["client"]["notAfter"].as_str().unwrap()));
    assert_says(&ends(admin(&cluster, "quarantine"), 0).stdout, r#"by "configmaps": "a\u{1b}b""#);
    renewal(&cluster, "q")?.wait_issued()?;
    approver.wait_metric("node_approver_bypassed_requests_total", |count| count == 1.0).map(drop)
}

#[test]
fn it_holds_against_commands_and_outlives_the_node() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    renewing_node(&cluster)?;
    cluster.apply(Node::new("running"))?;
    // Without the policy at first, so that a request can be made during the quarantine.
    ends(limited(&cluster, &["configmaps"], "quarantine q")?, 1);
    let serving = cluster.submit(Csr::serving("q", &["q"]))?;
    assert_says(&ends(admin(&cluster, "quarantine node/Q"), 0).stdout, "it cannot renew");
    let refusal = renewal(&cluster, "q").err().unwrap();
    assert_says(&format!("{refusal:#}"), "node q is in quarantine");
    renewal(&cluster, "running")?.wait_issued()?;
    the_finding(&ends(admin(&cluster, "doctor -o json"), 1).json()?, "node-quarantined");

    let client = cluster.submit(Csr::client("q"))?;
    let stays_out = |line| {
        let Output { code, stdout, stderr } = admin(&cluster, line).output().unwrap();
        assert_ne!(code, Some(0));
        assert_says(&(stdout + &stderr), "q is in quarantine");
    };
    stays_out("recover --yes q --timeout 3s");
    cluster.delete(resource::NODES, "q")?;
    stays_out("wait --approve q --timeout 3s");
    stays_out("hosts reopen q");
    assert_eq!(state_of(&cluster, "q")?, "quarantined");

    assert_fails(admin(&cluster, "quarantine --lift typo"), "typo is not in quarantine");
    let held = client.wait_reason("q is in quarantine")?;
    let lift = cli(&cluster, &arguments(printed("node-approver quarantine --lift", &held)));
    assert_says(&ends(lift, 0).stdout, "can renew that again");
    ends(admin(&cluster, "hosts reopen q"), 0);
    cluster.submit(Csr::client("q"))?.wait_issued()?;
    cluster.submit(Csr::serving("q", &["q"]))?.wait_issued()?;
    for earlier in [serving, client] {
        earlier.wait_reason("before the quarantine of node q was lifted")?;
    }
    let stored = cluster.get(RECORDS, "node-quarantine-q")?;
    let stored: Value = serde_json::from_str(stored["data"]["quarantine.json"].as_str().unwrap())?;
    assert!(stored["keys"][0].is_string(), "{stored}");
    Ok(())
}
