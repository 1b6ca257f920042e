//! The release archive, and the chart's.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::binary::Programs;
use super::tree::Tree;
use super::{OTHER_NAMES, output};
use crate::manifests::CHART;

const KUBECTL_PLUGIN: &str = "kubectl-node_approver";
const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "node-approver.bash"), ("zsh", "_node-approver"), ("fish", "node-approver.fish")];

/// A `.tar.gz` that unpacks into the one directory `top`.
pub fn release(
    repository: &Path,
    programs: &Programs,
    runnable: &Path,
    top: &str,
) -> Result<Vec<u8>> {
    let mut tree = Tree::default();
    tree.executable(format!("{top}/bin/node-approver"), &programs.approver)?;
    tree.executable(format!("{top}/bin/node-approver-agent"), &programs.agent)?;
    for name in OTHER_NAMES.into_iter().chain([KUBECTL_PLUGIN]) {
        tree.link(format!("{top}/bin/{name}"), "node-approver");
    }
    for (shell, file) in COMPLETIONS {
        let script = output(Command::new(runnable).args(["completions", shell]))?;
        tree.file(format!("{top}/completions/{file}"), script);
    }
    let pages = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"];
    for name in pages.into_iter().chain(["LICENSE", "deploy", "docs"]) {
        tree.copy(format!("{top}/{name}"), &repository.join(name))?;
    }
    gzip(&tree.into_tar()?)
}

/// What `helm package` makes, but without the files' times.
pub fn chart() -> Result<Vec<u8>> {
    let mut tree = Tree::default();
    tree.copy("node-approver", Path::new(CHART))?;
    gzip(&tree.into_tar()?)
}

/// xtask is built unoptimized, which makes compressing in this process many times slower.
fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut input = tempfile::tempfile()?;
    input.write_all(bytes)?;
    input.rewind()?;
    output(Command::new("gzip").arg("-n").stdin(input))
}
