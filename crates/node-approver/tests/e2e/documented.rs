//! The configuration examples and the links in the README and the docs.

use std::fs;
use std::path::{Path, PathBuf};

use node_approver::config;
use regex::Regex;

use crate::support::*;

pub fn page(name: &str) -> String {
    fs::read_to_string(Path::new(REPOSITORY).join("docs").join(name)).unwrap()
}

/// Every page at the top and under `docs`, with its text.
fn pages() -> Result<Vec<(PathBuf, String)>> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(REPOSITORY)?.chain(fs::read_dir(Path::new(REPOSITORY).join("docs"))?)
    {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "md") {
            let text = fs::read_to_string(&path)?;
            pages.push((path, text));
        }
    }
    Ok(pages)
}

pub fn yaml_blocks(markdown: &str) -> Vec<String> {
    blocks(markdown, "yaml")
}

/// The fenced blocks of a language, without the indentation of a list that they stand in.
pub fn blocks(markdown: &str, language: &str) -> Vec<String> {
    let mut blocks = Vec::new();
    let mut lines = markdown.lines();
    while let Some(fence) = lines.find(|line| line.trim().strip_prefix("```") == Some(language)) {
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
    for (path, text) in pages()? {
        for example in configurations(&text) {
            let outcome = config::Loaded::parse(example.as_bytes(), &path);
            assert!(outcome.is_ok(), "{}\n{example}", outcome.unwrap_err());
            checked += 1;
        }
    }
    assert!(checked >= 8, "only {checked} examples were found");
    Ok(())
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() -> Result<()> {
    let link = Regex::new(r"\]\(([^):#]*)#?([^):]*)\)")?;
    let anchor_of = |heading: &str| {
        let words = heading.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        words.trim().to_lowercase().replace(' ', "-")
    };
    let mut checked = 0;
    for (path, text) in pages()? {
        for (whole, [file, anchor]) in link.captures_iter(&text).map(|found| found.extract()) {
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let leads_there = match fs::read_to_string(&target) {
                Ok(text) if !anchor.is_empty() => {
                    text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor)
                }
                _ => target.exists(),
            };
            assert!(leads_there, "{}: {whole}", path.display());
            checked += 1;
        }
    }
    assert!(checked >= 80, "only {checked} links were found");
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
    let account = account_for_all_inventories(&cluster)?;
    let first = recipe("OpenShift without Machines");
    let approver = binary().run(&account.kubeconfig).config(first).start()?;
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
    let management = account.kubeconfig.display().to_string();
    switch_to(&recipe("Cluster API").replace("/etc/management/kubeconfig", &management))?;
    let stranger = serving("b", "127.0.3.2")?;
    cluster.submit(Csr::client("a"))?.wait_approved()?;
    serving("a", "127.0.3.1")?.wait_approved()?;
    stranger.wait_reason("127.0.3.2")?;

    switch_to(&recipe("Talos"))?;
    let stranger = serving("worker-8", "127.0.2.8")?;
    serving("worker-7", "127.0.2.130")?.wait_approved()?;
    for (node, address) in [("cp-1", "127.0.2.2"), ("cp-2", "127.0.2.3")] {
        cluster.submit(Csr::serving(node, &[node, address, "127.0.2.5"]))?.wait_approved()?;
    }
    stranger.wait_reason("127.0.2.8")?;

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
