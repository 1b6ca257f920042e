//! Without the chart: the README's steps, and the image in other programs' Deployments.

use std::process::Command;

use super::*;

const SHAPES: &str = include_str!("incumbents.yaml");
const OPENSHIFT: &str = "openshift-cluster-machine-approver";

#[test]
fn the_readmes_steps_make_logs_work() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm())?;
        let _worker = join_worker(&cluster)?;
        start_pod(&cluster, "worker-1")?;
        wait_logs_fail(&cluster, "worker-1")?;
        follow_the_readme(&cluster)
    })
}

#[test]
fn the_image_approves_in_each_incumbents_deployment() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm())?;
        let worker = join_worker(&cluster)?;
        start_pod(&cluster, "worker-1")?;
        cluster.install_all(&[
            Crd::OpenShiftMachine,
            Crd::ClusterApiMachine,
            Crd::ClusterOperator,
        ])?;
        write("incumbents.yaml", SHAPES)?;
        cluster.sh("kubectl apply -f incumbents.yaml")?;
        prepare_hypershift(&cluster)?;
        prepare_kubelet_csr_approver(&cluster)?;
        for (namespace, name) in [
            (OPENSHIFT, "machine-approver"),
            ("hosted", "machine-approver"),
            ("kube-system", "kubelet-csr-approver"),
        ] {
            worker.sh("rm -f /var/lib/kubelet/pki/kubelet-server-*; systemctl restart kubelet")?;
            wait_logs_fail(&cluster, "worker-1")?;
            let kubectl = format!("kubectl --namespace {namespace}");
            cluster.sh(&format!(
                "{kubectl} set image deployment/{name} '*={PUSHED}:{VERSION}'
                 {kubectl} scale deployment/{name} --replicas 1"
            ))?;
            wait_logs_and_exec_work(&cluster, "worker-1").map_err(|error| {
                let logs = format!("tail -n 20 /var/log/pods/{namespace}_*/*/*.log");
                error.context(worker.sh(&logs).unwrap_or_default())
            })?;
            cluster.sh(&format!("{kubectl} delete deployment/{name} --cascade=foreground"))?;
        }
        Ok(())
    })
}

fn follow_the_readme(cluster: &Kubeadm) -> Result<()> {
    let steps = printed("README.md", "config init > config.yaml")?;
    for step in steps.lines().filter(|step| !step.starts_with("cargo install")) {
        if step.starts_with("node-approver doctor") {
            let report = cluster.sh(step).unwrap_err().to_string();
            assert!(report.contains("no-serving-certificate"), "{report}");
        } else if step.starts_with("node-approver run") {
            let mut shell = Command::new("sh");
            shell.args(["-c", &format!("exec {step}")]).current_dir(Kubeadm::FOLDER);
            shell.env("KUBECONFIG", cluster.admin_kubeconfig());
            let run = Process::spawn(&shell, "/var/log/readme.log".as_ref())?;
            if step.contains("--dry-run") {
                run.wait_log("verdict=approve")?;
                wait_logs_fail(cluster, "worker-1")?;
            } else {
                wait_logs_and_exec_work(cluster, "worker-1")?;
                cluster.wait_sh("kubectl -n node-approver get configmap node-record-worker-1")?;
            }
            assert!(run.stop()?.success());
        } else {
            cluster.sh(step)?;
        }
    }
    Ok(())
}

/// One cluster is both the management cluster and the hosted one.
fn prepare_hypershift(cluster: &Kubeadm) -> Result<()> {
    let machine = Machine::cluster_api("hosted", "hosted", "worker-1").node("worker-1");
    cluster.apply(machine.addresses(&["worker-1", "192.0.2.11"]))?;
    cluster.sh(&format!(
        "kubectl config view --raw > hosted.conf
         token=$(kubectl --namespace {OPENSHIFT} create token machine-approver-sa)
         kubectl --kubeconfig hosted.conf config unset users
         kubectl --kubeconfig hosted.conf config set-credentials kubernetes-admin --token $token
         kubectl --namespace hosted create secret generic workload --from-file kubeconfig=hosted.conf"
    ))?;
    Ok(())
}

fn prepare_kubelet_csr_approver(cluster: &Kubeadm) -> Result<()> {
    let page = "docs/migrate-kubelet-csr-approver.md";
    write("added.yaml", &blocks(&read(page)?, "yaml")[0])?;
    cluster.sh("kubectl apply -f added.yaml")?;
    cluster.sh(&printed(page, "kubectl create clusterrolebinding")?).map(drop)
}
