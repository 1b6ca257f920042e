//! One machine: namespaces of its own, and a disk that outlasts them.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use super::{Kubeadm, as_admin, bash, image, network};
use crate::lab::staged;
use crate::process::Process;
use crate::runtime::lock;

const BOOT: &str = include_str!("boot.sh");
const SYSTEMCTL: &str = include_str!("systemctl.sh");
const CONTAINERD_UNIT: &str = "[Service]\nExecStart=containerd\n";
/// The arguments of kubeadm's own unit.
const KUBELET_UNIT: &str = r"[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS
";

/// It has its own `/etc`, `/usr/local`, `/var/lib` and `/var/log`, which last, and its own `/run`.
///
/// Its `systemctl` takes `start`, `stop`, `restart`, `is-active`, `enable [--now]` and
/// `disable [--now]`, for the units in `/etc/systemd/system` and their drop-ins. Of a unit it obeys
/// only `ExecStart`, `Environment`, `EnvironmentFile` and `LoadCredential`. Every unit runs as root
/// and is restarted when it ends; those that are enabled start together at each boot.
pub struct KubeadmMachine {
    name: String,
    address: Ipv4Addr,
    disk: PathBuf,
    power: Mutex<Option<Process>>,
}

impl KubeadmMachine {
    pub(super) fn new(name: &str, host: u8) -> Result<Self> {
        let (address, disk) = (network::address(host), Path::new("/tmp/disks").join(name));
        let machine = Self { name: name.into(), address, disk, power: Mutex::default() };
        let pods = network::connect(name, host)?;
        for (path, contents) in [
            ("/etc/cni/net.d/pods.conflist", &*pods.to_string()),
            ("/etc/containerd/config.toml", &containerd_config()),
            ("/etc/hosts", "127.0.0.1 localhost\n"),
            ("/etc/machine-id", &format!("{:032x}\n", fastrand::u128(..))),
            ("/etc/nsswitch.conf", "hosts: files dns\n"),
            ("/etc/resolv.conf", "nameserver 127.0.0.1\n"),
            ("/etc/systemd/system/containerd.service", CONTAINERD_UNIT),
            ("/etc/systemd/system/kubelet.service", KUBELET_UNIT),
            ("/usr/local/bin/systemctl", SYSTEMCTL),
        ] {
            machine.write(path, contents)?;
        }
        as_admin(&format!(
            "cd {}
             mkdir -p etc/kubernetes/manifests var/lib var/log
             chmod +x usr/local/bin/systemctl
             cp -L /etc/{{passwd,group,os-release}} etc
             [ ! -d /etc/alternatives ] || cp -r /etc/alternatives etc",
            machine.disk.display()
        ))?;
        machine.power_on()?;
        machine.sh("systemctl enable --now containerd; systemctl enable kubelet")?;
        machine.load_image(image::FILE)?;
        Ok(machine)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// Where the machine's `path` is for the caller, also while the machine is off.
    pub fn path(&self, path: &str) -> PathBuf {
        self.disk.join(path.trim_start_matches('/'))
    }

    /// Writes a file to its disk, with the folders above it.
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path(path);
        fs::create_dir_all(path.parent().context("a file needs a folder")?)?;
        Ok(fs::write(path, contents)?)
    }

    /// Runs a bash script on it as root, like [`Kubeadm::sh`].
    pub fn sh(&self, script: &str) -> Result<String> {
        let pid = lock(&self.power).as_ref().map(Process::pid);
        let pid = pid.with_context(|| format!("{} is off", self.name))?;
        let mut enter = Command::new("nsenter");
        enter.args([format!("--target={pid}"), format!("--pid=/proc/{pid}/ns/pid_for_children")]);
        enter.args(["--mount", "--uts", "--net", "--ipc"]).env("CONTAINERD_SNAPSHOTTER", "native");
        bash(enter, script).with_context(|| format!("on {}", self.name))
    }

    /// Imports an image archive, under the names that it holds.
    pub fn load_image(&self, archive: impl AsRef<Path>) -> Result<()> {
        let archive = archive.as_ref().display();
        self.sh(&format!("ctr --namespace k8s.io images import '{archive}'")).map(drop)
    }

    /// Boots it, and returns once its enabled units have been started.
    pub fn power_on(&self) -> Result<()> {
        ensure!(lock(&self.power).is_none(), "{} is on", self.name);
        let log = Path::new("/var/log").join(format!("{}.log", self.name));
        let boots = || fs::read_to_string(&log).unwrap_or_default().matches("Booted.").count();
        let before = boots();
        let mut boot = Command::new("nsenter");
        boot.arg(format!("--net=/run/netns/{}", self.name));
        boot.args([
            "unshare",
            "--mount",
            "--uts",
            "--ipc",
            "--pid",
            "--kill-child",
            "--mount-proc",
        ]);
        boot.args(["bash", "-c", BOOT, "boot", &self.name]).arg(&self.disk).arg(staged(""));
        let process = Process::spawn(&boot, &log)?.with_tail(25);
        process.wait_until("its boot", || (boots() > before).then_some(()))?;
        *lock(&self.power) = Some(process);
        Ok(())
    }

    /// Ends all its processes at once, like a power cut.
    pub fn power_off(&self) -> Result<()> {
        // This shell may go down with the rest.
        let _ = self.sh("kill -USR1 1");
        let process = lock(&self.power).take();
        process.with_context(|| format!("{} is off", self.name))?.wait_exit().map(drop)
    }

    /// What its units have printed, over all its boots.
    pub fn journal(&self) -> String {
        let log = fs::read(format!("/var/log/{}.log", self.name)).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }
}

fn containerd_config() -> String {
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
sandbox_image = "{}"
containerd.snapshotter = "native"
cni.bin_dir = "{}"
"#,
        Kubeadm::BUSYBOX,
        staged("bin").display()
    )
}
