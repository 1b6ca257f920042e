//! One process for several control planes, which have the same node names and addresses.

mod bad_credentials;
mod budget;
mod cluster_api;
mod folder;
mod gate;
mod sharing;
mod stray_files;

use std::fs;

use tempfile::TempDir;

use crate::support::*;

const NAMES: [&str; 2] = ["worker", "127.0.0.2"];

fn declared_worker() -> String {
    json!({"version": 1, "hosts": [{"name": "worker", "addresses": NAMES}]}).to_string()
}

fn command_for(folder: &TempDir) -> ApproverCommand {
    let command = binary().args(["fleet", "--listen", "{listen}", "--kubeconfig-dir"]);
    command.arg(folder.path()).config(declared_worker())
}

fn put(folder: &TempDir, file: &str, cluster: &Cluster) -> Result<()> {
    fs::copy(cluster.admin_kubeconfig(), folder.path().join(file))?;
    Ok(())
}

fn series(name: &str, cluster: &str) -> String {
    format!(r#"node_approver_{name}{{cluster="{cluster}"}}"#)
}

fn wait_served(fleet: &Approver, cluster: &str, is_served: bool) -> Result<()> {
    let expected = f64::from(u8::from(is_served));
    fleet.wait_metric(&series("ready", cluster), |it| it == expected).map(drop)
}

fn wait_lease_free(cluster: &Cluster, namespace: &'static str) -> Result<()> {
    try_wait_for("the Lease to be free", || {
        let lease = cluster.get(resource::LEASES.within(namespace), "node-approver")?;
        Ok(lease["spec"]["holderIdentity"].as_str().is_none_or(str::is_empty).then_some(()))
    })
}

fn serving(cluster: &Cluster) -> Result<Request> {
    cluster.submit(Csr::serving("worker", &NAMES))
}

fn start_workload() -> Result<Cluster> {
    let cluster = cluster().start()?;
    cluster.apply(Node::new("worker").addresses(&NAMES))?;
    Ok(cluster)
}

#[test]
fn doctor_and_nodes_show_all_contexts_at_a_glance() -> Result<()> {
    let (without_nodes, ailing) = (cluster().signer_off().start()?, start_workload()?);
    let closed = Port::reserve()?;
    let dead =
        without_nodes.kubeconfig_through(&without_nodes.admin_kubeconfig(), closed.address())?;
    let (mut contexts, mut clusters, mut users) = (Vec::new(), Vec::new(), Vec::new());
    for (name, file) in [
        ("a-empty", without_nodes.admin_kubeconfig()),
        ("b-ailing", ailing.admin_kubeconfig()),
        ("c-dead", dead),
    ] {
        let one = embedded(&file)?;
        contexts.push(json!({"name": name, "context": {"cluster": name, "user": name}}));
        clusters.push(json!({"name": name, "cluster": one["clusters"][0]["cluster"]}));
        users.push(json!({"name": name, "user": one["users"][0]["user"]}));
    }
    let all = without_nodes.dir().join("all.kubeconfig");
    fs::write(
        &all,
        json!({"contexts": contexts, "clusters": clusters, "users": users}).to_string(),
    )?;
    ailing.apply(Node::new("stray").addresses(&["127.0.0.3"]))?;
    for command in ["doctor", "nodes"] {
        let output = binary()
            .args([command, "--all-contexts"])
            .config("version: 1")
            .kubeconfig(&all)
            .output()?;
        let first_words = output.stdout.lines().filter_map(|line| line.split(' ').next());
        assert!(first_words.eq(["CONTEXT", "c-dead", "b-ailing", "a-empty"]), "{output:?}");
        let ailing = output.stdout.lines().nth(2).unwrap();
        assert!(ailing.contains("renewal-would-wait"), "{output:?}");
        assert!(output.code == Some(1) && output.stdout.contains("0 of 2"), "{output:?}");
    }
    let nodes = binary().args(["nodes", "--all-contexts", "-o=json"]).config("version: 1");
    let report = nodes.kubeconfig(&all).output()?.json()?;
    assert_eq!(report["clusters"][0]["status"], 2);
    assert_eq!(report["clusters"][1]["report"]["nodes"][0]["node"], "stray");
    Ok(())
}
