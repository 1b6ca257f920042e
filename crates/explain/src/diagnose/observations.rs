//! What a command has found out about the cluster, besides the objects in the engine.

use std::collections::{BTreeSet, HashMap};

use jiff::SignedDuration;
use node_approver_types::name::NodeName;

use super::Probe;

/// Whether an approver is running, going by its Lease.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ApproverState {
    /// With the identity of the Lease's holder.
    Leading(String),
    /// With a sentence on what shows it.
    NotRunning(String),
    /// With the reason why it could not be checked.
    Unknown(String),
}

/// The default covers all nodes, and has observed nothing.
#[derive(Debug, Clone)]
pub struct Observations {
    /// The nodes that the user asked about. Empty means all.
    pub nodes: BTreeSet<NodeName>,
    /// How out of date the objects may be, as in a dump that took long to gather.
    pub staleness: SignedDuration,
    pub probes: HashMap<NodeName, Probe>,
    /// Stands in for the nodes that `probes` lacks.
    pub unprobed: Probe,
    pub approver: ApproverState,
    /// Why the approver has rejected its configuration.
    pub config_error: Option<String>,
    /// The ClusterRoleBindings under which Kubernetes approves any bootstrap request by itself.
    pub auto_approve_bindings: Result<Vec<String>, String>,
}

impl Default for Observations {
    fn default() -> Self {
        Self {
            nodes: BTreeSet::new(),
            staleness: SignedDuration::ZERO,
            probes: HashMap::new(),
            unprobed: Probe::skipped(""),
            approver: ApproverState::Unknown(String::new()),
            config_error: None,
            auto_approve_bindings: Err(String::new()),
        }
    }
}

impl Observations {
    pub fn covers(&self, node: &NodeName) -> bool {
        self.nodes.is_empty() || self.nodes.contains(node)
    }

    pub fn probe(&self, node: &NodeName) -> &Probe {
        self.probes.get(node).unwrap_or(&self.unprobed)
    }
}
