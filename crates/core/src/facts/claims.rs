use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::index::{Topic, Touched};
use crate::name::{Name, NodeName};

/// Long enough for the write, the signer and the watch; then the record takes over.
const CLAIM_LIFETIME: SignedDuration = SignedDuration::from_mins(5);

/// A name that an approval has just given to a node.
#[derive(Debug)]
pub(crate) struct Claim {
    pub node: NodeName,
    pub until: Timestamp,
    /// Whether the Node listed the name then. If so, the claim ends when it stops.
    pub was_listed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Claims(HashMap<Name, Claim>);

impl Claims {
    pub fn on(&self, name: &Name, now: Timestamp) -> Option<&Claim> {
        self.0.get(name).filter(|claim| now < claim.until)
    }

    pub fn make(
        &mut self,
        name: &Name,
        node: &NodeName,
        was_listed: bool,
        now: Timestamp,
        touched: &mut Touched,
    ) {
        let until = now.checked_add(CLAIM_LIFETIME).unwrap_or(Timestamp::MAX);
        let earlier = self.0.insert(name.clone(), Claim { node: node.clone(), until, was_listed });
        let is_renewal = |earlier: Claim| {
            earlier.node == *node && earlier.was_listed == was_listed && now < earlier.until
        };
        if !earlier.is_some_and(is_renewal) {
            touched.topics.push(Topic::of(name));
        }
    }

    pub fn prune(&mut self, now: Timestamp) {
        self.0.retain(|_, claim| now < claim.until);
    }
}
