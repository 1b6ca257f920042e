//! When a release of the chart has the gate, and what it asks first.

use super::gate::{BINDINGS, GATE, stock_cluster, wait_refused};
use super::*;

fn answered(answer: &str) -> Value {
    json!({"config": {"client": {"unknownHosts": answer}}})
}

fn and(mut values: Value, key: &str, value: Value) -> Value {
    values[key] = value;
    values
}

fn has_gate(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.find(BINDINGS, GATE)?.is_some())
}

/// When the Job that denies parked requests runs, if the release has it.
fn removal_hook(cluster: &Cluster) -> Result<Option<Value>> {
    let hooks = documents(&helm_on(cluster, &["get", "hooks", "node-approver"])?)?;
    let job = hooks.iter().find(|hook| hook["kind"] == "Job");
    Ok(job.map(|job| job["metadata"]["annotations"]["helm.sh/hook"].clone()))
}

fn assert_asks(outcome: Result<()>) {
    let said = format!("{:#}", outcome.unwrap_err());
    for choice in ["client.unknownHosts", "hold ", "admit ", "gate.enabled=false"] {
        assert!(said.contains(choice), "{said}");
    }
}

#[test]
fn an_install_or_upgrade_asks_before_it_takes_joins_from_kubernetes() -> Result<()> {
    let cluster = stock_cluster()?;
    assert_asks(install_chart(&cluster, &json!({})));
    let off = json!({"gate": {"enabled": false}});
    install_chart(&cluster, &off)?;
    assert_eq!(removal_hook(&cluster)?, None);
    assert_asks(install_chart(&cluster, &json!({})));
    assert_asks(install_chart(&cluster, &json!({"gate": {"enabled": true}})));
    cluster.submit(Csr::client("a"))?.wait_issued()?;

    let drafted = cli(&cluster, &["config", "init", "--helm"]).output()?;
    assert!(drafted.stderr.contains("client.unknownHosts"), "{drafted:?}");
    install_chart(&cluster, &documents(&drafted.stdout)?[0])?;
    cluster.wait_gate(true)?;
    wait_refused(&cluster, &cluster.submit(Csr::client("b"))?)?;
    assert_eq!(removal_hook(&cluster)?, Some(json!("pre-delete")));

    // Joins no longer rest on Kubernetes, and a node cannot make its cluster pass for a managed one.
    cluster.apply(Node::new("a").provider_id("azure:///a"))?;
    install_chart(&cluster, &json!({}))?;
    assert!(has_gate(&cluster)?);

    install_chart(&cluster, &off)?;
    assert_eq!(removal_hook(&cluster)?, Some(json!("pre-upgrade")));
    cluster.submit(Csr::client("c"))?.wait_issued().map(drop)
}

#[test]
fn the_answer_may_be_in_the_operators_own_configmap_and_needs_no_asking_without_a_binding()
-> Result<()> {
    let cluster = cluster().signer_off().start()?;
    install_chart(&cluster, &json!({}))?;
    assert!(has_gate(&cluster)?);
    helm_on(&cluster, &["uninstall", "node-approver", "--no-hooks"])?;
    assert!(!has_gate(&cluster)?);

    cluster.bind_as_kubeadm()?;
    let install_with = |file: &str| {
        cluster.apply(json!({
            "apiVersion": "v1", "kind": "ConfigMap", "data": {"config.yaml": file},
            "metadata": {"namespace": NAMESPACE, "name": "own"},
        }))?;
        install_chart(&cluster, &json!({"existingConfigMap": "own"}))
    };
    assert_asks(install_with("version: 1"));
    install_with("version: 1\nclient: {enabled: no}")?;
    assert!(!has_gate(&cluster)?);
    install_with("version: 1\nclient:\n  unknownHosts: admit")?;
    assert!(has_gate(&cluster)?);
    Ok(())
}

#[test]
fn a_managed_cluster_is_neither_asked_nor_gated() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    cluster.bind_as_kubeadm()?;
    cluster.apply(Node::new("a").provider_id("unheard-of://a"))?;
    for values in [json!({}), answered("hold")] {
        install_chart(&cluster, &values)?;
        assert!(!has_gate(&cluster)?);
    }
    // Nor by values that were drafted there, and rendered without the cluster.
    let drafted = cli(&cluster, &["config", "init", "--helm"]).output()?.stdout;
    assert!(!helm(&["template"], &documents(&drafted)?[0])?.contains("kind: Validating"));

    let label = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    cluster.apply(Node::new("cp-1").provider_id("unheard-of://cp-1").with(label))?;
    install_chart(&cluster, &answered("hold"))?;
    assert!(has_gate(&cluster)?);
    Ok(())
}

#[test]
fn a_second_release_or_a_trial_neither_makes_a_gate_nor_takes_one_away() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    cluster.bind_as_kubeadm()?;
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig().display());
    let second = |args: &[&str]| Tool::Helm.run(&[args, &["-n", "blue", &kubeconfig]].concat());
    let install = ["install", "node-approver", CHART, "--create-namespace"];
    for values in ["--set=dryRun=true", "--set=extraArgs={--dry-run}"] {
        second(&[&install[..], &[values]].concat())?;
        assert!(!has_gate(&cluster)?);
        second(&["uninstall", "node-approver"])?;
    }
    install_chart(&cluster, &answered("admit"))?;
    assert!(second(&install)?.contains("has one already"));
    second(&["uninstall", "node-approver"])?;
    assert!(has_gate(&cluster)?);
    Ok(())
}

