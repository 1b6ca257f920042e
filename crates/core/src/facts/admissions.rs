use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use node_approver_types::key::KeyId;
use node_approver_types::name::NodeName;

use super::index::{IndexKey, Touched};

/// As long as Kubernetes keeps an issued request, from which a restart learns it again.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);
/// Another approver may admit any number of names.
const MOST: usize = 20_000;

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

/// The latest for each node.
#[derive(Debug, Clone, Default)]
pub(crate) struct Admissions(HashMap<NodeName, Admitted>);

impl Admissions {
    pub fn get(&self, node: &NodeName) -> Option<&Admitted> {
        self.0.get(node)
    }

    pub fn put(&mut self, node: &NodeName, mut new: Admitted, touched: &mut Touched) {
        match self.0.get(node) {
            Some(old) if old.key != new.key && old.at.as_second() > new.at.as_second() => return,
            Some(old) => {
                new.at = new.at.max(old.at);
                let earlier = old.requester.clone().filter(|_| old.window == new.window);
                new.requester = new.requester.or(earlier);
            }
            None if new.window.is_none() && self.0.len() >= MOST => return,
            None => {}
        }
        touched.keys.push(IndexKey::of_node(node));
        self.0.insert(node.clone(), new);
    }

    pub fn prune(&mut self, now: Timestamp, touched: &mut Touched) {
        let is_over = |it: &Admitted| now.duration_since(it.at) > KEPT_FOR && it.window < Some(now);
        let over = self.0.extract_if(|_, it| is_over(it));
        touched.keys.extend(over.map(|(node, _)| IndexKey::of_node(&node)));
        self.0.shrink_to_fit();
    }
}
