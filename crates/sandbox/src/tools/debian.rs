//! Programs unpacked from Debian's packages, without installing them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Tool, fill_once};
use crate::process::output_of;

pub(super) struct Package {
    name: &'static str,
    program: &'static str,
}

impl Package {
    pub(super) fn of(tool: Tool) -> Option<Self> {
        let (name, program) = match tool {
            Tool::Containerd => ("containerd", "usr/bin/containerd"),
            Tool::Promtool => ("prometheus", "usr/bin/promtool"),
            Tool::Dnsmasq => ("dnsmasq-base", "usr/sbin/dnsmasq"),
            Tool::Ctr => ("containerd", "usr/bin/ctr"),
            Tool::ContainerdShim => ("containerd", "usr/bin/containerd-shim-runc-v2"),
            Tool::Runc => ("runc", "usr/sbin/runc"),
            Tool::Busybox => ("busybox-static", "usr/bin/busybox"),
            Tool::CniBridge => ("containernetworking-plugins", "usr/lib/cni/bridge"),
            Tool::CniHostLocal => ("containernetworking-plugins", "usr/lib/cni/host-local"),
            Tool::CniLoopback => ("containernetworking-plugins", "usr/lib/cni/loopback"),
            Tool::Swtpm => ("swtpm", "usr/bin/swtpm"),
            Tool::Tpm2 => ("tpm2-tools", "usr/bin/tpm2"),
            Tool::Qemu => ("qemu-system-x86", "usr/bin/qemu-system-x86_64"),
            Tool::Mke2fs => ("e2fsprogs", "usr/sbin/mke2fs"),
            _ => return None,
        };
        Some(Self { name, program })
    }

    pub(super) fn fetch(&self, cache: &Path) -> Result<PathBuf> {
        let root = cache.join(format!("debian-{}", self.name));
        fill_once(&root, &format!("the package {}", self.name), || {
            let downloads = tempfile::tempdir_in(cache)?;
            let mut download = Command::new("apt-get");
            download.args(["download", self.name]).args(self.missing_parts()?);
            output_of(download.current_dir(&downloads))?;
            for file in fs::read_dir(&downloads)? {
                output_of(Command::new("dpkg").arg("-x").arg(file?.path()).arg(&root))?;
            }
            Ok(())
        })
        .with_context(|| {
            format!("it is not on PATH, and its package {} is not at hand", self.name)
        })?;
        // Debian 12 still has some in /bin.
        let older = root.join(self.program.trim_start_matches("usr/"));
        Ok(if older.exists() { older } else { root.join(self.program) })
    }

    fn missing_parts(&self) -> Result<Vec<String>> {
        let simulate = ["install", "--simulate", "--no-install-recommends", self.name];
        let plan = output_of(Command::new("apt-get").args(simulate).env("LC_ALL", "C"))?;
        // Newer releases split promtool into a package of its own, on which this one depends.
        let wanted = |name: &&str| {
            ["promtool", "swtpm-libs", "qemu-system-common", "qemu-system-data", "seabios"]
                .contains(name)
                || (name.starts_with("lib") && !name.starts_with("libjs"))
        };
        let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        Ok(names.filter(wanted).map(str::to_owned).collect())
    }
}

/// The search path for the libraries that were unpacked beside `program`, if any were.
pub(crate) fn unpacked_libraries(program: &Path) -> Option<String> {
    let root = program.ancestors().nth(3).filter(|root| root.join(".complete").exists())?;
    let (root, arch) = (root.display(), std::env::consts::ARCH);
    let libraries = format!("lib/{arch}-linux-gnu");
    Some(format!("{root}/usr/{libraries}:{root}/{libraries}:{root}/usr/{libraries}/swtpm"))
}
