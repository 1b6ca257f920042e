//! Ties DeclaredHosts to the joins and the Nodes that use up their windows.

use node_approver_types::name::NodeName;

use super::evidence::Evidence;
use super::hosts::{Candidates, HostGroup};
use crate::model::{Declaration, Host, Node};

/// The DeclaredHosts whose window a join under this name would use.
pub(crate) fn open_to<'a>(evidence: &mut Evidence<'a>, node: &NodeName) -> Vec<&'a Declaration> {
    let candidates = Candidates::of(evidence, node);
    let bearers = candidates.live.iter().filter(|group| candidates.is_borne_by(group));
    let declared =
        bearers.flat_map(HostGroup::entries).filter_map(|it| it.host.declaration.as_deref());
    declared.filter(|declaration| declaration.window().is_some()).collect()
}

pub(crate) fn node_bearing<'a>(evidence: &mut Evidence<'a>, host: &Host) -> Option<&'a Node> {
    let config = evidence.config;
    host.node_names
        .iter()
        .flat_map(|name| config.spellings(name))
        .find_map(|name| evidence.node_called(&name))
}
