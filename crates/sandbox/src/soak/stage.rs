//! The cluster, replicas and nodes that faults happen to, and the checks between faults.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use serde_json::{Value, json};

use super::bystander::Bystander;
use super::fault::Strike;
use super::nodes::Nodes;
use super::replica::Replica;
use super::traffic::{WINDOW, peak_repeats};
use super::{BYSTANDER, Episode, Fault, STRUCK, Soak, Totals};
use crate::approver::{Approver, ApproverCommand};
use crate::chart::chart_rights;
use crate::cluster::{Cluster, ServiceAccount};
use crate::fixtures::Crd;
use crate::proxy::FaultProxy;
use crate::wait::try_wait_for;

const SHORT_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=500ms",
];
/// Without a cache in between, a watch of Nodes meets etcd's compaction at once.
const UNCACHED: &str = "--watch-cache-sizes=nodes#0,machines.machine.openshift.io#0";
/// Or the API server would refuse what a node in quarantine asks, and spare the approver.
const NO_POLICIES: &str = "--disable-admission-plugins=ValidatingAdmissionPolicy";
const ARRIVAL_INTERVAL: Duration = Duration::from_millis(500);
const MOST_JOINING: usize = 6;

pub(super) struct Stage {
    // Fields drop in order: the cluster goes last.
    pub(super) replicas: Vec<Replica>,
    pub(super) nodes: Nodes,
    /// With this, the replicas are fleets.
    pub(super) bystander: Option<Bystander>,
    pub(super) account: ServiceAccount,
    /// The chart's roles and bindings.
    pub(super) rights: Vec<Value>,
    pub(super) takeover: Option<Duration>,
    /// What is yet to happen while the present fault holds, last first.
    due: Vec<Strike>,
    peak_repeats: usize,
    last_arrival: Instant,
    command: ApproverCommand,
    pub(super) cluster: Cluster,
}

impl Stage {
    pub(super) fn set(soak: &Soak, is_fleet: bool, rng: &mut Rng) -> Result<Self> {
        // A fault may come between a request and its Machine, and restored Machines are new objects.
        let config =
            json!({"version": 1, "client": {"clockSkew": "1h"}, "recovery": {"withProof": true}});
        let rights = chart_rights(&soak.chart, &json!({"config": config}))?;
        let mut start = |name| -> Result<_> {
            let builder = Cluster::builder().crds(&[Crd::OpenShiftMachine]);
            let cluster = builder.api_server_flag(UNCACHED).api_server_flag(NO_POLICIES).start()?;
            super::quarantine::grant_operator(&cluster)?;
            let nodes = Nodes::new(name, &cluster, &soak.binary, rng.fork());
            Ok((nodes, cluster.chart_account(&rights)?, cluster))
        };
        let (nodes, account, cluster) = start(STRUCK)?;
        let bystander = is_fleet.then(|| start(BYSTANDER)).transpose()?;
        let timings = if soak.default_lease { &[][..] } else { &SHORT_LEASE };
        let command = Approver::command(&soak.binary).arg(if is_fleet { "fleet" } else { "run" });
        let mut stage = Self {
            replicas: Vec::new(),
            nodes,
            bystander: bystander.map(|(nodes, account, _cluster)| Bystander {
                nodes,
                account,
                _cluster,
            }),
            account,
            rights,
            takeover: None,
            due: Vec::new(),
            peak_repeats: 0,
            last_arrival: Instant::now(),
            command: command
                .args(["--listen", "{listen}"])
                .args(timings)
                .config(config.to_string()),
            cluster,
        };
        stage.add_replica(&[])?;
        stage.add_replica(&[])?;
        Ok(stage)
    }

    pub(super) fn open_round(&mut self) -> Result<()> {
        self.nodes.quarantine()?;
        self.recover().context("before any fault")
    }

