//! A host that was named on the command line ends with the command, and its node's names with it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use node_approver_core::engine::Engine;
use node_approver_core::reason::Reason;
use node_approver_core::trust::Operator;
use node_approver_types::name::NodeName;
use node_approver_types::text::list;

use crate::terminal;

/// Tells of each of the nodes whose next serving request the approver would hold.
pub fn warn(engine: &Engine, nodes: &BTreeSet<NodeName>) {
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
