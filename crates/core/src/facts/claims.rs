use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use node_approver_types::ArcStr;
use node_approver_types::name::{Name, NodeName};

use super::backlog::Backlog;
use super::index::{IndexKey, Touched};
use crate::model::ObjectKey;
use crate::request::MAX_NAMES;

/// Long enough for the write, the signer and the watch; then the record takes over.
pub(crate) const CLAIM_LIFETIME: SignedDuration = SignedDuration::from_mins(5);
/// The claims of the largest request, which stand twice: as we sent it, and as the watch showed it.
const MOST_PER_NODE: usize = 2 * MAX_NAMES;

/// That a request of `node` for a name has been approved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Claim {
    pub node: NodeName,
    /// Of its Node at the time, if that is known.
    pub node_uid: Option<ArcStr>,
    /// `None` while our own write is under way.
    pub request: Option<ObjectKey>,
    pub made: Timestamp,
    /// Whether the Node listed the name then.
    pub was_listed: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Claims {
    by_name: HashMap<Name, Vec<Claim>>,
    /// When this many names are claimed, each node's claims are cut down to its share.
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

    /// A node that asks for one address after another in a vast range loses its oldest claims early.
    /// They would have run out in minutes anyway.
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
