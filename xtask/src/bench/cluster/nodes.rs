//! `nodes` against the bare lists of what it reads.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::stage::Stage;
use super::{Contender, ORDER, listing};
use crate::bench::report::{Table, count, median, time};

const TARGET: f64 = 1.5;

pub fn measure(binary: &Path, nodes: u32) -> Result<Table> {
    let mut stage = Stage::start(binary)?;
    stage.grow_to(nodes)?;
    stage.store_records()?;
    // The first list meets cold caches.
    listing::bare_time(&stage)?;
    let (mut lists, mut nodes_alone, mut runs) = (Vec::new(), Vec::new(), Vec::new());
    for contender in ORDER.repeat(3) {
        match contender {
            Contender::Floor => {
                lists.push(listing::bare_time(&stage)?);
                nodes_alone.push(listing::nodes_time(&stage)?);
            }
            Contender::Product => runs.push(run(binary, &stage)?),
        }
    }
    let (lists, taken) = (median(&lists), median(&runs));
    let mut table = Table::new("Seeing ahead");
    table
        .row(format!("`nodes --no-handshakes` on {} nodes", count(nodes)), time(taken))
        .baseline(format!("{} to list them, their Machines and their records", time(lists)))
        .at_most(TARGET, taken.div_duration_f64(lists));
    table.row("The Nodes' list alone", time(median(&nodes_alone)));
    Ok(table)
}

fn run(binary: &Path, stage: &Stage) -> Result<Duration> {
    let mut command = Command::new(binary);
    command.args(["nodes", "--no-handshakes", "--kubeconfig"]).arg(stage.admin_kubeconfig());
    let start = Instant::now();
    let output = command.output()?;
    let taken = start.elapsed();
    let text = String::from_utf8_lossy(&output.stdout);
    let approved = text.lines().filter(|line| line.ends_with(" approve")).count();
    ensure!(
        approved == stage.nodes() as usize,
        "`nodes` foresaw {approved} approvals:\n{text:.2000}{:.2000}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(taken)
}
