//! The controller on a real control plane, taking turns with the floor.
//!
//! The order is floor, approver, approver, floor: twice at 100 nodes, and four times at full size.
//! The rows that compare the two sizes are the least steady, since they are measured minutes apart.
//!
//! A turn starts with no requests in the cluster, and 32 unmeasured ones to open connections. It
//! ends once the signer has issued everything. The approver's record writes fall within its own
//! turn. Keys are made before the clock starts, and a separate watch notes each approval.
//!
//! Latency runs from sending a create to seeing the approval, and the next request waits until the
//! last is issued. A burst has 16 writers, and runs from the first create to the last approval.
//! Latency behind junk is compared with that just before, and the junk must all be pending
//! afterwards.

mod audit;
pub mod fleet;
mod flood;
mod floor;
pub mod hot_code;
mod idle;
mod listing;
pub mod nodes;
mod observer;
pub mod renewals;
pub mod rules;
mod stage;
mod table;
pub mod tenant;
mod turn;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use node_approver_sandbox::{Csr, Identity};

use self::audit::Tally;
use self::idle::Idle;
use self::stage::{Stage, in_parallel};
use self::turn::Turn;
use super::fleet::Member;
use super::report::Table;
use super::usage::{main_thread_time, peak_memory};

const SMALL: u32 = 100;
const BURST: u32 = 1000;
/// Samples in one turn: several seconds' worth, since the control plane has slow spells.
const SINGLES: u32 = 400;
const MACHINE_UPDATES: u32 = 20;
const AUDITED: u32 = 50;
const JUNK_PER_NODE: u32 = 2;

#[derive(Clone, Copy)]
enum Contender {
    Floor,
    Product,
}

/// Each side comes first as often as second, so that a steady drift cancels out.
const ORDER: [Contender; 4] =
    [Contender::Floor, Contender::Product, Contender::Product, Contender::Floor];

/// One contender's samples, over all its turns.
#[derive(Default)]
struct Samples {
    small_latency: Vec<Duration>,
    latency: Vec<Duration>,
    bursts: Vec<Duration>,
}

#[derive(Default)]
struct Figures {
    nodes: u32,
    floor: Samples,
    product: Samples,
    /// The approver's own processor time for one request, in each turn.
    small_effort: Vec<Duration>,
    effort: Vec<Duration>,
    machine_updates: Vec<Duration>,
    memory_without_records: u64,
    memory: u64,
    serving: Tally,
    client: Tally,
    in_bursts: Tally,
    client_latency: Vec<Duration>,
    idle: Idle,
    junk: Junk,
    flood: flood::Flood,
}

#[derive(Default)]
struct Junk {
    quiet: Vec<Duration>,
    behind: Vec<Duration>,
    memory: u64,
}

pub fn measure(binary: &Path, nodes: u32) -> Result<Table> {
    let start = Instant::now();
    let announce = |step: &str| eprintln!("{:4} s  {step}", start.elapsed().as_secs());
    let mut figures = Figures { nodes, ..Figures::default() };

    announce("starting the control plane");
    let mut stage = Stage::start(binary)?;
    stage.grow_to(SMALL)?;
    stage.store_records()?;
    // The first requests wait for the signer to start, and meet cold caches.
    Turn::floor(&stage)?.then(|turn| turn.one_at_a_time(SINGLES))?;
    announce("taking turns in the small cluster");
    for contender in ORDER.repeat(2) {
        match contender {
            Contender::Floor => {
                let latencies = Turn::floor(&stage)?.then(|turn| turn.one_at_a_time(SINGLES))?;
                figures.floor.small_latency.extend(latencies);
            }
            Contender::Product => {
                let (latencies, effort) = Turn::product(&stage)?.then(latencies_and_effort)?;
                figures.product.small_latency.extend(latencies);
                figures.small_effort.push(effort);
            }
        }
    }

    announce("adding Nodes and Machines");
    stage.grow_to(nodes)?;
    announce("starting without records");
    stage.delete_records()?;
    figures.memory_without_records = Turn::product(&stage)?.then(|turn| {
        turn.burst(figures.burst())?;
        peak_memory(turn.approver()?.pid())
    })?;
    announce("storing a record for every node");
    stage.store_records()?;
    for contender in ORDER.repeat(4) {
        match contender {
            Contender::Floor => {
                announce("the floor's turn");
                Turn::floor(&stage)?.then(|turn| figures.floor_turn(turn))?;
            }
            Contender::Product => {
                announce("the approver's turn");
                Turn::product(&stage)?.then(|turn| figures.product_turn(&stage, turn))?;
            }
        }
    }
    announce("counting API requests");
    Turn::product(&stage)?.then(|turn| figures.count_requests(&stage, turn))?;
    announce("idling");
    figures.idle = idle::measure(&stage)?;
    announce("flooding");
    figures.flood = Turn::product(&stage)?.then(|turn| flood::measure(&stage, turn))?;
    announce("sending junk");
    // Last, since deleting the junk would take longer than the measurement.
    figures.junk = behind_junk(&stage, &mut Turn::product(&stage)?)?;
    Ok(figures.table())
}

