//! `nodes`, and the controller's start, against the bare lists of what they read.
//!
//! A run of `nodes` counts only if it foresees an approval for every node. A start runs from
//! spawning the process to its approval of a waiting request, the election included.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::stage::Stage;
use super::turn::Turn;
use super::{Contender, ORDER, listing};
use crate::bench::report::{Table, count, median, time};

const TARGET: f64 = 1.5;

pub fn measure(binary: &Path, nodes: u32) -> Result<Table> {
    let mut stage = Stage::start(binary)?;
    stage.grow_to(nodes)?;
    stage.store_records()?;
    // The first list meets cold caches.
    listing::bare_time(&stage)?;
    let (mut lists, mut singles, mut runs) = (Vec::new(), Vec::new(), Vec::new());
    let (mut starts, mut efforts) = (Vec::new(), Vec::new());
    for contender in ORDER.repeat(3) {
        match contender {
            Contender::Floor => {
                lists.push(listing::bare_time(&stage)?);
                singles.push(listing::single_times(&stage)?);
            }
            Contender::Product => {
                let turn = Turn::product(&stage)?;
                starts.push(turn.first_approval);
                efforts.push(turn.start_effort);
                turn.then(|_| Ok(()))?;
                // Afterwards, since `nodes` goes by the configuration that the approver has published.
                runs.push(run(binary, &stage)?);
            }
        }
    }
    let (lists, taken, start) = (median(&lists), median(&runs), median(&starts));
    let mut table = Table::new("Reading a cluster");
    table
        .row(format!("`nodes --no-handshakes` on {} nodes", count(nodes)), time(taken))
        .baseline(format!("{} to list them, their Machines and their records", time(lists)))
        .at_most(TARGET, taken.div_duration_f64(lists));
    table
        .row("Start to first approval", time(start))
        .baseline(format!("its own processor time: {}", time(median(&efforts))))
        .at_most(0.7, start.div_duration_f64(lists));
    for (index, kind) in ["Nodes", "Machines", "records"].iter().enumerate() {
        let times = Vec::from_iter(singles.iter().filter_map(|it| it.get(index).copied()));
        table.row(format!("The bare list of {kind} alone"), time(median(&times)));
    }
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
