//! The agent's files and unit on this host.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tracing::info;

use crate::store::{commit, read, remove, write_temporary};

pub(super) const AGENT: &str = "node-approver-agent";
pub(super) const UNIT: &str = "/etc/systemd/system/node-approver-agent.service";
pub(super) const KUBECONFIG: &str = "/etc/node-approver/agent.kubeconfig";
/// The flags that were given on this host, which the chart leaves alone.
pub(super) const HOST_FLAGS: &str = "/etc/node-approver/agent.env";
pub(super) const CHART_FLAGS: &str = "/etc/node-approver/agent.chart.env";
pub(super) const RESTART_DUE: &str = "/etc/node-approver/agent.restart-due";
pub(super) const LOCK: &str = "/run/node-approver-agent.lock";

/// Writes a file if it differs, which makes a restart due.
pub(super) fn update(path: impl AsRef<Path>, mode: u32, contents: impl AsRef<[u8]>) -> Result<()> {
    let (path, contents) = (path.as_ref(), contents.as_ref());
    if read(path)?.as_deref() != Some(contents) {
        write(RESTART_DUE.as_ref(), 0o600, b"")?;
        write(path, mode, contents)?;
        info!("wrote {}", path.display());
    }
    Ok(())
}

pub(super) fn restart_if_due() -> Result<()> {
    if Path::new(RESTART_DUE).exists() {
        systemctl(&["daemon-reload"])?;
        systemctl(&["enable", AGENT])?;
        systemctl(&["restart", AGENT])?;
        remove(RESTART_DUE.as_ref())?;
        info!("restarted the agent");
    }
    Ok(())
}

pub(super) fn write(path: &Path, mode: u32, contents: &[u8]) -> Result<()> {
    let (folder, failure) =
        (path.with_file_name(""), || format!("cannot write {}", path.display()));
    fs::create_dir_all(&folder).with_context(failure)?;
    let temporary = write_temporary(path, contents)?;
    fs::set_permissions(&temporary, Permissions::from_mode(mode)).with_context(failure)?;
    commit(&temporary, path)
}

/// Flatcar's /usr is read-only.
pub(super) fn program_folder() -> &'static Path {
    let access = rustix::fs::access("/usr/local", rustix::fs::Access::WRITE_OK);
    Path::new(if access == Err(rustix::io::Errno::ROFS) { "/opt/bin" } else { "/usr/local/bin" })
}

pub(super) fn contents_of(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Held by an installer for as long as it runs, and by an agent that removes itself.
pub(super) fn try_lock() -> Result<Option<File>> {
    ensure!(
        Path::new(UNIT).parent().is_some_and(Path::is_dir),
        "this host has no systemd, which would start the agent when the kubelet cannot"
    );
    let file = File::options().append(true).create(true).mode(0o600).open(LOCK);
    let file = file.with_context(|| format!("cannot write {LOCK}"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => locked.map(|()| Some(file)).with_context(|| format!("cannot lock {LOCK}")),
    }
}

pub(super) fn systemctl(arguments: &[&str]) -> Result<()> {
    let failure = || format!("`systemctl {}` has failed", arguments.join(" "));
    let status = Command::new("systemctl").args(arguments).current_dir("/").status();
    let status = status.with_context(failure)?;
    ensure!(status.success(), "{} ({status})", failure());
    Ok(())
}
