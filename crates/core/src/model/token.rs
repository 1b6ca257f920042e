use std::sync::Arc;

use node_approver_types::ArcStr;

use crate::model::Inventory;

/// The bootstrap token that Cluster API made for one Machine. Its secret is not kept.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BoundToken {
    pub inventory: Arc<Inventory>,
    pub namespace: Option<ArcStr>,
    pub machine: ArcStr,
    /// `system:bootstrap:` and the token's ID.
    pub requester: Box<str>,
}
