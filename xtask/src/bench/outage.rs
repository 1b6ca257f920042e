//! A kubeadm cluster is switched off until its kubelets' certificates have expired.

use std::ffi::OsStr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use node_approver_sandbox::{Kubeadm, KubeadmMachine, Lab, Launcher, wait_within};
use serde_json::json;

use super::report::{Table, time};
use crate::dist::agent_beside;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const TARGET: Duration = Duration::from_secs(30);

pub fn measure(binary: &Path) -> Result<Table> {
    let agent = agent_beside(binary);
    let shared = Vec::from_iter([binary, DEPLOY.as_ref()].into_iter().chain(agent.as_deref()));
    let launcher = Launcher::with_pods(&shared)?;
    let again = [OsStr::new("bench"), OsStr::new("--binary"), binary.as_os_str()];
    let taken = Duration::from_millis(launcher.run_for_result(&again)?.parse()?);
    let mut table = Table::new("After an outage");
    table
        .row("From the API server's readiness to both nodes serving", time(taken))
        .target(format!("at most {} s", TARGET.as_secs()), taken <= TARGET);
    Ok(table)
}

pub fn in_lab(lab: &Lab, binary: &Path) -> Result<()> {
    let cluster = lab.kubeadm().certificate_lifetime(Duration::from_secs(90)).init()?;
    let worker = cluster.add_machine("worker-1", 11)?;
    worker.sh(&cluster.join_command()?)?;
    let machines = [&cluster.control_plane, &worker];
    install(&cluster, &machines, binary)?;
    wait_serving(&cluster, &machines)?;
    // A node that has only just joined has no Lease, and Kubernetes must then notice its silence first.
    wait_answers(&cluster, &machines, |node| format!("{LEASES}/{node}"))?;

    machines.iter().try_for_each(|machine| machine.power_off())?;
    cluster.wait_expiry()?;
    machines.iter().try_for_each(|machine| machine.power_on())?;
    cluster.wait_ready()?;
    let ready = Instant::now();
    wait_serving(&cluster, &machines)?;
    lab.hand_over(&ready.elapsed().as_millis().to_string())
}

/// The approver as a unit on the control plane, and an agent on each machine.
fn install(cluster: &Kubeadm, machines: &[&KubeadmMachine], binary: &Path) -> Result<()> {
    let hosts = machines.iter().map(|it| json!({"name": it.name(), "addresses": [it.address()]}));
    let config = json!({
        "version": 1, "machines": [], "hosts": Vec::from_iter(hosts), "recovery": {"withProof": true},
    });
    cluster.sh(&format!(
        r#"install -D '{}' bin/node-approver
           cp -r '{}' deploy
           kubectl delete clusterrolebinding kubeadm:node-autoapprove-bootstrap
           kubectl create namespace node-approver
           kubectl -n node-approver create configmap node-approver-config --from-literal='config.yaml={config}'
           kubectl apply -f deploy/manifests/agent.yaml
           token=$(kubectl -n node-approver create token node-approver-agent)
           kubectl config view --raw | sed "/client-key-data/d; s/client-certificate-data:.*/token: $token/" > agent.kubeconfig"#,
        Lab::path(binary).display(),
        Lab::path(DEPLOY).display(),
    ))?;
    let agent = Lab::path(binary.with_file_name("node-approver-agent"));
    if agent.is_file() {
        cluster.sh(&format!("install '{}' bin", agent.display()))?;
    }
    for machine in machines {
        machine.sh("sh deploy/agent/install.sh agent.kubeconfig")?;
    }
    let approver = "cp /etc/kubernetes/admin.conf /etc/node-approver/kubeconfig
                    cp deploy/recovery/node-approver.service /etc/systemd/system
                    systemctl enable --now node-approver";
    cluster.control_plane.sh(approver).map(drop)
}

/// A kubelet answers only with a serving certificate, and checks the caller with its client one.
fn wait_serving(cluster: &Kubeadm, machines: &[&KubeadmMachine]) -> Result<()> {
    wait_answers(cluster, machines, |node| format!("/api/v1/nodes/{node}/proxy/healthz"))
}

fn wait_answers(
    cluster: &Kubeadm,
    machines: &[&KubeadmMachine],
    path_of: fn(&str) -> String,
) -> Result<()> {
    machines.iter().try_for_each(|machine| {
        let path = path_of(machine.name());
        wait_within(Duration::from_mins(5), &path, || Ok(cluster.get_raw(&path).ok().map(drop)))
    })
}
