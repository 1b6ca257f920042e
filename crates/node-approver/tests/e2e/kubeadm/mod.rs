//! The image on a kubeadm cluster, by the commands that the docs print.
//!
//! Each test is one story, whose steps build on each other.

mod control_plane;
mod gate;
mod helm;
mod hosts;
mod incumbents;
mod installer;
mod recovery;
mod years_off;

use std::fs;
use std::path::Path;

use crate::deploy::packages;
use crate::documented::blocks;
use crate::support::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Where the docs have the image pushed.
const PUSHED: &str = "registry.example/node-approver";

/// Runs a whole test where a cluster with pods can be had.
fn with_pods(test: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
    if !Lab::is_inside() {
        Lab::check_root()?;
        packages::build()?;
    }
    print_logs_on_drop();
    Lab::test_with_pods(&[packages::FOLDER.as_ref()], test)
}

/// Starts the cluster. The working folder is the unpacked release archive, with the image beside
/// it, and the admin has the binary on the `PATH`.
fn start(builder: KubeadmBuilder) -> Result<Kubeadm> {
    let cluster = builder.init()?;
    let packages = Lab::path(packages::FOLDER);
    cluster.sh(&format!(
        "tar -xf {0}/*.tar.gz --strip-components=1 --no-same-owner
         cp {0}/*.oci.tar .
         install bin/node-approver /usr/local/bin",
        packages.display()
    ))?;
    load_image(&cluster.control_plane)?;
    Ok(cluster)
}

fn load_image(machine: &KubeadmMachine) -> Result<()> {
    let page = read("docs/install.md")?;
    machine.sh(page.lines().find(|line| line.starts_with("ctr ")).unwrap())?;
    push(machine, VERSION)
}

/// As if the machine had pulled this version from the docs' registry.
fn push(machine: &KubeadmMachine, version: &str) -> Result<()> {
    let names = format!("localhost/node-approver:{VERSION} {PUSHED}:{version}");
    machine.sh(&format!("ctr --namespace k8s.io images tag {names}")).map(drop)
}

fn join_worker(cluster: &Kubeadm) -> Result<KubeadmMachine> {
    let worker = cluster.add_machine("worker-1", 11)?;
    load_image(&worker)?;
    worker.sh(&cluster.join_command()?)?;
    Ok(worker)
}

fn read(file: &str) -> Result<String> {
    Ok(fs::read_to_string(Path::new(Kubeadm::FOLDER).join(file))?)
}

fn write(file: &str, contents: impl ToString) -> Result<()> {
    Ok(fs::write(Path::new(Kubeadm::FOLDER).join(file), contents.to_string())?)
}

/// The first block of shell commands on the page that contains `text`.
fn printed(page: &str, text: &str) -> Result<String> {
    let block = blocks(&read(page)?, "sh").into_iter().find(|block| block.contains(text));
    Ok(block.unwrap_or_else(|| panic!("{page} has no commands with {text:?}")))
}

/// The kubeadm recipe's configuration, with a join window that is open.
fn recipe() -> Result<Value> {
    let recipes = read("docs/platforms.md")?;
    let recipe = &blocks(recipes.split_once("\n## kubeadm\n").unwrap().1, "yaml")[0];
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(48);
    Ok(serde_saphyr::from_str(&recipe.replace("2027-01-15", &soon.strftime("%F").to_string()))?)
}

/// Starts a pod that is named after its node, and greets in its log.
fn start_pod(cluster: &Kubeadm, node: &str) -> Result<()> {
    let spec = json!({"spec": {"nodeName": node}});
    let (image, script) = (Kubeadm::BUSYBOX, "echo hello; sleep 100000");
    cluster.wait_sh("kubectl get serviceaccount default")?;
    cluster.sh(&format!(
        "kubectl run {node} --image {image} --overrides '{spec}' --command -- sh -c '{script}'
         kubectl wait --for=condition=Ready --timeout=5m pod/{node}"
    ))?;
    Ok(())
}

fn wait_logs_fail(cluster: &Kubeadm, node: &str) -> Result<()> {
    cluster.wait_sh(&format!("(kubectl logs {node} 2>&1 || true) | grep 'tls: internal error'"))?;
    Ok(())
}

fn wait_logs_and_exec_work(cluster: &Kubeadm, node: &str) -> Result<()> {
    let said =
        cluster.wait_sh(&format!("kubectl logs {node}; kubectl exec {node} -- echo again"))?;
    assert_eq!(said, "hello\nagain\n");
    Ok(())
}

fn bootstrap_requests(cluster: &Kubeadm, node: &str) -> Result<Vec<Request>> {
    let mut found = Vec::new();
    for request in cluster.requests_of(node, Csr::CLIENT_SIGNER)? {
        if request.get()?["spec"]["username"].as_str().unwrap().starts_with("system:bootstrap:") {
            found.push(request);
        }
    }
    Ok(found)
}

/// Asserts that the node has had bootstrap requests approved, and all of them by node-approver.
fn assert_we_admitted(cluster: &Kubeadm, node: &str) -> Result<()> {
    let mut reasons = Vec::new();
    for request in bootstrap_requests(cluster, node)? {
        reasons.extend(request.condition("Approved")?.map(|found| found["reason"].clone()));
    }
    reasons.dedup();
    assert_eq!(reasons, ["NodeCSRApprove"], "{node}");
    Ok(())
}

#[test]
fn without_root_these_tests_say_what_they_lack() -> Result<()> {
    // In a user namespace with no map, everyone is nobody.
    let output = std::process::Command::new("unshare")
        .arg("--user")
        .arg(std::env::current_exe()?)
        .args(["kubeadm::recovery", "--nocapture"])
        .output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains("this needs root"), "{output:?}");
    Ok(())
}
