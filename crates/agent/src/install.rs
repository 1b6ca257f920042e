//! `agent install`, which both `deploy/agent/install.sh` and the chart's DaemonSet run.
//!
//! Each file is replaced atomically, and a restart that is due is noted on the disk before the
//! first change. So the installer may be killed at any point.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use node_approver_api::{Access, Resource};
use node_approver_program::{Global, logging};
use serde_json::json;
use tokio::time::sleep;
use tracing::{Level, info};

use crate::kubelet::Kubelet;
use crate::store::{contents_of, read, remove, write, write_with_mode};
use crate::{AgentArgs, Cli};

const AGENT: &str = "node-approver-agent";
const UNIT: &str = "/etc/systemd/system/node-approver-agent.service";
const KUBECONFIG: &str = "/etc/node-approver/agent.kubeconfig";
/// The flags that were given on this host, which the chart leaves alone.
const HOST_FLAGS: &str = "/etc/node-approver/agent.env";
const CHART_FLAGS: &str = "/etc/node-approver/agent.chart.env";
const RESTART_DUE: &str = "/etc/node-approver/agent.restart-due";
const LOCK: &str = "/run/node-approver-agent.lock";
const SHIPPED: &str = include_str!("../../../deploy/agent/node-approver-agent.service");
const HOST_ROOT: &str = "/host";
/// The mounted Secret's files, from the pod's root.
const TOKEN: &str = "credential/token";
const CA: &str = "credential/ca.crt";
const PAUSE: Duration = Duration::from_secs(5);
const ASK_EVERY: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(5);

pub(crate) async fn run(global: Global, from_pod: bool, flags: Vec<String>) -> Result<()> {
    // Flags that the agent does not take fail here, and not in the unit.
    let installed = Cli::parse_from([&[AGENT.to_owned()], &flags[..]].concat()).agent;
    logging::start(installed.log_format, Level::INFO)?;
    if from_pod {
        return keep_current(&installed, &flags).await;
    }
    let kubeconfig = global.kubeconfig.context("pass the --kubeconfig that it is to ask with")?;
    let _lock = try_lock()?.context("the chart installs the agent here; change its values")?;
    let own = std::env::current_exe()?;
    update(KUBECONFIG, 0o600, contents_of(&kubeconfig)?)?;
    for name in ["node-approver", AGENT] {
        if let Some(program) = read(&own.with_file_name(name))? {
            update(program_folder().join(name), 0o755, program)?;
        }
    }
    if !flags.is_empty() {
        update(HOST_FLAGS, 0o600, variable("AGENT_FLAGS", &flags))?;
    }
    update_unit(&own)?;
    write(RESTART_DUE.as_ref(), b"")?;
    remove(CHART_FLAGS.as_ref())?;
    restart_if_due()
}

/// The installer in the chart's DaemonSet. It never removes the agent, since a pod also ends when
/// it is evicted or its machine shuts down.
async fn keep_current(installed: &AgentArgs, flags: &[String]) -> Result<()> {
    let own = std::env::current_exe()?;
    let program = contents_of(&own)?;
    // The image has no systemctl. From here on absolute paths are the host's, while relative ones
    // are still the pod's, since the working folder stays where it is.
    std::env::set_current_dir("/")?;
    rustix::process::chroot(HOST_ROOT).with_context(|| format!("cannot enter {HOST_ROOT}"))?;
    let _lock = loop {
        match try_lock()? {
            Some(lock) => break lock,
            None => tracing::warn!("waiting for another installer, as of a second release"),
        }
        sleep(PAUSE).await;
    };
    update(KUBECONFIG, 0o600, kubeconfig(installed)?)?;
    update(CHART_FLAGS, 0o600, variable("CHART_FLAGS", flags))?;
    update(program_folder().join(AGENT), 0o755, program)?;
    update_unit(&own)?;
    restart_if_due()?;
    tracing::info!("the agent is installed");
    // All else changes only with the pod.
    loop {
        sleep(PAUSE).await;
        update(KUBECONFIG, 0o600, kubeconfig(installed)?)?;
        restart_if_due()?;
    }
}

