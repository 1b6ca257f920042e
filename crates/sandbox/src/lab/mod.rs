//! Real kubelets, in namespaces that are thrown away.
//!
//! A kubelet changes sysctls, cgroups and much of `/var`. So the calling program runs itself again
//! as process 1 of new namespaces, owned by an unprivileged user, and everything else (control
//! plane, approver, kubelets) starts in there. When it ends, the kernel removes it all.

mod id_map;
mod kubelet;
mod launcher;
mod resolver;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

pub use self::kubelet::Kubelet;
pub use self::launcher::{Launcher, Outcome};
use crate::process::{Process, output_of};
use crate::tools::Tool;

/// Set inside: the outside path of the folder that is mounted at [`STAGE`].
const STAGE_VARIABLE: &str = "NODE_APPROVER_LAB";

const STAGE: &str = "/run/lab";
/// The stage's one writable folder, and what the two sides put there.
const EXCHANGE: &str = "exchange";
const ENTERED: &str = "exchange/entered";
const FINISHED: &str = "exchange/finished";
const RESULT: &str = "exchange/result";
const LOGS: &str = "exchange/logs";

const CONTAINERD_CONFIG: &str = r#"
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "/run/cni"
"#;

/// The inside of the namespaces. Only here can a [`Kubelet`] be had.
///
/// Those have no container runtime below containerd and no pod network: they join, rotate their
/// certificates and serve, but their Nodes stay NotReady. For pods, see [`Self::test_with_pods`].
pub struct Lab {
    _containerd: Option<Process>,
}

impl Lab {
    /// Runs `body` in a lab, by running the calling test again in there. Make this call the whole
    /// test. `shared` lists the files and folders it needs; see [`Self::path`].
    pub fn test(shared: &[&Path], body: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        Self::test_through(|| Launcher::new(shared), body)
    }

    /// Like [`Self::test`], for a test that calls [`Self::kubeadm`]. Needs root.
    pub fn test_with_pods(shared: &[&Path], body: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        Self::test_through(|| Launcher::with_pods(shared), body)
    }

    /// Whether this program was started by a [`Launcher`].
    pub fn is_inside() -> bool {
        env::var_os(STAGE_VARIABLE).is_some()
    }

    fn test_through(
        launcher: impl FnOnce() -> Result<Launcher>,
        body: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        if let Some(lab) = Self::enter()? {
            return body(&lab).and_then(|()| lab.finish());
        }
        let thread = std::thread::current();
        let test = thread.name().context("the thread is not named after its test")?;
        let launcher = launcher()?;
        launcher.add(Tool::Dnsmasq)?;
        match launcher.run_captured(&[test, "--exact", "--nocapture"])? {
            Outcome::Finished => Ok(()),
            Outcome::Failed => bail!("the test failed inside the lab"),
            Outcome::NotIsolated => bail!("this machine cannot isolate a kubelet"),
        }
    }

    /// In a program started by a [`Launcher`], sets the lab up. Anywhere else, returns `None`.
    pub fn enter() -> Result<Option<Self>> {
        let Some(outside_stage) = env::var_os(STAGE_VARIABLE).map(PathBuf::from) else {
            return Ok(None);
        };
        let users = fs::read_to_string("/proc/self/uid_map")?;
        let users: Vec<&str> = users.split_whitespace().collect();
        let unprivileged =
            matches!(users[..], ["0", outside, "1" | id_map::COUNT] if outside != "0");
        ensure!(unprivileged && std::process::id() == 1, "{STAGE_VARIABLE} is set outside a lab");

        hide_the_host(&outside_stage)?;
        run("ip", &["link", "set", "lo", "up"])?;
        // With pods, each machine has its own.
        let containerd = (users.last() == Some(&"1")).then(start_containerd).transpose()?;
        let lab = Self { _containerd: containerd };
        fs::write(staged(ENTERED), "")?;
        Ok(Some(lab))
    }

    /// Tells the launcher that the work succeeded.
    pub fn finish(self) -> Result<()> {
        Ok(fs::write(staged(FINISHED), "")?)
    }

    /// Where a shared file or folder is to be found: at its copy inside a lab, else at `path`.
    pub fn path(path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        if Self::is_inside() { staged(shared_as(path)) } else { path.into() }
    }

    /// Leaves a text for [`Launcher::run_for_result`].
    pub fn hand_over(&self, result: &str) -> Result<()> {
        Ok(fs::write(staged(RESULT), result)?)
    }
}

pub(crate) fn staged(path: impl AsRef<Path>) -> PathBuf {
    Path::new(STAGE).join(path)
}

/// A shared path's place on the stage: its own name, in a folder that no other path gets.
fn shared_as(path: &Path) -> PathBuf {
    let folder = BuildHasherDefault::<DefaultHasher>::new().hash_one(path);
    Path::new(&format!("shared-{folder:x}")).join(path.file_name().unwrap_or_default())
}

fn hide_the_host(outside_stage: &Path) -> Result<()> {
    // Relative paths keep leading to the stage even if it lies under something we cover.
    env::set_current_dir(outside_stage)?;
    run("mount", &["-t", "tmpfs", "lab", "/run"])?;
    fs::create_dir(STAGE)?;
    run("mount", &["--no-canonicalize", "--bind", "-o", "ro", ".", STAGE])?;
    run("mount", &["--no-canonicalize", "--bind", EXCHANGE, &format!("{STAGE}/{EXCHANGE}")])?;
    env::set_current_dir("/run")?;
    for folder in ["/tmp", "/var/tmp", "/var/lib", "/var/log", "/dev/shm"] {
        run("mount", &["-t", "tmpfs", "lab", folder])?;
    }
    run("mount", &["--bind", "-o", "ro", "/proc/sys", "/proc/sys"])?;
    run("mount", &["-t", "sysfs", "-o", "ro", "lab", "/sys"])?;
    run("mount", &["-t", "cgroup2", "-o", "ro", "lab", "/sys/fs/cgroup"])?;
    run("mount", &["--bind", "/dev/null", "/dev/kmsg"])
}

fn start_containerd() -> Result<Process> {
    fs::write("/run/containerd.toml", CONTAINERD_CONFIG)?;
    let mut command = Tool::Containerd.command()?;
    command.arg("--config=/run/containerd.toml");
    let containerd = Process::spawn(&command, Path::new("/var/log/containerd.log"))?.with_tail(2);
    containerd.wait_until("its socket", || fs::metadata("/run/containerd/containerd.sock").ok())?;
    Ok(containerd)
}

fn run(program: &str, args: &[&str]) -> Result<()> {
    output_of(Command::new(program).args(args)).map(drop)
}
