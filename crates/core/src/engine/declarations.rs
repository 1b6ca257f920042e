//! The statuses that DeclaredHosts should have.

use jiff::Timestamp;

use super::{Engine, PendingCsr};
use crate::model::Kind;
use crate::trust::declaration::{self, Declaration};

impl Engine {
    /// To be written before the request's approval: of two that race for a window, one write fails.
    pub fn shut_by(&self, pending: &PendingCsr, now: Timestamp) -> Vec<Declaration> {
        let is_client = pending.request.kind == Kind::Client;
        let joining = (pending.request.node.iter())
            .filter(|node| is_client && self.facts.node(node).is_none());
        let open = joining.flat_map(|node| declaration::open_to(&mut self.evidence(now), node));
        open.map(|declaration| declaration.clone().joined(now, pending.request.key)).collect()
    }

    /// Those whose status is out of date, as they should be.
    pub fn outdated_declarations(&self, now: Timestamp) -> Vec<Declaration> {
        let outdated = self.facts.hosts.declarations().filter_map(|(host, stored)| {
            let node = declaration::node_bearing(&mut self.evidence(now), host);
            Some(stored.clone().seeing(node)).filter(|current| current != stored)
        });
        outdated.collect()
    }
}
