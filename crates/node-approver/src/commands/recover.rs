//! `recover`: a person settles what no rule can, whether a bootstrap request is the node's own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use node_approver_core::engine::Engine;
use node_approver_core::model::{Kind, Lookup};
use node_approver_core::trust::{Liveness, Operator};
use node_approver_explain::diagnose::{
    self, CandidateState, Chain, ClusterView, Link, RecoveryPlan, State,
};
use node_approver_program::arguments::Global;
use node_approver_program::exit::ExitStatus;
use node_approver_program::terminal;
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::{count, duration, list};

use super::follow::{FollowArgs, Follower, NodeWithNames};
use super::input::from_dump;
use super::setup::Setup;
use super::snapshot::Extra;
use crate::render::progress::{Progress, working};
use crate::render::verdicts::show_reasons;
use crate::render::{Format, Page, STRONG, lockout};

/// A kubelet renews its Lease every 10 s. One that has missed a beat may be falling silent.
const MISSED_BEAT: SignedDuration = SignedDuration::from_secs(12);
/// The longest wait for a Lease to run out. A node could write any duration in its own.
const LONGEST_LISTENING: SignedDuration = SignedDuration::from_secs(60);
/// Time for a handshake or a Machine to supply a witness before a person is asked for one.
const WITNESS_TIMEOUT: SignedDuration = SignedDuration::from_secs(4);

const DRY_RUN: &str = "This is a dry run: nothing is approved.";

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  node-approver recover --dry-run                    Show who is locked out, and the evidence
  node-approver recover                              Ask, approve, and wait until they serve
  node-approver recover --yes sno=sno,192.0.2.10     Also confirm these names for the node")]
pub struct RecoverArgs {
    /// The nodes to recover, each with the names that you vouch for [default: all locked out]
    #[arg(value_name = "NODE[=NAME,...]")]
    nodes: Vec<NodeWithNames>,
    /// Do not ask. This alone confirms no name that lacks a witness
    #[arg(short, long)]
    yes: bool,
    /// Show the nodes and the evidence, and approve nothing
    #[arg(long)]
    dry_run: bool,
    /// Read a dump instead of a cluster, which makes it a dry run
    #[arg(long, value_name = "PATH", conflicts_with = "yes")]
    from: Vec<PathBuf>,
    /// The time to judge a dump at [default: its newest event]
    #[arg(long, value_name = "TIME", requires = "from")]
    at: Option<Timestamp>,
    #[command(flatten)]
    follow: FollowArgs,
}

