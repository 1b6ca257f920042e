//! What a draft is made from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;
use node_approver_core::model::{EgressAssignment, Host, Node};
use node_approver_types::name::{Name, NodeName};

/// What the cluster shows.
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
