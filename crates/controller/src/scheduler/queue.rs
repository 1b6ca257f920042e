//! Queues in which no requester can crowd out the others. As in Kubernetes' API Priority and
//! Fairness, the items that share a key form a flow.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::Hash;

use node_approver_core::{Kind, Outcome, PendingCsr, Request};

/// The writes on requests that share a queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// By kind, because a client approval may hang on a management cluster.
    Approvals(Kind),
    /// TPM challenges and the denials of renewals, which cannot wait behind other reasons.
    UrgentDenials,
    /// The annotations and denials that tell requesters why they are not approved.
    Reasons,
}

impl Lane {
    /// `None` until the request is first decided.
    pub fn of(pending: &PendingCsr) -> Option<Self> {
        pending.verdict.as_ref().map(|verdict| match verdict.outcome {
            Outcome::Approve => Self::Approvals(pending.request.kind),
            _ if verdict.is_urgent_denial() => Self::UrgentDenials,
            _ => Self::Reasons,
        })
    }

    /// Reasons go by their requester, and all else by its node.
    pub fn flow(self, request: &Request) -> Box<str> {
        let node = request.node.as_ref().filter(|_| self != Self::Reasons);
        node.map_or(&*request.username, |node| node.as_str()).into()
    }
}

/// Flows take turns. Within a flow the greatest item, which is the newest request, goes first.
pub struct FairQueue<K, T> {
    flows: HashMap<K, Flow<T>>,
    /// The flows that have something waiting and room for it.
    turns: VecDeque<K>,
    running: usize,
    most_running: usize,
    most_running_per_flow: usize,
}

struct Flow<T> {
    waiting: BTreeSet<T>,
    running: usize,
    has_turn: bool,
}

impl<K: Clone + Eq + Hash, T: Ord> FairQueue<K, T> {
    pub fn new(most_running: usize, most_running_per_flow: usize) -> Self {
        let (flows, turns) = Default::default();
        Self { flows, turns, running: 0, most_running, most_running_per_flow }
    }

    pub fn push(&mut self, key: K, item: T) {
        self.flow(key.clone()).waiting.insert(item);
        self.review(key);
    }

    /// Keeps a seat in the flow, until [`Self::finish`], for an item that cannot start yet.
    pub fn reserve(&mut self, key: K) {
        let flow = self.flow(key.clone());
        flow.running += 1;
        if std::mem::take(&mut flow.has_turn) {
            self.turns.retain(|other| *other != key);
        }
        self.running += 1;
        self.review(key);
    }

    pub fn is_ready(&self) -> bool {
        self.running < self.most_running && !self.turns.is_empty()
    }

    /// The item counts as running until [`Self::finish`] is called with its key.
    pub fn start(&mut self) -> Option<(K, T)> {
        let key = self.turns.pop_front_if(|_| self.running < self.most_running)?;
        let flow = self.flows.get_mut(&key)?;
        flow.has_turn = false;
        let item = flow.waiting.pop_last()?;
        flow.running += 1;
        self.running += 1;
        self.review(key.clone());
        Some((key, item))
    }

    pub fn finish(&mut self, key: K) {
        if let Some(flow) = self.flows.get_mut(&key) {
            flow.running = flow.running.saturating_sub(1);
            self.running = self.running.saturating_sub(1);
            self.review(key);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.flows.retain(|_, flow| {
            flow.waiting.retain(&keep);
            flow.has_turn &= !flow.waiting.is_empty();
            flow.running > 0 || !flow.waiting.is_empty()
        });
        self.turns.retain(|key| self.flows.get(key).is_some_and(|flow| flow.has_turn));
    }

    fn flow(&mut self, key: K) -> &mut Flow<T> {
        let empty = || Flow { waiting: BTreeSet::new(), running: 0, has_turn: false };
        self.flows.entry(key).or_insert_with(empty)
    }

    fn review(&mut self, key: K) {
        let Some(flow) = self.flows.get_mut(&key) else { return };
        if flow.waiting.is_empty() {
            if flow.running == 0 {
                self.flows.remove(&key);
            }
        } else if !flow.has_turn && flow.running < self.most_running_per_flow {
            flow.has_turn = true;
            self.turns.push_back(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_in_one_flow_costs_another_a_single_turn() {
        let mut queue = FairQueue::new(3, 3);
        (0..1000).for_each(|item| queue.push("flood", item));
        queue.push("other", 7);
        let started: Vec<_> = std::iter::from_fn(|| queue.start()).collect();
        assert_eq!(started, [("flood", 999), ("other", 7), ("flood", 998)]);
    }

    #[test]
    fn a_reserved_seat_keeps_older_items_waiting() {
        let mut queue = FairQueue::new(8, 1);
        queue.push("a", 1);
        queue.reserve("a");
        assert_eq!(queue.start(), None);
        queue.finish("a");
        queue.push("a", 2);
        assert_eq!(queue.start(), Some(("a", 2)));
    }

    #[test]
    fn a_full_flow_waits_for_its_own_work_only() {
        let mut queue = FairQueue::new(8, 1);
        [("a", 1), ("a", 2), ("a", 2), ("b", 3)].into_iter().for_each(|(k, v)| queue.push(k, v));
        assert_eq!(
            [queue.start(), queue.start(), queue.start()],
            [Some(("a", 2)), Some(("b", 3)), None]
        );
        queue.finish("a");
        assert_eq!([queue.start(), queue.start()], [Some(("a", 1)), None]);
        queue.finish("a");
        queue.finish("b");
        assert!(queue.flows.is_empty());
    }
}
