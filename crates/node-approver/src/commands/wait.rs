//! `wait`: for installers and upgrade playbooks.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;
use node_approver_core::diagnose::Pending;
use node_approver_core::docket::Docket;
use node_approver_core::model::Host;
use node_approver_core::name::NodeName;
use node_approver_core::settings::Settings;

use super::Status;
use super::follow::Follower;
use super::setup::Setup;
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
    let (api, mut setup) = Setup::live(global).await?;
    let settings = &mut setup.settings;
    settings.policy.confirmations.only_nodes = match arguments.approve {
        true => Some(named.clone()).filter(|named| !named.is_empty()),
        false => Some(BTreeSet::new()),
    };
    if arguments.approve {
        arguments.nodes.iter().for_each(|named| declare(settings, named));
    }
    let mut follower = Follower::start(api, setup, &arguments.follow).await?;

    let mut newcomers = BTreeSet::new();
    let (stages, wanted) = loop {
        let nodes = if named.is_empty() {
            everyone(follower.docket(), &mut newcomers, arguments.all)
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
    follower.stop().await.conclude(&stages, wanted, "Timed out")?;
    Ok(Status::well_if(serving(&stages) >= wanted))
}

/// Adds the node as a host that may join for as long as this command runs.
fn declare(settings: &mut Settings, NodeWithNames { node, names }: &NodeWithNames) {
    settings.policy.client.enabled = true;
    let mut addresses = names.clone();
    for known in settings.hosts.extract_if(.., |host| *host.name == *node.as_str()) {
        addresses.extend_from_slice(&known.addresses);
    }
    settings.hosts.push(Arc::new(Host::declared(node, &addresses, Some(Timestamp::MAX))));
}

/// Every Node, and the `newcomers`: those seen to be admitted whose Node is yet to come. A node that
/// only asks is shown unless `is_each_awaited`, since a leaked instance would be awaited for ever.
fn everyone(
    docket: &Docket,
    newcomers: &mut BTreeSet<NodeName>,
    is_each_awaited: bool,
) -> BTreeSet<NodeName> {
    let pending = Pending::of(docket);
    newcomers.extend(pending.newcomers(Timestamp::now()).cloned());
    newcomers.retain(|node| docket.facts().node(node).is_none());
    let nodes = docket.facts().nodes().map(|node| &node.name);
    nodes
        .chain(newcomers.iter())
        .chain(pending.nodes().filter(|_| !is_each_awaited))
        .cloned()
        .collect()
}
