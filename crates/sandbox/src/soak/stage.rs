//! The cluster, replicas and nodes that faults happen to, and the checks between faults.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use serde_json::{Value, json};

use super::fleet::Fleet;
use super::replica::Replica;
use super::traffic::{WINDOW, peak_repeats};
use super::{Episode, Fault, Soak, Totals};
use crate::api::resource;
use crate::approver::{Approver, ApproverCommand};
use crate::chart::chart_rights;
use crate::cluster::{Cluster, ServiceAccount};
use crate::fixtures::Crd;
use crate::proxy::FaultProxy;
use crate::wait::try_wait_for;

/// A fault may come between a request and its Machine, and restored Machines are new objects.
const CONFIG: &str = "version: 1\nclient: {clockSkew: 1h}\n";
const SHORT_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=500ms",
];
/// Without a cache in between, a watch of Nodes meets etcd's compaction at once.
const UNCACHED: &str = "--watch-cache-sizes=nodes#0,machines.machine.openshift.io#0";
const ARRIVAL_INTERVAL: Duration = Duration::from_millis(500);
const MOST_JOINING: usize = 6;

pub(super) struct Stage {
    // Fields drop in order: the cluster goes last.
    pub(super) replicas: Vec<Replica>,
    pub(super) fleet: Fleet,
    pub(super) account: ServiceAccount,
    /// The chart's roles and bindings.
    pub(super) rights: Vec<Value>,
    pub(super) takeover: Option<Duration>,
    peak_repeats: usize,
    last_arrival: Instant,
    command: ApproverCommand,
    pub(super) cluster: Cluster,
}

impl Stage {
    pub(super) fn set(soak: &Soak, rng: Rng) -> Result<Self> {
        let builder = Cluster::builder().crds(&[Crd::OpenShiftMachine]);
        let cluster = builder.api_server_flag(UNCACHED).start()?;
        let rights = chart_rights(&soak.chart, &json!({}))?;
        let timings = if soak.default_lease { &[][..] } else { &SHORT_LEASE };
        let run = Approver::command(&soak.binary).args(["run", "--listen", "{listen}"]);
        let mut stage = Self {
            replicas: Vec::new(),
            fleet: Fleet::new(&cluster, rng),
            account: cluster.chart_account(&rights)?,
            rights,
            takeover: None,
            peak_repeats: 0,
            last_arrival: Instant::now(),
            command: run.args(timings).config(CONFIG),
            cluster,
        };
        stage.add_replica(&[])?;
        stage.add_replica(&[])?;
        stage.recover().context("before any fault")?;
        Ok(stage)
    }

    pub(super) fn play(&mut self, fault: Fault) -> Result<Episode> {
        self.proxies().for_each(FaultProxy::forget);
        self.peak_repeats = 0;
        // So that the fault finds nodes at different steps.
        for _ in 0..3 {
            self.fleet.add()?;
            self.fleet.advance()?;
        }
        let start = Instant::now();
        (fault.strike)(self)?;
        let lasted = start.elapsed();
        self.recover()?;
        self.check_traffic()?;
        let (takeover, peak_repeats) = (self.takeover.take(), self.peak_repeats);
        Ok(Episode { fault, lasted, recovery: start.elapsed() - lasted, takeover, peak_repeats })
    }

    pub(super) fn close_round(&mut self, totals: &mut Totals) -> Result<()> {
        let maps = resource::CONFIG_MAPS.within(Cluster::NAMESPACE);
        self.settle("the round's last writes", |stage| {
            let mut owed = stage.fleet.ledger.audit(&stage.cluster)?;
            let maps = stage.cluster.list(maps)?;
            for node in &stage.fleet.joined {
                let record = Value::from(format!("node-record-{}", node.name));
                if !maps.iter().any(|map| map.pointer("/metadata/name") == Some(&record)) {
                    owed.push(format!("{} has no record", node.name));
                }
            }
            Ok(owed)
        })?;
        totals.nodes += self.fleet.joined.len();
        totals.approved += self.fleet.ledger.valid();
        totals.impostors += self.fleet.ledger.unfounded();
        self.fleet.retire()?;
        // In place of the garbage collector.
        let records = format!("{}?labelSelector=node-approver/record", maps.path());
        self.cluster.request("DELETE", &records, None).map(drop)
    }

