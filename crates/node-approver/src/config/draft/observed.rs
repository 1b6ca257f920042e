//! Which hosts are a cluster's own, and which of its nodes' names no host vouches for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use node_approver_core::{
    Engine, Facts, Host, HostApi, HostState, Inventory, Kind, Node, Object, Source, Update, Witness,
};
use node_approver_explain::{ClusterView, describe, remedy_for};
use node_approver_types::{Name, NodeName};
use serde_json::json;

/// Each entry of `machines`, with the hosts that it covers.
pub type Inventories = BTreeMap<Inventory, Vec<Arc<Host>>>;

/// The narrowest inventories that hold the hosts of the present Nodes. A management cluster also
/// holds other clusters' Machines, and those must vouch for nothing here.
pub fn inventories(&ClusterView { facts, observed, .. }: &ClusterView) -> Inventories {
    let mut inventories = Inventories::new();
    for host in facts.hosts().filter(|host| !host.is_undecodable()) {
        let namespace = host.namespace.as_deref().map(str::to_owned);
        let cluster = observed.messages.objects.get(&host.to_string()).map(|it| it.cluster.clone());
        let cluster = (host.api == HostApi::ClusterApi).then(|| cluster.unwrap_or_default());
        let inventory = Inventory { namespace, cluster, ..Inventory::all_of(host.api) };
        inventories.entry(inventory).or_default().push(host.clone());
    }
    inventories.retain(|inventory, hosts| {
        // OpenShift's Machines and NodeClaims are always those of the cluster that holds them.
        let is_local = matches!(inventory.api, HostApi::OpenShift | HostApi::NodeClaim);
        let mut names = inventory.namespace.iter().chain(&inventory.cluster);
        names.all(|name| name.parse::<NodeName>().is_ok())
            && (is_local || hosts.iter().any(|host| runs_one_of(host, facts)))
    });
    inventories
}

/// Many clusters have a `worker-1`, so the provider ID or an address must agree, where there is one.
fn runs_one_of(host: &Host, facts: &Facts) -> bool {
    let names = host.node_names.iter().filter_map(|name| name.to_string().parse().ok());
    host.link.iter().cloned().chain(names).any(|name| {
        facts.node(&name).is_some_and(|node| match (&host.provider_id, &node.provider_id) {
            (Some(hosts), Some(nodes)) => hosts == nodes,
            _ if host.addresses.iter().all(|name| name.as_ip().is_none()) => true,
            _ => host.addresses.iter().any(|a| a.as_ip().is_some() && node.addresses.contains(a)),
        })
    })
}

/// A name that a node will ask for, and that needs a rule or a declared host.
pub struct Unvouched {
    pub node: NodeName,
    pub name: Name,
    pub traits: Traits,
}

/// What a rule for a name must say, and what an operator should know before keeping it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Traits {
    /// The name is also on the API server's certificate.
    pub api_endpoint: bool,
    /// It is in a request, but the Node does not list it.
    pub unlisted: bool,
    pub has_live_host: bool,
}

/// Asks for each node's verdict under a rule that allows everything. A name that this rule vouches
/// for has no other witness. A name that even this rule cannot vouch for is left out, with the reason.
pub fn unvouched(cluster: &ClusterView, hosts: &Inventories) -> (Vec<Unvouched>, Vec<String>) {
    let engine = allowing_all(cluster, hosts);
    let (mut unvouched, mut left_out) = (Vec::new(), Vec::new());
    for Node { name: node, addresses, .. } in cluster.facts.nodes().sorted_by_key(|it| &it.name) {
        // Only pending requests count: a decided one may have names that its node has since given up.
        let own = cluster.requests.get(&(Some(node), Kind::Serving)).into_iter().flatten();
        let own = own.filter(|(request, _)| request.is_from_its_node());
        let requested = own.filter_map(|(request, _)| request.names.as_deref().ok()).flatten();
        let names = Vec::from_iter(BTreeSet::from_iter(addresses.iter().chain(requested).cloned()));
        let verdict = engine.query(cluster.now).serving_verdict(node, &names).0;
        let host = engine.query(cluster.now).host_of(node);
        let has_live_host = host.is_some_and(|host| host.state == HostState::Live);
        for (name, by) in verdict.vouched {
            let api_endpoint = cluster.facts.api_server_names().contains(&name);
            let unlisted = !addresses.contains(&name);
            let traits = Traits { api_endpoint, unlisted, has_live_host };
            let it = Unvouched { node: node.clone(), name, traits };
            unvouched.extend(matches!(by, Witness::Rule(_)).then_some(it));
        }
        let reasons = verdict.reasons.iter().filter(|reason| reason.name().is_some());
        left_out.extend(reasons.map(|it| format!("{node}: {}. {}", describe(it), remedy_for(it))));
    }
    // Neither who asks first, nor an earlier approval, nor a Node's name may settle whose a name is.
    let askers = unvouched.iter().counts_by(|it| it.name.clone());
    unvouched.retain(|Unvouched { node, name, traits: Traits { unlisted, .. } }| {
        let lister = |it: &Name| cluster.facts.nodes_listing(it).iter().find(|by| *by != node);
        let listed = |it: &Name| Some(format!("Node {} lists {it}", lister(it)?));
        let raced = (*unlisted && askers.get(name) > Some(&1)).then(|| "others ask too".into());
        // A declared host would vouch for the node's own name, so a dispute over that ends all.
        let why = listed(&node.to_name()).or(listed(name)).or(raced);
        left_out.extend(why.iter().map(|why| format!("{node}: {name} is in dispute: {why}.")));
        why.is_none()
    });
    (unvouched, left_out)
}

/// The cluster with only these inventories, and a rule that allows everything.
fn allowing_all(cluster: &ClusterView, inventories: &Inventories) -> Engine {
    let (mut engine, mut config) = (cluster.engine.clone(), cluster.engine.config().clone());
    config.machines = inventories.keys().cloned().map(Arc::new).collect();
    config.serving.rules.extend(serde_json::from_value(json!({
        "nodes": ".*", "dnsPattern": ".*", "ipRanges": ["0.0.0.0/0", "::/0"], "ipsFrom": "range",
        "apiEndpoint": true,
    })));
    engine.reconfigure(config);
    for (inventory, hosts) in inventories {
        let source = Source::Inventory(inventory.clone().into());
        // One that is no narrower than its API has kept its hosts.
        for host in hosts.iter().filter(|_| !cluster.facts.is_listed(&source)) {
            let (key, host) = (host.to_string().into(), Object::Host(host.clone()));
            engine.apply(Update::Put(source.clone(), key, host), cluster.now);
        }
        engine.apply(Update::Listed(source), cluster.now);
    }
    engine
}
