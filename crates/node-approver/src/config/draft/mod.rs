//! Drafts a configuration under which a cluster's present nodes get their serving certificates.
//!
//! `scopes` picks the inventories, `needs` finds the names that those leave without a witness,
//! `rules` covers exactly these, and `text` writes the file.

mod needs;
mod rules;
mod scopes;
#[cfg(test)]
mod tests;
mod text;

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
    /// What could not be read, and why.
    pub unread: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct ObservedHost {
    pub host: Arc<Host>,
    /// A Cluster API Machine's `spec.clusterName`.
    pub cluster: Option<String>,
}

/// The text of a commented file.
pub fn draft(observed: &Observed) -> String {
    let scopes = scopes::of_this_cluster(observed);
    let needs = needs::find(observed, &scopes);
    text::write(observed, &scopes, &[], &rules::cover(&needs.unvouched), &needs.left_out)
}

/// As [`draft`], with a declared host for each node that has no host yet.
pub(crate) fn draft_hosts(observed: &Observed) -> String {
    let scopes = scopes::of_this_cluster(observed);
    let needs = needs::find(observed, &scopes);
    let (for_rules, for_hosts): (Vec<_>, Vec<_>) =
        needs.unvouched.into_iter().partition(|need| need.has_live_host);
    text::write(observed, &scopes, &for_hosts, &rules::cover(&for_rules), &needs.left_out)
}
