//! A fleet installs the gate where it may, and takes it out again.

use tempfile::TempDir;

use super::*;
use crate::deploy::gate::{BINDINGS, GATE};

const ANSWERED: &str = "{version: 1, client: {unknownHosts: hold}}";

fn fleet_of(folder: &TempDir, config: &str) -> ApproverCommand {
    let command = binary().args(["fleet", "--listen", "{listen}", "--kubeconfig-dir"]);
    command.arg(folder.path()).config(config)
}

fn enrol(folder: &TempDir, name: &str, cluster: &Cluster) -> Result<()> {
    fs::copy(cluster.admin_kubeconfig(), folder.path().join(name))?;
    Ok(())
}

fn has_gate(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.find(BINDINGS, GATE)?.is_some())
}

/// Runs a fleet until it has had time for a gate: it has given a reason, which it does after 2 s.
fn serve(fleet: &ApproverCommand, cluster: &Cluster) -> Result<()> {
    let fleet = fleet.start()?;
    cluster.submit(Csr::client("stranger"))?.wait_reason("")?;
    fleet.stop().map(drop)
}

#[test]
fn the_gate_comes_with_the_answer_outlasts_a_restart_and_leaves_with_the_cluster() -> Result<()> {
    let (cluster, folder) = (start_workload()?, tempfile::tempdir()?);
    cluster.bind_as_kubeadm()?;
    enrol(&folder, "one", &cluster)?;
    let fleet = fleet_of(&folder, "version: 1").start()?;
    fleet.wait_metric(&series("joins_unchecked", "one"), |it| it == 1.0)?;
    cluster.submit(Csr::client("stranger"))?.wait_reason("")?;
    assert!(!has_gate(&cluster)?);

    fleet.set_config(ANSWERED)?;
    cluster.wait_gate(true)?;
    fleet.set_config("{version: 1, client: {unknownHosts: hold, enabled: false}}")?;
    cluster.wait_gate(false)?;
    fleet.set_config(ANSWERED)?;
    cluster.wait_gate(true)?;
    fleet.stop()?;
    assert!(has_gate(&cluster)?);

    let _fleet = fleet_of(&folder, ANSWERED).start()?;
    let parked = cluster.submit(Csr::client("worker"))?;
    parked.wait_reason("")?;
    fs::remove_file(folder.path().join("one"))?;
    cluster.wait_gate(false)?;
    assert!(parked.condition("Denied")?.is_some());
    Ok(())
}

#[test]
fn a_managed_cluster_gets_no_gate_and_anothers_gate_is_kept() -> Result<()> {
    let (cluster, folder) = (cluster().start()?, tempfile::tempdir()?);
    cluster.apply(Node::new("a").provider_id("unheard-of://a"))?;
    enrol(&folder, "one", &cluster)?;
    serve(&fleet_of(&folder, ANSWERED), &cluster)?;
    assert!(!has_gate(&cluster)?);

    let label = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    cluster.apply(Node::new("cp-1").with(label))?;
    let trial = fleet_of(&folder, ANSWERED).arg("--dry-run").start()?;
    for name in ["stranger", "second", "third"] {
        trial.wait_log(&cluster.submit(Csr::client(name))?.name)?;
    }
    trial.stop()?;
    assert!(!has_gate(&cluster)?);

    cluster.install_gate()?;
    serve(&fleet_of(&folder, ANSWERED), &cluster)?;
    assert_eq!(fleet_of(&folder, ANSWERED).arg("--remove-gates").output()?.code, Some(0));
    assert!(has_gate(&cluster)?);
    Ok(())
}

#[test]
fn no_gate_is_left_when_a_file_names_another_cluster_or_the_fleet_is_removed() -> Result<()> {
    let (a, b, folder) = (start_workload()?, start_workload()?, tempfile::tempdir()?);
    enrol(&folder, "one", &a)?;
    let fleet = fleet_of(&folder, ANSWERED).start()?;
    a.wait_gate(true)?;
    enrol(&folder, "one", &b)?;
    a.wait_gate(false)?;
    b.wait_gate(true)?;
    fleet.stop()?;

    fs::write(folder.path().join("broken"), "clusters: [")?;
    let output = fleet_of(&folder, ANSWERED).arg("--remove-gates").output()?;
    assert!(output.code == Some(2) && output.stderr.contains("broken: "), "{output:?}");
    b.wait_gate(false)
}

#[test]
fn removing_the_gates_fails_for_a_cluster_whose_secret_is_out_of_reach() -> Result<()> {
    let management = cluster().signer_off().crds(&[Crd::ClusterApiCluster]).start()?;
    management.enrol("default", "prod", &json!({}))?;
    let proxy = FaultProxy::start(&management)?;
    proxy.inflict(Trouble::Drop, Target::Path("/secrets"));
    let through = management.kubeconfig_through(&management.admin_kubeconfig(), proxy.address())?;
    let output = binary()
        .args(["fleet", "--remove-gates", "--listen=127.0.0.1:0"])
        .kubeconfig(&through)
        .output()?;
    assert!(output.code == Some(2) && output.stderr.contains("default/prod: "), "{output:?}");
    Ok(())
}
