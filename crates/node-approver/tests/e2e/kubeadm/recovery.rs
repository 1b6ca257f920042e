//! All machines are switched off until their certificates have expired.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::*;

const INSTALL: &str = "docs/install.md";
const DEPLOY: &str = "docs/deploy.md";
const AGENT: &str = "docs/agent.md";
const RUNBOOK: &str = "docs/recovery.md";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";

#[test]
fn a_cluster_comes_back_unattended_and_by_the_runbook() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm().certificate_lifetime(Duration::from_secs(90)))?;
        let host = &cluster.control_plane;
        // So the agent cannot use the CA's key, as on a control plane that kubeadm does not manage.
        host.sh("ln -s /bin/false /usr/local/bin/kubeadm")?;
        set_up_whole_cluster_recovery(&cluster)?;
        start_the_unit_after_the_last_renewal(&cluster)?;
        comes_back_alone(&cluster, &[host])?;

        let worker = add_a_worker_and_move_to_the_static_pod(&cluster)?;
        let machines = [host, &worker];
        comes_back_alone(&cluster, &machines)?;

        // As kubeadm leaves a cluster, and with no approver that could run.
        host.sh("rm /etc/kubernetes/manifests/node-approver.yaml")?;
        for machine in machines {
            machine.sh("systemctl disable --now node-approver-agent")?;
        }
        forget_client_requests(&cluster)?;
        outage(&cluster, &machines)?;
        wait_for("the kubelet to give up", || {
            cluster.control_plane.journal().contains("unable to load bootstrap").then_some(())
        })?;
        assert!(cluster.get_raw("/readyz").is_err());
        follow_the_runbook(&cluster, machines)?;
        assert_back(&cluster, machines)
    })
}

fn set_up_whole_cluster_recovery(cluster: &Kubeadm) -> Result<()> {
    let host = &cluster.control_plane;
    let mut config = recipe()?;
    config["recovery"] = json!({"withProof": true});
    write("values.yaml", json!({"config": config, "agent": {"enabled": true}}))?;
    cluster
        .sh(&format!("{} --set replicas=0", printed(INSTALL, "helm upgrade --install")?.trim()))?;
    cluster.sh(&printed(DEPLOY, "recovery/token.yaml")?)?;
    host.sh(&printed(DEPLOY, "/etc/node-approver/kubeconfig")?)?;

    cluster.sh(&printed(AGENT, "cat > agent.kubeconfig")?)?;
    // The machines have no sshd, so what it would get is handed over in files.
    let ssh = r#"ssh() { cat > "$1.input"; echo "$2" > "$1.sh"; }"#;
    cluster.sh(&format!("{ssh}\n{}", printed(AGENT, "for node in")?))?;
    host.sh(r#"sudo() { "$@"; }; . ./cp-1.sh < cp-1.input"#)?;
    start_pod(cluster, "cp-1")
}

/// So the approver never sees the node's certificate issued.
fn start_the_unit_after_the_last_renewal(cluster: &Kubeadm) -> Result<()> {
    cluster.control_plane.sh("systemctl stop node-approver-agent; systemctl stop kubelet")?;
    cluster.delete_all(resource::CSRS)?;
    cluster.control_plane.sh(&printed(DEPLOY, "systemctl enable")?)?;
    cluster.wait_sh("kubectl -n node-approver get lease node-approver")?;
    assert!(!cluster.sh("kubectl -n node-approver get configmaps -o yaml")?.contains("clientKeys"));
    Ok(())
}

fn add_a_worker_and_move_to_the_static_pod(cluster: &Kubeadm) -> Result<KubeadmMachine> {
    let worker = cluster.add_machine("worker-1", 11)?;
    let cloud_init: Value = serde_saphyr::from_str(&blocks(&read(AGENT)?, "yaml")[0])?;
    worker
        .write(cloud_init["write_files"][0]["path"].as_str().unwrap(), read("agent.kubeconfig")?)?;
    let archive = cluster.sh(&format!("ls {}/*.tar.gz", Lab::path(packages::FOLDER).display()))?;
    let (published, local) = ("https://files.example/node-approver.tar.gz", archive.trim());
    worker.sh(&cloud_init["runcmd"][0]
        .as_str()
        .unwrap()
        .replace(published, &format!("file://{local}")))?;
    worker.sh(&cluster.join_command()?)?;
    assert_we_admitted(cluster, "worker-1")?;

    cluster.control_plane.sh("systemctl disable --now node-approver")?;
    cluster.control_plane.sh(&printed(DEPLOY, "static-pod.yaml")?)?;
    start_pod(cluster, "worker-1")?;
    cluster.wait_sh("kubectl -n kube-system wait --for=condition=Ready pod/node-approver-cp-1")?;
    wait_logs_and_exec_work(cluster, "worker-1")?;
    cluster.wait_sh(
        "kubectl -n node-approver get cm node-record-worker-1 -o yaml | grep clientKeys",
    )?;
    Ok(worker)
}

fn comes_back_alone(cluster: &Kubeadm, machines: &[&KubeadmMachine]) -> Result<()> {
    let are_back = || machines.iter().try_for_each(|machine| wait_back_by_proof(cluster, machine));
    despite_an_impostor(cluster, machines, are_back)
}

/// Nobody does anything but an impostor, who starts before the outage and never lets up.
pub(super) fn despite_an_impostor(
    cluster: &Kubeadm,
    machines: &[&KubeadmMachine],
    wait_back: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let nodes = Vec::from_iter(machines.iter().map(|machine| machine.name()));
    forget_client_requests(cluster)?;
    let ask = |node: &&str| cluster.submit(Csr::client(node));
    let mut forged = nodes.iter().map(ask).collect::<Result<Vec<_>>>()?;
    outage(cluster, machines)?;

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                forged.extend(nodes.iter().flat_map(ask));
                std::thread::sleep(Duration::from_millis(500));
            }
        });
        let back = cluster.wait_ready().and_then(|()| wait_back());
        is_over.store(true, Ordering::Relaxed);
        back.map_err(|error| {
            error.context(cluster.sh("node-approver explain || true").unwrap_or_default())
        })
    })?;

    assert!(forged.len() > nodes.len());
    for request in forged {
        assert!(request.is_pending()?, "{}", request.get()?);
        request.delete()?;
    }
    Ok(())
}

