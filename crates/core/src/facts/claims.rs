use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use node_approver_types::ArcStr;
use node_approver_types::name::{Name, NodeName};

use super::backlog::Backlog;
use super::index::{IndexKey, Touched};
use crate::model::Key;
use crate::request::MAX_NAMES;

/// Long enough for the write, the signer and the watch; then the record takes over.
pub(crate) const CLAIM_LIFETIME: SignedDuration = SignedDuration::from_mins(5);
/// Those of the largest request, as sent and as shown.
const MOST_PER_NODE: usize = 2 * MAX_NAMES;

/// That a request of `node` for a name has been approved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Claim {
    pub node: NodeName,
    /// Of its Node at the time, if that is known.
    pub node_uid: Option<ArcStr>,
    /// `None` while our own write is under way.
    pub request: Option<Key>,
    pub made: Timestamp,
    /// Whether the Node listed the name then.
    pub was_listed: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Claims {
    by_name: HashMap<Name, Vec<Claim>>,
    /// The count of names at which each node's share is next looked at.
    limit: usize,
}

impl Claims {
    /// By node: for each, the latest that we have sent and the latest that the API server has shown.
    pub fn on(&self, name: &Name) -> &[Claim] {
        self.by_name.get(name).map(Vec::as_slice).unwrap_or_default()
    }

    pub fn make(&mut self, name: &Name, claim: Claim, touched: &mut Touched) {
        let claims = self.by_name.entry(name.clone()).or_insert_with(|| Vec::with_capacity(2));
        let place = |claim: &Claim| (claim.node.clone(), claim.request.is_some());
        match claims.binary_search_by_key(&place(&claim), place) {
            Err(at) => claims.insert(at, claim),
            Ok(at) => match claims.get_mut(at) {
                Some(earlier) if earlier.made <= claim.made => *earlier = claim,
                _ => return,
            },
        }
        touched.keys.push(IndexKey::of(name));
        if self.by_name.len() > self.limit.max(MOST_PER_NODE) {
            self.drop_excess(touched);
            self.limit = self.by_name.len() * 3 / 2;
        }
    }

    /// A node that runs through a vast range loses its older claims early, as it would by waiting.
    fn drop_excess(&mut self, touched: &mut Touched) {
        let mut times = HashMap::<NodeName, Vec<Timestamp>>::new();
        for claim in self.by_name.values().flatten() {
            times.entry(claim.node.clone()).or_default().push(claim.made);
        }
        times.values_mut().for_each(|times| times.sort_by_key(|made| Reverse(*made)));
        self.by_name.retain(|name, claims| {
            let is_excess = |it: &mut Claim| {
                times.get(&it.node).and_then(|times| times.get(MOST_PER_NODE)) >= Some(&it.made)
            };
            touched.keys.extend(claims.extract_if(.., is_excess).map(|_| IndexKey::of(name)));
            !claims.is_empty()
        });
    }

    pub fn prune(&mut self, backlog: &Backlog, now: Timestamp) {
        self.by_name.retain(|_, claims| {
            claims.retain(|claim| {
                now.duration_since(claim.made) < CLAIM_LIFETIME
                    || claim.request.as_ref().is_some_and(|request| backlog.contains(request))
            });
            !claims.is_empty()
        });
        self.by_name.shrink_to_fit();
        self.limit = 0;
    }
}
