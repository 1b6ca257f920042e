//! `cargo xtask manifests`: the plain manifests, rendered from the chart.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use node_approver_sandbox::Tool;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/node-approver");
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/manifests");

const HEADER: &str = "# Generated from the chart by `cargo xtask manifests`.\n";
/// Helm leaves the namespace to whoever installs a chart.
const NAMESPACE: &str = "\
apiVersion: v1
kind: Namespace
metadata:
  name: node-approver
  labels:
    # For the host's network.
    pod-security.kubernetes.io/enforce: privileged
";

pub fn run() -> Result<()> {
    fs::create_dir_all(FOLDER)?;
    for (name, text) in files()? {
        let path = Path::new(FOLDER).join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        println!("deploy/manifests/{name}");
    }
    Ok(())
}

fn files() -> Result<[(&'static str, String); 6]> {
    let monitoring = [
        "--set=serviceMonitor.enabled=true,prometheusRule.enabled=true",
        "--show-only=templates/servicemonitor.yaml",
        "--show-only=templates/prometheusrule.yaml",
    ];
    let preflight = [
        "--set=preflight.enabled=true,existingConfigMap=node-approver-config",
        "--show-only=templates/preflight.yaml",
    ];
    Ok([
        ("kubernetes.yaml", render(NAMESPACE, &["--set=openshift=false"])?),
        ("openshift.yaml", render(NAMESPACE, &["--set=openshift=true"])?),
        ("gate.yaml", render("", &["--set=gate.enabled=true", "--show-only=templates/gate.yaml"])?),
        ("monitoring.yaml", render("", &monitoring)?),
        ("preflight.yaml", render("", &preflight)?),
        (
            "agent.yaml",
            render(
                "",
                &[
                    "--set=agent.enabled=true,config.recovery.withProof=true",
                    "--show-only=templates/agent.yaml",
                    "--show-only=templates/rbac-proofs.yaml",
                ],
            )?,
        ),
    ])
}

fn render(preamble: &str, flags: &[&str]) -> Result<String> {
    let template = ["template", "node-approver", CHART, "--namespace=node-approver"];
    let rendered = Tool::Helm.run(&[&template, flags].concat())?;
    // Helm's versions differ in their blank lines.
    let lines = rendered.lines().filter(|line| !line.is_empty() && !line.starts_with("# Source:"));
    Ok(lines.fold(format!("{HEADER}{preamble}"), |text, line| text + line + "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_manifests_are_current() {
        for (name, text) in files().unwrap() {
            let committed = fs::read_to_string(Path::new(FOLDER).join(name)).unwrap();
            assert!(committed == text, "{name} is stale: run `cargo xtask manifests`");
        }
    }
}
