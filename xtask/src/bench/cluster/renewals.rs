//! Nodes' own client renewals under the gate, taking turns with the floor.
//!
//! The harness impersonates the node, so a request names no certificate, as before Kubernetes 1.32.

use std::path::Path;

use anyhow::Result;
use node_approver_sandbox::{Csr, Identity};

use super::audit::{Class, Tally};
use super::stage::Stage;
use super::turn::Turn;
use super::{BURST, Contender, ORDER, SINGLES, Samples};
use crate::bench::report::{Table, count, median, time};

pub fn measure(binary: &Path, nodes: u32) -> Result<Table> {
    let mut stage = Stage::start(binary)?;
    stage.grow_to(nodes)?;
    stage.store_records()?;
    stage.install_gate()?;
    let burst = BURST.min(nodes);
    let (mut floor, mut product, mut tally) = <(Samples, Samples, Tally)>::default();
    for contender in ORDER.repeat(2) {
        let (turn, samples, tally) = match contender {
            Contender::Floor => (Turn::floor(&stage)?, &mut floor, &mut Tally::default()),
            Contender::Product => (Turn::product(&stage)?, &mut product, &mut tally),
        };
        turn.then(|turn| {
            turn.load = |member| Csr::client(&member.name).by(Identity::node(&member.name));
            let window = stage.audit_window()?;
            samples.latency.extend(turn.one_at_a_time(SINGLES)?);
            samples.bursts.push(turn.burst(burst)?);
            window.add_to(tally)
        })?;
    }

    let mut table = Table::new("Renewals");
    for (measure, ours, theirs) in [
        ("Latency, create to approved".to_owned(), &product.latency, &floor.latency),
        (
            format!("A burst of {}, to its last approval", count(burst)),
            &product.bursts,
            &floor.bursts,
        ),
    ] {
        let (ours, theirs) = (median(ours), median(theirs));
        let row = table.row(measure, time(ours)).baseline(format!("floor: {}", time(theirs)));
        row.at_most(1.1, ours.div_duration_f64(theirs));
    }
    let (requests, renewals) =
        (tally.count(Class::Approving), (SINGLES + burst) * product.bursts.len() as u32);
    let each = f64::from(requests) / f64::from(renewals);
    table
        .row(
            "API requests on the way to a renewal",
            format!("{each:.2}: {}", tally.describe(&[Class::Approving])),
        )
        .target("at most 1", (1..=renewals).contains(&requests));
    table.row("Background writes meanwhile", tally.describe(&[Class::BackgroundWrite]));
    Ok(table)
}
