//! Faults, two at a time, against two replicas while nodes join and impostors try to.
//!
//! While they hold, nodes are quarantined and released, and a fleet must serve its other cluster.
//! After they have ended these must hold:
//!
//! - No request is approved without its evidence, and none has two conditions.
//! - Every valid request is approved, and a new node can join.
//! - Both replicas still run, are ready and see the same pending requests, and one of them leads.
//! - Nothing is approved that a node asked for in quarantine, also after its release.
//! - Neither replica has repeated a request in a hot loop.
//!
//! After every round, each valid request is issued, each node has a record, and each impostor's
//! request bears a reason.
//!
//! The replicas have the chart's rights, and each reaches the API server through a proxy of its
//! own. The API server enforces no admission policy, so that every request reaches them. Their
//! `client.clockSkew` is an hour, since restored Machines are newer than their nodes' requests.
//!
//! A seed fixes the order and pairs of the faults, and each node's steps. It does not fix the timing.

mod bystander;
mod fault;
mod impostor;
mod ledger;
mod nodes;
mod proof;
mod quarantine;
mod replica;
mod stage;
mod strikes;
mod traffic;

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;

pub use self::fault::Fault;
use self::stage::Stage;

// The clusters' names.
const STRUCK: &str = "struck";
const BYSTANDER: &str = "bystander";

pub struct Soak {
    pub binary: PathBuf,
    /// The Helm chart, whose service account the replicas use.
    pub chart: PathBuf,
    pub seed: u64,
    /// A round applies each of these once.
    pub faults: Vec<Fault>,
    /// Rounds follow each other until this has passed. There is always one.
    pub duration: Duration,
    /// Whether the Lease has its default timings, and not ones that save waiting.
    pub default_lease: bool,
}

/// One fault, or two that overlapped, survived.
#[derive(Debug)]
pub struct Episode {
    pub fault: Fault,
    pub lasted: Duration,
    /// From the fault's end until everything held again.
    pub recovery: Duration,
    /// From the leader's end until its successor's write to the Lease.
    pub takeover: Option<Duration>,
    /// The most often that a replica repeated one request within a second.
    pub peak_repeats: usize,
}

#[derive(Debug, Default)]
pub struct Totals {
    pub faults: usize,
    pub nodes: usize,
    pub approved: usize,
    pub impostors: usize,
}

impl Soak {
    pub fn run(&self, report: impl FnMut(&Episode)) -> Result<Totals> {
        self.play(false, report)
    }

    /// The replicas are fleets, which also serve a second cluster.
    pub fn run_fleet(&self, report: impl FnMut(&Episode)) -> Result<Totals> {
        self.play(true, report)
    }

    fn play(&self, is_fleet: bool, mut report: impl FnMut(&Episode)) -> Result<Totals> {
        let mut rng = Rng::with_seed(self.seed);
        let mut stage = Stage::set(self, is_fleet, &mut rng)?;
        let (start, mut totals) = (Instant::now(), Totals::default());
        let mut faults = self.faults.clone();
        loop {
            rng.shuffle(&mut faults);
            stage.open_round().with_context(|| format!("with seed {}", self.seed))?;
            for fault in Fault::pair(faults.clone()) {
                let episode = stage.play(fault);
                report(&episode.with_context(|| format!("{fault}, with seed {}", self.seed))?);
            }
            totals.faults += faults.len();
            stage.close_round(&mut totals).with_context(|| format!("with seed {}", self.seed))?;
            if start.elapsed() >= self.duration {
                return Ok(totals);
            }
        }
    }
}

impl fmt::Display for Episode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fault, lasted, recovery, takeover, peak_repeats } = self;
        let (lasted, recovery) = (lasted.as_secs_f64(), recovery.as_secs_f64());
        write!(f, "{fault:<41} lasted {lasted:4.1} s, recovered in {recovery:4.1} s, ")?;
        write!(f, "at most {peak_repeats:2} repeats a second")?;
        takeover.map_or(Ok(()), |time| write!(f, ", taken over in {:.2} s", time.as_secs_f64()))
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { faults, nodes, approved, impostors } = self;
        write!(f, "{faults} faults, {nodes} nodes joined, {approved} requests approved, ")?;
        write!(f, "{impostors} impostors left pending")
    }
}
