//! `wait`: for installers and upgrade playbooks.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use jiff::Timestamp;
use node_approver_core::{Engine, Host, Operator, Reason};
use node_approver_program::{ExitStatus, Global, terminal};
use node_approver_types::list;

use super::follow::{FollowArgs, Follower, NodeWithNames, Nodes, node_with_names};
use crate::render::progress::working;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("whom").args(["nodes", "all", "count"]).required(true))]
#[command(after_help = "\
Examples:
  node-approver wait --all --timeout 30m
  node-approver wait --count 6
  node-approver wait --approve worker-7=192.0.2.17   Also let it join, with this address")]
pub struct WaitArgs {
    /// The nodes to wait for. With --approve, each is a declared host with these addresses
    #[arg(value_name = "NODE[=ADDRESS,...]", value_parser = node_with_names)]
    nodes: Vec<NodeWithNames>,
    /// Wait for every Node, and every node that is being admitted
    #[arg(long)]
    all: bool,
    /// Wait until this many nodes serve
    #[arg(long, value_name = "N")]
    count: Option<NonZeroUsize>,
    /// Decide and approve for these nodes meanwhile
    #[arg(long)]
    approve: bool,
    #[command(flatten)]
    follow: FollowArgs,
}

pub async fn run(global: &Global, arguments: WaitArgs) -> Result<ExitStatus> {
    let WaitArgs { nodes, all, count, approve, follow } = arguments;
    if let Some((node, _)) = nodes.iter().find(|(_, names)| !names.is_empty() && !approve) {
        bail!("the addresses given for {node} mean something only with --approve");
    }
    let named = BTreeSet::from_iter(nodes.iter().map(|(node, _)| node.clone()));
    let mut operator = Operator { only_nodes: Some(BTreeSet::new()), ..Operator::default() };
    if approve {
        operator.only_nodes = Some(named.clone()).filter(|named| !named.is_empty());
        operator.admits_clients = !named.is_empty();
        for node in &named {
            // It may join for as long as this command runs.
            let names = nodes.iter().filter(|it| it.0 == *node).flat_map(|it| it.1.clone());
            let host = Host::declared(node, &Vec::from_iter(names), Some(Timestamp::MAX));
            operator.hosts.push(host.into());
        }
    }
    let mut follower = Follower::start(global, operator, approve, follow).await?;

    let mut newcomers = BTreeSet::new();
    let (chains, wanted) = loop {
        let everyone = named.is_empty().then(|| everyone(&follower, &mut newcomers, all));
        let nodes = everyone.as_ref().unwrap_or(&named);
        let wanted = count.map_or(nodes.len().max(1), usize::from);
        let chains = follower.survey(nodes, wanted)?;
        if working(&chains) >= wanted || follower.is_out_of_time() {
            break (chains, wanted);
        }
        follower.tick().await?;
    };
    if approve {
        warn_of_renewals(follower.engine(), &named);
    }
    follower.end(chains, wanted, "Timed out").await.map(ExitStatus::well_if)
}

/// Every Node, and the `newcomers`, which were admitted and have no Node yet. Nodes that only have a
/// request are left out if `all` are awaited, since a leaked instance would be awaited for ever.
fn everyone(follower: &Follower, newcomers: &mut Nodes, all: bool) -> Nodes {
    let cluster = follower.view();
    newcomers.extend(cluster.joining().cloned());
    newcomers.retain(|node| cluster.facts.node(node).is_none());
    let nodes = cluster.facts.nodes().map(|node| &node.name).chain(newcomers.iter());
    nodes.chain(cluster.asking().filter(|_| !all)).cloned().collect()
}

/// A host from the command line ends with the command. This names the nodes whose next serving
/// request the approver would then hold.
fn warn_of_renewals(engine: &Engine, nodes: &Nodes) {
    let mut approver = engine.clone();
    approver.set_operator(Operator::default());
    for node in nodes.iter().filter_map(|name| engine.facts().node(name)) {
        let (name, addresses) = (&node.name, &node.addresses);
        let reasons = approver.query(Timestamp::now()).serving_verdict(name, addresses).0.reasons;
        let unvouched = reasons.iter().filter(|it| !it.is_provisional()).filter_map(Reason::name);
        let unvouched = list(unvouched, usize::MAX);
        if !unvouched.is_empty() {
            let others = addresses.iter().filter(|address| **address != name.to_name());
            terminal::note(&format!(
                "warning: {name} will not be able to renew its serving certificate: once this command \
                 ends, nothing vouches for {unvouched}. Declare it with `node-approver hosts add \
                 {name}{}`, or give it a Machine or a rule.",
                String::from_iter(others.map(|address| format!(" {address}")))
            ));
        }
    }
}
