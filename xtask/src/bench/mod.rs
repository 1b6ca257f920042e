//! `cargo xtask bench`. docs/performance.md has its figures.
//!
//! A missed target is marked in its table. The exit status is 1 only if a measurement could not be
//! made. Junk is 2 N requests, the large index and dump are 10 N nodes, and the backlog is 100 N
//! requests.

mod cluster;
mod dump;
mod fleet;
mod index;
mod limits;
mod outage;
mod proof;
mod report;
mod usage;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use node_approver_sandbox::{Lab, stop_on_interrupt};

pub use self::cluster::hot_code;
use self::report::{Table, count};
use crate::cargo::build;
use crate::dist::build_static;

#[derive(clap::Args)]
pub struct Args {
    /// The size of the cluster; all other sizes follow from it
    #[arg(long, value_name = "N", default_value_t = 5000)]
    #[arg(value_parser = clap::value_parser!(u32).range(100..=50_000))]
    nodes: u32,
    /// Measure this binary instead of building the static one that a release ships
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Run only these parts
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
    /// Do not rebuild the harness in release mode: quick to try, but the figures mean nothing
    #[arg(long)]
    unoptimized: bool,
    /// One measurement of the index part, which needs a process to itself
    #[arg(long, hide = true)]
    index_probe: Option<index::Backlog>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// The controller on a real control plane, against a client that approves without looking
    Cluster,
    /// Client renewals under the gate, against the same client
    Renewals,
    /// `nodes` and the controller's start on a real control plane, against the bare lists
    Nodes,
    /// Commands and a scrape with one rule for each node, against a tenth of the nodes
    Rules,
    /// `fleet`, with a cluster for every 10 nodes
    Fleet,
    /// What one cluster of a fleet can cost the others
    Tenant,
    /// The core's indexes, fed directly
    Index,
    /// `doctor` on generated dumps
    Dump,
    /// Input past each stated limit
    Limits,
    /// A proven approval against an unproven one, and the idle agent
    Proof,
    /// A kubeadm cluster that comes back after its certificates expired; needs root
    Outage,
}

pub fn run(args: Args) -> Result<()> {
    if let Some(backlog) = args.index_probe {
        return index::probe(args.nodes, backlog);
    }
    if let Some(lab) = Lab::enter()? {
        outage::in_lab(&lab)?;
        return lab.finish();
    }
    if cfg!(debug_assertions) && !args.unoptimized {
        // The harness links the core, and shares the processor with what it measures.
        let error =
            Command::new(build("xtask", &["--release"])?).args(std::env::args_os().skip(1)).exec();
        return Err(error).context("cannot run the optimized harness");
    }
    let binary = match &args.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => build_static("release")?,
    };
    ensure!(binary.is_file(), "{} is not a file", binary.display());
    stop_on_interrupt()?;

    println!("{} nodes on {}.", count(args.nodes), usage::hardware()?);
    let is_wanted = |part: &&Part| args.only.is_empty() || args.only.contains(part);
    let mut missed = 0;
    for part in Part::value_variants().iter().filter(is_wanted) {
        let start = Instant::now();
        let table = measure(*part, &binary, args.nodes)?;
        println!("\n{table}\nThis part took {} s.", start.elapsed().as_secs());
        missed += table.missed();
    }
    println!("\nTargets missed: {missed}.");
    Ok(())
}

fn measure(part: Part, binary: &Path, nodes: u32) -> Result<Table> {
    match part {
        Part::Cluster => cluster::measure(binary, nodes),
        Part::Renewals => cluster::renewals::measure(binary, nodes),
        Part::Rules => cluster::rules::measure(binary, nodes),
        Part::Nodes => cluster::nodes::measure(binary, nodes),
        Part::Fleet => cluster::fleet::measure(binary, nodes / 10),
        Part::Tenant => cluster::tenant::measure(binary),
        Part::Index => index::measure(nodes),
        Part::Dump => dump::measure(binary, nodes),
        Part::Limits => limits::measure(binary),
        Part::Proof => proof::measure(binary),
        Part::Outage => outage::measure(binary),
    }
}
