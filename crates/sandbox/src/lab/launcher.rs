//! The outside of a lab: runs this program again, in new namespaces.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{ENTERED, EXCHANGE, FINISHED, LOGS, STAGE_VARIABLE, id_map, shared_as, staged};
use crate::files::Scratch;
use crate::fixtures::CRDS_VARIABLE;
use crate::process::{LOGS_VARIABLE, spawn_from_lasting_thread};
use crate::tools::{FOLDER_VARIABLE, Tool, unpacked_libraries};
use crate::wait::wait_within;

const NOBODY: u32 = 65534;
const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
const TOOLS: [Tool; 9] = [
    Tool::Etcd,
    Tool::Etcdctl,
    Tool::KubeApiserver,
    Tool::OldKubeApiserver,
    Tool::KubeControllerManager,
    Tool::Kubelet,
    Tool::Kubectl,
    Tool::Helm,
    Tool::Containerd,
];
const TOOLS_FOR_PODS: [Tool; 9] = [
    Tool::Kubeadm,
    Tool::KubeScheduler,
    Tool::Ctr,
    Tool::ContainerdShim,
    Tool::Runc,
    Tool::Busybox,
    Tool::CniBridge,
    Tool::CniHostLocal,
    Tool::CniLoopback,
];

/// How the program inside ended. It has printed its own errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It called [`Lab::finish`](super::Lab::finish) and exited with success.
    Finished,
    Failed,
    /// The namespaces could not be set up, and nothing else was done.
    NotIsolated,
}

/// Holds the stage: a copy of all that the lab needs, since its user may not read the originals.
pub struct Launcher {
    stage: Scratch,
    runs_pods: bool,
}

impl Launcher {
    /// `shared` files and folders appear inside at [`Lab::path`](super::Lab::path).
    pub fn new(shared: &[&Path]) -> Result<Self> {
        let stage = Scratch::within(&env::temp_dir())?;
        let at = |name: &str| stage.path().join(name);
        fs::set_permissions(stage.path(), Permissions::from_mode(0o755))?;
        for folder in ["bin", "lib", "crds"] {
            readable_folder(&at(folder))?;
        }
        copy(&env::current_exe()?, &at("program"))?;
        for path in shared {
            let place = stage.path().join(shared_as(path));
            readable_folder(place.parent().unwrap_or(stage.path()))?;
            copy(path, &place)?;
        }
        if let Some(crds) = env::var_os(CRDS_VARIABLE) {
            copy(Path::new(&crds), &at("crds"))?;
        }
        fs::create_dir(at(EXCHANGE))?;
        fs::set_permissions(at(EXCHANGE), Permissions::from_mode(0o700))?;
        if is_root() {
            chown(at(EXCHANGE), Some(NOBODY), Some(NOBODY))?;
        }
        let launcher = Self { stage, runs_pods: false };
        TOOLS.into_iter().try_for_each(|tool| launcher.add(tool))?;
        Ok(launcher)
    }

    /// For a lab that can hold a [`Kubeadm`](crate::Kubeadm) cluster. Needs root.
    pub fn with_pods(shared: &[&Path]) -> Result<Self> {
        super::Lab::check_root()?;
        let launcher = Self { runs_pods: true, ..Self::new(shared)? };
        chown(launcher.stage.path().join(EXCHANGE), Some(id_map::FIRST), Some(id_map::FIRST))?;
        TOOLS_FOR_PODS.into_iter().try_for_each(|tool| launcher.add(tool))?;
        Ok(launcher)
    }

    /// Stages a program, and the libraries that were unpacked for it.
    pub(super) fn add(&self, tool: Tool) -> Result<()> {
        let (program, stage) = (tool.path()?, self.stage.path());
        let libraries = unpacked_libraries(&program).unwrap_or_default();
        for folder in env::split_paths(&libraries).filter(|folder| folder.is_dir()) {
            copy(&folder, &stage.join("lib"))?;
        }
        copy(&program, &stage.join("bin").join(tool.name()))
    }

    /// Runs this program with `args`, on our own standard output and standard error.
    pub fn run(self, args: &[impl AsRef<OsStr>]) -> Result<Outcome> {
        self.supervise(self.command(args), Duration::MAX)
    }

