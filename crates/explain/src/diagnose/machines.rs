//! Findings about Machines that have failed, or lack their Node.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::SignedDuration;
use node_approver_core::model::{Host, HostApi, HostState};
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::duration;

use super::{ClusterView, Finding, FindingCode};

type ByProviderId<'a> = HashMap<&'a str, &'a NodeName>;

pub(super) fn findings(cluster: &ClusterView) -> Vec<Finding> {
    let facts = cluster.engine.facts();
    let provided =
        facts.nodes().filter_map(|it| Some((it.provider_id.as_deref()?, &it.name))).collect();
    // OpenShift mirrors a Machine in a second API, where the link may be missing. Report it once.
    let linked = facts.hosts().filter(|host| host.link.is_some());
    let mut seen: HashSet<&str> = linked.map(|host| &*host.name).collect();
    let mut unlinked: Vec<&Host> =
        facts.hosts().map(AsRef::as_ref).filter(|host| lacks_link(host)).collect();
    unlinked.sort_by_key(|host| (&host.name, host.api, &host.namespace));
    unlinked.retain(|host| seen.insert(&host.name));
    let unlinked = unlinked.into_iter().filter_map(|host| not_linked(cluster, host, &provided));
    let mut others: Vec<_> = facts.hosts().filter_map(|host| failure(cluster, host)).collect();
    others.sort();
    others.dedup_by(|a, b| a.node.is_some() && (a.code, &a.node) == (b.code, &b.node));
    unlinked.chain(others).collect()
}

fn failure(cluster: &ClusterView, host: &Host) -> Option<Finding> {
    if host.state == HostState::Failed {
        let message = format!("{host} has failed, so no node joins or is recovered as that host");
        let remedy = "Its status has the provider's error. Mend that, and replace the Machine.";
        let node =
            host.link.clone().or_else(|| host.node_names.iter().find_map(Name::to_node_name));
        // A replacement Machine may have taken over the node's name.
        let is_live = |host: Arc<Host>| host.state == HostState::Live;
        let node = node.filter(|it| !cluster.host_of(it).is_some_and(is_live));
        return Some(Finding { node, ..Finding::new(FindingCode::MachineFailed, message, remedy) });
    }
    let node = host
        .link
        .as_ref()
        .filter(|it| host.state == HostState::Live && cluster.is_node_missing(it))?;
    let message = format!("{host} is linked to it, but there is no such Node");
    let remedy = "A kubelet creates its Node only when it starts: restart it. If the machine is gone, \
                  delete the Machine.";
    Some(Finding::new(FindingCode::NodeMissing, message, remedy).about(node))
}

/// Whether the Machine is yet to be linked to its Node. The APIs that are not listed never link.
pub(super) fn lacks_link(host: &Host) -> bool {
    use HostApi::{ClusterApi, Gardener, Kubermatic, NodeClaim, OpenShift};
    host.link.is_none()
        && host.state == HostState::Live
        && matches!(host.api, OpenShift | ClusterApi | Kubermatic | Gardener | NodeClaim)
}

fn not_linked(cluster: &ClusterView, host: &Host, provided: &ByProviderId) -> Option<Finding> {
    let &ClusterView { engine, now, .. } = cluster;
    let mut names = host.node_names.iter().filter_map(Name::to_node_name);
    let exists = |name: &NodeName| engine.facts().node(name).is_some();
    let named =
        names.clone().chain(host.name.parse().ok()).find(exists).map(|it| (it, "bears its name"));
    let by_id =
        || Some(((*provided.get(host.provider_id.as_deref()?)?).clone(), "has its provider ID"));
    if let Some((node, sign)) = named.or_else(by_id) {
        let message = format!("{host} is not linked to Node {node}, which {sign}");
        let remedy = match cluster.replacement_machine(&node, cluster.observed.staleness) {
            Some(host) => replaced(&host, &node) + ".",
            None => "Links are made by provider ID: check that the Node has the Machine's spec.providerID, \
                     and that the Machine's controller runs.".to_owned(),
        };
        return Some(Finding::new(FindingCode::MachineNotLinked, message, remedy).about(&node));
    }
    let age = now.duration_since(host.created?);
    (age > engine.config().client.join_window).then(|| {
        let message =
            format!("{host} has no Node after {}, and its join window is over", duration(age));
        let remedy = "Look at the instance's console, and if no node runs there, delete the Machine. If it asks late, \
                      `node-approver explain` shows how to let it in.";
        let node = names.next();
Finding { node, ..Finding::new(FindingCode::MachineNotLinked, message, remedy) }
    })
}

impl ClusterView<'_> {
    /// A Machine that bears a silent Node's name, and was created after its last heartbeat.
    pub(super) fn replacement_machine(
        &self,
        node: &NodeName,
        staleness: SignedDuration,
    ) -> Option<Arc<Host>> {
        let last = self.long_silent_since(node, staleness)?;
        // Not `host_of`: the Node's own Machine may be there still.
        let mut namesakes = self.engine.facts().hosts_named(node);
        namesakes.find(|host| lacks_link(host) && host.created > Some(last)).cloned()
    }
}

pub(super) fn replaced(host: &Host, node: &NodeName) -> String {
    format!(
        "{host} is newer than the last heartbeat of Node {node}. If it replaces that machine, run \
         `kubectl delete node {node}`"
    )
}
