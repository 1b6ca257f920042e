//! Requests that were denied, have failed or are redacted, which a diagnosis still reports.

use std::collections::BTreeMap;

use jiff::Timestamp;
use node_approver_core::model::{Csr, CsrCondition, CsrState, Kind};
use node_approver_core::request::{Request, kind_of};
use node_approver_types::ArcStr;
use node_approver_types::certificate::NODE_USER_PREFIX;
use node_approver_types::name::NodeName;
use node_approver_types::text::clipped;

/// Bounds memory, since client requests can name any number of nodes.
const MAX_NODES: usize = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rejected {
    Denied,
    Failed,
    /// It is pending, but whoever cleaned the dump has removed its content.
    Redacted,
}

/// The newest rejected request of one node and kind.
#[derive(Debug, Clone)]
pub struct Rejection {
    pub name: ArcStr,
    pub created: Timestamp,
    pub state: Rejected,
    /// For a redacted request, the message is the approver's reason annotation.
    pub condition: CsrCondition,
    pub is_from_its_node: bool,
    /// How many were rejected, the older ones included.
    pub count: usize,
}

#[derive(Debug, Clone, Default)]
pub struct Rejections(BTreeMap<(Option<NodeName>, Kind), Rejection>);

impl Rejections {
    pub(crate) fn get(&self, node: Option<&NodeName>, kind: Kind) -> Option<&Rejection> {
        self.0.get(&(node.cloned(), kind))
    }

    pub(super) fn remove(&mut self, request: &str) {
        self.0.retain(|_, rejection| &*rejection.name != request);
    }

    /// The nodes that have one, some more than once.
    pub fn nodes(&self) -> impl Iterator<Item = (Option<&NodeName>, Kind)> {
        self.0.keys().map(|(node, kind)| (node.as_ref(), *kind))
    }

    /// Takes a denied or failed request, or a pending one that has been redacted.
    pub(super) fn note(&mut self, csr: &Csr) {
        let (rejections, Some(kind)) = (&mut self.0, kind_of(csr)) else { return };
        let requester: Option<NodeName> =
            csr.username.strip_prefix(NODE_USER_PREFIX).and_then(|name| name.parse().ok());
        let is_from_its_node = requester.is_some();
        // Anyone can put a node's name in a serving request, and rightly be denied.
        let node = match kind {
            Kind::Client => requester.or_else(|| Request::read(csr, csr.created)?.node),
            Kind::Serving => requester,
        };
        let (state, condition) = match &csr.state {
            CsrState::Denied(it) if node.is_some() => (Rejected::Denied, clip(it)),
            CsrState::Failed(it) => (Rejected::Failed, clip(it)),
            CsrState::Pending => {
                let message = clipped(csr.published_reason.as_deref().unwrap_or_default());
                (Rejected::Redacted, CsrCondition { message, ..CsrCondition::default() })
            }
            _ => return,
        };
        let key = (node, kind);
        let mut newest = Rejection {
            name: csr.name.clone(),
            created: csr.created,
            state,
            condition,
            is_from_its_node,
            count: 1,
        };
        match rejections.remove(&key) {
            Some(known) if known.name == csr.name => newest.count = known.count,
            Some(known) => {
                let count = known.count + 1;
                newest =
                    Rejection { count, ..std::cmp::max_by_key(known, newest, |it| it.created) };
            }
            None if rejections.len() >= MAX_NODES => return,
            None => {}
        }
        rejections.insert(key, newest);
    }
}

fn clip(CsrCondition { manager, reason, message }: &CsrCondition) -> CsrCondition {
    CsrCondition { manager: clipped(manager), reason: clipped(reason), message: clipped(message) }
}

/// ` by kubectl (KubectlDeny: "...")`, as far as it is known.
pub fn describe_condition(condition: &CsrCondition) -> String {
    let CsrCondition { manager, reason, message } = clip(condition);
    let by = if manager.is_empty() { manager } else { format!(" by {manager}") };
    match (reason.as_str(), message.as_str()) {
        ("", "") => by,
        (reason, "") => format!("{by} ({reason})"),
        (reason, message) => format!("{by} ({reason}: \"{message}\")"),
    }
}