/// The server is the kubelet's, which the host reaches without kube-proxy or cluster DNS.
fn kubeconfig(installed: &AgentArgs) -> Result<String> {
    let kubelets = Access::in_kubeconfig(&Kubelet::read(installed).kubeconfig);
    let cluster = kubelets.context("the kubelet has no kubeconfig")?.cluster;
    let cluster = cluster.with_ca(&contents_of(Path::new(CA))?);
    let token = String::from_utf8(contents_of(Path::new(TOKEN))?)?;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": AGENT,
        "contexts": [{"name": AGENT, "context": {"cluster": AGENT, "user": AGENT}}],
        "clusters": [{"name": AGENT, "cluster": cluster}],
        "users": [{"name": AGENT, "user": {"token": token}}],
    });
    Ok(format!("{kubeconfig:#}\n"))
}

/// An agent that the chart has installed removes itself once the chart no longer wants it. Nothing
/// else could do that for a node that is off during the uninstall.
///
/// The sign is that the chart's Service `node-approver-agent` is gone. Every kubelet may read
/// Services, so that answer needs nothing of the release. A refused token would be no sign: an API
/// server that cannot reach etcd refuses good ones too.
///
/// Call this while the kubelet's certificate is valid. It sends nothing while the DaemonSet's pod
/// runs on this node.
pub async fn leave_if_unwanted(arguments: &AgentArgs, asked: &mut Option<Instant>) -> Result<()> {
    let Some(namespace) = &arguments.installed_from else { return Ok(()) };
    if asked.is_some_and(|at| at.elapsed() < ASK_EVERY) {
        return Ok(());
    }
    let Some(_lock) = try_lock()? else { return Ok(()) };
    *asked = Some(Instant::now());
    let api = Kubelet::read(arguments).connect().await?;
    let path = Resource::v1("", "services").object(Some(namespace), AGENT);
    if api.get_optional(&path, DEADLINE).await?.is_some() {
        return Ok(());
    }
    tracing::info!("removing this agent, since the Service {namespace}/{AGENT} is gone");
    uninstall()
}

/// The credential goes first, so that whatever a power cut leaves is harmless.
fn uninstall() -> Result<()> {
    [KUBECONFIG, HOST_FLAGS, RESTART_DUE].iter().try_for_each(|file| remove(file.as_ref()))?;
    let own = std::env::current_exe()?;
    systemctl(&["disable", AGENT])?;
    for file in [UNIT.as_ref(), CHART_FLAGS.as_ref(), own.as_path(), LOCK.as_ref()] {
        remove(file)?;
    }
    // It stays if the approver's unit or static pod has files there.
    let _ = Path::new(KUBECONFIG).parent().map(std::fs::remove_dir);
    systemctl(&["daemon-reload"])?;
    systemctl(&["stop", "--no-block", AGENT])
}

/// Writes a file if it differs, which makes a restart due.
fn update(path: impl AsRef<Path>, mode: u32, contents: impl AsRef<[u8]>) -> Result<()> {
    let (path, contents) = (path.as_ref(), contents.as_ref());
    if read(path)?.as_deref() != Some(contents) {
        write(RESTART_DUE.as_ref(), b"")?;
        write_with_mode(path, mode, contents)?;
        info!("wrote {}", path.display());
    }
    Ok(())
}

/// The shipped unit, for a copy of `installer`.
fn update_unit(installer: &Path) -> Result<()> {
    let command = if installer.ends_with(AGENT) { AGENT } else { "node-approver agent" };
    let start = format!("ExecStart={}/{command}", program_folder().display());
    update(UNIT, 0o644, SHIPPED.replace("ExecStart=/usr/local/bin/node-approver-agent", &start))
}

/// systemd takes quotes off twice: as it reads the file, and as it splits the value into words.
fn variable(name: &str, words: &[String]) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
    let is_plain = |it: char| it.is_alphanumeric() || "-_=:/.,".contains(it);
    let words = words.iter().map(|word| match word.as_str() {
        word if !word.is_empty() && word.chars().all(is_plain) => word.to_owned(),
        word => quoted(word),
    });
    format!("{name}={}\n", quoted(&Vec::from_iter(words).join(" ")))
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

/// Flatcar's /usr is read-only.
fn program_folder() -> &'static Path {
    let access = rustix::fs::access("/usr/local", rustix::fs::Access::WRITE_OK);
    Path::new(if access == Err(rustix::io::Errno::ROFS) { "/opt/bin" } else { "/usr/local/bin" })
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