pub async fn run(global: &Global, arguments: RecoverArgs) -> Result<ExitStatus> {
    // Nothing is written until the person has answered.
    let only_nodes = Some(BTreeSet::new());
    let mut operator = Operator { only_nodes, admits_clients: true, ..Operator::default() };
    for NodeWithNames { node, names } in &arguments.nodes {
        operator.names.entry(node.clone()).or_default().extend(names.iter().cloned());
    }
    let named: BTreeSet<NodeName> = operator.names.keys().cloned().collect();
    let format = arguments.follow.output;
    if !arguments.from.is_empty() {
        let mut snapshot = from_dump(global, &arguments.from, arguments.at, Extra::default())?;
        require_nodes(&snapshot.engine, &named)?;
        snapshot.engine.set_operator(Operator { is_present: true, ..operator });
        snapshot.engine.decide_all(snapshot.now);
        snapshot.setup.warn_of_gaps();
        let (plan, mut progress) =
            (RecoveryPlan::of(&snapshot.view(), &named), Progress::new(format));
        progress.show(lockout::page(&plan))?;
        return Ok(snapshot.exit_status(approve_nothing(&plan, DRY_RUN, &mut progress)?));
    }
    let (api, setup) = Setup::live(global).await?;
    if !arguments.dry_run {
        setup.require_whole_policy(&api).await?;
    }
    let mut follower =
        Follower::start(api, setup, operator, !arguments.dry_run, &arguments.follow).await?;
    require_nodes(follower.engine(), &named)?;
    follower.observe().await;
    let asking = RecoveryPlan::nodes_asking(&follower.view());
    listen(&mut follower, if named.is_empty() { &asking } else { &named }).await?;
    let plan = RecoveryPlan::of(&follower.view(), &named);
    follower.progress.show(lockout::page(&plan))?;

    let is_proven = plan.recoverable().all(|it| it.state == CandidateState::Proven);
    let with_names = || plan.candidates.iter().filter(|it| !it.names_to_confirm.is_empty());
    let is_unasked = arguments.yes || (is_proven && with_names().count() <= 1);
    let why = match () {
        () if arguments.dry_run || plan.recoverable().next().is_none() => Some(DRY_RUN),
        () if is_unasked || agree(&mut follower, &plan).await? => None,
        () => Some("Nothing is approved."),
    };
    if let Some(why) = why {
        return approve_nothing(&plan, why, &mut follower.progress).map(ExitStatus::well_if);
    }
    let nodes: BTreeSet<NodeName> = plan.recoverable().map(|it| it.node.clone()).collect();
    follower.confirm(|operator| {
        let silent = plan.recoverable().filter(|it| it.state == CandidateState::LockedOut);
        operator.locked_out = silent.map(|lockout| lockout.node.clone()).collect();
        operator.only_nodes = Some(nodes.clone());
        for it in with_names().filter(|_| !is_unasked) {
            operator.names.entry(it.node.clone()).or_default().extend(it.names_to_confirm.clone());
        }
    });
    let (chains, ending) = see_through(&mut follower, &nodes, arguments.yes).await?;
    follower.observe().await;
    let mut left = RecoveryPlan::of(&follower.view(), &named).candidates;
    left.retain(|it| it.state == CandidateState::LockedOut && !nodes.contains(&it.node));
    let left = list(left.iter().map(|it| &it.node), 10);
    if !left.is_empty() {
        follower.progress.event(&format!("Still silent: {left}. Run this again once they ask."))?;
    }
    Ok(ExitStatus::well_if(follower.finish(chains, nodes.len(), ending).await? && left.is_empty()))
}

fn require_nodes(engine: &Engine, named: &BTreeSet<NodeName>) -> Result<()> {
    let Some(name) = named.iter().find(|it| engine.facts().node(it).is_none()) else {
        return Ok(());
    };
    bail!(
        "there is no Node {name}; if it was deleted, restart its kubelet, and to let a new node \
         join, use `node-approver wait --approve {name}`"
    )
}

/// Says `why`, if there was something to approve, and returns whether all is well.
fn approve_nothing(plan: &RecoveryPlan, why: &str, progress: &mut Progress) -> Result<bool> {
    let obstacles = plan.candidates.iter().filter(|it| it.obstacle.is_some()).count();
    let nodes = count(obstacles, "node");
    let mend = format!("There is nothing to approve: {nodes} must be mended first.");
    let otherwise = if obstacles == 0 { "No node is locked out." } else { &mend };
    progress.event(if plan.recoverable().next().is_some() { why } else { otherwise })?;
    if progress.format == Format::Json {
        terminal::print_json(&lockout::json(plan))?;
    }
    Ok(obstacles == 0 && !plan.candidates.iter().any(|it| it.is_recoverable || it.is_asked_for))
}

/// Reads the nodes' Leases. If some may be silent, waits until that would be certain, and reads again.
async fn listen(follower: &mut Follower, nodes: &BTreeSet<NodeName>) -> Result<()> {
    let lookups: Vec<Lookup> = nodes.iter().cloned().map(Lookup::Heartbeat).collect();
    follower.look_up(&lookups).await?;
    let (facts, now) = (follower.engine().facts(), Timestamp::now());
    let fading = nodes.iter().filter_map(|name| facts.node(name)).filter_map(|node| {
        let Liveness { last_heartbeat, certain_from, lease_known, .. } = Liveness::of(node, facts);
        let has_missed = last_heartbeat.is_none_or(|last| now.duration_since(last) > MISSED_BEAT);
        let is_soon = certain_from.duration_since(now) <= LONGEST_LISTENING;
        ((has_missed || node.is_unreachable) && lease_known && is_soon).then_some(certain_from)
    });
    let Some(until) = fading.max().filter(|until| now < *until) else { return Ok(()) };
    let left = duration(until.duration_since(now));
    follower.progress.event(&format!("Listening for heartbeats for {left}."))?;
    while Timestamp::now() < until {
        follower.tick().await?;
    }
    follower.look_up(&lookups).await
}

