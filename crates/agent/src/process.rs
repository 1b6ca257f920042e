//! Other programs on the host.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_mins(1);

/// What the program prints. An error quotes only its standard error, since that may be a key.
pub(crate) async fn output(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let failure = || format!("cannot run {program}");
    let output = timeout(DEADLINE, command.kill_on_drop(true).output()).await;
    let output = output.with_context(failure)?.with_context(failure)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} has failed ({}): {}",
        output.status,
        complaint.trim()
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// Kills the processes whose arguments, with the program as the first, are meant.
pub(crate) fn kill(is_meant: impl Fn(&[&str]) -> bool) -> Result<()> {
    for entry in std::fs::read_dir("/proc").context("cannot read /proc")?.flatten() {
        let pid = entry.file_name().to_str().and_then(|it| Pid::from_raw(it.parse().ok()?));
        let line = std::fs::read_to_string(entry.path().join("cmdline")).unwrap_or_default();
        let arguments = Vec::from_iter(line.split('\0'));
        if let Some(pid) = pid.filter(|_| is_meant(&arguments)) {
            let killed = kill_process(pid, Signal::KILL);
            killed.with_context(|| format!("cannot end the process {}", pid.as_raw_pid()))?;
            tracing::info!(
                "ended {}, for the kubelet to start it again",
                arguments.first().unwrap_or(&"")
            );
        }
    }
    Ok(())
}
