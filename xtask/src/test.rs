//! `cargo xtask test`: every check that a change must pass.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use node_approver_sandbox::Tool;

use crate::cargo::cargo;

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
    // Always the whole workspace: any other selection builds the dependencies with other features.
    if args.filters.is_empty() {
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
    }
    let mut tests = cargo(&["test", "--workspace", "--locked", "--no-fail-fast", "--"]);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        tests.env("RUST_TEST_THREADS", threads().to_string());
    }
    step("tests", tests.args(&args.filters))
}

/// End-to-end tests mostly wait, but each holds a control plane of about 500 MB.
fn threads() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    (2 * cores).min(8)
}

fn step(name: &str, command: &mut Command) -> Result<()> {
    eprintln!("== {name}");
    let start = Instant::now();
    let status = command.status().context("cannot run cargo")?;
    ensure!(status.success(), "the check of {name} failed");
    eprintln!("== {name}: passed in {:.0?}", start.elapsed());
    Ok(())
}
