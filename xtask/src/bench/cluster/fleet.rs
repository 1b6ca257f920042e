//! `fleet`: what its clusters cost one replica and each of two, and how soon a dead one's are served.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use node_approver_sandbox::{
    Approver, ApproverCommand, Cluster, Crd, FaultProxy, Machine, Signal, embedded, resource,
    wait_within,
};
use serde_json::{Value, json};

use super::stage::in_parallel;
use crate::bench::fleet::Member;
use crate::bench::report::{MIB, Table, count, size, time};
use crate::bench::usage::{peak_memory, processor_time, resident_memory};

pub(super) const NODES: u32 = 20;
pub(super) const PATIENCE: Duration = Duration::from_secs(90);
const IDLE: Duration = Duration::from_secs(60);

pub fn measure(binary: &Path, clusters: u32) -> Result<Table> {
    let (management, command) = management(binary)?;
    let shared = workload()?;
    let (proxy, kubeconfig) = (FaultProxy::start(&shared)?, embedded(&shared.admin_kubeconfig())?);
    let names = Vec::from_iter((0..clusters).map(|number| format!("cluster-{number}")));
    in_parallel(&names, |name| {
        shared.create_namespace(name)?;
        shared.publish_root_ca(name)?;
        enrol(&management, name, &proxy.tenant(&kubeconfig, name))
    })?;

    let mut table = Table::new("Fleets");
    let all = format!("{} led clusters of {NODES} nodes", count(clusters));
    let (started, alone) = (Instant::now(), command.start()?);
    wait_served(&[&alone], clusters, PATIENCE)?;
    table.row(format!("{all}: from its start until it serves all"), time(started.elapsed()));
    let (memory, share) = idle(&[&alone], clusters)?;
    shared.wait_gate(true)?;
    table
        .row(format!("{all}: memory"), size(memory))
        .baseline(format!("peak: {}", size(peak_memory(alone.pid())?)))
        .target("at most 320 MiB", memory <= 320 * MIB);
    table
        .row(format!("{all}: share of a core"), format!("{:.1}%", share * 100.0))
        .target("at most 15%", share <= 0.15);
    alone.stop()?;
    eprintln!("{table}");

    let [first, second] = [command.start()?, command.start()?];
    wait_served(&[&first, &second], clusters, PATIENCE)?;
    let (each, share) = idle(&[&first, &second], clusters)?;
    let led = first.metric("node_approver_leader")?;
    table
        .row("The larger of two replicas: memory", size(each))
        .baseline(format!("one leads {led} clusters, and uses {:.1}% of a core", share * 100.0))
        .at_most(0.6, each as f64 / memory as f64);
    second.signal(Signal::KILL)?;
    let (killed, used) = (Instant::now(), processor_time(first.pid())?);
    let taken = wait_served(&[&first], clusters, PATIENCE).map(|()| killed.elapsed()).ok();
    table
        .row(
            "From killing one until the other serves all",
            taken.map_or(format!("over {}", time(PATIENCE)), time),
        )
        .baseline(format!("its own processor time: {}", time(processor_time(first.pid())? - used)))
        .target("at most 30 s", taken.is_some_and(|it| it <= Duration::from_secs(30)));
    Ok(table)
}

/// A management cluster, and the command for a fleet that serves its Clusters.
pub(super) fn management(binary: &Path) -> Result<(Cluster, ApproverCommand)> {
    let crds = [Crd::ClusterApiCluster, Crd::ClusterApiMachine];
    let management = Cluster::builder().signer_off().crds(&crds).start()?;
    let command = Approver::command(binary).args(["fleet", "--listen", "{listen}"]);
    // The audit log as the chart has it, and the gate.
    let command = command.args(["--audit-log", "-"]);
    let command = command.config("{version: 1, client: {unknownHosts: hold}}");
    let command = command.kubeconfig(&management.admin_kubeconfig());
    Ok((management, command))
}

pub(super) fn workload() -> Result<Cluster> {
    let cluster = Cluster::builder().signer_off().start()?;
    (0..NODES).try_for_each(|number| cluster.create(Member::new(number).node()).map(drop))?;
    // A cluster without a control-plane node counts as managed, and gets no gate.
    let role = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    cluster.patch(resource::NODES, &Member::new(0).name, role)?;
    Ok(cluster)
}

pub(super) fn enrol(management: &Cluster, cluster: &str, kubeconfig: &Value) -> Result<()> {
    for member in (0..NODES).map(Member::new) {
        let machine =
            Machine::cluster_api("default", cluster, &format!("{cluster}-{}", member.name));
        management.apply(machine.addresses(&member.names()).node(&member.name))?;
    }
    management.enrol("default", cluster, kubeconfig)
}

/// The most memory of a replica, and the first one's share of a core.
fn idle(replicas: &[&Approver], clusters: u32) -> Result<(u64, f64)> {
    // Until the connections of the start have closed.
    thread::sleep(IDLE);
    let pid = replicas.first().map_or(0, |it| it.pid());
    let (start, used) = (Instant::now(), processor_time(pid)?);
    thread::sleep(IDLE);
    let share = (processor_time(pid)? - used).div_duration_f64(start.elapsed());
    let memories = replicas.iter().map(|it| resident_memory(it.pid()));
    let memory = memories.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or_default();
    wait_served(replicas, clusters, PATIENCE)?;
    Ok((memory, share))
}

/// Until each cluster has a leader that is ready.
pub(super) fn wait_served(replicas: &[&Approver], clusters: u32, patience: Duration) -> Result<()> {
    let served = |replica: &&Approver| {
        let Ok(metrics) = replica.metrics() else { return 0 };
        let with = |name| {
            let set = metrics.samples().filter(|(_, value)| *value == 1.0);
            std::collections::HashSet::<_>::from_iter(
                set.filter_map(|(it, _)| it.strip_prefix(name)),
            )
        };
        with("node_approver_leader").intersection(&with("node_approver_ready")).count()
    };
    let mut left = clusters;
    wait_within(patience, "the clusters to be served", || {
        // A scrape of hundreds takes time from what is measured, so it is frequent only near the end.
        thread::sleep(Duration::from_millis(25) * left.clamp(8, 80));
        left = clusters.abs_diff(replicas.iter().map(served).sum::<usize>() as u32);
        Ok((left == 0).then_some(()))
    })
}
