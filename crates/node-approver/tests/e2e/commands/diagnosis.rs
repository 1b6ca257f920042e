//! `doctor` and `explain` on a live cluster.

use std::time::{Duration, Instant};

use super::*;

const WHY_STUCK: &str = "nothing vouches for single";

fn doctor(cluster: &Cluster) -> Result<Value> {
    cli(cluster, &["doctor", "-o=json"]).output()?.json()
}

fn wait_for_finding(cluster: &Cluster, code: &str) -> Result<Value> {
    try_wait_for(code, || Ok(Some(doctor(cluster)?).filter(|r| !findings(r, code).is_empty())))
}

fn join(cluster: &Cluster, name: &str, ip: &str) -> Result<StandIn> {
    let machine = Machine::openshift(name).addresses(&[name, ip]);
    cluster.apply(machine.clone())?;
    let node = StandIn::new(cluster, name, ip)?;
    node.join()?;
    cluster.apply(machine.node(name))?;
    Ok(node)
}

/// The node `a` has joined and serves.
fn healthy_cluster() -> Result<(Cluster, Approver, StandIn)> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    let approver = controller(&cluster)?.config("version: 1").start()?;
    let node = join(&cluster, "a", "127.0.0.2")?;
    Ok((cluster, approver, node))
}

/// The node `single`, and its serving request, which the approver holds.
fn stuck_node(cluster: &Cluster) -> Result<(StandIn, Request)> {
    let node = StandIn::new(cluster, "single", "127.0.0.4")?;
    node.register()?;
    let request = node.request_serving()?;
    request.wait_reason(WHY_STUCK)?;
    Ok((node, request))
}

#[test]
fn a_healthy_cluster_is_called_well() -> Result<()> {
    let (cluster, _approver, _a) = healthy_cluster()?;
    let healthy = ends(cli(&cluster, &["doctor"]), 0).stdout;
    assert!(healthy.starts_with("Nodes     1 of 1 serving\n"), "{healthy}");
    assert!(healthy.ends_with("\nAll is well.\n"), "{healthy}");
    Ok(())
}

#[test]
fn an_approver_that_does_not_run_is_the_first_finding() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    assert_says(&the_finding(&doctor(&cluster)?, "approver-not-running"), "there is no Lease");

    let approver = controller(&cluster)?.start()?;
    let _stuck = stuck_node(&cluster)?;
    approver.stop()?;
    let report = doctor(&cluster)?;
    assert_says(&the_finding(&report, "approver-not-running"), "gave up its Lease");
    assert_eq!(report["findings"][0]["code"], "approver-not-running");
    Ok(())
}

