//! A queue in which no asker can crowd out the others.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::Hash;

use jiff::Timestamp;
use node_approver_core::engine::CsrId;

/// Requests by their node or requester, the newest first.
pub(super) type CsrQueue = FairQueue<Box<str>, (Timestamp, CsrId)>;

/// Lanes take turns. Within a lane the greatest item, which is the newest request, goes first.
#[derive(Debug)]
pub(super) struct FairQueue<K, T> {
    lanes: HashMap<K, Lane<T>>,
    /// The lanes that have something waiting and room for it.
    turns: VecDeque<K>,
    running: usize,
    most_running: usize,
    most_running_per_lane: usize,
}

#[derive(Debug)]
struct Lane<T> {
    waiting: BTreeSet<T>,
    running: usize,
    has_turn: bool,
}

impl<K: Clone + Eq + Hash, T: Ord> FairQueue<K, T> {
    pub fn new(most_running: usize, most_running_per_lane: usize) -> Self {
        let (lanes, turns) = Default::default();
        Self { lanes, turns, running: 0, most_running, most_running_per_lane }
    }

    pub fn push(&mut self, key: K, item: T) {
        self.lane(key.clone()).waiting.insert(item);
        self.review(key);
    }

    /// Keeps a place in the lane, until [`Self::finish`], for an item that cannot start yet.
    pub fn reserve(&mut self, key: K) {
        let lane = self.lane(key.clone());
        lane.running += 1;
        if std::mem::take(&mut lane.has_turn) {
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
        if !self.is_ready() {
            return None;
        }
        let key = self.turns.pop_front()?;
        let lane = self.lanes.get_mut(&key)?;
        lane.has_turn = false;
        let item = lane.waiting.pop_last()?;
        lane.running += 1;
        self.running += 1;
        self.review(key.clone());
        Some((key, item))
    }

    pub fn finish(&mut self, key: K) {
        if let Some(lane) = self.lanes.get_mut(&key) {
            lane.running = lane.running.saturating_sub(1);
            self.running = self.running.saturating_sub(1);
            self.review(key);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.lanes.retain(|_, lane| {
            lane.waiting.retain(&keep);
            lane.has_turn &= !lane.waiting.is_empty();
            lane.running > 0 || !lane.waiting.is_empty()
        });
        self.turns.retain(|key| self.lanes.get(key).is_some_and(|lane| lane.has_turn));
    }

    fn lane(&mut self, key: K) -> &mut Lane<T> {
        let empty = || Lane { waiting: BTreeSet::new(), running: 0, has_turn: false };
        self.lanes.entry(key).or_insert_with(empty)
    }

    fn review(&mut self, key: K) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        if lane.waiting.is_empty() {
            if lane.running == 0 {
                self.lanes.remove(&key);
            }
        } else if !lane.has_turn && lane.running < self.most_running_per_lane {
            lane.has_turn = true;
            self.turns.push_back(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_in_one_lane_costs_another_a_single_turn() {
        let mut queue = FairQueue::new(3, 3);
        (0..1000).for_each(|item| queue.push("flood", item));
        queue.push("other", 7);
        let started: Vec<_> = std::iter::from_fn(|| queue.start()).collect();
        assert_eq!(started, [("flood", 999), ("other", 7), ("flood", 998)]);
    }

    #[test]
    fn a_reserved_place_keeps_older_items_waiting() {
        let mut queue = FairQueue::new(8, 1);
        queue.push("a", 1);
        queue.reserve("a");
        assert_eq!(queue.start(), None);
        queue.finish("a");
        queue.push("a", 2);
        assert_eq!(queue.start(), Some(("a", 2)));
    }

    #[test]
    fn a_full_lane_waits_for_its_own_work_only() {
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
        assert!(queue.lanes.is_empty());
    }
}
