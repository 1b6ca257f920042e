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

use super::inventories::Inventories;
use super::observed::Observed;

/// Without history, no verdict on a serving request depends on the time.
const ANY_TIME: Timestamp = Timestamp::UNIX_EPOCH;

/// A name that a node will ask for, and that needs a rule or a declared host.
pub(super) struct Unvouched {
    pub node: NodeName,
    pub name: Name,
    pub risks: Risks,
    pub has_live_host: bool,
}

/// What an operator should know before keeping a rule for a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Risks {
    /// The name is also on the API server's certificate.
    pub api_endpoint: bool,
    /// It is in a request, but the Node does not list it.
    pub unlisted: bool,
}

/// A name that the draft does not allow.
pub(super) struct LeftOut {
    pub node: NodeName,
    pub why: String,
}

/// Asks for each node's verdict under a rule that allows everything. A name that this rule vouches
/// for has no other witness. A name that even this rule cannot vouch for is left out.
pub(super) fn find(
    observed: &Observed,
    inventories: &Inventories,
) -> (Vec<Unvouched>, Vec<LeftOut>) {
    let engine = engine(observed, inventories);
    let mut nodes: Vec<&Node> = observed.nodes.iter().collect();
    nodes.sort_by_key(|node| &node.name);
    let (mut unvouched, mut left_out) = (Vec::new(), Vec::new());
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
            let risks = Risks { api_endpoint, unlisted: !addresses.contains(&name) };
            unvouched.push(Unvouched { node: node.clone(), name, risks, has_live_host });
        }
        for reason in verdict.reasons {
            let why = format!("{}. {}", reason.message(), reason.remedy());
            left_out.extend(reason.name().map(|_| LeftOut { node: node.clone(), why }));
        }
    }
    // If two nodes ask for a name that neither lists, a rule would give it to whichever asks first.
    let mut askers = HashMap::<Name, usize>::new();
    for it in unvouched.iter().filter(|it| it.risks.unlisted) {
        *askers.entry(it.name.clone()).or_default() += 1;
    }
    let disputed = unvouched
        .extract_if(.., |it| it.name != it.node.to_name() && askers.get(&it.name) > Some(&1));
    left_out.extend(disputed.map(|Unvouched { node, name, .. }| LeftOut {
        node,
        why: format!("{name} is asked for by another node too."),
    }));
    (unvouched, left_out)
}

fn engine(observed: &Observed, inventories: &Inventories) -> Engine {
    let machines: Vec<_> = inventories.keys().cloned().map(Arc::new).collect();
    let mut config = Config { machines: machines.clone(), ..Config::default() };
    config.serving.rules.extend(".*".parse().ok().map(|any: NodePattern| Rule {
        dns_pattern: Some(any.clone()),
        ip_ranges: vec![IpNet::V4(Default::default()), IpNet::V6(Default::default())],
        ips_from: IpsFrom::Range,
        api_endpoint: true,
        ..Rule::for_nodes(any)
    }));
    let mut engine = Engine::start(config, ANY_TIME);
    for source in
        Source::ALWAYS.iter().cloned().chain(machines.iter().cloned().map(Source::Inventory))
    {
        engine.apply(Update::Listing(source), ANY_TIME);
    }
    let mut put =
        |source, key: &str, object| engine.apply(Update::Put(source, key.into(), object), ANY_TIME);
    for node in &observed.nodes {
        put(Source::Nodes, node.name.as_str(), Object::Node(Box::new(node.clone())));
    }
    put(Source::ServiceCidrs, "", Object::ServiceRanges(observed.service_ranges.clone()));
    put(Source::ApiServer, "", Object::ApiServerNames(observed.api_server_names.clone()));
    put(Source::EgressIps, "", Object::Egress(observed.egress.clone()));
    for (inventory, hosts) in machines.iter().zip(inventories.values()) {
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