async fn agree(follower: &mut Follower, plan: &RecoveryPlan) -> Result<bool> {
    let doubted = plan.recoverable().filter(|lockout| !lockout.doubts.is_empty()).count();
    let doubts = if doubted > 0 { format!(", {doubted} with doubts") } else { String::new() };
    let names = match plan.candidates.iter().map(|it| it.names_to_confirm.len()).sum() {
        0 => String::new(),
        names => format!(", and confirm the {} that their Nodes list", count(names, "name")),
    };
    let nodes = count(plan.recoverable().count(), "node");
    let question = format!("Approve the requests of {nodes}{doubts}{names}?");
    let answer = follower.ask(&question).await?;
    answer.context("there is no answer on standard input; in a script, pass --yes")
}

/// Follows the nodes until each serves or has names that nobody confirms.
async fn see_through(
    follower: &mut Follower,
    nodes: &BTreeSet<NodeName>,
    is_unattended: bool,
) -> Result<(Vec<Chain>, &'static str)> {
    let mut declined: BTreeMap<NodeName, Vec<Name>> = BTreeMap::new();
    loop {
        let chains = follower.chains(nodes);
        follower.progress.update(&chains, nodes.len())?;
        let (mut settled, cluster) = (working(&chains), follower.view());
        let held = chains.iter().filter_map(|it| Some((&it.node, confirmable(it, &cluster)?)));
        for (node, names) in Vec::from_iter(held) {
            if declined.get(node) == Some(&names) {
                settled += 1;
            } else if !confirm_names(follower, node, &names, is_unattended).await? {
                declined.insert(node.clone(), names);
            }
        }
        if settled == nodes.len() {
            return Ok((chains, "Stopped at names that are not confirmed"));
        } else if follower.is_out_of_time() {
            return Ok((chains, "Timed out"));
        }
        follower.tick().await?;
    }
}

/// The names that hold the node's serving request, if a person can confirm them all.
fn confirmable(chain: &Chain, cluster: &ClusterView) -> Option<Vec<Name>> {
    matches!(chain.state(Link::ServingApproved), State::Broken(_)).then_some(())?;
    let (request, verdict) = cluster.latest(&chain.node, Kind::Serving)?;
    let is_overdue = cluster.now.duration_since(request.received) >= WITNESS_TIMEOUT;
    diagnose::confirmable(verdict).filter(|_| is_overdue)
}

async fn confirm_names(
    follower: &mut Follower,
    node: &NodeName,
    names: &[Name],
    is_unattended: bool,
) -> Result<bool> {
    let mut page = Page::new(terminal::width());
    page.say(0, STRONG, &format!("{node} asks for names that have no witness"));
    let cluster = follower.view();
    cluster.latest(node, Kind::Serving).inspect(|it| show_reasons(&mut page, cluster.reasons(*it)));
    follower.progress.show(page)?;
    let question = format!("Do you know that {node} has {}?", list(names, usize::MAX));
    if is_unattended || follower.ask(&question).await? != Some(true) {
        let argument = format!("{node}={}", list(names, usize::MAX).replace(' ', ""));
        follower
            .progress
            .event(&format!("To confirm them, run `node-approver recover {argument}`."))?;
        return Ok(false);
    }
    follower.confirm(|it| it.names.entry(node.clone()).or_default().extend(names.iter().cloned()));
    Ok(true)
}
