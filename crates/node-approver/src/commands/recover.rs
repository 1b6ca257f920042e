//! `recover`: a person settles what no rule can, whether a bootstrap request is the node's own.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use node_approver_core::engine::Engine;
use node_approver_core::model::{Kind, Lookup};
use node_approver_core::reason::Reason;
use node_approver_core::trust::{Liveness, Operator};
use node_approver_explain::diagnose::{CandidateState, RecoveryPlan, RequestIndex, Stage};
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::{count, duration, list};

use super::Status;
use super::evidence::Evidence;
use super::follow::{Follower, Stages};
use super::setup::Setup;
use crate::cli::{Format, Global, NodeWithNames, RecoverArgs, ReportArgs};
use crate::render::progress::{Progress, serving};
use crate::render::verdicts::show_reasons;
use crate::render::{Page, STRONG, lockout};
use crate::terminal;

/// A kubelet renews its Lease every 10 s. One that has missed a beat may be falling silent.
const MISSED_BEAT: SignedDuration = SignedDuration::from_secs(12);
/// A node writes its own Lease, and could name any duration in it.
const LONGEST_LISTENING: SignedDuration = SignedDuration::from_secs(60);
/// Time for a handshake or a Machine to supply a witness before a person is asked for one.
const WITNESS_TIMEOUT: SignedDuration = SignedDuration::from_secs(4);

const DRY_RUN: &str = "This is a dry run: nothing is approved.";

pub async fn run(global: &Global, arguments: RecoverArgs) -> Result<Status> {
    // Nothing is written until the person has answered.
    let only_nodes = Some(BTreeSet::new());
    let mut operator = Operator { only_nodes, admits_clients: true, ..Operator::default() };
    for NodeWithNames { node, names } in &arguments.nodes {
        operator.names.entry(node.clone()).or_default().extend(names.iter().cloned());
    }
    let named: BTreeSet<NodeName> = operator.names.keys().cloned().collect();
    let format = arguments.follow.output;
    if !arguments.from.is_empty() {
        let report = ReportArgs { from: arguments.from, at: arguments.at, output: format };
        return on_a_dump(global, &report, operator, &named).await;
    }
    let (api, setup) = Setup::live(global).await?;
    if !arguments.dry_run {
        setup.require_whole_policy(&api).await?;
    }
    let mut follower = Follower::start(api, setup, operator, &arguments.follow).await?;
    require_nodes(follower.engine(), &named)?;
    follower.listen_to_all().await;
    let asking = RecoveryPlan::nodes_asking(&follower.view());
    listen(&mut follower, if named.is_empty() { &asking } else { &named }).await?;
    let plan = RecoveryPlan::of(&follower.view(), &named);
    follower.progress.show(lockout::page(&plan))?;

    let is_proven = plan.recoverable().all(|it| it.state == CandidateState::Proven);
    let with_names = || plan.candidates.iter().filter(|it| !it.names_to_confirm.is_empty());
    let is_unasked = arguments.yes || (is_proven && with_names().count() <= 1);
    let excuse = match () {
        () if arguments.dry_run || plan.recoverable().next().is_none() => Some(DRY_RUN),
        () if is_unasked || agree(&mut follower, &plan).await? => None,
        () => Some("Nothing is approved."),
    };
    if let Some(excuse) = excuse {
        return leave(&plan, excuse, &mut follower.progress, format);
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
    let (stages, ending) = see_through(&mut follower, &nodes, arguments.yes).await?;
    follower.listen_to_all().await;
    let left = RecoveryPlan::of(&follower.view(), &named)
        .candidates
        .into_iter()
        .filter(|it| it.state == CandidateState::LockedOut && !nodes.contains(&it.node));
    let left = list(left.map(|lockout| lockout.node), 10);
    if !left.is_empty() {
        follower.progress.event(&format!("Still silent: {left}. Run this again once they ask."))?;
    }
    follower.finish(&stages, nodes.len(), ending).await?;
    Ok(Status::well_if(serving(&stages) == nodes.len() && left.is_empty()))
}

async fn on_a_dump(
    global: &Global,
    report: &ReportArgs,
    operator: Operator,
    named: &BTreeSet<NodeName>,
) -> Result<Status> {
    let mut evidence = Evidence::gather(global, report, |_| {}).await?;
    require_nodes(&evidence.engine, named)?;
    let now = evidence.now;
    evidence.engine.set_operator(Operator { is_present: true, ..operator });
    evidence.engine.decide_all(now);
    let plan = RecoveryPlan::of(&evidence.view(evidence.select([])?), named);
    for gap in &evidence.setup.gaps {
        terminal::note(&format!("warning: going without {}: {}", gap.check, gap.cause));
    }
    let mut progress = Progress::new(report.output);
    progress.show(lockout::page(&plan))?;
    let status = leave(&plan, DRY_RUN, &mut progress, report.output)?;
    Ok(Status::well_if(status == Status::AllWell && !evidence.is_damaged()))
}

fn require_nodes(engine: &Engine, named: &BTreeSet<NodeName>) -> Result<()> {
    match named.iter().find(|node| engine.facts().node(node).is_none()) {
        Some(unknown) => bail!(
            "there is no Node {unknown}; if it was deleted, restart its kubelet, and to let a new node join, use `node-approver wait --approve {unknown}`"
        ),
        None => Ok(()),
    }
}

/// Ends without an approval. `excuse` is for when there was something to approve.
fn leave(
    plan: &RecoveryPlan,
    excuse: &str,
    progress: &mut Progress,
    format: Format,
) -> Result<Status> {
    let obstacles = plan.candidates.iter().filter(|it| it.obstacle.is_some()).count();
    progress.event(&match (plan.recoverable().next(), obstacles) {
        (Some(_), _) => excuse.to_owned(),
        (None, 0) => "No node is locked out.".to_owned(),
        (None, nodes) => {
            format!("There is nothing to approve: {} must be mended first.", count(nodes, "node"))
        }
    })?;
    if format == Format::Json {
        terminal::print_json(&lockout::json(plan))?;
    }
    let is_asked_for = plan.candidates.iter().any(|it| it.is_recoverable || it.is_asked_for);
    Ok(Status::well_if(!is_asked_for && obstacles == 0))
}

/// Reads the nodes' Leases, and waits out those that are about to count as silent.
async fn listen(follower: &mut Follower, nodes: &BTreeSet<NodeName>) -> Result<()> {
    let lookups: Vec<Lookup> = nodes.iter().cloned().map(Lookup::Heartbeat).collect();
    follower.look_up(&lookups).await?;
    let (facts, now) = (follower.engine().facts(), Timestamp::now());
    let liveness = nodes
        .iter()
        .zip(&lookups)
        .filter_map(|(node, lookup)| Some(Liveness::of(facts.node(node)?, facts.answer(lookup))));
    let fading = liveness.filter(|liveness| {
        liveness.last_heartbeat.is_some_and(|last| now.duration_since(last) > MISSED_BEAT)
            && liveness.silent_from.duration_since(now) <= LONGEST_LISTENING
    });
    let Some(until) =
        fading.map(|liveness| liveness.silent_from).max().filter(|until| now < *until)
    else {
        return Ok(());
    };
    follower
        .progress
        .event(&format!("Listening for heartbeats for {}.", duration(until.duration_since(now))))?;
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
    match follower.ask(&question).await? {
        Some(answer) => Ok(answer),
        None => bail!("there is no answer on standard input; in a script, pass --yes"),
    }
}

/// Follows the nodes until each serves or has names that nobody confirms.
async fn see_through(
    follower: &mut Follower,
    nodes: &BTreeSet<NodeName>,
    is_unattended: bool,
) -> Result<(Stages, &'static str)> {
    let mut declined: BTreeMap<NodeName, Vec<Name>> = BTreeMap::new();
    loop {
        let stages = follower.stages(nodes.iter().cloned());
        follower.progress.update(&stages, nodes.len())?;
        let mut settled = serving(&stages);
        for (node, reasons) in names_to_confirm(follower, &stages) {
            let names: Vec<Name> = reasons.iter().filter_map(Reason::name).cloned().collect();
            if declined.get(node) == Some(&names) {
                settled += 1;
            } else if !confirm_names(follower, node, &reasons, is_unattended).await? {
                declined.insert(node.clone(), names);
            }
        }
        if settled == nodes.len() {
            return Ok((stages, "Stopped at names that are not confirmed"));
        }
        if follower.is_out_of_time() {
            return Ok((stages, "Timed out"));
        }
        follower.tick().await?;
    }
}

/// The nodes whose serving request a person's word would release, with the reasons that hold it.
fn names_to_confirm<'s>(
    follower: &Follower,
    stages: &'s Stages,
) -> Vec<(&'s NodeName, Vec<Reason>)> {
    let pending = follower.view().requests;
    let held = stages.iter().filter(|(_, stage)| matches!(stage, Stage::Held(Kind::Serving, _)));
    held.filter_map(|(node, _)| Some((node, confirmable_reasons(&pending, node)?))).collect()
}