#[test]
fn rendered_without_a_cluster_the_gate_needs_the_answer() -> Result<()> {
    let hold = || answered("hold");
    let disabled = json!({"config": {"client": {"unknownHosts": "hold", "enabled": "off"}}});
    let forced = |values| and(values, "gate", json!({"enabled": true}));
    for (version, values, expected) in [
        ("1.30.0", hold(), Ok(true)),
        ("1.34.3", json!({}), Ok(false)),
        ("1.34.3", forced(json!({})), Ok(true)),
        ("1.29.9", hold(), Ok(false)),
        ("1.33.1-eks-1f2a3b", hold(), Ok(false)),
        ("1.33.1-gke.1200", hold(), Ok(false)),
        ("1.34.3", disabled.clone(), Ok(false)),
        ("1.34.3", and(hold(), "mode", json!("fleet")), Ok(false)),
        ("1.34.3", and(hold(), "gate", Value::Null), Ok(true)),
        ("1.29.9", forced(hold()), Err("needs Kubernetes 1.30")),
        ("1.34.3", forced(disabled), Err("client.enabled is false")),
        ("1.34.3", forced(json!({"dryRun": true})), Err("dry run")),
        (
            "1.34.3",
            and(and(hold(), "mode", json!("fleet")), "gate", json!({"enabled": false})),
            Err("leave that key out"),
        ),
        ("1.34.3", answered("allow"), Err("use hold or admit")),
        ("1.34.3", and(hold(), "gate", json!({"maxLifetime": "7d"})), Err("1.36")),
        ("1.36.0", and(hold(), "gate", json!({"maxLifetime": "7d"})), Ok(true)),
        ("1.36.0", and(hold(), "gate", json!({"maxLifetime": "9m59s"})), Err("10m")),
        ("1.36.0", and(hold(), "gate", json!({"maxLifetime": "a week"})), Err("maxLifetime")),
        ("1.36.0", json!({"gate": {"maxLifetime": "7d"}}), Err("client.unknownHosts")),
    ] {
        match (helm(&["template", "--kube-version", version], &values), expected) {
            (Ok(text), Ok(is_on)) => {
                assert_eq!(text.contains("kind: Validating"), is_on, "{version} {values}")
            }
            (Err(error), Err(cause)) => assert!(format!("{error:#}").contains(cause), "{error:#}"),
            (outcome, _) => panic!("{version} {values}: {:?}", outcome.err()),
        }
    }
    Ok(())
}

#[test]
fn the_plain_manifests_stop_no_join_until_the_gate_is_applied_too() -> Result<()> {
    let cluster = stock_cluster()?;
    cluster.kubectl(&["apply", "-f", &path("deploy/manifests/kubernetes.yaml")])?;
    assert!(!has_gate(&cluster)?);
    cluster.kubectl(&["apply", "--validate=strict", "-f", &path("deploy/manifests/gate.yaml")])?;
    cluster.wait_gate(true)
}

#[test]
fn an_uninstall_whose_pod_cannot_run_ends_and_keeps_the_gate() -> Result<()> {
    let cluster = cluster().controller_manager_flag("--controllers=job").start()?;
    install_chart(&cluster, &json!({}))?;
    let jobs = Resource::new("batch/v1", "Job").within(NAMESPACE);
    let outcome = std::thread::scope(|scope| {
        let uninstall = scope.spawn(|| helm_on(&cluster, &["uninstall", "node-approver"]));
        let name = "node-approver-gate-removal";
        let job = try_wait_for("the Job", || cluster.find(jobs, name))?;
        assert_eq!(job["spec"]["activeDeadlineSeconds"], 120);
        cluster.patch(jobs, name, json!({"spec": {"activeDeadlineSeconds": 1}}))?;
        anyhow::Ok(uninstall.join().unwrap())
    })?;
    assert!(format!("{:#}", outcome.unwrap_err()).contains("gate-removal"));
    assert!(has_gate(&cluster)?);
    helm_on(&cluster, &["uninstall", "node-approver", "--no-hooks"])?;
    assert!(!has_gate(&cluster)?);
    Ok(())
}

#[test]
fn max_lifetime_shortens_nodes_certificates_and_spoils_no_proof() -> Result<()> {
    let cluster = cluster()
        .api_server_flag("--feature-gates=MutatingAdmissionPolicy=true")
        .api_server_flag("--runtime-config=admissionregistration.k8s.io/v1beta1=true")
        .start()?;
    install_chart(&cluster, &json!({"gate": {"maxLifetime": "1d1h"}}))?;
    let stored = |csr: Csr| -> Result<Value> {
        Ok(cluster.submit(csr)?.get()?["spec"]["expirationSeconds"].clone())
    };
    try_wait_for("the policy", || Ok((stored(Csr::client("a"))? == 90_000).then_some(())))?;
    let proof = json!({"metadata": {"annotations": {"node-approver/proof": "{}"}}});
    let renewal = Csr::client("a").by(Identity::node("a"));
    let other = json!({"spec": {"signerName": "kubernetes.io/kube-apiserver-client"}});
    for (csr, seconds) in [
        (Csr::serving("a", &["a"]), json!(90_000)),
        (renewal.clone().expiration_seconds(90_001), json!(90_000)),
        (renewal.clone().expiration_seconds(900), json!(900)),
        (renewal.with(proof.clone()), json!(90_000)),
        (Csr::client("a").with(proof), Value::Null),
        (Csr::client("a").with(other), Value::Null),
    ] {
        assert_eq!(stored(csr.clone())?, seconds, "{csr:?}");
    }

    let config = "{version: 1, hosts: [{name: b, joinUntil: '2999-01-01T00:00:00Z'}]}";
    let _approver = controller_with(&cluster, config)?.start()?;
    let pem = cluster.submit(Csr::client("b"))?.wait_issued()?;
    let issued = node_approver_types::Certificate::from_pem(pem.as_bytes()).unwrap();
    assert_eq!(issued.not_after.duration_since(issued.not_before).as_secs(), 90_000);
    Ok(())
}
