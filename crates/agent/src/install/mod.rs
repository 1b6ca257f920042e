//! `agent install`, which both `deploy/agent/install.sh` and the chart's DaemonSet run.
//!
//! Each file is replaced atomically, and a restart that is due is noted on the disk before the
//! first change. So the installer may be killed at any point.

mod pod;
mod removal;
mod unit;

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use node_approver_program::arguments::Global;
use node_approver_program::exit::ExitStatus;
use node_approver_program::logging;
use tracing::{Level, info};

pub(crate) use self::removal::Removal;
use crate::arguments::AgentArgs;
use crate::store::{read, remove, write_temporary};

const AGENT: &str = "node-approver-agent";
const UNIT: &str = "/etc/systemd/system/node-approver-agent.service";
const KUBECONFIG: &str = "/etc/node-approver/agent.kubeconfig";
/// The flags that were given on this host, which the chart leaves alone.
const HOST_FLAGS: &str = "/etc/node-approver/agent.env";
const CHART_FLAGS: &str = "/etc/node-approver/agent.chart.env";
const RESTART_DUE: &str = "/etc/node-approver/agent.restart-due";
const LOCK: &str = "/run/node-approver-agent.lock";

#[derive(Debug, Args)]
#[command(after_help = "\
Example:
  node-approver agent install --kubeconfig agent.kubeconfig -- --key tpm:/dev/tpmrm0")]
pub(crate) struct InstallArgs {
    /// Run in the chart's DaemonSet, and keep the node's agent current
    #[arg(long)]
    from_pod: bool,
    /// The installed agent's flags
    #[arg(last = true)]
    flags: Vec<String>,
}

#[derive(Parser)]
#[command(name = AGENT, no_binary_name = true)]
struct InstalledFlags {
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    global: Global,
}

pub(crate) async fn run(global: Global, arguments: InstallArgs) -> Result<ExitStatus> {
    // Flags that the agent does not take fail here, and not in the unit.
    let installed = InstalledFlags::parse_from(&arguments.flags).agent;
    logging::start(installed.log_format, Level::INFO)?;
    if arguments.from_pod {
        pod::keep_current(&installed, &arguments.flags).await?;
    } else {
        let kubeconfig =
            global.kubeconfig.context("pass the --kubeconfig that it is to ask with")?;
        install_by_hand(&kubeconfig, &arguments.flags)?;
    }
    Ok(ExitStatus::AllWell)
}

fn install_by_hand(kubeconfig: &Path, flags: &[String]) -> Result<()> {
    let _lock = try_lock()?.context("the chart installs the agent here; change its values")?;
    let own = std::env::current_exe()?;
    update(KUBECONFIG, 0o600, contents_of(kubeconfig)?)?;
    for name in ["node-approver", AGENT] {
        if let Some(program) = read(&own.with_file_name(name))? {
            update(program_folder().join(name), 0o755, program)?;
        }
    }
    if !flags.is_empty() {
        update(HOST_FLAGS, 0o600, unit::variable("AGENT_FLAGS", flags))?;
    }
    update(UNIT, 0o644, unit::text(&own, program_folder()))?;
    write(RESTART_DUE.as_ref(), 0o600, b"")?;
    remove(CHART_FLAGS.as_ref())?;
    restart_if_due()
}

/// Writes a file if it differs, which makes a restart due.
fn update(path: impl AsRef<Path>, mode: u32, contents: impl AsRef<[u8]>) -> Result<()> {
    let (path, contents) = (path.as_ref(), contents.as_ref());
    if read(path)?.as_deref() != Some(contents) {
        write(RESTART_DUE.as_ref(), 0o600, b"")?;
        write(path, mode, contents)?;
        info!("wrote {}", path.display());
    }
    Ok(())
}

fn restart_if_due() -> Result<()> {
    if Path::new(RESTART_DUE).exists() {
        systemctl(&["daemon-reload"])?;
        systemctl(&["enable", AGENT])?;
        systemctl(&["restart", AGENT])?;
        remove(RESTART_DUE.as_ref())?;
        info!("restarted the agent");
    }
    Ok(())
}

fn write(path: &Path, mode: u32, contents: &[u8]) -> Result<()> {
    let (folder, failure) =
        (path.with_file_name(""), || format!("cannot write {}", path.display()));
    fs::create_dir_all(&folder).with_context(failure)?;
    let temporary = write_temporary(path, contents)?;
    fs::set_permissions(&temporary, Permissions::from_mode(mode))
        .and_then(|()| fs::rename(&temporary, path))
        .and_then(|()| File::open(folder)?.sync_all())
        .with_context(failure)
}

/// Flatcar's /usr is read-only.
fn program_folder() -> &'static Path {
    let access = rustix::fs::access("/usr/local", rustix::fs::Access::WRITE_OK);
    Path::new(if access == Err(rustix::io::Errno::ROFS) { "/opt/bin" } else { "/usr/local/bin" })
}

fn contents_of(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Held by an installer for as long as it runs, and by an agent that removes itself.
fn try_lock() -> Result<Option<File>> {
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

fn systemctl(arguments: &[&str]) -> Result<()> {
    let failure = || format!("`systemctl {}` has failed", arguments.join(" "));
    let status = Command::new("systemctl").args(arguments).current_dir("/").status();
    let status = status.with_context(failure)?;
    ensure!(status.success(), "{} ({status})", failure());
    Ok(())
}
