//! What the operator has said that a host proves itself with.

use std::sync::Arc;

use super::{HostKey, HostKeyError};
use crate::config::Inventory;

/// On a Machine: its public keys, one on a line.
pub const KEYS_ANNOTATION: &str = "node-approver/keys";
/// On a Machine: the user name of its own credential.
pub const REQUESTER_ANNOTATION: &str = "node-approver/requester";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Enrolment {
    /// Keys that cannot be read are still demanded, so nothing passes.
    pub keys: Result<Vec<HostKey>, HostKeyError>,
    pub requester: Option<Box<str>>,
}

impl Enrolment {
    /// `None` if nothing is enrolled.
    pub fn new(keys: Vec<HostKey>, requester: Option<Box<str>>) -> Option<Box<Self>> {
        (!keys.is_empty() || requester.is_some())
            .then(|| Box::new(Self { keys: Ok(keys), requester }))
    }

    /// From text that nothing has checked, such as annotations. Lines and commas separate keys.
    pub fn read(keys: Option<&str>, requester: Option<&str>) -> Option<Box<Self>> {
        let requester = requester.map(|name| name.trim().into());
        let Some(text) = keys else { return Self::new(Vec::new(), requester) };
        let parts =
            text.split(['\n', ',']).map(|part| part.trim_matches([' ', '[', ']', '"', '\'']));
        // What holds no key is a comment, or the host that `ssh-keyscan` prints.
        let keys = parts.map(str::parse).filter(|key| *key != Err(HostKeyError::Unknown));
        let keys = keys.collect::<Result<Vec<_>, _>>();
        let keys =
            keys.and_then(|it| if it.is_empty() { Err(HostKeyError::Unknown) } else { Ok(it) });
        Some(Box::new(Self { keys, requester }))
    }

    pub(crate) fn keys(&self) -> &[HostKey] {
        self.keys.as_deref().unwrap_or_default()
    }
}

/// The bootstrap token that Cluster API made for one Machine. Its secret is not kept.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BoundToken {
    pub inventory: Arc<Inventory>,
    pub namespace: Option<Arc<str>>,
    pub machine: Arc<str>,
    /// `system:bootstrap:` and the token's ID.
    pub requester: Box<str>,
}