impl Figures {
    fn burst(&self) -> u32 {
        BURST.min(self.nodes)
    }

    fn floor_turn(&mut self, turn: &mut Turn) -> Result<()> {
        self.floor.latency.extend(turn.one_at_a_time(SINGLES)?);
        self.floor.bursts.push(turn.burst(self.burst())?);
        Ok(())
    }

    fn product_turn(&mut self, stage: &Stage, turn: &mut Turn) -> Result<()> {
        let (latencies, effort) = latencies_and_effort(turn)?;
        self.product.latency.extend(latencies);
        self.effort.push(effort);
        let window = stage.audit_window()?;
        self.product.bursts.push(turn.burst(self.burst())?);
        window.add_to(&mut self.in_bursts)?;
        self.machine_updates.extend(turn.machine_updates(MACHINE_UPDATES)?);
        self.memory = self.memory.max(peak_memory(turn.approver()?.pid())?);
        Ok(())
    }

    fn count_requests(&mut self, stage: &Stage, turn: &mut Turn) -> Result<()> {
        let newcomers = Vec::from_iter((self.nodes..self.nodes + AUDITED).map(Member::new));
        for newcomer in &newcomers {
            stage.apply(newcomer.unlinked_machine())?;
        }
        stage.audit_window()?.wait_for_quiet()?;

        let window = stage.audit_window()?;
        turn.one_at_a_time(AUDITED)?;
        window.wait_for_quiet()?;
        window.add_to(&mut self.serving)?;

        let window = stage.audit_window()?;
        for newcomer in &newcomers {
            self.client_latency.push(turn.time(&stage.prepare(Csr::client(&newcomer.name))?)?);
        }
        // A client certificate is recorded once its Node exists.
        for newcomer in &newcomers {
            stage.create(stage.node(newcomer))?;
        }
        window.wait_for_quiet()?;
        window.add_to(&mut self.client)
    }
}

fn latencies_and_effort(turn: &mut Turn) -> Result<(Vec<Duration>, Duration)> {
    let pid = turn.approver()?.pid();
    let before = main_thread_time(pid)?;
    let latencies = turn.one_at_a_time(SINGLES)?;
    Ok((latencies, main_thread_time(pid)?.saturating_sub(before) / SINGLES))
}

fn behind_junk(stage: &Stage, turn: &mut Turn) -> Result<Junk> {
    let total = stage.nodes() * JUNK_PER_NODE;
    let junk = (0..total).map(|number| stage.prepare(junk(number))).collect::<Result<Vec<_>>>()?;
    let quiet = turn.one_at_a_time(SINGLES)?;
    in_parallel(&junk, |request| stage.submit(request))?;
    let behind = turn.one_at_a_time(SINGLES)?;
    let approver = turn.approver()?;
    approver.wait_metric("node_approver_pending_requests", |n| n == f64::from(total))?;
    Ok(Junk { quiet, behind, memory: peak_memory(approver.pid())? })
}

/// In turn: a join that no host expects, a node that wants a stranger's names, and wrong usages.
fn junk(number: u32) -> Csr {
    let (stranger, rogue) = (Member::new(1_000_000 + number), Member::new(0));
    match number % 3 {
        0 => Csr::client(&stranger.name),
        1 => Csr::serving(&rogue.name, &stranger.names()),
        _ => stranger.serving_request().by(Identity::bootstrapper()).usages(&["code signing"]),
    }
}
