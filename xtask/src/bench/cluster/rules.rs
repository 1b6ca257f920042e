//! What one rule for each node costs, in a cluster and in one ten times its size.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::stage::{Stage, in_parallel};
use crate::bench::fleet::Member;
use crate::bench::report::{Table, count, median, time};

/// For ten times the nodes and ten times the rules.
const GROWTH: f64 = 15.0;
const RUNS: usize = 5;
const MEASURES: [&str; 5] =
    ["`nodes --no-handshakes`", "`doctor`", "`config check`", "`config diff`", "A scrape"];

pub fn measure(binary: &Path, nodes: u32) -> Result<Table> {
    let stage = Stage::start(binary)?;
    let small = at_size(binary, &stage, 0, nodes / 10)?;
    let large = at_size(binary, &stage, nodes / 10, nodes)?;
    let mut table = Table::new("One rule for each node");
    for ((measure, small), large) in MEASURES.into_iter().zip(small).zip(large) {
        table
            .row(format!("{measure}, {} nodes", count(nodes)), time(large))
            .baseline(format!("{} at {} nodes", time(small), count(nodes / 10)))
            .at_most(GROWTH, large.div_duration_f64(small));
    }
    Ok(table)
}

/// Adds Nodes without Machines or records, so that only its rule vouches for each.
fn at_size(binary: &Path, stage: &Stage, known: u32, nodes: u32) -> Result<[Duration; 5]> {
    let added = Vec::from_iter((known..nodes).map(Member::new));
    in_parallel(&added, |member| stage.create(stage.node(member)))?;
    let (folder, config) = (tempfile::tempdir()?, config(nodes));
    let file = folder.path().join("config.yaml");
    std::fs::write(&file, &config)?;
    let (file, kubeconfig) = (file.display().to_string(), stage.admin_kubeconfig());

    // The status is not looked at, since `doctor` rightly finds that no kubelet runs.
    let run = |arguments: &[&str], expected: &str| {
        median_of(|| {
            let mut command = Command::new(binary);
            let output = command.args(arguments).env("KUBECONFIG", &kubeconfig).output()?;
            let text =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            ensure!(
                text.contains(expected),
                "{arguments:?} did not say {expected:?}:\n{text:.2000}"
            );
            Ok(text)
        })
    };
    let (listing, text) = run(&["nodes", "--no-handshakes", "--config", &file], " approve")?;
    let approved = text.lines().filter(|line| line.ends_with(" approve")).count();
    ensure!(approved == nodes as usize, "`nodes` foresaw {approved} approvals:\n{text:.2000}");
    let doctor = run(&["doctor", "-o", "json", "--config", &file], "findings")?.0;
    let check = run(&["config", "check", &file], " rules")?.0;
    let diff = run(&["config", "diff", &file, "--config", &file], "No verdict would change")?.0;

    let approver = stage.command.clone().config(&config).start()?;
    approver.wait_ready()?;
    let scrape = median_of(|| approver.metrics())?.0;
    Ok([listing, doctor, check, diff, scrape])
}

/// As `config init` drafts it where each node has a name that no template gives.
fn config(nodes: u32) -> String {
    let rule = |Member { name, address, .. }| {
        let pattern = name.replace('.', r"\.");
        format!("  - {{nodes: '{pattern}', dnsNames: [{name}], ipRanges: [{address}]}}\n")
    };
    let rules = String::from_iter((0..nodes).map(Member::new).map(rule));
    format!("version: 1\nmachines: []\nserving:\n  rules:\n{rules}")
}

/// Also returns the last result.
fn median_of<T>(work: impl Fn() -> Result<T>) -> Result<(Duration, T)> {
    let (mut times, mut last) = (Vec::new(), work()?);
    for _ in 0..RUNS {
        let start = Instant::now();
        last = work()?;
        times.push(start.elapsed());
    }
    Ok((median(&times), last))
}
