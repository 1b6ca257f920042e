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
}

impl<K: Clone + Eq + Hash, T: Ord> FairQueue<K, T> {
    pub fn new(most_running: usize, most_running_per_flow: usize) -> Self {
        let (flows, turns) = Default::default();
        Self { flows, turns, running: 0, most_running, most_running_per_flow }
    }

    pub fn push(&mut self, key: K, item: T) {
        self.change(key, |flow| flow.waiting.insert(item));
    }

    /// Keeps a seat in the flow, until [`Self::finish`], for an item that cannot start yet.
    pub fn reserve(&mut self, key: K) {
        self.change(key, |flow| flow.running += 1);
    }

    pub fn is_ready(&self) -> bool {
        self.running < self.most_running && !self.turns.is_empty()
    }

    /// The item counts as running until [`Self::finish`] is called with its key.
    pub fn start(&mut self) -> Option<(K, T)> {
        let key = self.turns.front().filter(|_| self.is_ready())?.clone();
        self.turns.rotate_left(1);
        self.change(key.clone(), |flow| {
            flow.running += 1;
            Some((key, flow.waiting.pop_last()?))
        })
    }

    pub fn finish(&mut self, key: K) {
        self.change(key, |flow| flow.running = flow.running.saturating_sub(1));
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.flows.values_mut().for_each(|flow| flow.waiting.retain(&keep));
        self.flows.retain(|_, flow| flow.running > 0 || !flow.waiting.is_empty());
        self.turns.retain(|key| self.flows.get(key).is_some_and(|flow| !flow.waiting.is_empty()));
    }

    /// Changes one flow, and brings the turns and the count of running items in line with it.
    fn change<R>(&mut self, key: K, change: impl FnOnce(&mut Flow<T>) -> R) -> R {
        let most = self.most_running_per_flow;
        let has_turn = |flow: &Flow<T>| !flow.waiting.is_empty() && flow.running < most;
        let empty = Flow { waiting: BTreeSet::new(), running: 0 };
        let mut flow = self.flows.remove(&key).unwrap_or(empty);
        let (had_turn, were_running) = (has_turn(&flow), flow.running);
        let result = change(&mut flow);
        self.running = self.running + flow.running - were_running;
        if has_turn(&flow) && !had_turn {
            self.turns.push_back(key.clone());
        } else if had_turn && !has_turn(&flow) {
            // A flow that has just started an item is the last.
            self.turns.iter().rposition(|it| *it == key).and_then(|at| self.turns.remove(at));
        }
        if flow.running > 0 || !flow.waiting.is_empty() {
            self.flows.insert(key, flow);
        }
        result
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
