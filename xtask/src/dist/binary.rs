//! The static binaries, which run on any distribution and in an otherwise empty image.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::architecture::Architecture;
use super::{link_order, output};
use crate::cargo::{cargo, executable_of};

const NAME_SERVICE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/dist/name_service.c");
const AGENT_LAYOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/dist/agent.ld");

const AGENT: &str = "node-approver-agent";

/// The two static binaries of one architecture.
pub struct Programs {
    pub architecture: Architecture,
    pub approver: PathBuf,
    pub agent: PathBuf,
}

impl Programs {
    /// Builds the agent, unless it lies beside the approver.
    pub fn with(approver: &Path) -> Result<Self> {
        let architecture = Architecture::of(approver)?;
        let approver = approver.canonicalize()?;
        check_static(&approver)?;
        let agent = match agent_beside(&approver) {
            Some(agent) => agent,
            None => build_one(AGENT, architecture, "release")?,
        };
        check_static(&agent)?;
        let (name, path) = (architecture.name(), agent.display());
        ensure!(Architecture::of(&agent)? == architecture, "{path} is not for {name}");
        Ok(Self { architecture, approver, agent })
    }
}

/// Builds both binaries side by side for this machine, and returns the approver's path.
pub fn build(profile: &str) -> Result<PathBuf> {
    build_for(Architecture::native()?, profile)
}

pub fn build_for(architecture: Architecture, profile: &str) -> Result<PathBuf> {
    build_one(AGENT, architecture, profile)?;
    build_one("node-approver", architecture, profile)
}

/// The agent's binary that was built with this approver, if it lies in the same folder.
pub fn agent_beside(approver: &Path) -> Option<PathBuf> {
    Some(approver.with_file_name(AGENT)).filter(|agent| agent.is_file())
}

fn build_one(name: &str, architecture: Architecture, profile: &str) -> Result<PathBuf> {
    let is_native = architecture == Architecture::native()?;
    let mut rustc = rustc(name, architecture, profile)?;
    if name == AGENT {
        rustc.arg(format!("-Clink-arg=-Wl,-T,{AGENT_LAYOUT}"));
    } else {
        rustc.args(link_order::arguments(&target_folder()?, architecture)?);
    }
    // Relocations are read at the start and stay resident. Packed, they take 400 KiB less.
    if is_native && glibc_reads_packed_relocations() {
        rustc.arg("-Clink-arg=-Wl,-z,pack-relative-relocs");
    }
    executable_of(rustc.arg("-Cstrip=symbols"))
}

/// The approver's release binary, for a profiler.
pub fn build_with_symbols() -> Result<PathBuf> {
    let mut rustc = rustc("node-approver", Architecture::native()?, "release")?;
    executable_of(rustc.arg("-Cstrip=debuginfo"))
}

/// Only the last link is static, so the dependencies are shared with other builds of the package.
fn rustc(name: &str, architecture: Architecture, profile: &str) -> Result<Command> {
    let target = target_folder()?;
    let mut rustc = cargo(&["rustc", "--locked", "--package", name, "--bin", name]);
    rustc.args(["--profile", profile, "--message-format=json-render-diagnostics"]);
    // The result goes elsewhere, since tests may be running the usual binary.
    rustc.env("CARGO_BUILD_BUILD_DIR", &target).arg("--target-dir").arg(target.join("static"));
    if architecture != Architecture::native()? {
        architecture.check_cross_tools()?;
        architecture.cross_compile(&mut rustc);
    }
    rustc.args(["--", "-Ctarget-feature=+crt-static"]);
    rustc.arg(format!("-Clink-arg={NAME_SERVICE}"));
    Ok(rustc)
}

fn target_folder() -> Result<PathBuf> {
    let xtask = env::current_exe()?;
    Ok(xtask.ancestors().nth(2).context("xtask is not in a target folder")?.into())
}

/// It does since 2.36. With an older one, the binary would link and then crash.
fn glibc_reads_packed_relocations() -> bool {
    let version = output(Command::new("getconf").arg("GNU_LIBC_VERSION")).unwrap_or_default();
    let version = String::from_utf8_lossy(&version);
    let minor = version.trim().split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    minor.is_some_and(|minor| minor >= 36)
}

fn check_static(binary: &Path) -> Result<()> {
    let mut readelf = Command::new("readelf");
    let headers = output(readelf.args(["--program-headers", "--dynamic"]).arg(binary))?;
    let headers = String::from_utf8_lossy(&headers);
    ensure!(
        !headers.contains("INTERP") && !headers.contains("NEEDED"),
        "{} is linked dynamically, and would not run in the image; leave out --binary",
        binary.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dynamic_binary_is_refused() {
        let error = check_static(Path::new("/bin/sh")).unwrap_err();
        assert!(error.to_string().contains("linked dynamically"), "{error}");
    }
}