/// It asserts nothing, since a panic would leave the impostor running.
pub(super) fn wait_back_by_proof(cluster: &Kubeadm, machine: &KubeadmMachine) -> Result<()> {
    let node = machine.name();
    cluster.wait_sh(&format!("kubectl logs {node} | grep hello"))?;
    cluster.sh(&format!("kubectl wait --for=condition=Ready --timeout=5m node/{node}"))?;
    let mut grounds = Vec::new();
    for request in cluster.requests_of(node, Csr::CLIENT_SIGNER)? {
        if request.name.starts_with("agent-") {
            grounds.push(request.wait_approved()?["message"].to_string());
        }
    }
    let is_proven = |message: &String| message.contains("recovery with the proof last-certificate");
    anyhow::ensure!(!grounds.is_empty() && grounds.iter().all(is_proven), "{node}: {grounds:?}");
    wait_for("the placeholder to go", || {
        (!machine.path(BOOTSTRAP_KUBECONFIG).exists()).then_some(())
    })
}

/// So that only what follows the outage counts as an admission.
fn forget_client_requests(cluster: &Kubeadm) -> Result<()> {
    let signer = format!("spec.signerName={}", Csr::CLIENT_SIGNER);
    let not_renewals = r#"kubectl get csr --field-selector "$signer" --no-headers | awk '!/system:node:/ {print $1}'"#;
    cluster.sh(&format!("signer={signer}; {not_renewals} | xargs -r kubectl delete csr")).map(drop)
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

fn outage(cluster: &Kubeadm, machines: &[&KubeadmMachine]) -> Result<()> {
    machines.iter().try_for_each(|machine| machine.power_off())?;
    cluster.wait_expiry()?;
    machines.iter().try_for_each(|machine| machine.power_on())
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
