//! What the worst that one cluster of a fleet can send costs the fleet, and a neighbour.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use node_approver_sandbox::{Cluster, Csr, Node, embedded, resource};
use serde_json::json;

use super::fleet::{NODES, PATIENCE, enrol, management, wait_served, workload};
use super::floor::Floor;
use super::observer::{Milestone, Observer};
use super::{Contender, ORDER, junk};
use crate::bench::fleet::Member;
use crate::bench::report::{MIB, Table, median, size, time};
use crate::bench::usage::{peak_memory, resident_memory};

const SAMPLES: u32 = 200;

pub fn measure(binary: &Path) -> Result<Table> {
    let (management, command) = management(binary)?;
    let [neighbour, tenant] = [workload()?, workload()?];
    enrol(&management, "neighbour", &embedded(&neighbour.admin_kubeconfig())?)?;
    enrol(&management, "tenant", &embedded(&tenant.admin_kubeconfig())?)?;

    // Quiet and flooded, for the floor and for the approver.
    let mut samples: [[Vec<Duration>; 2]; 2] = Default::default();
    // Many short turns, so that each flood meets a budget that is not yet used up.
    for contender in ORDER.repeat(4) {
        let [floor, product] = &mut samples;
        let (_floor, fleet, [alone, beside]) = match contender {
            Contender::Floor => (Some(Floor::start(&neighbour)?), None, floor),
            Contender::Product => (None, Some(command.start()?), product),
        };
        latencies(&neighbour)?;
        alone.extend(latencies(&neighbour)?);
        beside.extend(while_flooding(&tenant, || latencies(&neighbour))?);
        fleet.map(|fleet| fleet.stop()).transpose()?;
        [&neighbour, &tenant].iter().try_for_each(|it| it.delete_all(resource::CSRS))?;
    }
    let mut table = Table::new("One tenant at its worst");
    let [[floor_alone, floor_beside], [alone, beside]] = samples.map(|it| it.map(|it| median(&it)));
    table
        .row("A neighbour's latency", time(beside))
        .baseline(format!("quiet: {}", time(alone)))
        .at_most(1.5, beside.div_duration_f64(alone));
    table
        .row("The same for the floor", time(floor_beside))
        .baseline(format!("quiet: {}", time(floor_alone)));

    let fleet = command.start()?;
    wait_served(&[&fleet], 2, PATIENCE)?;
    latencies(&neighbour)?;
    let before = resident_memory(fleet.pid())?;
    let mut grown = |what: &str| -> Result<()> {
        let more = peak_memory(fleet.pid())?.saturating_sub(before);
        table
            .row(format!("Peak memory, more after {what}"), size(more))
            .target("at most 32 MiB", more <= 32 * MIB);
        Ok(())
    };
    (0..600).try_for_each(|number| tenant.submit(heavy(number)).map(drop))?;
    fleet.wait_metric("node_approver_set_aside_requests_total", |count| count > 0.0)?;
    latencies(&tenant)?;
    grown("a flood of requests")?;
    // In JSON, each of these takes six bytes.
    let owner = json!({"apiVersion": "v1", "kind": "K", "name": "<".repeat(1_400_000), "uid": "u"});
    let largest = json!({"metadata": {"ownerReferences": [owner]}});
    let request = Member::new(0).serving_request().with(largest.clone());
    for object in [request.object()?, Node::new("largest").with(largest).into()] {
        tenant.create(object)?;
    }
    tenant.submit(Member::new(1).serving_request())?.wait_approved()?;
    grown("the largest request and Node")?;
    for number in 0..400 {
        let names = Vec::from_iter(
            (0..2000).map(|it| format!("n{number}-{it}.{}", "long.".repeat(45) + "example")),
        );
        tenant.create(
            Node::new(&format!("giant-{number}"))
                .addresses(&Vec::from_iter(names.iter().map(|it| &**it))),
        )?;
    }
    let over = r#"node_approver_over_budget_total{cluster="default/tenant",limit="memory"}"#;
    let so_far = fleet.metric(over)?;
    ensure!(so_far > 0.0, "the tenant stayed within its budget");
    fleet.wait_metric(over, |count| count > so_far)?;
    grown("400 Nodes with 2,000 long names each")?;
    Ok(table)
}

/// In turn: junk, and a request for as many addresses as one may have.
fn heavy(number: u32) -> Csr {
    let strangers = (0..2048).map(|it| Member::new(3_000_000 + number % 1000 * 2048 + it).address);
    match number % 2 {
        0 => junk(number),
        _ => {
            Csr::serving("rogue", &Vec::from_iter(Vec::from_iter(strangers).iter().map(|it| &**it)))
        }
    }
}

fn latencies(cluster: &Cluster) -> Result<Vec<Duration>> {
    let mut observer = Observer::start(cluster)?;
    let one = |number| {
        let name = format!("csr-{:016x}", fastrand::u64(..));
        let request = Member::new(number % NODES).serving_request().named(&name);
        let (api, object) = (cluster.impersonating(request.requester().clone()), request.object()?);
        let start = Instant::now();
        api.request("POST", &resource::CSRS.path(), Some(&object))?;
        Ok(observer.wait(&name, Milestone::Approved)? - start)
    };
    (0..SAMPLES).map(one).collect()
}

/// One writer sends as fast as it is taken. More would measure the two cores.
fn while_flooding<T>(cluster: &Cluster, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let numbers = (0..).take_while(|_| !is_done.load(Relaxed));
        let flood =
            scope.spawn(|| numbers.map(heavy).try_for_each(|it| cluster.submit(it).map(drop)));
        let result = work();
        is_done.store(true, Relaxed);
        flood.join().map_err(|_| anyhow!("the flood panicked"))?.and(result)
    })
}
