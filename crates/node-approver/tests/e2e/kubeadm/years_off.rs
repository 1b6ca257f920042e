//! A stock cluster is set up by the README's commands, and is off until all but its CAs has expired.

use std::time::Duration;

use super::recovery::{despite_an_impostor, wait_back_by_proof};
use super::*;

const LIFETIME: Duration = Duration::from_secs(90);

#[test]
fn a_stock_cluster_foresees_its_return_and_comes_back_alone() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm().stacked_etcd().certificate_lifetime(LIFETIME))?;
        let (host, worker) = (&cluster.control_plane, &join_worker(&cluster)?);
        assert!(!shutdown(&cluster, "grep -F 'may stay off'")?.contains("history.maxAge"));
        cluster.sh(&printed("README.md", "helm install")?)?;
        ["cp-1", "worker-1"].into_iter().try_for_each(|node| start_pod(&cluster, node))?;
        wait_years_are_foreseen(&cluster)?;

        worker.sh("systemctl stop node-approver-agent")?;
        shutdown(
            &cluster,
            "grep 'certificate of worker-1.*worker-1: [^:]*: its agent reports: it has been stopped'",
        )?;
        worker.sh("systemctl start node-approver-agent")?;
        wait_years_are_foreseen(&cluster)?;

        cluster.sh("kubectl --namespace node-approver delete secret node-approver-agent")?;
        let said = shutdown(&cluster, "grep 'cp-1, worker-1: [^:]*: the token .* has ended'")?;
        let release =
            "node-approver deploy/helm/node-approver -n node-approver --reuse-values --no-hooks";
        cluster.sh(&format!("{} {release}", crate::printed::printed("helm upgrade", &said)))?;
        wait_years_are_foreseen(&cluster)?;

        cluster.age_control_plane(LIFETIME)?;
        shutdown(&cluster, "grep 'history.maxAge.*control-plane-expiring.*the agent renews'")?;
        despite_an_impostor(&cluster, &[host, worker], || {
            // As its owner would, only to look.
            cluster.copy_admin_kubeconfig()?;
            wait_back_by_proof(&cluster, worker)?;
            cluster.wait_sh("kubectl logs cp-1 | grep hello && kubectl wait --for=condition=Ready node/cp-1").map(drop)
        })?;
        let kept = host.sh("ls /etc/kubernetes/tmp")?;
        assert_eq!(kept.lines().count(), 11, "{kept}");

        // The certificate from the CA's key shows no second holder, and the next outage may come.
        wait_years_are_foreseen(&cluster)?;
        shutdown(&cluster, "grep -v second-holder").map(drop)
    })
}

/// Waits until what `doctor` prints, on one line, passes the filter.
fn shutdown(cluster: &Kubeadm, filter: &str) -> Result<String> {
    let doctor = "(node-approver doctor || true) | tr -s ' \n' ' ' | tee doctor.txt";
    cluster
        .wait_sh(&format!("{doctor} | {filter}"))
        .map_err(|error| error.context(read("doctor.txt").unwrap_or_default()))
}

fn wait_years_are_foreseen(cluster: &Kubeadm) -> Result<()> {
    shutdown(
        cluster,
        "grep 'may stay off until .*, for 182[45]d.*history.maxAge' | grep -v no-unattended",
    )
    .map(drop)
}
