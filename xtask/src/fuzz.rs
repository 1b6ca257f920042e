//! `cargo xtask fuzz`: runs libFuzzer on the readers of outside input.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::cargo::cargo;

const TARGETS: [&str; 6] = ["request", "proof", "token", "record", "config", "dump"];
const CARGO_FUZZ: &str = "cargo-fuzz@0.13.2";

#[derive(clap::Args)]
pub struct Args {
    /// The reader to fuzz; default: each in turn
    #[arg(value_parser = PossibleValuesParser::new(TARGETS))]
    target: Option<String>,
    /// How long to fuzz each
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(args: Args) -> Result<()> {
    install_cargo_fuzz()?;
    let is_chosen = |target: &&str| args.target.as_deref().is_none_or(|chosen| chosen == *target);
    for target in TARGETS.into_iter().filter(is_chosen) {
        // libFuzzer writes what it finds into the first folder, which leaves the seeds as they are.
        let corpus = folder("corpus", target);
        fs::create_dir_all(&corpus)
            .with_context(|| format!("cannot create {}", corpus.display()))?;
        // Our code has no `unsafe` for a sanitizer to check, and without one stable Rust will do.
        let mut fuzz = cargo(&["fuzz", "run", "--sanitizer=none", target]);
        fuzz.arg(corpus).arg(folder("seeds", target));
        fuzz.args(["--", "-timeout=10", "-print_final_stats=1"]);
        fuzz.arg(format!("-max_total_time={}", args.seconds));
        ensure!(
            succeeds(&mut fuzz)?,
            "fuzzing {target} failed; an input that it found is kept in fuzz/artifacts/{target}"
        );
    }
    Ok(())
}

fn install_cargo_fuzz() -> Result<()> {
    if !succeeds(cargo(&["fuzz", "--version"]).stderr(Stdio::null()))? {
        let installed = succeeds(&mut cargo(&["install", "--locked", CARGO_FUZZ]))?;
        ensure!(installed, "cannot install {CARGO_FUZZ}");
    }
    Ok(())
}

fn folder(kind: &str, target: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz").join(kind).join(target)
}

fn succeeds(command: &mut Command) -> Result<bool> {
    Ok(command.status().context("cannot run cargo")?.success())
}
