//! The core's indexes at sizes that a small API server cannot hold.
//!
//! Each size runs in a process of its own, which always measures this checkout. It feeds the core a
//! Node, a Machine and a record for each node, through the controller's decoders. Memory is the
//! growth of that process's peak, which is too coarse below about 1,000 nodes. A decision runs from
//! a request's arrival to its claimed approval, parsing included.

use std::process::{Command, Stdio};

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use jiff::{SignedDuration, Timestamp};
use mimalloc::MiMalloc;
use mimalloc::sys::mi_option_purge_delay;
use node_approver_controller::objects;
use node_approver_core::{
    APPROVAL_REASON, Config, Csr, CsrState, Engine, HostApi, Inventory, Object, Outcome, Rule,
    Source, Update, Verdict, Witness,
};
use node_approver_sandbox::{self as sandbox, Authority, check_interrupt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fleet::Member;
use super::report::{MIB, Table, count, median, size, time};
use super::usage;

/// Requests of each sort, each for another node, and how often each is decided.
const SAMPLES: u32 = 1000;
const PASSES: u32 = 5;
const FINISHED_PER_NODE: u32 = 100;
/// How much slower still counts as flat: a larger index misses the processor's caches more often.
const FLAT: f64 = 1.5;
const NODE_AGE: SignedDuration = SignedDuration::from_hours(1000);
const MINUTE: SignedDuration = SignedDuration::from_mins(1);

/// The approver's.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// The finished requests that the cluster holds.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Backlog {
    None,
    Unissued,
    Issued,
    /// None, but ten times the nodes.
    Tenfold,
}

#[derive(Serialize, Deserialize)]
struct Figures {
    memory: u64,
    /// By Host, by rule, and for a client.
    decisions: [Duration; 3],
}

pub fn measure(nodes: u32) -> Result<Table> {
    let mut table = Table::new("Indexes");
    let base = in_child(nodes, Backlog::None)?;
    let finished = count(nodes * FINISHED_PER_NODE);
    for (backlog, condition, growth) in [
        (Backlog::Tenfold, format!("{} nodes", count(nodes * 10)), 10.0),
        (Backlog::Unissued, format!("{finished} unissued requests"), 2.0),
        (Backlog::Issued, format!("{finished} issued requests"), 2.0),
    ] {
        let found = in_child(nodes, backlog)?;
        let baseline = |figure| format!("{figure} at {} nodes", count(nodes));
        let sorts = ["Serving by Host", "Serving by rule", "Client"];
        for ((sort, now), before) in sorts.into_iter().zip(found.decisions).zip(base.decisions) {
            table
                .row(format!("{sort}, {condition}"), time(now))
                .baseline(baseline(time(before)))
                .at_most(FLAT, now.div_duration_f64(before));
        }
        let row = table.row(format!("Memory, {condition}"), size(found.memory));
        row.baseline(baseline(size(base.memory)));
        row.at_most(growth, found.memory as f64 / base.memory as f64);
        if backlog == Backlog::Tenfold {
            row.target("at most 56 MiB", found.memory <= 56 * MIB);
        }
    }
    Ok(table)
}

