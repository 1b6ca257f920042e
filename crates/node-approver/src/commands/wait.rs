//! `wait`: for installers and upgrade playbooks.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;
use node_approver_core::model::Host;
use node_approver_core::trust::Operator;
use node_approver_types::name::NodeName;

use super::follow::Follower;
use super::setup::Setup;
use super::{Status, renewal_warning};
use crate::cli::{Global, NodeWithNames, WaitArgs};
use crate::render::progress::serving;

pub async fn run(global: &Global, arguments: WaitArgs) -> Result<Status> {
    if let Some(named) =
        arguments.nodes.iter().find(|named| !named.names.is_empty() && !arguments.approve)
    {
        bail!("the addresses given for {} mean something only with --approve", named.node);
    }
    let named: BTreeSet<NodeName> =
        arguments.nodes.iter().map(|named| named.node.clone()).collect();
    let (api, setup) = Setup::live(global).await?;
    let mut operator = Operator { only_nodes: Some(BTreeSet::new()), ..Operator::default() };
    if arguments.approve {
        setup.require_whole_policy(&api).await?;
        operator.only_nodes = Some(named.clone()).filter(|named| !named.is_empty());
        operator.admits_clients = !named.is_empty();
        operator.hosts = named.iter().map(|node| declare(node, &arguments.nodes)).collect();
    }
    let mut follower = Follower::start(api, setup, operator, &arguments.follow).await?;

    let mut newcomers = BTreeSet::new();
    let (stages, wanted) = loop {
        let nodes = if named.is_empty() {
            everyone(&follower, &mut newcomers, arguments.all)
        } else {
            named.clone()
        };
        let stages = follower.stages(nodes);
        let wanted = arguments.count.map_or(stages.len().max(1), usize::from);
        follower.progress.update(&stages, wanted)?;
        if serving(&stages) >= wanted || follower.is_out_of_time() {
            break (stages, wanted);
        }
        follower.tick().await?;
    };
    if arguments.approve {
        renewal_warning::warn(follower.engine(), &named);
    }
    follower.finish(&stages, wanted, "Timed out").await?;
    Ok(Status::well_if(serving(&stages) >= wanted))
}

/// The node as a host that may join for as long as this command runs.
fn declare(node: &NodeName, arguments: &[NodeWithNames]) -> Arc<Host> {
    let given = arguments.iter().filter(|named| named.node == *node);
    let names: Vec<_> = given.flat_map(|named| named.names.iter().cloned()).collect();
    Arc::new(Host::declared(node, &names, Some(Timestamp::MAX)))
}

/// Every Node, and the `newcomers`: those seen to be admitted whose Node is yet to come. A node that
/// only asks is shown unless `is_each_awaited`, since a leaked instance would be awaited for ever.
fn everyone(
    follower: &Follower,
    newcomers: &mut BTreeSet<NodeName>,
    is_each_awaited: bool,
) -> BTreeSet<NodeName> {
    let (engine, pending) = (follower.engine(), follower.view().requests);
    newcomers.extend(pending.joining_nodes(Timestamp::now()).cloned());
    newcomers.retain(|node| engine.facts().node(node).is_none());
    let nodes = engine.facts().nodes().map(|node| &node.name);
    nodes
        .chain(newcomers.iter())
        .chain(pending.nodes().filter(|_| !is_each_awaited))
        .cloned()
        .collect()
}
