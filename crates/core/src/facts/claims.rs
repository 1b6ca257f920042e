use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::backlog::Backlog;
use super::index::{IndexKey, Touched};
use crate::model::Key;
use crate::name::{Name, NodeName};

/// Long enough for the write, the signer and the watch; then the record takes over.
pub(crate) const CLAIM_LIFETIME: SignedDuration = SignedDuration::from_mins(5);

/// That a request of `node` for a name has been approved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Claim {
    pub node: NodeName,
    /// Of its Node at the time, if that is known.
    pub node_uid: Option<Arc<str>>,
    /// `None` while our own write is under way.
    pub request: Option<Key>,
    pub made: Timestamp,
    /// Whether the Node listed the name then.
    pub was_listed: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Claims(HashMap<Name, Vec<Claim>>);

impl Claims {
    /// By node: for each, the latest that we have sent and the latest that the API server has shown.
    pub fn on(&self, name: &Name) -> &[Claim] {
        self.0.get(name).map(Vec::as_slice).unwrap_or_default()
    }

    pub fn make(&mut self, name: &Name, claim: Claim, touched: &mut Touched) {
        let claims = self.0.entry(name.clone()).or_insert_with(|| Vec::with_capacity(2));
        let place = |claim: &Claim| (claim.node.clone(), claim.request.is_some());
        match claims.binary_search_by_key(&place(&claim), place) {
            Err(at) => claims.insert(at, claim),
            Ok(at) => match claims.get_mut(at) {
                Some(earlier) if earlier.made <= claim.made => *earlier = claim,
                _ => return,
            },
        }
        touched.keys.push(IndexKey::of(name));
    }

    pub fn prune(&mut self, backlog: &Backlog, now: Timestamp) {
        self.0.retain(|_, claims| {
            claims.retain(|claim| {
                now.duration_since(claim.made) < CLAIM_LIFETIME
                    || claim.request.as_ref().is_some_and(|request| backlog.contains(request))
            });
            !claims.is_empty()
        });
    }
}
