//! When each request's reason is written: not at once, not often, and fairly between requesters.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use node_approver_core::docket::{Case, CaseId};

use super::pace::Pace;
use super::queue::CaseQueue;

/// Most holds end by themselves within this time, and need no explaining.
const DELAY: SignedDuration = SignedDuration::from_secs(2);
/// A reason that keeps changing is written no more often than this.
const SPACING: Duration = Duration::from_secs(2);

pub(super) struct NoticeSchedule {
    delayed: BTreeSet<(Instant, CaseId)>,
    queue: CaseQueue,
    /// The notices under way, each with the lane that its request's approval has reserved.
    running: HashMap<CaseId, Option<Box<str>>>,
    pub pace: Pace,
}

impl NoticeSchedule {
    pub fn new() -> Self {
        let (delayed, running) = Default::default();
        Self { delayed, queue: CaseQueue::new(4, 4), running, pace: Pace::new(10, 50) }
    }

    pub fn push(&mut self, case: &Case) {
        self.queue.push(case.request.username.clone(), (case.request.created, case.id));
    }

    /// If it is too early, the case comes back from [`Self::take_due`] instead.
    pub fn push_when_due(&mut self, case: &Case, last_notice: Option<Instant>) {
        match due_at(case, last_notice) {
            Some(at) => drop(self.delayed.insert((at, case.id))),
            None => self.push(case),
        }
    }

    pub fn next_due_at(&self) -> Option<Instant> {
        self.delayed.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<CaseId> {
        self.next_due_at().filter(|at| *at <= now)?;
        self.delayed.pop_first().map(|(_, id)| id)
    }

    /// When [`Self::next`] may be called, if it has something.
    pub fn ready_at(&self) -> Option<Instant> {
        self.queue.is_ready().then(|| self.pace.ready_at())
    }

    /// A case and its lane, which must go back to [`Self::skip`] or [`Self::finish`].
    pub fn next(&mut self) -> Option<(Box<str>, CaseId)> {
        self.queue.start().map(|(lane, (_, id))| (lane, id))
    }

    pub fn started(&mut self, id: CaseId, now: Instant) {
        self.running.insert(id, None);
        self.pace.take(now);
    }

    /// Whether the case's notice is under way and this is the first approval to wait for it.
    pub fn queue_approval_behind(&mut self, id: CaseId, approval_lane: &str) -> bool {
        let waiting = self.running.get_mut(&id).filter(|waiting| waiting.is_none());
        waiting.map(|waiting| *waiting = Some(approval_lane.into())).is_some()
    }

    /// Frees the lane of a case that turned out to need no notice.
    pub fn skip(&mut self, lane: Box<str>) {
        self.queue.finish(lane);
    }

    /// Returns the lane of the approval that waited for it, if one did.
    pub fn finish(&mut self, id: CaseId, lane: Box<str>) -> Option<Box<str>> {
        self.queue.finish(lane);
        self.running.remove(&id).flatten()
    }
}

/// When the case's notice is due, if not yet.
pub(super) fn due_at(case: &Case, last_notice: Option<Instant>) -> Option<Instant> {
    let waited = Timestamp::now().duration_since(case.request.received);
    let left = Duration::try_from(DELAY.saturating_sub(waited).min(DELAY)).unwrap_or_default();
    let now = Instant::now();
    Some(last_notice.map_or(now, |last| last + SPACING).max(now + left)).filter(|at| *at > now)
}