    /// Sees the nodes under way through, and one more.
    pub(super) fn see_nodes_join(&mut self) -> Result<()> {
        self.fleet.add()?;
        let joined = self.settle("the nodes to join", |stage| {
            while stage.fleet.advance()? {}
            Ok(stage.fleet.stragglers().collect())
        });
        // A wrong decision is the graver news, and may be why a node is stuck.
        let owed = self.fleet.ledger.audit(&self.cluster)?;
        joined.with_context(|| format!("still owed: [{}]", owed.join("; ")))
    }

    fn recover(&mut self) -> Result<()> {
        self.see_nodes_join()?;
        self.settle("the replicas to recover", |stage| {
            // Approved meanwhile, an impostor would only show as a wrong count.
            stage.fleet.ledger.audit(&stage.cluster)?;
            let pending = stage.fleet.ledger.unfounded();
            let ailments = stage.replicas.iter().filter_map(|replica| replica.ailment(pending));
            let leaders = stage.replicas.iter().filter(|replica| replica.is_leading()).count();
            Ok(ailments.chain((leaders != 1).then(|| format!("{leaders} replicas lead"))).collect())
        })
    }

    /// Waits, with no new nodes arriving, until `complaints` has none.
    pub(super) fn settle(
        &mut self,
        what: &str,
        mut complaints: impl FnMut(&mut Self) -> Result<Vec<String>>,
    ) -> Result<()> {
        let mut last = Vec::new();
        let settled = try_wait_for(what, || {
            last.clear();
            self.replicas.iter().try_for_each(Replica::check_running)?;
            last = complaints(self)?;
            Ok(last.is_empty().then_some(()))
        });
        if last.is_empty() { settled } else { settled.with_context(|| last.join("; ")) }
    }

    /// Lets nodes arrive and join until `probe` finds something.
    pub(super) fn until<T>(
        &mut self,
        what: &str,
        mut probe: impl FnMut(&Self) -> Option<T>,
    ) -> Result<T> {
        try_wait_for(what, || {
            self.replicas.iter().try_for_each(Replica::check_running)?;
            if let Some(found) = probe(self) {
                return Ok(Some(found));
            }
            if self.fleet.joining() < MOST_JOINING && self.last_arrival.elapsed() > ARRIVAL_INTERVAL
            {
                self.last_arrival = Instant::now();
                self.fleet.add()?;
            }
            self.fleet.advance().map(|_| None)
        })
    }

    /// Lets nodes arrive and join until a fault has bitten, and then long enough for a hot loop to
    /// show.
    pub(super) fn endure(&mut self, what: &str, has_bitten: impl Fn(&Self) -> bool) -> Result<()> {
        self.until(what, |stage| has_bitten(stage).then_some(()))?;
        self.pass(WINDOW)
    }

    /// Lets nodes arrive and join for a time.
    pub(super) fn pass(&mut self, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        self.until("time to pass", |_| (Instant::now() >= end).then_some(()))
    }

    /// An index into `replicas`.
    pub(super) fn leader(&mut self) -> Result<usize> {
        self.until("a leader", |stage| stage.replicas.iter().position(Replica::is_leading))
    }

    pub(super) fn proxies(&self) -> impl Iterator<Item = &FaultProxy> {
        self.replicas.iter().map(|replica| &replica.proxy)
    }

    pub(super) fn add_replica(&mut self, flags: &[&str]) -> Result<()> {
        let command = self.command.clone().args(flags);
        self.replicas.push(Replica::spawn(&self.cluster, command, &self.account.kubeconfig)?);
        Ok(())
    }

    /// Also to be called before a replica is taken away.
    pub(super) fn check_traffic(&mut self) -> Result<()> {
        for replica in &self.replicas {
            self.peak_repeats = self.peak_repeats.max(peak_repeats(&replica.proxy.exchanges())?);
        }
        Ok(())
    }
}
