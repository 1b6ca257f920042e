//! `cargo xtask test`: every check that a change must pass.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use node_approver_sandbox::{Lab, Tool};

use crate::cargo::cargo;
use crate::dist::build_static;

const WITH_PODS: &str = "kubeadm::";
const MOST_THREADS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these, and none of the other checks
    filters: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    // Up front, where progress is visible and a failure is reported once.
    for tool in Tool::ALL {
        tool.path()?;
    }
    if !args.filters.is_empty() {
        return step("tests", tests(threads()).args(&args.filters));
    }
    step("formatting", &mut cargo(&["fmt", "--all", "--check"]))?;
    let mut fuzz_format = cargo(&["fmt", "--manifest-path=fuzz/Cargo.toml", "--check"]);
    step("formatting of the fuzz targets", &mut fuzz_format)?;
    let mut deny = Tool::CargoDeny.command()?;
    deny.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    step("dependencies", deny.args(["--locked", "check", "licenses", "bans", "sources"]))?;
    let mut clippy = cargo(&["clippy", "--workspace", "--locked", "--all-targets"]);
    step("types and lints", clippy.args(["--", "--deny=warnings"]))?;
    let mut doc = cargo(&["doc", "--workspace", "--locked", "--no-deps"]);
    step("documentation", doc.env("RUSTDOCFLAGS", "--deny=warnings"))?;
    // The tests package these. Building them among them would starve them.
    eprintln!("== the static binaries");
    build_static("dev")?;

    let without_pods = step("tests", tests(threads()).args(["--skip", WITH_PODS]));
    if let (Err(reason), None) = (Lab::check_root(), std::env::var_os("CI")) {
        eprintln!("== the tests on kubeadm clusters were not run, because {reason}");
        return without_pods;
    }
    // All at once, since they wait for minutes. Apart from the others, which their starts would starve.
    without_pods.and(step("tests on kubeadm clusters", tests(MOST_THREADS).arg(WITH_PODS)))
}

fn tests(threads: usize) -> Command {
    // Always the whole workspace: any other selection builds the dependencies with other features.
    let mut tests = cargo(&["test", "--workspace", "--locked", "--no-fail-fast", "--"]);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        tests.env("RUST_TEST_THREADS", threads.to_string());
    }
    tests
}

/// End-to-end tests mostly wait, but each holds a control plane of about 500 MB.
fn threads() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    (2 * cores).min(MOST_THREADS)
}

fn step(name: &str, command: &mut Command) -> Result<()> {
    eprintln!("== {name}");
    let start = Instant::now();
    let status = command.status().context("cannot run cargo")?;
    ensure!(status.success(), "the check of {name} failed");
    eprintln!("== {name}: passed in {:.0?}", start.elapsed());
    Ok(())
}