    pub(super) fn play(&mut self, fault: Fault) -> Result<Episode> {
        self.proxies().for_each(FaultProxy::forget);
        self.peak_repeats = 0;
        self.mingle()?;
        // So that the fault finds nodes at different steps.
        for _ in 0..3 {
            self.nodes.add()?;
            self.nodes.advance()?;
        }
        self.due.push(|stage| {
            let staying = stage.nodes.rng.usize(..2);
            stage.nodes.release(staying)?;
            stage.nodes.quarantine()
        });
        self.due.extend(fault.second.map(|(_, strike)| strike));
        let start = Instant::now();
        (fault.strike)(self)?;
        let lasted = start.elapsed();
        self.recover()?;
        self.check_traffic()?;
        let (takeover, peak_repeats) = (self.takeover.take(), self.peak_repeats);
        Ok(Episode { fault, lasted, recovery: start.elapsed() - lasted, takeover, peak_repeats })
    }

    /// Each fault calls this while it holds. The second strikes now, and while both hold,
    /// quarantines begin and end.
    pub(super) fn hold(&mut self) -> Result<()> {
        while let Some(next) = self.due.pop() {
            next(self)?;
        }
        self.see_bystander_served()
    }

    pub(super) fn close_round(&mut self, totals: &mut Totals) -> Result<()> {
        self.nodes.release(0)?;
        self.see_nodes_join()?;
        self.settle("the round's last writes", |stage| stage.gather(|nodes| nodes.owed()))?;
        self.populations().try_for_each(|nodes| {
            totals.nodes += nodes.joined.len();
            totals.approved += nodes.ledger.valid();
            totals.impostors += nodes.ledger.unfounded();
            nodes.retire()
        })
    }

    /// Sees the nodes under way through, and one more.
    pub(super) fn see_nodes_join(&mut self) -> Result<()> {
        self.nodes.add()?;
        let joined = self.settle("the nodes to join", |stage| stage.gather(Nodes::stragglers));
        // A wrong decision is the graver news, and may be why a node is stuck.
        let owed = self.gather(|nodes| nodes.ledger.audit(&nodes.api))?;
        joined.with_context(|| format!("still owed: [{}]", owed.join("; ")))
    }

    fn recover(&mut self) -> Result<()> {
        self.see_nodes_join()?;
        self.settle("the replicas to recover", |stage| {
            // Approved meanwhile, an impostor would only show as a wrong count.
            stage.gather(|nodes| nodes.ledger.audit(&nodes.api))?;
            let pending = stage.populations().map(|it| (it.cluster, it.ledger.unfounded()));
            let mut ailments = Vec::new();
            for (cluster, pending) in Vec::from_iter(pending) {
                ailments
                    .extend(stage.replicas.iter().filter_map(|it| it.ailment(cluster, pending)));
                let leaders = stage.replicas.iter().filter(|it| it.leads(cluster)).count();
                ailments
                    .extend((leaders != 1).then(|| format!("{leaders} replicas lead {cluster}")));
            }
            Ok(ailments)
        })
    }

    /// The nodes of each cluster.
    fn populations(&mut self) -> impl Iterator<Item = &mut Nodes> {
        [&mut self.nodes].into_iter().chain(self.bystander.as_mut().map(|it| &mut it.nodes))
    }

    /// Every cluster's complaints.
    fn gather(&mut self, of: impl Fn(&mut Nodes) -> Result<Vec<String>>) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for nodes in self.populations() {
            let complaints = of(nodes).context(nodes.cluster)?;
            all.extend(complaints.iter().map(|it| format!("{}: {it}", nodes.cluster)));
        }
        Ok(all)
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
            let is_due = self.last_arrival.elapsed() > ARRIVAL_INTERVAL;
            if is_due {
                self.last_arrival = Instant::now();
            }
            for nodes in self.populations() {
                if is_due && nodes.joining.len() < MOST_JOINING {
                    nodes.add()?;
                }
                nodes.advance()?;
            }
            Ok(None)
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
        self.until("a leader", |stage| stage.replicas.iter().position(|it| it.leads(STRUCK)))
    }

    pub(super) fn proxies(&self) -> impl Iterator<Item = &FaultProxy> {
        self.replicas.iter().map(|replica| &replica.proxy)
    }

    pub(super) fn add_replica(&mut self, flags: &[&str]) -> Result<()> {
        let command = self.command.clone().args(flags);
        let bystander = self.bystander.as_ref().map(|it| &*it.account.kubeconfig);
        let replica = Replica::spawn(&self.cluster, command, &self.account.kubeconfig, bystander)?;
        self.replicas.push(replica);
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