fn in_child(nodes: u32, backlog: Backlog) -> Result<Figures> {
    check_interrupt()?;
    let name = backlog.to_possible_value().context("the backlog has no name")?;
    let output = Command::new(std::env::current_exe()?)
        .args(["bench", "--nodes", &nodes.to_string(), "--index-probe", name.get_name()])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the index probe ended with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Fills an engine, times its decisions and prints the [`Figures`].
pub fn probe(nodes: u32, backlog: Backlog) -> Result<()> {
    mimalloc::option_set(mi_option_purge_delay, 0);
    let nodes = if backlog == Backlog::Tenfold { nodes * 10 } else { nodes };
    let finished = finished_requests(nodes, backlog)?;
    // Once through on a small scale, so that the pages of the code itself do not count as growth.
    Feed::new()?.fill(10, finished.get(..10).unwrap_or_default())?;

    let pid = std::process::id();
    let mut feed = Feed::new()?;
    let before = usage::resident_memory(pid)?;
    feed.fill(nodes, &finished)?;
    let memory = usage::peak_memory(pid)?.saturating_sub(before);
    let unissued = if backlog == Backlog::Unissued { nodes * FINISHED_PER_NODE } else { 0 };
    ensure!(feed.engine.facts().backlog.count() == unissued as usize, "the backlog is miscounted");

    let (mut by_host, mut by_rule, mut joining) = (Vec::new(), Vec::new(), Vec::new());
    for sample in 0..SAMPLES {
        by_host.push(pending(&Member::new(sample * nodes / SAMPLES), Member::serving_request)?);
        let machineless = Member::new(nodes + sample);
        feed.put(&Source::Nodes, &machineless.stored(machineless.bare_node(), NODE_AGE))?;
        by_rule.push(pending(&machineless, Member::serving_request)?);
        let newcomer = Member::new(nodes + SAMPLES + sample);
        feed.put(&machines(), &newcomer.stored(newcomer.unlinked_machine(), MINUTE * 5))?;
        joining.push(pending(&newcomer, |member| sandbox::Csr::client(&member.name))?);
    }
    let all = |verdict: &Verdict, is_meant: fn(&Witness) -> bool| {
        verdict.vouched.iter().all(|(_, witness)| is_meant(witness))
    };
    let decisions = [
        feed.time(&by_host, |verdict| all(verdict, |w| matches!(w, Witness::Host(_))))?,
        feed.time(&by_rule, |verdict| all(verdict, |w| matches!(w, Witness::Rule(_))))?,
        feed.time(&joining, |verdict| verdict.admission.is_some())?,
    ];
    println!("{}", serde_json::to_string(&Figures { memory, decisions })?);
    Ok(())
}

fn pending(member: &Member, request: fn(&Member) -> sandbox::Csr) -> Result<Csr> {
    let object = member.stored(request(member).named(&member.name).object()?, MINUTE);
    Ok(objects::csr(&serde_json::to_vec(&object)?)?)
}

/// One for each node.
fn finished_requests(nodes: u32, backlog: Backlog) -> Result<Vec<Csr>> {
    if matches!(backlog, Backlog::None | Backlog::Tenfold) {
        return Ok(Vec::new());
    }
    let signer = Authority::new("signer", Duration::from_hours(24 * 3650))?;
    let finish = |member: Member| {
        let certificate = match backlog {
            Backlog::Issued => Some(signer.kubelet(&member.name, &member.names())?.certificate),
            _ => None,
        };
        let state = CsrState::Approved {
            at: Timestamp::now(),
            reason: APPROVAL_REASON.into(),
            message: String::new(),
            certificate: certificate.map(String::into_bytes),
        };
        Ok(Csr { state, envelope: "".into(), ..pending(&member, Member::serving_request)? })
    };
    (0..nodes).map(Member::new).map(finish).collect()
}

/// The one inventory of the default configuration.
fn machines() -> Source {
    Source::Inventory(Inventory::all_of(HostApi::OpenShift).into())
}

/// An engine behind the decoders that the controller uses.
struct Feed {
    engine: Engine,
}

impl Feed {
    fn new() -> Result<Self> {
        let mut settings = Config::default();
        settings.serving.rules.push(Rule {
            dns_names: vec!["{node}".parse().map_err(anyhow::Error::msg)?],
            ip_ranges: vec!["127.0.0.0/8".parse()?],
            nodes: r"worker-\d+\..*".parse().map_err(anyhow::Error::msg)?,
            ..Rule::default()
        });
        Ok(Self { engine: Engine::start(settings, Timestamp::now()) })
    }

    /// The first lists. Requests come first, so that their certificates must wait for their Nodes.
    fn fill(&mut self, nodes: u32, finished: &[Csr]) -> Result<()> {
        let sources = [Source::ALWAYS, &[machines()]].concat();
        sources.iter().for_each(|source| self.apply(Update::Listing(source.clone())));
        let repeated = (0..FINISHED_PER_NODE).flat_map(|_| finished);
        for (number, request) in repeated.enumerate() {
            let name = format!("csr-{number}").into();
            let resource_version = number.to_string().into();
            self.apply(arrival(Csr { name, resource_version, ..request.clone() }));
        }
        for member in (0..nodes).map(Member::new) {
            self.put(&Source::Nodes, &member.stored(member.bare_node(), NODE_AGE))?;
            self.put(&machines(), &member.stored(member.machine(), NODE_AGE))?;
            self.put(&Source::Records, &member.stored(member.record(&member.uid)?, NODE_AGE))?;
        }
        sources.into_iter().for_each(|source| self.apply(Update::Listed(source)));
        let facts = self.engine.facts();
        let recorded = facts.nodes().filter(|node| facts.record(node).is_some()).count();
        ensure!([recorded, facts.hosts().count()] == [nodes as usize; 2], "objects were dropped");
        Ok(())
    }

    fn put(&mut self, source: &Source, object: &Value) -> Result<()> {
        let json = serde_json::to_vec(object)?;
        let key = objects::key(&json, objects::spans_namespaces(source))?;
        let object = objects::decode(source, &json)?.context("it is out of scope")?;
        self.apply(Update::Put(source.clone(), key, object));
        Ok(())
    }

    fn apply(&mut self, update: Update) {
        self.engine.apply(update, Timestamp::now());
    }

    /// The median time from a request's arrival to its claimed approval, parsing included.
    fn time(&mut self, requests: &[Csr], is_meant: impl Fn(&Verdict) -> bool) -> Result<Duration> {
        let mut samples = Vec::new();
        for request in (0..PASSES).flat_map(|_| requests) {
            let (update, now) = (arrival(request.clone()), Timestamp::now());
            let start = Instant::now();
            self.engine.apply(update, now);
            let id = self.engine.decide_next(now).context("the request was not decided")?.id;
            self.engine.approve(id, now);
            self.engine.decide_all(now);
            samples.push(start.elapsed());
            let verdict = self.engine.pending.get(id).and_then(|it| it.verdict.as_ref());
            ensure!(
                verdict.is_some_and(|v| v.outcome == Outcome::Approve && is_meant(v)),
                "{} was not approved on the ground being measured: {verdict:?}",
                request.name
            );
            self.apply(Update::Remove(Source::Requests, request.name.clone()));
        }
        Ok(median(&samples))
    }
}

fn arrival(request: Csr) -> Update {
    Update::Put(Source::Requests, request.name.clone(), Object::Request(Box::new(request)))
}