#[test]
fn a_leaked_instance_is_one_finding_and_delays_nobody() -> Result<()> {
    let (cluster, _approver, _a) = healthy_cluster()?;
    for _ in 0..96 {
        cluster.submit(Csr::client("leaked"))?;
    }
    let _b = join(&cluster, "b", "127.0.0.3")?;
    let report = ends(cli(&cluster, &["doctor", "-o=json"]), 1).json()?;
    assert_says(&the_finding(&report, "unknown-host-retrying"), "asked to join 96 times");
    assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{report:#}");
    assert_eq!((&report["findings"][0]["node"], &report["serving"]), (&json!("leaked"), &json!(2)));
    Ok(())
}

#[test]
fn an_unlinked_machine_is_found() -> Result<()> {
    let (cluster, _approver, _a) = healthy_cluster()?;
    let machine = Machine::openshift("a").addresses(&["a", "127.0.0.2"]);
    cluster.apply(machine.clone())?;
    assert_says(&the_finding(&doctor(&cluster)?, "machine-not-linked"), "is not linked to Node a");
    cluster.apply(machine.node("a"))?;
    assert_eq!(doctor(&cluster)?["findings"], json!([]));
    Ok(())
}

#[test]
fn a_binding_that_bypasses_the_approver_is_found() -> Result<()> {
    let (cluster, _approver, _a) = healthy_cluster()?;
    let role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
    cluster.bind_group(role, "system:bootstrappers")?;
    let bypass = the_finding(&doctor(&cluster)?, "approver-bypassed");

    let left_to_kubernetes = format!("version: 1\n{}", printed("client: {enabled", &bypass));
    let report =
        cli(&cluster, &["doctor", "-o=json"]).config(left_to_kubernetes).output()?.json()?;
    assert!(findings(&report, "approver-bypassed").is_empty(), "{report:#}");
    let apply =
        printed("kubectl apply", &bypass).replace("deploy/", &format!("{REPOSITORY}/deploy/"));
    cluster.kubectl(&arguments(&apply))?;
    assert_eq!(doctor(&cluster)?["findings"], json!([]));
    Ok(())
}

#[test]
fn the_api_server_alone_tells_why_a_node_does_not_serve() -> Result<()> {
    let (cluster, _approver, _a) = healthy_cluster()?;
    let (_node, request) = stuck_node(&cluster)?;
    let described = cluster.kubectl(&["describe", "csr", &request.name])?;
    let explained = ends(cli(&cluster, &["explain", &request.name]), 1).stdout;
    let report = doctor(&cluster)?;
    for text in [described, explained, the_finding(&report, "request-held")] {
        assert_says(&text, WHY_STUCK);
        assert_says(&text, "dnsNames: ['single']");
    }
    assert_says(&the_finding(&report, "request-held"), "shows 1 more reason.");
    assert_says(&the_finding(&report, "no-serving-certificate"), "presents no certificate");
    Ok(())
}

#[test]
fn the_published_configuration_is_used_but_not_its_paths() -> Result<()> {
    let (cluster, approver, _a) = healthy_cluster()?;
    let (_node, request) = stuck_node(&cluster)?;
    let explain = cli(&cluster, &["explain", &request.name]);
    let wait_for_words = |words| {
        try_wait_for(words, || Ok(Some(explain.output()?.stdout).filter(|s| s.contains(words))))
    };
    approver.set_config("version: 1\nhosts: [{name: single}]")?;
    wait_for_words("yes   single: declared host single")?;
    assert!(!ends(explain.clone().config("version: 1"), 1).stdout.contains("declared host"));

    // These paths lead to named pipes only where the commands run, and opening one would hang.
    approver.set_config(
        "version: 1\nkubeletCA: {file: /proc/self/cwd/ca}\n\
         machines: [{api: cluster.x-k8s.io, bindTokens: true, kubeconfig: /proc/self/cwd/kubeconfig}]",
    )?;
    wait_for_words("it is in another cluster")?;
    for (command, status) in
        [("doctor", 1), ("explain", 1), ("wait a", 0), ("recover --dry-run", 1)]
    {
        let line = format!("cd; mkfifo ca kubeconfig; timeout 60 $BINARY {command} 2>&1");
        let output = ends(shell(&line).env("KUBECONFIG", cluster.admin_kubeconfig()), status);
        assert_says(&output.stdout, "machines.cluster.x-k8s.io: it is in another cluster");
        assert_says(&output.stdout, "kubelet CA: it is in a file");
    }
    for command in [&["wait", "--approve", "single"][..], &["recover", "--yes"]] {
        assert_fails(cli(&cluster, command), "cannot approve without machines.cluster.x-k8s.io");
    }
    Ok(())
}

#[test]
fn an_expiring_signer_is_announced_and_then_blamed() -> Result<()> {
    // Enough to restart the signer and to join on a busy machine.
    const LIFETIME: Duration = Duration::from_secs(50);

    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    let _approver = controller(&cluster)?.start()?;
    cluster.rotate_signer_ca(LIFETIME)?;
    let rotated = Instant::now();
    cluster.publish_root_ca(NAMESPACE)?;
    cluster.start_signer()?;
    let node = join(&cluster, "a", "127.0.0.2")?;
    let warning = the_finding(&doctor(&cluster)?, "signer-expiring");
    assert_says(&warning, "new certificates expire with it");

    let fresh = Authority::new("fresh", Duration::from_secs(400 * 24 * 3600))?;
    let bundle = cluster.ca_bundle() + fresh.pem();
    cluster.publish(NAMESPACE, "kube-root-ca.crt", "ca.crt", &bundle)?;
    assert_says(&the_finding(&doctor(&cluster)?, "signer-expiring"), "has not picked up");

    wait_for("the CA to expire", || (rotated.elapsed() > LIFETIME).then_some(()))?;
    let backlog: Vec<Request> = (0..200).map(|_| node.request_serving()).collect::<Result<_>>()?;
    backlog.iter().try_for_each(|request| request.wait_approved().map(drop))?;
    let report = wait_for_finding(&cluster, "approved-not-issued")?;
    let codes = report["findings"].as_array().unwrap().iter().map(|finding| &finding["code"]);
    // Whether its one heartbeat has run out by now depends on the machine's speed.
    let may_come = ["certificate-expiring", "client-certificate-expired"];
    assert_eq!(
        Vec::from_iter(codes.filter(|code| !may_come.contains(&code.as_str().unwrap()))),
        [
            "signer-expired",
            "approved-not-issued",
            "serving-certificate-expired",
            "no-serving-certificate"
        ]
    );
    let blame = the_finding(&report, "approved-not-issued");
    assert_says(&blame, "200 approved requests");
    assert_says(&blame, "the signer is at fault, not the approver");
    assert_says(
        &ends(cli(&cluster, &["wait", "a", "--timeout=8s"]), 1).stdout,
        "signer is at fault",
    );

    cluster.rotate_signer_ca(Duration::from_secs(400 * 24 * 3600))?;
    cluster.publish_root_ca(NAMESPACE)?;
    backlog.iter().try_for_each(|request| node.serve(request))?;
    let report = doctor(&cluster)?;
    assert!(!report["findings"].to_string().contains("signer"), "{report:#}");
    Ok(())
}

#[test]
fn a_real_kubelet_is_checked_through_the_node_proxy() -> Result<()> {
    const NO_CA: &str =
        "version: 1\nkubeletCA: {configMap: {namespace: default, name: absent, key: ca.crt}}";

    in_lab(|lab| {
        let cluster = cluster().start()?;
        let mut kubelet = lab.kubelet(&cluster, "far", 11)?;
        kubelet.start()?;
        cluster.wait_pending("far", Csr::CLIENT_SIGNER)?.approve()?;
        cluster.wait_pending("far", Csr::SERVING_SIGNER)?;
        let by_proxy = cli(&cluster, &["doctor", "-o=json"]).config(NO_CA);
        let symptom = the_finding(&by_proxy.output()?.json()?, "no-serving-certificate");
        assert_says(&symptom, "its kubelet presents no certificate");

        ends(cli(&cluster, &["wait", "--approve", "far=10.99.0.11"]).config(NO_CA), 0);
        assert_eq!(kubelet.health()?, "ok");
        let report = by_proxy.output()?.json()?;
        assert!(findings(&report, "no-serving-certificate").is_empty(), "{report:#}");
        assert_eq!(report["serving"], 1);

        // With neither way open, the node is not checked, and so not counted as serving.
        let rules = json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]);
        cluster.grant("viewer", "viewer", None, rules)?;
        let viewer = cluster.kubeconfig_for(&Identity::new("viewer", &[]))?;
        let blind = binary().args(["doctor", "-o=json"]).kubeconfig(&viewer).config(NO_CA);
        let report = wait_for("the grant", || blind.output().ok()?.json().ok())?;
        assert_eq!(report["serving"], 0);
        assert_says(&report["unchecked"].to_string(), "nodes/proxy");

        // The handshake fails first, and then the proxy.
        kubelet.stop();
        assert_says(&the_finding(&doctor(&cluster)?, "kubelet-unreachable"), "connection refused");
        Ok(())
    })
}
