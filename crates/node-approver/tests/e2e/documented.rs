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
    let recipes = page("platforms.md");
    let section = recipes.split_once(&format!("\n## {heading}\n")).unwrap().1;
    let example = configurations(section).next().unwrap();
    let example = example.replace("192.0.2.", "127.0.2.").replace("10.0.0.0/", "127.1.0.0/");
    example.replace("2027-01-15", "2999-01-15")
}

/// A cluster whose running approver has been switched to the recipe.
fn following(heading: &str) -> Result<(Cluster, Approver)> {
    let crds = [Crd::OpenShiftMachine, Crd::ClusterApiMachine, Crd::NodeClaim];
    let cluster =
        cluster().crds(&crds).server_names(&["cp-1", "127.0.2.2"]).signer_off().start()?;
    let account = account_for_all_inventories(&cluster)?;
    let approver = binary().run(&account.kubeconfig).config("version: 1").start()?;
    let management = account.kubeconfig.display().to_string();
    approver.set_config(recipe(heading).replace("/etc/management/kubeconfig", &management))?;
    approver.wait_log("configuration is reloaded")?;
    Ok((cluster, approver))
}

fn serving(cluster: &Cluster, node: &str, address: &str) -> Result<Request> {
    cluster.apply(Node::new(node).addresses(&[node, address]))?;
    cluster.submit(Csr::serving(node, &[node, address]))
}

#[test]
fn the_recipe_for_openshift_without_machines_approves_its_node() -> Result<()> {
    let (cluster, _approver) = following("OpenShift without Machines")?;
    let bootstrapper = Identity::openshift_bootstrapper();
    cluster.submit(Csr::client("worker-3.corp.example").by(bootstrapper))?.wait_approved()?;
    serving(&cluster, "worker-3.corp.example", "127.0.2.13")?.wait_approved().map(drop)
}

#[test]
fn the_kubeadm_recipe_approves_its_nodes_and_no_stranger() -> Result<()> {
    let (cluster, _approver) = following("kubeadm")?;
    let stranger = cluster.submit(Csr::client("worker-2"))?;
    cluster.submit(Csr::client("worker-1"))?.wait_approved()?;
    serving(&cluster, "worker-1", "127.0.2.11")?.wait_approved()?;
    serving(&cluster, "cp-1", "127.0.2.2")?.wait_approved()?;
    stranger.wait_reason("worker-2").map(drop)
}

#[test]
fn the_cluster_api_recipe_approves_its_node_and_no_stranger() -> Result<()> {
    let (cluster, _approver) = following("Cluster API")?;
    cluster.create_namespace("fleet")?;
    cluster.apply(Machine::cluster_api("fleet", "prod", "a").addresses(&["a", "127.0.3.1"]))?;
    cluster.apply(Machine::cluster_api("fleet", "test", "b").addresses(&["b", "127.0.3.2"]))?;
    let stranger = serving(&cluster, "b", "127.0.3.2")?;
    cluster.submit(Csr::client("a"))?.wait_approved()?;
    serving(&cluster, "a", "127.0.3.1")?.wait_approved()?;
    stranger.wait_reason("127.0.3.2").map(drop)
}

#[test]
fn the_talos_recipe_approves_its_nodes_and_no_stranger() -> Result<()> {
    let (cluster, _approver) = following("Talos")?;
    let stranger = serving(&cluster, "worker-8", "127.0.2.8")?;
    serving(&cluster, "worker-7", "127.0.2.130")?.wait_approved()?;
    for (node, address) in [("cp-1", "127.0.2.2"), ("cp-2", "127.0.2.3")] {
        cluster.submit(Csr::serving(node, &[node, address, "127.0.2.5"]))?.wait_approved()?;
    }
    stranger.wait_reason("127.0.2.8").map(drop)
}

#[test]
fn the_karpenter_recipe_approves_a_node_once_it_has_a_claim() -> Result<()> {
    let (cluster, _approver) = following("Karpenter")?;
    let node = "ip-10-0-0-7.ec2.internal";
    let request = serving(&cluster, node, "127.1.0.7")?;
    request.wait_reason("rule-needs-host")?;
    cluster.apply(json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": "claim"},
        "spec": {"nodeClassRef": {"group": "g", "kind": "K", "name": "n"}, "requirements": []},
        "status": {"nodeName": node},
    }))?;
    request.wait_approved().map(drop)
}

#[test]
fn the_steps_for_a_stuck_node_show_the_cause_and_try_the_fix() -> Result<()> {
    let page = page("stuck.md").replace("198.51.100.", "127.0.2.");
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    let account = account_for_all_inventories(&cluster)?;
    let approver = binary().run(&account.kubeconfig).config("version: 1").start()?;
    cluster.apply(Machine::openshift("worker-2").addresses(&["worker-2"]))?;
    let request = serving(&cluster, "worker-2", "127.0.2.12")?;
    request.wait_reason("name-not-on-host")?;

    let folder = tempfile::tempdir()?;
    let one_line = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let follow = |words: &str, expected: &str| -> Result<()> {
        let block = blocks(&page, "sh").into_iter().find(|block| block.contains(words)).unwrap();
        let script = format!(
            r#"node-approver() {{ "{BINARY}" "$@"; }}; cd "$FOLDER"
               add_rule() {{ sed -i "s|^serving:|&\n  rules: [$RULE]|" "$1"; }}
               {block}"#
        );
        let output = (Approver::command("/bin/bash").args(["-c", &script]))
            .env("FOLDER", folder.path())
            .env("KUBECONFIG", cluster.admin_kubeconfig())
            .env("EDITOR", "add_rule")
            .env("RULE", page.split('`').find(|it| it.starts_with("{nodes:")).unwrap())
            .output()?;
        assert!(one_line(&output.stdout).contains(&one_line(expected)), "{output:#?}");
        Ok(())
    };
    follow("doctor", "[name-not-on-host]")?;
    follow("explain", blocks(&page, "text")[0].split_once('\n').unwrap().1)?;
    follow("config diff", "hold -> approve")?;
    approver.set_config(fs::read_to_string(folder.path().join("new.yaml"))?)?;
    request.wait_approved().map(drop)
}
