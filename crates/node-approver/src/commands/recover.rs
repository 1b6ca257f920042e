//! `recover`: a person settles what no rule can, whether a bootstrap request is the node's own.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use node_approver_core::{Engine, Kind, Liveness, Lookup, Operator};
use node_approver_explain::{
    CandidateState, Chain, ClusterView, Link, RecoveryPlan, State, confirmable,
};
use node_approver_program::{ExitStatus, Global, terminal};
use node_approver_types::{Name, NodeName, count, duration, list};
use serde_json::{Value, json};

use super::follow::{FollowArgs, Follower, NodeWithNames, Nodes, node_with_names};
use super::input::ReportArgs;
use super::snapshot::Extra;
use crate::render::diagnosis::show_reasons;
use crate::render::progress::{Progress, working};
use crate::render::{BAD, DOUBTFUL, Format, GOOD, Page, STRONG, json};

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
    #[arg(value_name = "NODE[=NAME,...]", value_parser = node_with_names)]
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
    let RecoverArgs { nodes, yes, dry_run, from, at, follow } = arguments;
    // Nothing is written until the person has answered.
    let only_nodes = Some(Nodes::new());
    let mut operator = Operator { only_nodes, admits_clients: true, ..Operator::default() };
    for (node, names) in nodes {
        operator.names.entry(node).or_default().extend(names);
    }
    let named: Nodes = operator.names.keys().cloned().collect();
    if !from.is_empty() {
        let (output, mut progress) = (follow.output, Progress::new(follow.output));
        let mut dump = ReportArgs { from, at, output }.snapshot(global, Extra::default()).await?;
        require_nodes(&dump.engine, &named)?;
        dump.engine.set_operator(Operator { is_present: true, ..operator });
        dump.engine.decide_all(dump.now);
        dump.setup.warn_of_gaps();
        let plan = RecoveryPlan::of(&dump.view(), &named);
        progress.show(plan_page(&plan))?;
        return Ok(dump.exit_status(approve_nothing(&plan, DRY_RUN, &mut progress)?));
    }
    let mut follower = Follower::start(global, operator, !dry_run, follow).await?;
    require_nodes(follower.engine(), &named)?;
    follower.observe().await;
    let asking = RecoveryPlan::nodes_asking(&follower.view());
    listen(&mut follower, if named.is_empty() { &asking } else { &named }).await?;
    let plan = RecoveryPlan::of(&follower.view(), &named);
    follower.progress.show(plan_page(&plan))?;

    let is_proven = plan.recoverable().all(|it| it.state == CandidateState::Proven);
    let with_names = || plan.candidates.iter().filter(|it| !it.names_to_confirm.is_empty());
    let is_unasked = yes || (is_proven && with_names().count() <= 1);
    let is_dry = dry_run || plan.recoverable().next().is_none();
    if is_dry || !(is_unasked || agree(&mut follower, &plan).await?) {
        let why = if is_dry { DRY_RUN } else { "Nothing is approved." };
        return approve_nothing(&plan, why, &mut follower.progress).map(ExitStatus::well_if);
    }
    let nodes: Nodes = plan.recoverable().map(|it| it.node.clone()).collect();
    follower.confirm(|operator| {
        let silent = plan.recoverable().filter(|it| it.state == CandidateState::LockedOut);
        operator.locked_out = silent.map(|lockout| lockout.node.clone()).collect();
        operator.only_nodes = Some(nodes.clone());
        for it in with_names().filter(|_| !is_unasked) {
            operator.names.entry(it.node.clone()).or_default().extend(it.names_to_confirm.clone());
        }
    });
    let (chains, is_in_time) = pursue(&mut follower, &nodes, yes).await?;
    let ending = if is_in_time { "Stopped at names that are not confirmed" } else { "Timed out" };
    follower.observe().await;
    let mut left = RecoveryPlan::of(&follower.view(), &named).candidates;
    left.retain(|it| it.state == CandidateState::LockedOut && !nodes.contains(&it.node));
    let left = list(left.iter().map(|it| &it.node), 10);
    if !left.is_empty() {
        follower.progress.event(&format!("Still silent: {left}. Run this again once they ask."))?;
    }
    Ok(ExitStatus::well_if(follower.end(chains, nodes.len(), ending).await? && left.is_empty()))
}

