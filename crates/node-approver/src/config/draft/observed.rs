//! What a cluster shows, and which of its nodes' names no host vouches for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use jiff::Timestamp;
use node_approver_core::{
    Config, EgressAssignment, Engine, Host, HostApi, HostState, Inventory, Node, Object, Source,
    Update, Witness,
};
use node_approver_explain::{describe, remedy_for};
use node_approver_types::{Name, NodeName};
use serde_json::json;

/// Without history, no verdict on a serving request depends on the time.
const ANY_TIME: Timestamp = Timestamp::UNIX_EPOCH;

#[derive(Debug, Clone, Default)]
pub struct Observed {
    pub nodes: Vec<Node>,
    /// From every inventory API that is installed, whichever cluster they belong to.
    pub hosts: Vec<ObservedHost>,
    /// The names in the pending serving requests that each node has made for itself.
    pub requested: BTreeMap<NodeName, BTreeSet<Name>>,
    pub api_server_names: Vec<Name>,
    pub service_ranges: Vec<IpNet>,
    pub egress: Vec<EgressAssignment>,
    /// A provider runs the control plane.
    pub is_managed: bool,
    /// What could not be read, and why.
    pub unread: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct ObservedHost {
    pub host: Arc<Host>,
    /// A Cluster API Machine's `spec.clusterName`.
    pub cluster: Option<String>,
}

/// Each entry of `machines`, with the hosts that it covers.
pub(super) type Inventories = BTreeMap<Inventory, Vec<Arc<Host>>>;

/// The narrowest inventories that hold the hosts of the present Nodes. A management cluster also
/// holds other clusters' Machines, and those must vouch for nothing here.
pub(super) fn inventories(observed: &Observed) -> Inventories {
    let nodes = HashMap::from_iter(observed.nodes.iter().map(|it| (it.name.to_name(), it)));
    let mut inventories = Inventories::new();
    for ObservedHost { host, cluster } in observed.hosts.clone() {
        let namespace = host.namespace.as_deref().map(str::to_owned);
        let inventory = Inventory { namespace, cluster, ..Inventory::all_of(host.api) };
        inventories.entry(inventory).or_default().push(host);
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

/// A name that a node will ask for, and that needs a rule or a declared host.
pub(super) struct Unvouched {
    pub node: NodeName,
    pub name: Name,
    pub traits: Traits,
}

/// What a rule for a name must say, and what an operator should know before keeping it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Traits {
    /// The name is also on the API server's certificate.
    pub api_endpoint: bool,
    /// It is in a request, but the Node does not list it.
    pub unlisted: bool,
    pub has_live_host: bool,
}

/// Asks for each node's verdict under a rule that allows everything. A name that this rule vouches
/// for has no other witness. A name that even this rule cannot vouch for is left out, with the reason.
pub(super) fn unvouched(observed: &Observed, hosts: &Inventories) -> (Vec<Unvouched>, Vec<String>) {
    let engine = engine(observed, hosts);
    let (mut unvouched, mut left_out) = (Vec::new(), Vec::new());
    for Node { name: node, addresses, .. } in observed.nodes.iter().sorted_by_key(|it| &it.name) {
        let requested = observed.requested.get(node).into_iter().flatten();
        let names = Vec::from_iter(BTreeSet::from_iter(addresses.iter().chain(requested).cloned()));
        let verdict = engine.query(ANY_TIME).serving_verdict(node, &names).0;
        let host = engine.query(ANY_TIME).host_of(node);
        let has_live_host = host.is_some_and(|host| host.state == HostState::Live);
        for (name, by) in verdict.vouched {
            let api_endpoint = observed.api_server_names.contains(&name);
            let unlisted = !addresses.contains(&name);
            let traits = Traits { api_endpoint, unlisted, has_live_host };
            let it = Unvouched { node: node.clone(), name, traits };
            unvouched.extend(matches!(by, Witness::Rule(_)).then_some(it));
        }
        let reasons = verdict.reasons.iter().filter(|reason| reason.name().is_some());
        left_out.extend(reasons.map(|it| format!("{node}: {}. {}", describe(it), remedy_for(it))));
    }
    // If two nodes ask for a name that neither lists, a rule would give it to whichever asks first.
    let askers = unvouched.iter().filter(|it| it.traits.unlisted).counts_by(|it| it.name.clone());
    let is_disputed = |name: &Name| askers.get(name) > Some(&1);
    for it in unvouched.extract_if(.., |it| it.name != it.node.to_name() && is_disputed(&it.name)) {
        left_out.push(format!("{}: {} is asked for by another node too.", it.node, it.name));
    }
    (unvouched, left_out)
}

fn engine(observed: &Observed, inventories: &Inventories) -> Engine {
    let machines = inventories.keys().cloned().map(Arc::new).collect();
    let mut config = Config { machines, ..Config::default() };
    config.serving.rules.extend(serde_json::from_value(json!({
        "nodes": ".*", "dnsPattern": ".*", "ipRanges": ["0.0.0.0/0", "::/0"], "ipsFrom": "range",
        "apiEndpoint": true,
    })));
    let sources = Vec::from_iter(Source::ALWAYS.iter().cloned().chain(config.sources()));
    let mut engine = Engine::start(config, ANY_TIME);
    sources.iter().for_each(|it| engine.apply(Update::Listing(it.clone()), ANY_TIME));
    let mut put =
        |source, key: &str, object| engine.apply(Update::Put(source, key.into(), object), ANY_TIME);
    for node in &observed.nodes {
        put(Source::Nodes, node.name.as_str(), Object::Node(Box::new(node.clone())));
    }
    put(Source::ServiceCidrs, "", Object::ServiceRanges(observed.service_ranges.clone()));
    put(Source::ApiServer, "", Object::ApiServerNames(observed.api_server_names.clone()));
    put(Source::EgressIps, "", Object::Egress(observed.egress.clone()));
    for (inventory, hosts) in inventories {
        let source = Source::Inventory(inventory.clone().into());
        hosts.iter().for_each(|it| put(source.clone(), &it.to_string(), Object::Host(it.clone())));
    }
    sources.into_iter().for_each(|it| engine.apply(Update::Listed(it), ANY_TIME));
    engine
}
