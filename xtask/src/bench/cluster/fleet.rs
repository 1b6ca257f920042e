//! `fleet`: what each further cluster costs, and what a flooded one costs the others.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use node_approver_sandbox::{Approver, Cluster, Crd, Machine, embedded, resource, wait_within};
use serde_json::Value;

use super::floor::Floor;
use super::observer::{Milestone, Observer};
use super::stage::in_parallel;
use super::{Contender, ORDER, junk};
use crate::bench::fleet::Member;
use crate::bench::report::{MIB, Table, count, median, size, time};
use crate::bench::usage::{peak_memory, processor_time, resident_memory};

const NODES: u32 = 20;
const SAMPLES: u32 = 100;
const IDLE: Duration = Duration::from_secs(60);
/// Clusters are enrolled so many at a time, which one API server can take.
const BATCH: usize = 25;

pub fn measure(binary: &Path, clusters: u32) -> Result<Table> {
    let crds = [Crd::ClusterApiCluster, Crd::ClusterApiMachine];
    let management = Cluster::builder().signer_off().crds(&crds).start()?;
    let [quiet, flooded] = [workload()?, workload()?];
    let command = Approver::command(binary).args(["fleet", "--listen", "{listen}"]);
    let command = command.kubeconfig(&management.admin_kubeconfig());
    let kubeconfig = embedded(&quiet.admin_kubeconfig())?;
    enrol(&management, 0, &kubeconfig)?;
    enrol(&management, 1, &embedded(&flooded.admin_kubeconfig())?)?;

    // Quiet and flooded, for the floor and for the approver.
    let mut samples: [[Vec<Duration>; 2]; 2] = Default::default();
    for contender in ORDER {
        let [floor, product] = &mut samples;
        let (_floor, fleet, [alone, beside]) = match contender {
            Contender::Floor => (Some(Floor::start(&quiet)?), None, floor),
            Contender::Product => (None, Some(command.start()?), product),
        };
        latencies(&quiet)?;
        alone.extend(latencies(&quiet)?);
        beside.extend(while_flooding(&flooded, || latencies(&quiet))?);
        fleet.map(|fleet| fleet.stop()).transpose()?;
        [&quiet, &flooded].iter().try_for_each(|it| it.delete_all(resource::CSRS))?;
    }
    let mut table = Table::new("Fleets");
    let [[floor_alone, floor_beside], [alone, beside]] = samples.map(|it| it.map(|it| median(&it)));
    table
        .row("Latency while another cluster is flooded", time(beside))
        .baseline(format!("quiet: {}", time(alone)))
        .at_most(2.0, beside.div_duration_f64(alone));
    table
        .row("The same for the floor", time(floor_beside))
        .baseline(format!("quiet: {}", time(floor_alone)));

    let fleet = command.start()?;
    wait_ready(&fleet, 2)?;
    let with_two = resident_memory(fleet.pid())?;
    for batch in Vec::from_iter(2..clusters).chunks(BATCH) {
        in_parallel(batch, |number| enrol(&management, *number, &kubeconfig))?;
        wait_ready(&fleet, batch.last().map_or(0, |last| last + 1))?;
    }
    let (start, used) = (Instant::now(), processor_time(fleet.pid())?);
    thread::sleep(IDLE);
    let share = (processor_time(fleet.pid())? - used).div_duration_f64(start.elapsed());
    wait_ready(&fleet, clusters)?;
    let memory = peak_memory(fleet.pid())?;
    let each = memory.saturating_sub(with_two) / u64::from(clusters - 2);
    table
        .row(format!("Each further cluster of {NODES} nodes"), format!("{} KiB", each >> 10))
        .target("at most 1 MiB", each <= MIB);
    let all = format!("{} idle clusters", count(clusters));
    table
        .row(format!("{all}: peak memory"), size(memory))
        .target("at most 512 MiB", memory <= 512 * MIB);
    table
        .row(format!("{all}: share of a core"), format!("{:.1}%", share * 100.0))
        .target("at most 15%", share <= 0.15);
    Ok(table)
}

fn workload() -> Result<Cluster> {
    let cluster = Cluster::builder().signer_off().start()?;
    (0..NODES).try_for_each(|number| cluster.create(Member::new(number).node()).map(drop))?;
    Ok(cluster)
}

fn enrol(management: &Cluster, number: u32, kubeconfig: &Value) -> Result<()> {
    let cluster = format!("cluster-{number}");
    for member in (0..NODES).map(Member::new) {
        let machine =
            Machine::cluster_api("default", &cluster, &format!("{cluster}-{}", member.name));
        management.apply(machine.addresses(&member.names()).node(&member.name))?;
    }
    management.enrol("default", &cluster, kubeconfig)
}

fn wait_ready(fleet: &Approver, clusters: u32) -> Result<()> {
    wait_within(Duration::from_mins(3), "the clusters to be ready", || {
        thread::sleep(Duration::from_millis(500));
        Ok((fleet.metric("node_approver_ready")? == f64::from(clusters)).then_some(()))
    })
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

/// One writer sends junk as fast as it is taken. More would measure the two cores.
fn while_flooding<T>(cluster: &Cluster, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let numbers = (0..).take_while(|_| !is_done.load(Relaxed));
        let flood =
            scope.spawn(|| numbers.map(junk).try_for_each(|it| cluster.submit(it).map(drop)));
        let result = work();
        is_done.store(true, Relaxed);
        flood.join().map_err(|_| anyhow!("the flood panicked"))?.and(result)
    })
}
