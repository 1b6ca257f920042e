//! Which of the hosts in view are this cluster's.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use node_approver_core::model::{Host, HostApi, Inventory, Node};
use node_approver_types::name::{Name, NodeName};

use super::observed::{Observed, ObservedHost};

/// Each entry of `machines`, with the hosts that it covers.
pub(super) type Inventories = BTreeMap<Inventory, Vec<Arc<Host>>>;

/// The narrowest inventories that hold the hosts of the present Nodes. A management cluster also
/// holds other clusters' Machines, and those must vouch for nothing here.
pub(super) fn of_this_cluster(observed: &Observed) -> Inventories {
    let nodes: HashMap<Name, &Node> =
        observed.nodes.iter().map(|n| (n.name.to_name(), n)).collect();
    let mut inventories = Inventories::new();
    for ObservedHost { host, cluster } in &observed.hosts {
        let namespace = host.namespace.as_deref().map(str::to_owned);
        let inventory =
            Inventory { namespace, cluster: cluster.clone(), ..Inventory::all_of(host.api) };
        inventories.entry(inventory).or_default().push(host.clone());
    }
    inventories.retain(|inventory, hosts| {
        // OpenShift's Machines and NodeClaims are always those of the cluster that holds them.
        let is_local = matches!(inventory.api, HostApi::OpenShift | HostApi::NodeClaim);
        let mut names = inventory.namespace.iter().chain(&inventory.cluster);
        names.all(|name| name.parse::<NodeName>().is_ok())
            && (is_local || hosts.iter().any(|host| runs_one_of(host, &nodes)))
    });
    inventories
}

/// Many clusters have a `worker-1`, so the provider ID or an address must agree, where there is one.
fn runs_one_of(host: &Host, nodes: &HashMap<Name, &Node>) -> bool {
    let mut names = host.link.iter().map(NodeName::to_name).chain(host.node_names.iter().cloned());
    names.any(|name| {
        nodes.get(&name).is_some_and(|node| match (&host.provider_id, &node.provider_id) {
            (Some(hosts), Some(nodes)) => hosts == nodes,
            _ if host.addresses.iter().all(|name| name.as_ip().is_none()) => true,
            _ => host.addresses.iter().any(|a| a.as_ip().is_some() && node.addresses.contains(a)),
        })
    })
}
