//! `cargo xtask dist`: the release archive, the image and their checksums.

mod archive;
mod binary;
mod image;
mod link_order;
mod tree;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use self::binary::AGENT;
pub use self::binary::{agent_beside, build as build_static, build_with_symbols};
pub use self::link_order::HOT_CODE;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The programs that the binary stands in for when started under their names.
const OTHER_NAMES: [&str; 2] = ["machine-approver", "kubelet-csr-approver"];

#[derive(clap::Args)]
pub struct Args {
    /// Package this static binary, which must run on this machine, and any node-approver-agent
    /// beside it, instead of building them
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Build without optimization, from the dependencies that are already built
    #[arg(long, conflicts_with = "binary")]
    debug: bool,
    /// Where to write [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "packages are made on Linux, from a Linux binary");
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no repository")?;
    let profile = if args.debug { "dev" } else { "release" };
    let binary = match args.binary {
        Some(path) => {
            path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?
        }
        None => build_static(profile)?,
    };
    let agent = agent_beside(&binary).map_or_else(|| binary::build_one(AGENT, profile), Ok)?;
    binary::check_static(&binary)?;
    binary::check_static(&agent)?;
    let out = args.out.unwrap_or_else(|| repository.join("target/dist"));
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;

    let stem = format!("node-approver-{VERSION}-linux-{}", architecture()?);
    let mut sums = String::new();
    for (name, bytes) in [
        (format!("{stem}.tar.gz"), archive::build(repository, &binary, &agent, &stem)?),
        (format!("{stem}.oci.tar"), image::build(repository, &binary, &agent)?),
    ] {
        writeln!(sums, "{}  {name}", sha256(&bytes))?;
        publish(&out.join(name), &bytes)?;
    }
    publish(&out.join("SHA256SUMS"), sums.as_bytes())
}

/// This machine's architecture as images and Kubernetes name it.
fn architecture() -> Result<&'static str> {
    match std::env::consts::ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        "powerpc64" if cfg!(target_endian = "little") => Ok("ppc64le"),
        same @ ("s390x" | "riscv64") => Ok(same),
        other => anyhow::bail!("cannot package for the architecture {other}"),
    }
}

fn publish(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
    println!("{}", path.display());
    Ok(())
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(output.stdout)
}
