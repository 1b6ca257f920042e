//! A user namespace with a range of ids, which pods need and only root can map.

use std::fs;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

use crate::wait::try_wait_for;

/// The first id on the host. None of them is the host's root.
pub(super) const FIRST: u32 = 100_000;
pub(super) const COUNT: &str = "65536";

const NEEDS_ROOT: &str = "this needs root: pods run under a range of user ids, and only root can \
                          map one into a user namespace";

impl super::Lab {
    /// Fails with a plain message where a lab could not run pods.
    pub fn check_root() -> Result<()> {
        ensure!(rustix::process::geteuid().is_root(), NEEDS_ROOT);
        Ok(())
    }
}

/// Adds the words that enter the namespace and wait for [`write`].
pub(super) fn enter(command: &mut Command) {
    let once_mapped = r#"until [ "$(id -u)" = 0 ]; do sleep 0.05; done; exec "$@""#;
    // Gaining capabilities clears the parent-death signal.
    command.args(["unshare", "--user", "sh", "-c", once_mapped, "sh"]);
    command.args(["setpriv", "--pdeathsig", "KILL", "unshare"]);
}

pub(super) fn write(child: &mut Child) -> Result<()> {
    let (ours, pid) = (fs::read_link("/proc/self/ns/user")?, child.id());
    try_wait_for("the lab's user namespace", || {
        ensure!(child.try_wait()?.is_none(), "this machine cannot make one");
        Ok((fs::read_link(format!("/proc/{pid}/ns/user"))? != ours).then_some(()))
    })?;
    for map in ["gid_map", "uid_map"] {
        fs::write(format!("/proc/{pid}/{map}"), format!("0 {FIRST} {COUNT}"))
            .context(NEEDS_ROOT)?;
    }
    Ok(())
}
