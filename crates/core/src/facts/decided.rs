//! What decided requests leave behind: claims on names, spent permissions, and challenges.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use node_approver_proof::Challenge;
use node_approver_types::{ArcStr, KeyId, Name, NodeName};

use super::index::{IndexKey, Touched};
use super::signer::Backlog;
use crate::{MAX_NAMES, ObjectKey};

/// Long enough for the write, the signer and the watch; then the record takes over.
pub(crate) const CLAIM_LIFETIME: SignedDuration = SignedDuration::from_mins(5);
/// The claims of the largest request, which stand twice: as we sent it, and as the watch showed it.
const MOST_PER_NODE: usize = 2 * MAX_NAMES;
/// As long as Kubernetes keeps an issued request, from which a restart learns it again.
const ADMISSION_LIFETIME: SignedDuration = SignedDuration::from_hours(1);
/// Another approver may admit any number of names.
const MOST_ADMISSIONS: usize = 20_000;
/// Whoever knows a TPM's public key can ask for any number. An agent answers within seconds.
const MOST_CHALLENGES: usize = 4096;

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

/// That a bootstrap request has been approved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Admitted {
    pub key: Option<KeyId>,
    /// `None` while our own write is under way, since that may fail.
    pub requester: Option<Box<str>>,
    /// When it was approved, or later issued.
    pub at: Timestamp,
    /// The end of the join window that we have spent on it.
    pub window: Option<Timestamp>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Decided {
    /// In the order of their nodes. A node has two at most: the latest that we have sent, and the
    /// latest that the API server has shown.
    pub claims: HashMap<Name, Vec<Claim>>,
    /// When this many names are claimed, each node's claims are cut down to its share.
    limit: usize,
    /// The latest for each node.
    pub admissions: HashMap<NodeName, Admitted>,
    /// By the name of the request that holds each.
    pub challenges: HashMap<ObjectKey, Arc<Challenge>>,
}

impl Decided {
    pub fn claim(&mut self, name: &Name, claim: Claim, touched: &mut Touched) {
        let claims = self.claims.entry(name.clone()).or_insert_with(|| Vec::with_capacity(2));
        let place = |claim: &Claim| (claim.node.clone(), claim.request.is_some());
        match claims.binary_search_by_key(&place(&claim), place) {
            Err(at) => claims.insert(at, claim),
            Ok(at) => match claims.get_mut(at) {
                Some(earlier) if earlier.made <= claim.made => *earlier = claim,
                _ => return,
            },
        }
        touched.keys.push(IndexKey::of(name));
        if self.claims.len() > self.limit.max(MOST_PER_NODE) {
            self.drop_excess(touched);
            self.limit = self.claims.len() * 3 / 2;
        }
    }

    /// A node that asks for one address after another in a vast range loses its oldest claims early.
    /// They would have run out in minutes anyway.
    fn drop_excess(&mut self, touched: &mut Touched) {
        let claims = self.claims.values().flatten();
        let mut times = claims.map(|claim| (claim.node.clone(), claim.made)).into_group_map();
        times.values_mut().for_each(|times| times.sort_by_key(|made| Reverse(*made)));
        let last_dropped = |node: &NodeName| times.get(node)?.get(MOST_PER_NODE);
        self.claims.retain(|name, claims| {
            let is_excess = |it: &mut Claim| last_dropped(&it.node) >= Some(&it.made);
            touched.keys.extend(claims.extract_if(.., is_excess).map(|_| IndexKey::of(name)));
            !claims.is_empty()
        });
    }

    pub fn admit(&mut self, node: &NodeName, mut new: Admitted, touched: &mut Touched) {
        match self.admissions.get(node) {
            Some(old) if old.key != new.key && old.at.as_second() > new.at.as_second() => return,
            Some(old) => {
                new.at = new.at.max(old.at);
                let earlier = old.requester.clone().filter(|_| old.window == new.window);
                new.requester = new.requester.or(earlier);
            }
            None if new.window.is_none() && self.admissions.len() >= MOST_ADMISSIONS => return,
            None => {}
        }
        touched.keys.push(IndexKey::of_node(node));
        self.admissions.insert(node.clone(), new);
    }

    pub fn challenge(&mut self, request: ObjectKey, new: Arc<Challenge>, touched: &mut Touched) {
        touched.keys.push(IndexKey::of_text(&request));
        self.challenges.insert(request, new);
        if self.challenges.len() > MOST_CHALLENGES {
            let by_age = self.challenges.iter().map(|(name, it)| (it.asked, name.clone()));
            let oldest = by_age.k_smallest(MOST_CHALLENGES / 4);
            oldest.for_each(|(_, request)| self.drop_challenge(&request, touched));
        }
    }

    pub fn drop_challenge(&mut self, request: &str, touched: &mut Touched) {
        touched.keys.extend(self.challenges.remove(request).map(|_| IndexKey::of_text(request)));
    }

    pub fn prune(&mut self, backlog: &Backlog, now: Timestamp, touched: &mut Touched) {
        let age = |made| now.duration_since(made);
        let waits = |it: &Claim| it.request.iter().any(|name| backlog.tracked.contains_key(name));
        self.claims.retain(|_, claims| {
            claims.retain(|claim| age(claim.made) < CLAIM_LIFETIME || waits(claim));
            !claims.is_empty()
        });
        self.claims.shrink_to_fit();
        self.limit = 0;
        let is_over = |it: &Admitted| age(it.at) > ADMISSION_LIFETIME && it.window < Some(now);
        let over = self.admissions.extract_if(|_, it| is_over(it));
        touched.keys.extend(over.map(|(node, _)| IndexKey::of_node(&node)));
        self.admissions.shrink_to_fit();
    }
}
