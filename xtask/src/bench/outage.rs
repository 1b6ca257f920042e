//! A stock kubeadm cluster is switched off until all its certificates but the CAs' have expired.
//!
//! Two machines with stacked etcd are set up by the README's commands, with certificates that last
//! 90 s. A node is back when it is Ready, has renewed its Lease, and the API server gives its pod's
//! log.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use node_approver_sandbox::{Kubeadm, Lab, Launcher, wait_within};

use super::report::{Table, time};

const PACKAGES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/bench-packages");
const LIFETIME: Duration = Duration::from_secs(90);
const ROWS: [(&str, u64); 2] = [
    ("From power-on until both nodes are Ready and show a pod's log", 90),
    ("Of that, from the API server's readiness", 30),
];

pub fn measure(binary: &Path) -> Result<Table> {
    crate::dist::package(binary, PACKAGES.as_ref())?;
    let launcher = Launcher::with_pods(&[PACKAGES.as_ref()])?;
    let result = launcher.run_for_result(&[OsStr::new("bench")])?;
    let mut table = Table::new("After an outage");
    for ((name, target), taken) in ROWS.into_iter().zip(result.split(' ')) {
        let taken = Duration::from_millis(taken.parse()?);
        table
            .row(name, time(taken))
            .target(format!("at most {target} s"), taken.as_secs() < target);
    }
    Ok(table)
}

pub fn in_lab(lab: &Lab) -> Result<()> {
    let cluster = lab.kubeadm().stacked_etcd().certificate_lifetime(LIFETIME).init()?;
    let worker = cluster.add_machine("worker-1", 11)?;
    worker.sh(&cluster.join_command()?)?;
    let (machines, packages) = ([&cluster.control_plane, &worker], Lab::path(PACKAGES));
    let image: PathBuf = cluster.sh(&format!("ls {}/*.oci.tar", packages.display()))?.trim().into();
    machines.iter().try_for_each(|machine| machine.load_image(&image))?;
    cluster.sh(&format!(
        "tar -xf {}/*.tar.gz --strip-components=1 --no-same-owner
         bin/node-approver config init --helm > values.yaml
         helm install node-approver deploy/helm/node-approver -n node-approver --create-namespace -f values.yaml",
        packages.display()
    ))?;
    for node in machines.map(|it| it.name()) {
        let spec = format!(r#"--overrides '{{"spec": {{"nodeName": "{node}"}}}}'"#);
        cluster.wait_sh(&format!("kubectl run {node} --image {} {spec}", Kubeadm::BUSYBOX))?;
    }
    cluster.wait_sh("(bin/node-approver doctor || true) | grep history.maxAge")?;
    machines.iter().try_for_each(|it| wait_back(&cluster, it.name(), ""))?;

    cluster.age_control_plane(LIFETIME)?;
    machines.iter().try_for_each(|machine| machine.power_off())?;
    cluster.wait_expiry()?;
    let (start, since) = (Instant::now(), jiff::Timestamp::now().to_string());
    machines.iter().try_for_each(|machine| machine.power_on())?;
    cluster.wait_ready()?;
    let ready = Instant::now();
    machines.iter().try_for_each(|it| wait_back(&cluster, it.name(), &since))?;
    lab.hand_over(&format!("{} {}", start.elapsed().as_millis(), ready.elapsed().as_millis()))
}

/// A Node keeps its Ready condition through an outage, so its Lease must be renewed `since` too.
fn wait_back(cluster: &Kubeadm, node: &str, since: &str) -> Result<()> {
    let get = |path: String| {
        anyhow::Ok(serde_json::from_slice::<serde_json::Value>(&cluster.get_raw(&path)?)?)
    };
    let is_back = || {
        let lease =
            get(format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}"))?;
        let status = get(format!("/api/v1/nodes/{node}"))?;
        let conditions = status
            .pointer("/status/conditions")
            .and_then(|it| it.as_array())
            .context("no status")?;
        cluster.get_raw(&format!("/api/v1/namespaces/default/pods/{node}/log"))?;
        anyhow::Ok(
            lease.pointer("/spec/renewTime").and_then(|it| it.as_str()) > Some(since)
                && conditions.iter().any(|it| it["type"] == "Ready" && it["status"] == "True"),
        )
    };
    wait_within(Duration::from_mins(5), node, || Ok(is_back().unwrap_or(false).then_some(())))
}
