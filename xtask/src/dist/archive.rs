//! The release archive.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::tree::Tree;
use super::{OTHER_NAMES, output};

const KUBECTL_PLUGIN: &str = "kubectl-node_approver";
const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "node-approver.bash"), ("zsh", "_node-approver"), ("fish", "node-approver.fish")];

/// A `.tar.gz` that unpacks into the one directory `top`.
pub fn build(repository: &Path, binary: &Path, agent: &Path, top: &str) -> Result<Vec<u8>> {
    let mut tree = Tree::default();
    tree.executable(format!("{top}/bin/node-approver"), binary)?;
    tree.executable(format!("{top}/bin/node-approver-agent"), agent)?;
    for name in OTHER_NAMES.into_iter().chain([KUBECTL_PLUGIN]) {
        tree.link(format!("{top}/bin/{name}"), "node-approver");
    }
    for (shell, file) in COMPLETIONS {
        let script = output(Command::new(binary).args(["completions", shell]))?;
        tree.file(format!("{top}/completions/{file}"), script);
    }
    for name in ["LICENSE", "README.md", "CONTRIBUTING.md", "SECURITY.md", "deploy", "docs"] {
        tree.copy(format!("{top}/{name}"), &repository.join(name))?;
    }
    gzip(&tree.into_tar()?)
}

/// xtask is built unoptimized, which makes compressing in this process many times slower.
fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut input = tempfile::tempfile()?;
    input.write_all(bytes)?;
    input.rewind()?;
    output(Command::new("gzip").arg("-n").stdin(input))
}
