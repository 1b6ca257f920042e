//! `cargo xtask dist`: the release archives, the image, the chart and their checksums.

mod architecture;
mod archive;
mod binary;
mod image;
mod link_order;
mod public_cas;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use self::architecture::Architecture;
use self::binary::Programs;
pub use self::binary::{agent_beside, build as build_static, build_with_symbols};
pub use self::link_order::HOT_CODE;
use crate::cargo::build_approver;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The programs that the binary stands in for when started under their names.
const OTHER_NAMES: [&str; 2] = ["machine-approver", "kubelet-csr-approver"];

#[derive(clap::Args)]
pub struct Args {
    /// What to build for [default: amd64,arm64; with --debug, this machine's]
    #[arg(long, value_name = "ARCH,...", value_delimiter = ',', conflicts_with = "binary")]
    arch: Vec<Architecture>,
    /// Package this static binary, and any node-approver-agent beside it, instead of building
    /// them; once for each architecture
    #[arg(long, value_name = "PATH")]
    binary: Vec<PathBuf>,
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
    let all = programs(&args)?;
    let out = args.out.unwrap_or_else(|| repository.join("target/dist"));
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;

    // The completions are printed by a binary that runs here.
    let native = Architecture::native()?;
    let runnable = all.iter().find(|programs| programs.architecture == native);
    let runnable = runnable.map_or_else(build_approver, |it| Ok(it.approver.clone()))?;
    let stem = format!("node-approver-{VERSION}");
    let mut files = Vec::new();
    for programs in &all {
        let top = format!("{stem}-linux-{}", programs.architecture.name());
        let archive = archive::release(repository, programs, &runnable, &top)?;
        files.push((format!("{top}.tar.gz"), archive));
    }
    files.push((format!("{stem}.oci.tar"), image::build(repository, &all)?));
    files.push((format!("{stem}.tgz"), archive::chart()?));

    let mut sums = String::new();
    for (name, bytes) in files {
        writeln!(sums, "{}  {name}", sha256(&bytes))?;
        publish(&out.join(name), &bytes)?;
    }
    publish(&out.join("SHA256SUMS"), sums.as_bytes())
}

/// Packages a static binary that is already built.
pub fn package(binary: &Path, out: &Path) -> Result<()> {
    run(Args { arch: Vec::new(), binary: vec![binary.into()], debug: false, out: Some(out.into()) })
}

/// One pair for each architecture, in a fixed order.
fn programs(args: &Args) -> Result<Vec<Programs>> {
    let mut all = BTreeMap::new();
    for approver in &args.binary {
        let programs = Programs::with(approver)?;
        let name = programs.architecture.name();
        let earlier = all.insert(programs.architecture, programs);
        ensure!(earlier.is_none(), "two of the binaries are for {name}");
    }
    let native = Architecture::native()?;
    let wanted = match args.arch.as_slice() {
        [] if !all.is_empty() => BTreeSet::new(),
        [] if args.debug => BTreeSet::from([native]),
        [] => BTreeSet::from([Architecture::Amd64, Architecture::Arm64]),
        named => named.iter().copied().collect(),
    };
    wanted.iter().filter(|it| **it != native).try_for_each(|it| it.check_cross_tools())?;
    let profile = if args.debug { "dev" } else { "release" };
    for architecture in wanted {
        all.insert(architecture, Programs::with(&binary::build_for(architecture, profile)?)?);
    }
    Ok(all.into_values().collect())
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
