//! Programs from conda-forge.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{ETCD, HELM, KUBERNETES, OLD_KUBERNETES, on_path};
use crate::process::output_of;

pub(super) fn client() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)
}

pub(super) fn install(client: &Path, prefix: &Path, is_old: bool) -> Result<()> {
    if is_old {
        return create(client, prefix, &[format!("kubernetes-server={OLD_KUBERNETES}")]);
    }
    create(
        client,
        prefix,
        &[
            format!("kubernetes-server={KUBERNETES}"),
            format!("kubernetes-client={KUBERNETES}"),
            format!("etcd={ETCD}"),
            format!("kubernetes-helm={HELM}"),
        ],
    )
}

pub(super) fn create(client: &Path, prefix: &Path, packages: &[String]) -> Result<()> {
    eprintln!("  from conda-forge, with {}", client.display());
    let mut command = Command::new(client);
    command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge"]);
    command.arg("--prefix").arg(prefix).args(packages);
    if std::io::stderr().is_terminal() {
        // Its progress bars.
        command.stdout(std::io::stderr());
    }
    output_of(&mut command).map(drop)
}
