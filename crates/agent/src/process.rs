//! Other programs on the host.

use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_mins(1);

/// Runs it to its end, and returns what it has printed if that is piped. An error quotes only its
/// standard error, if that is piped, since the rest may be a key.
pub(crate) async fn run(command: &mut Command, deadline: Duration) -> Result<String> {
    let output = timeout(deadline, command.kill_on_drop(true).spawn()?.wait_with_output()).await;
    let Output { status, stdout, stderr } =
        output.with_context(|| format!("it did not end in {deadline:?}"))??;
    let complaint = format!("({status}) {}", String::from_utf8_lossy(&stderr));
    ensure!(status.success(), "it has failed {}", complaint.trim_end());
    Ok(String::from_utf8(stdout)?)
}

pub(crate) async fn output(command: &mut Command) -> Result<String> {
    let printed = run(command.stdout(Stdio::piped()).stderr(Stdio::piped()), DEADLINE).await;
    printed.with_context(|| format!("cannot run {}", command.as_std().get_program().display()))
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
            let program = arguments.first().unwrap_or(&"");
            tracing::info!("ended {program}, for the kubelet to start it again");
        }
    }
    Ok(())
}
