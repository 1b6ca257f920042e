//! The controller as a process: start, dry run, logs, outages and shutdown.

use super::expect::*;
use super::stage::*;
use crate::support::*;

#[test]
fn a_bad_configuration_is_fatal_at_start() -> Result<()> {
    for (config, phrases) in [
        (
            "version: 1\nclient:\n  joinWindw: 2h\n",
            &["config.yaml:3", "joinWindw", "joinWindow"][..],
        ),
        ("version: 1\nserving: {rules: [\n", &["config.yaml:"]),
        ("version: 1\ndeny: perhaps\n", &["config.yaml:2", "perhaps"]),
    ] {
        let output = binary().args(["run", "--listen", "{listen}"]).config(config).output()?;
        assert_eq!(output.code, Some(2), "{output:?}");
        assert!(phrases.iter().all(|phrase| output.stderr.contains(phrase)), "{output:?}");
    }
    Ok(())
}

fn cluster_with_a_machine() -> Result<Cluster> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).audit_log().signer_off().start()?;
    cluster.apply(machine("a", &[]))?;
    Ok(cluster)
}

/// Fails unless every line of the log is JSON.
fn json_log(approver: &Approver) -> Result<Vec<Value>> {
    Ok(approver.log().lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

#[test]
fn a_dry_run_writes_nothing() -> Result<()> {
    let cluster = cluster_with_a_machine()?;
    let kubelet = TlsListener::alerting("127.0.0.2")?;
    cluster.create(node("swept", &["127.0.0.2"]).port(kubelet.port()))?;
    kubelet.serve(&cluster.signer_ca().kubelet("swept", &["swept"])?)?;
    let approver =
        controller(&cluster)?.arg("--dry-run").config("{version: 1, deny: true}").start()?;
    let valid = cluster.submit(Csr::client("a"))?;
    let renewal = cluster.submit(Csr::serving("swept", &["swept"]))?;
    let refused = cluster.submit(Csr::serving("a", &["kubernetes"]))?;
    let stray = cluster.submit(Csr::client("stray"))?;
    logged(&approver, &[&valid.name, "would approve", "/m-a"])?;
    logged(&approver, &[&renewal.name, "would approve", "history"])?;
    logged(&approver, &[&refused.name, "verdict=refuse"])?;
    held(&approver, &stray, &["no-host"])?;
    // Past the time at which annotations are due.
    approver.wait_metric("node_approver_oldest_held_request_seconds", |age| age >= 4.0)?;
    assert_eq!(approver.stop()?.code(), Some(0));
    assert_eq!(writes_by(&cluster, ACCOUNT)?, [] as [Value; 0]);
    assert!(cluster.audit_events()?.iter().any(|event| event["user"]["username"] == ACCOUNT));
    Ok(())
}

#[test]
fn liveness_does_not_wait_for_the_api_server() -> Result<()> {
    let cluster = cluster_with_a_machine()?;
    let request = cluster.submit(Csr::client("a"))?;
    let command = controller(&cluster)?.arg("--log-format=json");
    cluster.signal_api_server(Signal::STOP)?;
    let replicas = [command.spawn()?, command.spawn()?];
    for replica in &replicas {
        assert_eq!(replica.wait_until("an answer", || replica.get("/healthz").ok())?.0, 200);
        assert_eq!(replica.get("/livez")?.0, 200);
        assert_eq!(replica.get("/readyz")?.0, 503);
        assert_eq!(replica.metrics()?.get("node_approver_leader"), Some(0.0));
    }
    cluster.signal_api_server(Signal::CONT)?;
    replicas.iter().try_for_each(Approver::wait_ready)?;
    let leads = |replica: &Approver| replica.metric("node_approver_leader").is_ok_and(|n| n == 1.0);
    let leader = wait_for("a leader", || replicas.iter().position(leads))?;
    approved(&request, "/m-a")?;
    assert_eq!(replicas[1 - leader].stop()?.code(), Some(0));
    assert_eq!(replicas[leader].stop()?.code(), Some(0));
    json_log(&replicas[leader]).map(drop)
}

#[test]
fn it_catches_up_after_an_outage() -> Result<()> {
    let cluster = cluster_with_a_machine()?;
    let approver = controller(&cluster)?.arg("--log-format=json").start()?;
    cluster.create(node("reinstalled", &[]))?;
    cluster.apply(machine("scrapped", &[]))?;
    cluster.apply(machine("reinstalled", &[]))?;
    let [reinstalled, late, withdrawn] = all_stay_pending(
        &cluster,
        [
            (Csr::client("reinstalled"), "Node reinstalled exists"),
            (Csr::serving("late", &["late"]), "no-witness"),
            (Csr::client("withdrawn"), "no-host"),
        ],
    )?;

    cluster.stop_api_server()?;
    approver.wait_metric(r#"node_approver_source_healthy{source="nodes"}"#, |n| n == 0.0)?;
    assert_eq!(approver.get("/healthz")?.0, 200);
    // Paused, it misses these changes, and then finds the history that held them gone.
    approver.signal(Signal::STOP)?;
    cluster.start_api_server()?;
    cluster.delete(resource::NODES, "reinstalled")?;
    cluster.delete(resource::OPENSHIFT_MACHINES, "m-scrapped")?;
    withdrawn.delete()?;
    cluster.apply(machine("late", &[]))?;
    let newcomer = cluster.submit(Csr::serving("a", &["a"]))?;
    cluster.stop_api_server()?;
    cluster.compact_etcd()?;
    approver.signal(Signal::CONT)?;
    cluster.start_api_server()?;

    approved(&reinstalled, "/m-reinstalled")?;
    approved(&late, "/m-late")?;
    approved(&newcomer, "/m-a")?;
    approver.wait_metric(PENDING, |pending| pending == 0.0)?;
    let scrapped = cluster.submit(Csr::serving("scrapped", &["scrapped"]))?;
    logged(&approver, &[&scrapped.name, "no-witness"])?;
    assert_eq!(approver.stop()?.code(), Some(0));
    json_log(&approver).map(drop)
}

#[test]
fn a_clean_stop_frees_the_lease() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let approver = controller(&cluster)?.start()?;
    approver.wait_metric("node_approver_leader", |leads| leads == 1.0)?;
    let holder = || -> Result<Value> {
        let lease = cluster.get(resource::LEASES.within(NAMESPACE), "node-approver")?;
        Ok(lease["spec"]["holderIdentity"].clone())
    };
    assert_ne!(holder()?.as_str().unwrap_or_default(), "");
    assert_eq!(approver.stop()?.code(), Some(0));
    assert_eq!(holder()?.as_str().unwrap_or_default(), "");
    Ok(())
}

#[test]
fn the_log_is_json() -> Result<()> {
    let cluster = cluster_with_a_machine()?;
    let approver = controller(&cluster)?.arg("--log-format=json").start()?;
    let valid = cluster.submit(Csr::client("a"))?;
    approved(&valid, "/m-a")?;
    all_stay_pending(&cluster, [(Csr::client("stray"), "no-host")])?;
    approver.stop()?;

    let (log, lines) = (approver.log(), json_log(&approver)?);
    let has = |fields: &[(&str, &str)]| {
        lines.iter().any(|line| fields.iter().all(|(key, value)| line[key] == *value))
    };
    assert!(has(&[("csr", &valid.name), ("node", "a"), ("verdict", "approve")]), "{log}");
    assert!(has(&[("node", "stray"), ("verdict", "hold"), ("code", "no-host")]), "{log}");
    Ok(())
}
