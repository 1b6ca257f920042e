//! The configuration examples in the README and the docs.

use std::fs;
use std::path::{Path, PathBuf};

use node_approver::config;

use crate::support::*;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn page(name: &str) -> String {
    fs::read_to_string(root().join("docs").join(name)).unwrap()
}

/// The fenced YAML blocks, without the indentation of a list that they stand in.
pub fn yaml_blocks(markdown: &str) -> Vec<String> {
    let mut blocks = Vec::new();
    let mut lines = markdown.lines();
    while let Some(fence) = lines.find(|line| line.trim() == "```yaml") {
        let indent = fence.len() - fence.trim_start().len();
        let body = lines.by_ref().take_while(|line| line.trim() != "```");
        blocks.push(body.map(|line| format!("{}\n", line.get(indent..).unwrap_or(""))).collect());
    }
    blocks
}

fn configurations(markdown: &str) -> impl Iterator<Item = String> {
    let is_configuration = |block: &String| block.lines().any(|line| line.starts_with("version:"));
    yaml_blocks(markdown).into_iter().filter(is_configuration)
}

#[test]
fn every_example_is_valid() -> Result<()> {
    let mut checked = 0;
    for entry in fs::read_dir(root())?.chain(fs::read_dir(root().join("docs"))?) {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "md") {
            for example in configurations(&fs::read_to_string(&path)?) {
                let outcome = config::parse(example.as_bytes(), &path);
                assert!(outcome.is_ok(), "{}\n{example}", outcome.unwrap_err());
                checked += 1;
            }
        }
    }
    assert!(checked >= 8, "only {checked} examples were found");
    Ok(())
}

#[test]
fn the_reference_has_every_key() {
    let reference = page("configuration.md");
    let mut schemas = vec![config::schema()];
    while let Some(schema) = schemas.pop() {
        let keys = schema.get("items").unwrap_or(&schema)["properties"].as_object().cloned();
        for (key, child) in keys.unwrap_or_default() {
            let spellings = [format!("`{key}`"), format!(".{key}`")];
            assert!(spellings.iter().any(|spelling| reference.contains(spelling)), "{key}");
            schemas.push(child);
        }
    }
}

/// A recipe's file, with loopback addresses and a join window that is open.
fn recipe(heading: &str) -> String {
    let recipes = page("recipes.md");
    let section = recipes.split_once(&format!("\n## {heading}\n")).unwrap().1;
    let example = configurations(section).next().unwrap();
    let example = example.replace("192.0.2.", "127.0.2.").replace("10.0.0.0/", "127.1.0.0/");
    example.replace("2027-01-15", "2999-01-15")
}

#[test]
fn the_recipes_approve_their_nodes_and_no_stranger() -> Result<()> {
    let crds = [Crd::OpenShiftMachine, Crd::ClusterApiMachine, Crd::NodeClaim];
    let cluster =
        cluster().crds(&crds).server_names(&["cp-1", "127.0.2.2"]).signer_off().start()?;
    let run = |config: &str| binary().run(&cluster.admin_kubeconfig()).config(config).start();
    let approver = run(&recipe("OpenShift without Machines"))?;
    let switch_to = |config: &str| {
        let reloads = || approver.log().matches("configuration is reloaded").count();
        let before = reloads();
        cluster.delete_all(resource::CSRS)?;
        approver.set_config(config)?;
        wait_for("the reload", || (reloads() > before).then_some(()))
    };
    let serving = |node: &str, address: &str| {
        cluster.apply(Node::new(node).addresses(&[node, address]))?;
        cluster.submit(Csr::serving(node, &[node, address]))
    };

    let bootstrapper = Identity::openshift_bootstrapper();
    cluster.submit(Csr::client("worker-3.corp.example").by(bootstrapper))?.wait_approved()?;
    serving("worker-3.corp.example", "127.0.2.13")?.wait_approved()?;

    switch_to(&recipe("kubeadm"))?;
    let stranger = cluster.submit(Csr::client("worker-2"))?;
    cluster.submit(Csr::client("worker-1"))?.wait_approved()?;
    serving("worker-1", "127.0.2.11")?.wait_approved()?;
    serving("cp-1", "127.0.2.2")?.wait_approved()?;
    stranger.wait_reason("worker-2")?;

    cluster.create_namespace("fleet")?;
    cluster.apply(Machine::cluster_api("fleet", "prod", "a").addresses(&["a", "127.0.3.1"]))?;
    cluster.apply(Machine::cluster_api("fleet", "test", "b").addresses(&["b", "127.0.3.2"]))?;
    let management = cluster.admin_kubeconfig().display().to_string();
    switch_to(&recipe("Cluster API").replace("/etc/management/kubeconfig", &management))?;
    let stranger = serving("b", "127.0.3.2")?;
    cluster.submit(Csr::client("a"))?.wait_approved()?;
    serving("a", "127.0.3.1")?.wait_approved()?;
    stranger.wait_reason("127.0.3.2")?;

    switch_to(&recipe("Karpenter"))?;
    let node = "ip-10-0-0-7.ec2.internal";
    let request = serving(node, "127.1.0.7")?;
    request.wait_reason("rule-needs-host")?;
    cluster.apply(json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": "claim"},
        "spec": {"nodeClassRef": {"group": "g", "kind": "K", "name": "n"}, "requirements": []},
        "status": {"nodeName": node},
    }))?;
    request.wait_approved()?;
    Ok(())
}
