use std::sync::Arc;

use node_approver_types::name::NodeName;

use super::Query;
use crate::model::Host;
use crate::trust::hosts::{Candidates, HostGroup};

impl Query<'_> {
    /// Every object, live or not, that describes the node's machine. A link alone is not enough,
    /// since a node can get any host linked to it.
    pub fn descriptions_of(mut self, node: &NodeName) -> Vec<Arc<Host>> {
        let found = Candidates::of(&mut self.0, node);
        let certain = found.certain_host(&mut self.0);
        let bearers = found.live.iter().chain(&found.not_live).filter(|it| found.is_borne_by(it));
        bearers.chain(&certain).flat_map(HostGroup::hosts).cloned().collect()
    }
}