    /// As [`Self::run`], and returns what the program has [handed over](super::Lab::hand_over).
    pub fn run_for_result(self, args: &[impl AsRef<OsStr>]) -> Result<String> {
        let outcome = self.supervise(self.command(args), Duration::MAX)?;
        anyhow::ensure!(matches!(outcome, Outcome::Finished), "the lab did not finish");
        Ok(fs::read_to_string(self.stage.path().join(super::RESULT))?)
    }

    /// Prints the program's output afterwards, through the test harness's capture.
    pub(super) fn run_captured(self, args: &[&str]) -> Result<Outcome> {
        let log = self.stage.path().join("output");
        let (mut command, file) = (self.command(args), File::create(&log)?);
        command.stdout(file.try_clone()?).stderr(file);
        let limit = Duration::from_mins(if self.runs_pods { 20 } else { 10 });
        let outcome = self.supervise(command, limit);
        eprint!("{}", String::from_utf8_lossy(&fs::read(log)?));
        outcome
    }

    fn command(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new("setpriv");
        if is_root() {
            // A user namespace made by root could still write the host's files and sysctls.
            // Changing user clears the parent-death signal, so a second setpriv sets that.
            let user = if self.runs_pods { id_map::FIRST } else { NOBODY };
            command.args([format!("--reuid={user}"), format!("--regid={user}")]);
            command.args(["--clear-groups", "setpriv"]);
        }
        command.args(["--pdeathsig", "KILL"]).env_clear();
        if self.runs_pods {
            id_map::enter(&mut command);
            command.env("PATH", format!("/usr/local/bin:{}:{PATH}", staged("bin").display()));
        } else {
            command.args(["unshare", "--user", "--map-root-user"]).env("PATH", PATH);
        }
        command.args(["--mount", "--pid", "--net", "--cgroup", "--uts", "--ipc"]);
        command.args(["--fork", "--kill-child", "--mount-proc"]);
        command.arg(self.stage.path().join("program")).args(args);

        command.env("HOME", "/run");
        command.env("LD_LIBRARY_PATH", staged("lib"));
        command.env(STAGE_VARIABLE, self.stage.path());
        command.env(FOLDER_VARIABLE, staged("bin")).env(CRDS_VARIABLE, staged("crds"));
        if env::var_os(LOGS_VARIABLE).is_some() {
            command.env(LOGS_VARIABLE, staged(LOGS));
        }
        for name in ["RUST_BACKTRACE", "TERM", "NO_COLOR"] {
            command.envs(env::var_os(name).map(|value| (name, value)));
        }
        command.current_dir("/").stdin(Stdio::null()).process_group(0);
        command
    }

    fn supervise(&self, command: Command, limit: Duration) -> Result<Outcome> {
        let at = |name: &str| self.stage.path().join(name);
        let mut child = spawn_from_lasting_thread(command).context("cannot run setpriv")?;
        let mapped = if self.runs_pods { id_map::write(&mut child) } else { Ok(()) };
        let status = mapped.and_then(|()| wait_within(limit, "the lab", || Ok(child.try_wait()?)));
        let _ = child.kill();
        child.wait()?;
        if let Some(folder) = env::var_os(LOGS_VARIABLE).filter(|_| at(LOGS).exists()) {
            copy(&at(LOGS), Path::new(&folder))?;
        }
        Ok(match (status?.success(), at(ENTERED).exists(), at(FINISHED).exists()) {
            (true, _, true) => Outcome::Finished,
            (false, false, _) => Outcome::NotIsolated,
            _ => Outcome::Failed,
        })
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn readable_folder(path: &Path) -> Result<()> {
    if !path.exists() {
        fs::create_dir_all(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Copies a file or folder so that anyone may read it, by hard link where that will do.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let from = fs::canonicalize(from).with_context(|| format!("cannot read {}", from.display()))?;
    let metadata = fs::metadata(&from)?;
    if metadata.is_dir() {
        readable_folder(to)?;
        for entry in fs::read_dir(&from)? {
            let entry = entry?;
            copy(&entry.path(), &to.join(entry.file_name()))?;
        }
    } else if metadata.mode() & 0o005 != 0o005 || fs::hard_link(&from, to).is_err() {
        fs::copy(&from, to).with_context(|| format!("cannot copy {}", from.display()))?;
        fs::set_permissions(to, Permissions::from_mode(0o755))?;
    }
    Ok(())
}
