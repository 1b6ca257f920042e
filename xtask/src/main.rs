//! Developer commands: `cargo xtask --help`.

mod bench;
mod cargo;
#[cfg(test)]
mod cycles;
mod demo;
mod dist;
mod fuzz;
mod manifests;
mod model;
mod soak;
mod test;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

/// Developer commands for node-approver
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure speed and memory against their targets
    Bench(bench::Args),
    /// Show the approver at work on a throw-away cluster
    Demo(demo::Args),
    /// Build the release archive and the image
    Dist(dist::Args),
    /// Find the code that a running controller uses, for the linker to keep together
    HotCode,
    /// Render deploy/manifests from the chart
    Manifests,
    /// Run the model check at its large bound, and show that it finds known faults
    Model(model::Args),
    /// Apply faults to a throw-away cluster while nodes keep joining
    Soak(soak::Args),
    /// Fuzz the readers of requests, proofs, records, configurations and dumps
    Fuzz(fuzz::Args),
    /// Check formatting, lints and documentation, and run every test
    Test(test::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Bench(args) => bench::run(args),
        Task::Demo(args) => demo::run(args),
        Task::Dist(args) => dist::run(args),
        Task::HotCode => bench::hot_code::run(),
        Task::Manifests => manifests::run(),
        Task::Model(args) => model::run(args),
        Task::Soak(args) => soak::run(args),
        Task::Fuzz(args) => fuzz::run(args),
        Task::Test(args) => test::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Prints a line. A closed pipe must not keep a task from cleaning up.
fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