fn confirmable_reasons(pending: &RequestIndex, node: &NodeName) -> Option<Vec<Reason>> {
    let (request, verdict) = pending.latest(node, Kind::Serving)?;
    let about_names: Vec<Reason> =
        verdict.reasons.iter().filter(|reason| reason.name().is_some()).cloned().collect();
    let can_confirm = |reason: &Reason| matches!(reason, Reason::Name { objection, .. } if objection.can_be_confirmed());
    let is_overdue = Timestamp::now().duration_since(request.received) >= WITNESS_TIMEOUT;
    (is_overdue && !about_names.is_empty() && about_names.iter().all(can_confirm))
        .then_some(about_names)
}

async fn confirm_names(
    follower: &mut Follower,
    node: &NodeName,
    reasons: &[Reason],
    is_unattended: bool,
) -> Result<bool> {
    let names: Vec<&Name> = reasons.iter().filter_map(Reason::name).collect();
    let mut page = Page::new(terminal::width());
    page.say(0, STRONG, &format!("{node} asks for names that have no witness"));
    let engine = follower.engine();
    if let Some(decision) = follower.view().requests.latest(node, Kind::Serving) {
        show_reasons(&mut page, decision, engine);
    }
    follower.progress.show(page)?;
    let question = format!("Do you know that {node} has {}?", list(&names, usize::MAX));
    if is_unattended || follower.ask(&question).await? != Some(true) {
        let argument = names.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        follower
            .progress
            .event(&format!("To confirm them, run `node-approver recover {node}={argument}`."))?;
        return Ok(false);
    }
    follower
        .confirm(|it| it.names.entry(node.clone()).or_default().extend(names.into_iter().cloned()));
    Ok(true)
}
