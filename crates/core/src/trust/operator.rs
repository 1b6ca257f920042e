//! What a person has told `wait --approve` or `recover`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use node_approver_types::name::{Name, NodeName};

use crate::model::Host;
use crate::request::Request;

/// Evidence from the operator. It never comes from a file or the cluster, and the controller has none.
#[derive(Debug, Clone, Default)]
pub struct Operator {
    /// A person is running a command. A command recovers nothing automatically.
    pub is_present: bool,
    /// Their user name, which goes on each approval.
    pub person: Option<String>,
    /// Approve only for these nodes. `None`: for all.
    pub only_nodes: Option<BTreeSet<NodeName>>,
    /// Decide client requests, also where the configuration leaves them to others.
    pub admits_clients: bool,
    /// They count as declared hosts.
    pub hosts: Vec<Arc<Host>>,
    /// These may get one client certificate though their Node exists, unless it is heartbeating.
    pub locked_out: BTreeSet<NodeName>,
    /// The person is a weak witness for these.
    pub names: BTreeMap<NodeName, BTreeSet<Name>>,
}

impl Operator {
    pub fn covers(&self, request: &Request) -> bool {
        let is_named = |only: &BTreeSet<_>| request.node.as_ref().is_some_and(|n| only.contains(n));
        self.only_nodes.as_ref().is_none_or(is_named)
    }
}
