//! Requests that can no longer be judged, which a diagnosis still has to account for.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use node_approver_types::certificate::NODE_USER_PREFIX;
use node_approver_types::name::NodeName;
use node_approver_types::text::clipped;

use super::Engine;
use crate::model::{Csr, CsrCondition, CsrState, Kind};
use crate::request::{Request, kind_of};

/// Client requests can name any number of nodes.
const MAX_NODES: usize = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Denied,
    Failed,
    /// It is pending, but whoever cleaned the dump has removed its content.
    Redacted,
}

/// The newest such request of one node and kind.
#[derive(Debug, Clone)]
pub struct Rejection {
    pub name: Arc<str>,
    pub created: Timestamp,
    pub fate: Fate,
    /// For a redacted request, the message is the approver's reason annotation.
    pub ruling: CsrCondition,
    pub is_from_its_node: bool,
    /// With the older ones.
    pub count: usize,
}

pub(super) type Rejections = BTreeMap<(Option<NodeName>, Kind), Rejection>;

impl Engine {
    /// For commands. The controller has no use for them.
    pub fn keep_rejections(&mut self) {
        self.rejections.get_or_insert_default();
        self.issues.get_or_insert_default();
    }

    pub fn rejection(&self, node: Option<&NodeName>, kind: Kind) -> Option<&Rejection> {
        self.rejections.as_ref()?.get(&(node.cloned(), kind))
    }

    /// The nodes that have one, some more than once.
    pub fn rejected(&self) -> impl Iterator<Item = (Option<&NodeName>, Kind)> {
        self.rejections.iter().flat_map(BTreeMap::keys).map(|(node, kind)| (node.as_ref(), *kind))
    }

    /// Takes a denied or failed request, or a pending one that has been redacted.
    pub fn note_rejection(&mut self, csr: &Csr) {
        let (Some(rejections), Some(kind)) = (&mut self.rejections, kind_of(csr)) else { return };
        let asker: Option<NodeName> =
            csr.username.strip_prefix(NODE_USER_PREFIX).and_then(|name| name.parse().ok());
        let is_from_its_node = asker.is_some();
        // Anyone can put a node's name in a serving request, and rightly be denied.
        let node = match kind {
            Kind::Client => asker.or_else(|| Request::read(csr, csr.created)?.node),
            Kind::Serving => asker,
        };
        let (fate, ruling) = match &csr.state {
            CsrState::Denied(it) if node.is_some() => (Fate::Denied, it.clone()),
            CsrState::Failed(it) => (Fate::Failed, it.clone()),
            CsrState::Pending => {
                let message = clipped(csr.published_reason.as_deref().unwrap_or_default());
                (Fate::Redacted, CsrCondition { message, ..CsrCondition::default() })
            }
            _ => return,
        };
        let key = (node, kind);
        let mut newest = Rejection {
            name: csr.name.clone(),
            created: csr.created,
            fate,
            ruling,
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
