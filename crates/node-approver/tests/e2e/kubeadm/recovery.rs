//! All machines are switched off until their certificates have expired.

use std::time::Duration;

use super::*;

const INSTALL: &str = "docs/install.md";
const RUNBOOK: &str = "docs/recovery.md";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";

#[test]
fn a_cluster_comes_back_unattended_and_by_the_runbook() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm().certificate_lifetime(Duration::from_secs(90)))?;
        let worker = set_up_whole_cluster_recovery(&cluster)?;
        let machines = [&cluster.control_plane, &worker];

        outage(&cluster, machines)?;
        assert_back(&cluster, machines)?;

        // As kubeadm leaves a cluster, and with no approver that could run.
        cluster.control_plane.sh("rm /etc/kubernetes/manifests/node-approver.yaml")?;
        for machine in machines {
            machine.sh(&format!("rm {BOOTSTRAP_KUBECONFIG}"))?;
        }
        outage(&cluster, machines)?;
        wait_for("the kubelet to give up", || {
            cluster.control_plane.journal().contains("unable to load bootstrap").then_some(())
        })?;
        assert!(cluster.get_raw("/readyz").is_err());
        follow_the_runbook(&cluster, machines)?;
        assert_back(&cluster, machines)
    })
}

/// The worker joins through the unit. Then the static pod takes its place.
fn set_up_whole_cluster_recovery(cluster: &Kubeadm) -> Result<KubeadmMachine> {
    let host = &cluster.control_plane;
    let mut config = follow_recipe(cluster)?;
    config["recovery"] = json!({"automatic": true});
    write("values.yaml", json!({"config": config}))?;
    write("config.yaml", config)?;
    cluster.sh(&printed(INSTALL, "--set replicas=0")?)?;
    cluster.sh(&printed(INSTALL, "recovery/token.yaml")?)?;
    host.sh(&printed(INSTALL, "/etc/node-approver/config.yaml")?)?;

    host.sh(&printed(INSTALL, "systemctl enable")?)?;
    let worker = join_worker(cluster)?;
    assert_we_admitted(cluster, "worker-1")?;
    host.sh("systemctl disable --now node-approver")?;
    host.sh(&printed(INSTALL, "static-pod.yaml")?)?;
    cluster.wait_sh("kubectl -n kube-system wait --for=condition=Ready pod/node-approver-cp-1")?;

    let token = printed(INSTALL, "kubeadm token create")?;
    write_bootstrap_kubeconfigs(cluster, [host, &worker], &token)?;
    for node in ["cp-1", "worker-1"] {
        start_pod(cluster, node)?;
        wait_logs_and_exec_work(cluster, node)?;
        let record = format!("kubectl -n node-approver get configmap node-record-{node} -o yaml");
        cluster.wait_sh(&format!("{record} | grep '\"client\"'"))?;
    }
    Ok(worker)
}

/// Returns the assignment of the token that `make_token` has set.
fn write_bootstrap_kubeconfigs(
    cluster: &Kubeadm,
    machines: [&KubeadmMachine; 2],
    make_token: &str,
) -> Result<String> {
    let token = cluster.sh(&format!("{make_token}echo TOKEN=$TOKEN"))?;
    for machine in machines {
        machine.sh(&(token.clone() + &printed(RUNBOOK, BOOTSTRAP_KUBECONFIG)?))?;
    }
    Ok(token)
}

fn outage(cluster: &Kubeadm, machines: [&KubeadmMachine; 2]) -> Result<()> {
    // So that only what follows the outage counts as an admission.
    for machine in machines {
        bootstrap_requests(cluster, machine.name())?.iter().try_for_each(Request::delete)?;
    }
    machines.into_iter().try_for_each(KubeadmMachine::power_off)?;
    cluster.wait_expiry()?;
    machines.into_iter().try_for_each(KubeadmMachine::power_on)
}

fn follow_the_runbook(cluster: &Kubeadm, machines: [&KubeadmMachine; 2]) -> Result<()> {
    let token = printed(RUNBOOK, "kubeadm token generate")?;
    let token = write_bootstrap_kubeconfigs(cluster, machines, &token)?;
    cluster.wait_ready()?;
    cluster.sh(&(token + &printed(RUNBOOK, "kubeadm token create")?))?;
    for node in machines.map(KubeadmMachine::name) {
        try_wait_for("the kubelet to ask", || Ok(bootstrap_requests(cluster, node)?.pop()))?;
        let dry_run = printed(RUNBOOK, "recover --dry-run")?;
        cluster.wait_sh(&format!("({} || true) | grep {node}", dry_run.trim()))?;
    }
    cluster.sh("node-approver recover --yes").map(drop)
}

fn assert_back(cluster: &Kubeadm, machines: [&KubeadmMachine; 2]) -> Result<()> {
    for node in machines.map(KubeadmMachine::name) {
        wait_logs_and_exec_work(cluster, node)?;
        assert_we_admitted(cluster, node)?;
    }
    Ok(())
}
