//! The agent's files and unit on this host.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tracing::info;

use crate::store::{read, remove, write, write_with_mode};

pub(super) const AGENT: &str = "node-approver-agent";
pub(super) const UNIT: &str = "/etc/systemd/system/node-approver-agent.service";
pub(super) const KUBECONFIG: &str = "/etc/node-approver/agent.kubeconfig";
/// The flags that were given on this host, which the chart leaves alone.
pub(super) const HOST_FLAGS: &str = "/etc/node-approver/agent.env";
pub(super) const CHART_FLAGS: &str = "/etc/node-approver/agent.chart.env";
pub(super) const RESTART_DUE: &str = "/etc/node-approver/agent.restart-due";
pub(super) const LOCK: &str = "/run/node-approver-agent.lock";
const SHIPPED: &str = include_str!("../../../../deploy/agent/node-approver-agent.service");

/// Writes a file if it differs, which makes a restart due.
pub(super) fn update(path: impl AsRef<Path>, mode: u32, contents: impl AsRef<[u8]>) -> Result<()> {
    let (path, contents) = (path.as_ref(), contents.as_ref());
    if read(path)?.as_deref() != Some(contents) {
        write(RESTART_DUE.as_ref(), b"")?;
        write_with_mode(path, mode, contents)?;
        info!("wrote {}", path.display());
    }
    Ok(())
}

/// The shipped unit, for a copy of `installer`.
pub(super) fn update_unit(installer: &Path) -> Result<()> {
    let command = if installer.ends_with(AGENT) { AGENT } else { "node-approver agent" };
    let start = format!("ExecStart={}/{command}", program_folder().display());
    update(UNIT, 0o644, SHIPPED.replace("ExecStart=/usr/local/bin/node-approver-agent", &start))
}

/// systemd takes quotes off twice: as it reads the file, and as it splits the value into words.
pub(super) fn variable(name: &str, words: &[String]) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
    let is_plain = |it: char| it.is_alphanumeric() || "-_=:/.,".contains(it);
    let words = words.iter().map(|word| match word.as_str() {
        word if !word.is_empty() && word.chars().all(is_plain) => word.to_owned(),
        word => quoted(word),
    });
    format!("{name}={}\n", quoted(&Vec::from_iter(words).join(" ")))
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

/// Flatcar's /usr is read-only.
pub(super) fn program_folder() -> &'static Path {
    let access = rustix::fs::access("/usr/local", rustix::fs::Access::WRITE_OK);
    Path::new(if access == Err(rustix::io::Errno::ROFS) { "/opt/bin" } else { "/usr/local/bin" })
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