fn require_nodes(engine: &Engine, named: &Nodes) -> Result<()> {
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
        terminal::print_json(&plan_json(plan))?;
    }
    Ok(obstacles == 0 && !plan.candidates.iter().any(|it| it.is_recoverable || it.is_asked_for))
}

/// Reads the nodes' Leases. If some may be silent, waits until that would be certain, and reads again.
async fn listen(follower: &mut Follower, nodes: &Nodes) -> Result<()> {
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

/// Follows the nodes until each serves or has names that nobody confirms. False if time runs out.
async fn pursue(follower: &mut Follower, nodes: &Nodes, yes: bool) -> Result<(Vec<Chain>, bool)> {
    let mut declined: BTreeMap<NodeName, Vec<Name>> = BTreeMap::new();
    loop {
        let chains = follower.survey(nodes, nodes.len())?;
        let (mut settled, cluster) = (working(&chains), follower.view());
        for held in Vec::from_iter(chains.iter().filter_map(|it| held_names(it, &cluster))) {
            if declined.get(&held.0) == Some(&held.1) {
                settled += 1;
            } else if !confirm_names(follower, &held, yes).await? {
                declined.extend([held]);
            }
        }
        if settled == nodes.len() || follower.is_out_of_time() {
            return Ok((chains, settled == nodes.len()));
        }
        follower.tick().await?;
    }
}

/// The names that hold the node's serving request, if a person can confirm them all.
fn held_names(chain: &Chain, cluster: &ClusterView) -> Option<NodeWithNames> {
    matches!(chain.state(Link::ServingApproved), State::Broken(_)).then_some(())?;
    let (request, verdict) = cluster.latest(&chain.node, Kind::Serving)?;
    let is_overdue = cluster.now.duration_since(request.received) >= WITNESS_TIMEOUT;
    confirmable(verdict).filter(|_| is_overdue).map(|names| (chain.node.clone(), names))
}

async fn confirm_names(follower: &mut Follower, held: &NodeWithNames, yes: bool) -> Result<bool> {
    let ((node, names), mut page) = (held, Page::new());
    page.say(0, STRONG, &format!("{node} asks for names that have no witness"));
    let cluster = follower.view();
    cluster.latest(node, Kind::Serving).inspect(|it| show_reasons(&mut page, cluster.reasons(*it)));
    follower.progress.show(page)?;
    let listed = list(names, usize::MAX);
    if yes || follower.ask(&format!("Do you know that {node} has {listed}?")).await? != Some(true) {
        let command = format!("node-approver recover {node}={}", listed.replace(' ', ""));
        follower.progress.event(&format!("To confirm them, run `{command}`."))?;
        return Ok(false);
    }
    follower.confirm(|it| it.names.entry(node.clone()).or_default().extend(names.iter().cloned()));
    Ok(true)
}

fn plan_page(plan: &RecoveryPlan) -> Page {
    let mut page = Page::new();
    for lockout in &plan.candidates {
        page.heading(STRONG, &format!("{}: {}", lockout.node, lockout.message()));
        lockout.evidence.iter().for_each(|line| page.item(2, GOOD, "evidence  ", line));
        lockout.doubts.iter().for_each(|line| page.item(2, DOUBTFUL, "doubt     ", line));
        if !lockout.names_to_confirm.is_empty() {
            let names = list(&lockout.names_to_confirm, usize::MAX);
            page.item(2, DOUBTFUL, "confirm   ", &format!("only its Node vouches for {names}"));
        }
        if let Some(obstacle) = lockout.obstacle.as_ref() {
            page.item(2, BAD, "no        ", &format!("{} [{}]", obstacle.text(), obstacle.code));
            page.steps(12, &obstacle.remedy.0);
        }
    }
    page.gap();
    page
}

fn plan_json(plan: &RecoveryPlan) -> Value {
    let nodes = plan.candidates.iter().map(|lockout| {
        let obstacle = lockout.obstacle.as_ref();
        json!({
            "node": lockout.node,
            "recoverable": lockout.is_recoverable,
            "message": lockout.message(),
            "evidence": lockout.evidence,
            "doubts": lockout.doubts,
            "namesToConfirm": lockout.names_to_confirm,
            "code": json::text(obstacle.map(|it| it.code)),
            "obstacle": json::text(obstacle.map(|it| it.text())),
            "link": json::link(obstacle),
            "remedy": json::text(obstacle.map(|it| &it.remedy)),
        })
    });
    json!({"nodes": Value::from_iter(nodes)})
}
