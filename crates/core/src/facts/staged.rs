//! A list under way.

use std::sync::Arc;

use crate::model::{Host, Node, Object, ObjectKey};

/// An [`Object`] is as large as a record. A list of them would need more than the index it fills.
#[derive(Debug, Clone)]
pub(super) enum Staged {
    Host(Arc<Host>),
    Node(Box<Node>),
    Other(Box<Object>),
}

pub(super) type List = Vec<(ObjectKey, Staged)>;

impl From<Object> for Staged {
    fn from(object: Object) -> Self {
        match object {
            Object::Host(host) => Self::Host(host),
            Object::Node(node) => Self::Node(node.into()),
            other => Self::Other(other.into()),
        }
    }
}

impl From<Staged> for Object {
    fn from(staged: Staged) -> Self {
        match staged {
            Staged::Host(host) => Self::Host(host),
            Staged::Node(node) => Self::Node(*node),
            Staged::Other(other) => *other,
        }
    }
}
