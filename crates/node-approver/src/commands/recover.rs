//! `recover`: a person settles what no rule can, whether a bootstrap request is the node's own.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use node_approver_core::diagnose::{Lockout, Need, Pending, Stage};
use node_approver_core::engine::Engine;
use node_approver_core::model::{Kind, Lookup};
use node_approver_core::name::{Name, NodeName};
use node_approver_core::reason::Reason;
use node_approver_core::text::{count, duration, list};
use node_approver_core::verdict::Outcome;
use node_approver_core::{Liveness, Operator};
use serde_json::{Value, json};

use super::Status;
use super::follow::{Follower, Stages};
use super::setup::Setup;
use crate::cli::{Format, Global, NodeWithNames, RecoverArgs};
use crate::render::progress::serving;
use crate::render::verdicts::show_reason;
use crate::render::{Page, STRONG, lockout};
use crate::terminal;

/// A kubelet renews its Lease every 10 s. One that has missed a beat may be falling silent.
const MISSED_BEAT: SignedDuration = SignedDuration::from_secs(12);
/// A node writes its own Lease, and could name any duration in it.
const LONGEST_LISTENING: SignedDuration = SignedDuration::from_secs(60);
/// Time for a handshake or a Machine to supply a witness before a person is asked for one.
const WITNESS_TIMEOUT: SignedDuration = SignedDuration::from_secs(4);

pub async fn run(global: &Global, arguments: RecoverArgs) -> Result<Status> {
    let (api, setup) = Setup::live(global).await?;
    if !arguments.dry_run {
        setup.require_whole_policy(&api).await?;
    }
    // Nothing is written until the person has answered.
    let only_nodes = Some(BTreeSet::new());
    let mut operator = Operator { only_nodes, admits_clients: true, ..Operator::default() };
    for NodeWithNames { node, names } in arguments.nodes {
        operator.names.entry(node).or_default().extend(names);
    }
    let named: BTreeSet<NodeName> = operator.names.keys().cloned().collect();
    let mut follower = Follower::start(api, setup, operator, &arguments.follow).await?;

    let surveyed = survey(&mut follower, &named).await?;
    let lockouts: Vec<&Lockout> = surveyed.iter().filter(|each| each.is_recoverable).collect();
    let excuse = match () {
        () if lockouts.is_empty() => Some("No node is locked out."),
        () if arguments.dry_run => Some("This is a dry run: nothing is approved."),
        () if lockouts.iter().all(|it| it.need == Need::ProvenCertificate) => None,
        () if arguments.yes || agree(&mut follower, &lockouts).await? => None,
        () => Some("Nothing is approved."),
    };
    if let Some(excuse) = excuse {
        follower.progress.event(excuse)?;
        if arguments.follow.output == Format::Json {
            let nodes = Value::from_iter(surveyed.iter().map(lockout::json));
            terminal::print_json(&json!({"nodes": nodes}))?;
        }
        let is_well = |each: &Lockout| !each.is_recoverable && !each.is_asked_for;
        return Ok(Status::well_if(surveyed.iter().all(is_well)));
    }
    let nodes: BTreeSet<NodeName> = lockouts.iter().map(|lockout| lockout.node.clone()).collect();
    follower.confirm(|operator| {
        let silent = lockouts.iter().filter(|lockout| lockout.need == Need::ClientCertificate);
        operator.locked_out = silent.map(|lockout| lockout.node.clone()).collect();
        operator.only_nodes = Some(nodes.clone());
    });
    let (stages, ending) = see_through(&mut follower, &nodes, arguments.yes).await?;
    follower.stop().await.conclude(&stages, nodes.len(), ending)?;
    Ok(Status::well_if(serving(&stages) == nodes.len()))
}

/// Shows the nodes in question, with what speaks for and against each.
async fn survey(follower: &mut Follower, named: &BTreeSet<NodeName>) -> Result<Vec<Lockout>> {
    if let Some(unknown) = named.iter().find(|node| follower.engine().facts().node(node).is_none())
    {
        bail!(
            "there is no Node {unknown}; to let a new node join, use `node-approver wait --approve`"
        );
    }
    let nodes = if named.is_empty() { nodes_asking(follower.engine()) } else { named.clone() };
    listen(follower, &nodes).await?;
    let (engine, now) = (follower.engine(), Timestamp::now());
    let pending = Pending::of(engine);
    let nodes = nodes.iter().filter_map(|node| engine.facts().node(node));
    let lockouts: Vec<Lockout> =
        nodes.map(|node| Lockout::of(node, engine, &pending, now)).collect();
    let mut page = Page::new(terminal::width());
    lockouts.iter().for_each(|each| lockout::show(&mut page, each));
    page.gap();
    follower.progress.show(page)?;
    Ok(lockouts)
}

/// The Nodes that ask with a bootstrap credential, or that ask for a serving certificate and are
/// not known to have one.
fn nodes_asking(engine: &Engine) -> BTreeSet<NodeName> {
    let (facts, pending, now) = (engine.facts(), Pending::of(engine), Timestamp::now());
    let nodes = pending.nodes().filter_map(|name| facts.node(name)).filter(|node| {
        let has_serving =
            facts.lifetime(node, Kind::Serving).is_some_and(|serving| now <= serving.not_after);
        let wants_serving = pending
            .latest(&node.name, Kind::Serving)
            .is_some_and(|(_, v)| v.outcome != Outcome::Refuse);
        pending.held(&node.name, Kind::Client).next().is_some()
            || pending.proven(&node.name).is_some()
            || (wants_serving && !has_serving)
    });
    nodes.map(|node| node.name.clone()).collect()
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

async fn agree(follower: &mut Follower, lockouts: &[&Lockout]) -> Result<bool> {
    let doubted = lockouts.iter().filter(|lockout| !lockout.doubts.is_empty()).count();
    let doubts = if doubted > 0 { format!(", {doubted} with doubts") } else { String::new() };
    let question = format!("Approve the requests of {}{doubts}?", count(lockouts.len(), "node"));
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
        for (node, reasons) in names_to_confirm(follower.engine(), &stages) {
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
fn names_to_confirm<'s>(engine: &Engine, stages: &'s Stages) -> Vec<(&'s NodeName, Vec<Reason>)> {
    let pending = Pending::of(engine);
    let held = stages.iter().filter(|(_, stage)| matches!(stage, Stage::Held(Kind::Serving, _)));
    held.filter_map(|(node, _)| Some((node, confirmable_reasons(&pending, node)?))).collect()
}

fn confirmable_reasons(pending: &Pending, node: &NodeName) -> Option<Vec<Reason>> {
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
    reasons.iter().for_each(|reason| show_reason(&mut page, reason, &reason.remedy()));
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
