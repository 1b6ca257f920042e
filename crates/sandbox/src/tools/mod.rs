//! Finds the programs the sandbox runs, fetching them on first use.

mod cargo_deny;
mod conda;
mod debian;
mod release;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

pub(crate) use self::debian::unpacked_libraries;
use crate::process::output_of;

pub(crate) const KUBERNETES: &str = "1.34.3";
/// The last version whose requests do not name the certificate that they were made with.
const OLD_KUBERNETES: &str = "1.31.4";
pub(crate) const ETCD: &str = "3.4.16";
const HELM: &str = "4.2.0";

pub(crate) const FOLDER_VARIABLE: &str = "NODE_APPROVER_TOOLS";

/// A program from outside the project.
///
/// The folder named in `NODE_APPROVER_TOOLS` is searched first. Otherwise Kubernetes, etcd and Helm
/// come in pinned versions from conda-forge, or failing that from their official releases; the rest
/// come from `PATH`, or failing that from Debian's packages. Downloads need no root, and go to
/// `$XDG_CACHE_HOME/node-approver`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    Etcdctl,
    KubeApiserver,
    OldKubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Kubelet,
    Kubectl,
    Helm,
    /// For `cargo xtask test`. No test runs it, so it is not among [`Self::ALL`].
    CargoDeny,
    Containerd,
    Promtool,
    Dnsmasq,
    Kubeadm,
    Ctr,
    ContainerdShim,
    Runc,
    Busybox,
    CniBridge,
    CniHostLocal,
    CniLoopback,
    Swtpm,
    /// All of tpm2-tools, as subcommands.
    Tpm2,
    Qemu,
    Mke2fs,
}

impl Tool {
    pub const ALL: [Self; 24] = [
        Self::Etcd,
        Self::Etcdctl,
        Self::KubeApiserver,
        Self::OldKubeApiserver,
        Self::KubeControllerManager,
        Self::KubeScheduler,
        Self::Kubelet,
        Self::Kubectl,
        Self::Helm,
        Self::Containerd,
        Self::Promtool,
        Self::Dnsmasq,
        Self::Kubeadm,
        Self::Ctr,
        Self::ContainerdShim,
        Self::Runc,
        Self::Busybox,
        Self::CniBridge,
        Self::CniHostLocal,
        Self::CniLoopback,
        Self::Swtpm,
        Self::Tpm2,
        Self::Qemu,
        Self::Mke2fs,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Etcdctl => "etcdctl",
            Self::KubeApiserver => "kube-apiserver",
            Self::OldKubeApiserver => "kube-apiserver-1.31",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::CargoDeny => "cargo-deny",
            Self::Containerd => "containerd",
            Self::Promtool => "promtool",
            Self::Dnsmasq => "dnsmasq",
            Self::Kubeadm => "kubeadm",
            Self::Ctr => "ctr",
            Self::ContainerdShim => "containerd-shim-runc-v2",
            Self::Runc => "runc",
            Self::Busybox => "busybox",
            Self::CniBridge => "bridge",
            Self::CniHostLocal => "host-local",
            Self::CniLoopback => "loopback",
            Self::Swtpm => "swtpm",
            Self::Tpm2 => "tpm2",
            Self::Qemu => "qemu-system-x86_64",
            Self::Mke2fs => "mke2fs",
        }
    }

    /// `PATH` has iproute2's `bridge`, and may have a `busybox` that is not static.
    fn has_namesake(self) -> bool {
        matches!(self, Self::CniBridge | Self::Busybox)
    }

    /// Where the program is, after fetching it if need be.
    pub fn path(self) -> Result<PathBuf> {
        let name = self.name();
        if let Some(folder) = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
            let folder = std::path::absolute(folder)?;
            ensure!(folder.is_dir(), "{FOLDER_VARIABLE} is {}: no such folder", folder.display());
            if folder.join(name).is_file() {
                return Ok(folder.join(name));
            }
        }
        let found = match debian::Package::of(self) {
            Some(package) => (on_path(name).filter(|_| !self.has_namesake()))
                .map_or_else(|| package.fetch(&cache()?), Ok),
            None => pinned(self, &cache()?),
        };
        found.with_context(|| {
            format!("cannot get {name}; put it in a folder and name that in {FOLDER_VARIABLE}")
        })
    }

    pub fn command(self) -> Result<Command> {
        let path = self.path()?;
        let mut command = Command::new(&path);
        if let Some(libraries) = unpacked_libraries(&path) {
            command.env("LD_LIBRARY_PATH", libraries);
        }
        Ok(command)
    }

    /// Runs the program to its end and returns its standard output.
    pub fn run(self, args: &[&str]) -> Result<String> {
        output_of(self.command()?.args(args))
    }
}

fn pinned(tool: Tool, cache: &Path) -> Result<PathBuf> {
    if tool == Tool::CargoDeny {
        return cargo_deny::fetch(cache);
    }
    let is_old = tool == Tool::OldKubeApiserver;
    let (entry, what) = match is_old {
        true => (format!("kubernetes-{OLD_KUBERNETES}"), format!("Kubernetes {OLD_KUBERNETES}")),
        false => (
            format!("kubernetes-{KUBERNETES}-etcd-{ETCD}-helm-{HELM}"),
            format!("Kubernetes {KUBERNETES}, etcd {ETCD} and Helm {HELM}"),
        ),
    };
    let entry = cache.join(entry);
    fill_once(&entry, &what, || {
        match conda::client().map(|client| conda::install(&client, &entry, is_old)) {
            Some(Ok(())) => return Ok(()),
            Some(Err(error)) => eprintln!("  that failed: {error:#}"),
            None => {}
        }
        remove_unfinished(&entry)?;
        release::install(&entry.join("bin"), is_old)
    })?;
    Ok(entry.join("bin").join(if is_old { Tool::KubeApiserver } else { tool }.name()))
}

pub(crate) fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("neither XDG_CACHE_HOME nor HOME is set")?.join("node-approver"))
}

fn on_path(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|candidate| candidate.is_file())
}

/// Has `fill` create the folder `entry`, unless some thread or process has already done so.
pub(crate) fn fill_once(entry: &Path, what: &str, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    let complete = entry.join(".complete");
    if complete.exists() {
        return Ok(());
    }
    let cache = entry.parent().context("the cache has no folder")?;
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let turn = File::create(entry.with_added_extension("lock"))?;
    turn.lock()?;
    if complete.exists() {
        return Ok(());
    }
    remove_unfinished(entry)?;
    eprintln!("Fetching {what} into {}", cache.display());
    let start = Instant::now();
    fill()?;
    eprintln!("Fetched {what} in {:.0?}", start.elapsed());
    Ok(fs::write(complete, "")?)
}

fn remove_unfinished(entry: &Path) -> Result<()> {
    if entry.exists() {
        fs::remove_dir_all(entry).context("cannot remove an unfinished download")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn concurrent_callers_share_one_download_and_a_failed_one_is_redone() {
        let cache = tempfile::tempdir().unwrap();
        let entry = cache.path().join("tool-1.0");
        let broken_off = || {
            fs::create_dir(&entry)?;
            anyhow::bail!("connection lost")
        };
        assert!(fill_once(&entry, "a tool", broken_off).is_err());

        let downloads = AtomicUsize::new(0);
        let download = || {
            downloads.fetch_add(1, Ordering::SeqCst);
            Ok(fs::create_dir(&entry)?)
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| fill_once(&entry, "a tool", download).unwrap());
            }
        });
        assert_eq!(downloads.into_inner(), 1);
    }
}
