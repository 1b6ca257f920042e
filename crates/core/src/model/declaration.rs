//! A DeclaredHost admits one machine, once. Its status keeps which window has been used, so that
//! applying the same spec again, or an older one, opens nothing.

use jiff::Timestamp;
use node_approver_types::ArcStr;
use node_approver_types::key::KeyId;
use serde::{Deserialize, Serialize};

use super::node::Node;

/// The group of the tokens that `hosts` makes. Each serves its own host or none.
pub const HOST_TOKEN_GROUP: &str = "system:bootstrappers:node-approver:host";

/// What a DeclaredHost has that an entry of `hosts:` has not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declaration {
    pub name: ArcStr,
    /// A write of its status is conditional on this.
    pub resource_version: Box<str>,
    /// As in its spec, used or not.
    pub join_until: Option<Timestamp>,
    pub status: JoinStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JoinStatus {
    /// For people. Nothing is decided by it.
    pub state: JoinState,
    pub joined_at: Option<Timestamp>,
    /// The one key that was let in, unless someone else approved it.
    #[serde(rename = "keySHA256")]
    pub key: Option<KeyId>,
    /// A Node of the host's name with another UID counts as another join.
    #[serde(rename = "nodeUID")]
    pub node_uid: Option<ArcStr>,
    /// The latest `joinUntil` under which a machine has joined.
    pub used_until: Option<Timestamp>,
    /// From `hosts reopen`, which leaves the spec to whoever manages that.
    pub reopened_until: Option<Timestamp>,
    /// The spec's `joinUntil` at that time. Changing or removing it shuts the reopened window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reopened_with: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinState {
    #[default]
    Declared,
    Joined,
    Reopened,
}

impl Declaration {
    /// The end of the window that no machine has used yet.
    pub fn window(&self) -> Option<Timestamp> {
        let unused = self.join_until.filter(|until| Some(*until) > self.status.used_until);
        let is_withdrawn = self.status.reopened_with.is_some_and(|it| Some(it) != self.join_until);
        unused.max(self.status.reopened_until.filter(|_| !is_withdrawn))
    }

    pub fn joined(mut self, at: Timestamp, key: Option<KeyId>) -> Self {
        let status = &mut self.status;
        (status.joined_at, status.key, status.reopened_until) = (Some(at), key, None);
        status.used_until = status.used_until.max(self.join_until);
        self.with_state()
    }

    /// A Node that the status does not know yet shuts the window, whoever admitted that node.
    pub fn seeing(mut self, node: Option<&Node>) -> Self {
        if let Some(node) = node.filter(|node| self.status.node_uid.as_ref() != Some(&node.uid)) {
            if self.window().is_some() || self.status.joined_at.is_none() {
                self = self.joined(node.created, None);
            }
            self.status.node_uid = Some(node.uid.clone());
        }
        self.with_state()
    }

    pub fn reopened(mut self, until: Timestamp) -> Self {
        (self.status.reopened_until, self.status.key) = (Some(until), None);
        self.status.reopened_with = self.join_until;
        self.with_state()
    }

    fn with_state(mut self) -> Self {
        // So that putting `joinUntil` back does not open a withdrawn window again.
        if self.window() < self.status.reopened_until || self.status.reopened_until.is_none() {
            (self.status.reopened_until, self.status.reopened_with) = (None, None);
        }
        self.status.state = match (self.status.joined_at, self.window()) {
            (None, _) => JoinState::Declared,
            (Some(_), None) => JoinState::Joined,
            (Some(_), Some(_)) => JoinState::Reopened,
        };
        self
    }
}
