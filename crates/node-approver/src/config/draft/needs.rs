//! Which names the nodes will ask for that no host vouches for.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use node_approver_core::config::{Config, IpsFrom, NodePattern, Rule};
use node_approver_core::engine::Engine;
use node_approver_core::model::{HostState, Node, Object, Source, Update};
use node_approver_core::verdict::Witness;
use node_approver_explain::Explain;
use node_approver_types::name::{Name, NodeName};

use super::Observed;
use super::scopes::Scopes;

/// Without history, no verdict on a serving request depends on the time.
const ANY_TIME: Timestamp = Timestamp::UNIX_EPOCH;

#[derive(Default)]
pub(super) struct Needs {
    pub unvouched: Vec<Need>,
    pub left_out: Vec<LeftOut>,
}

pub(super) struct Need {
    pub node: NodeName,
    pub name: Name,
    pub ground: Ground,
    pub has_live_host: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ground {
    /// The name is also on the API server's certificate.
    pub api_endpoint: bool,
    /// It is in a request, but the Node does not list it.
    pub unlisted: bool,
}

pub(super) struct LeftOut {
    pub node: NodeName,
    pub why: String,
}

/// Asks for each node's verdict under a rule that allows everything. What that rule vouches for
/// needs one, and what it cannot vouch for no rule could.
pub(super) fn find(observed: &Observed, scopes: &Scopes) -> Needs {
    let engine = engine(observed, scopes);
    let mut nodes: Vec<&Node> = observed.nodes.iter().collect();
    nodes.sort_by_key(|node| &node.name);
    let mut needs = Needs::default();
    for Node { name: node, addresses, .. } in nodes {
        let requested = observed.requested.get(node).into_iter().flatten();
        let names = Vec::from_iter(BTreeSet::from_iter(addresses.iter().chain(requested).cloned()));
        let verdict = engine.query(ANY_TIME).serving_verdict(node, &names).0;
        let host = engine.query(ANY_TIME).host_of(node);
        let has_live_host = host.is_some_and(|host| host.state == HostState::Live);
        for (name, _) in
            verdict.vouched.into_iter().filter(|(_, by)| matches!(by, Witness::Rule(_)))
        {
            let api_endpoint = observed.api_server_names.contains(&name);
            let ground = Ground { api_endpoint, unlisted: !addresses.contains(&name) };
            needs.unvouched.push(Need { node: node.clone(), name, ground, has_live_host });
        }
        for reason in verdict.reasons {
            let why = format!("{}. {}", reason.message(), reason.remedy());
            needs.left_out.extend(reason.name().map(|_| LeftOut { node: node.clone(), why }));
        }
    }
    // Of two nodes that ask for a name which neither lists, the first would get it.
    let mut askers = HashMap::<Name, usize>::new();
    for need in needs.unvouched.iter().filter(|need| need.ground.unlisted) {
        *askers.entry(need.name.clone()).or_default() += 1;
    }
    let disputed = needs.unvouched.extract_if(.., |need| {
        need.name != need.node.to_name() && askers.get(&need.name) > Some(&1)
    });
    needs.left_out.extend(disputed.map(|Need { node, name, .. }| LeftOut {
        node,
        why: format!("{name} is asked for by another node too."),
    }));
    needs
}

fn engine(observed: &Observed, scopes: &Scopes) -> Engine {
    let inventories: Vec<_> = scopes.keys().cloned().map(Arc::new).collect();
    let mut settings = Config { machines: inventories.clone(), ..Config::default() };
    settings.serving.rules.extend(".*".parse().ok().map(|any: NodePattern| Rule {
        dns_pattern: Some(any.clone().into_regex()),
        ip_ranges: vec![IpNet::V4(Default::default()), IpNet::V6(Default::default())],
        ips_from: IpsFrom::Range,
        api_endpoint: true,
        ..Rule::for_nodes(any)
    }));
    let mut engine = Engine::start(settings, ANY_TIME);
    for source in
        Source::ALWAYS.iter().cloned().chain(inventories.iter().cloned().map(Source::Inventory))
    {
        engine.apply(Update::Listing(source), ANY_TIME);
    }
    let mut put =
        |source, key: &str, object| engine.apply(Update::Put(source, key.into(), object), ANY_TIME);
    for node in &observed.nodes {
        put(Source::Nodes, node.name.as_str(), Object::Node(node.clone()));
    }
    put(Source::ServiceCidrs, "", Object::ServiceRanges(observed.service_ranges.clone()));
    put(Source::ApiServer, "", Object::ApiServerNames(observed.api_server_names.clone()));
    put(Source::EgressIps, "", Object::Egress(observed.egress.clone()));
    for (inventory, hosts) in inventories.iter().zip(scopes.values()) {
        for host in hosts {
            put(
                Source::Inventory(inventory.clone()),
                &host.to_string(),
                Object::Host(host.clone()),
            );
        }
    }
    for source in Vec::from_iter(engine.facts().sources().keys().cloned()) {
        engine.apply(Update::Listed(source), ANY_TIME);
    }
    engine
}
