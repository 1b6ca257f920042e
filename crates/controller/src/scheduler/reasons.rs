//! When each request's reason is written: not at once, not often, and fairly between requesters.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use jiff::SignedDuration;
use node_approver_core::engine::{CsrId, PendingCsr};

use super::Now;
use super::queue::CsrQueue;
use crate::rate_limit::RateLimit;

/// Most holds end by themselves within this time, and need no explaining.
const DELAY: SignedDuration = SignedDuration::from_secs(2);

pub(super) struct ReasonSchedule {
    delayed: BTreeSet<(Instant, CsrId)>,
    queue: CsrQueue,
    /// The writes under way, each with the lane that its request's approval has reserved.
    running: HashMap<CsrId, Option<Box<str>>>,
    pub pace: RateLimit,
}

impl ReasonSchedule {
    pub fn new(now: Instant) -> Self {
        let (delayed, running) = Default::default();
        Self { delayed, queue: CsrQueue::new(4, 4), running, pace: RateLimit::new(10, 50, now) }
    }

    /// With a time, the request comes back from [`Self::take_due`] then.
    pub fn push(&mut self, PendingCsr { id, request, .. }: &PendingCsr, due_at: Option<Instant>) {
        match due_at {
            Some(at) => drop(self.delayed.insert((at, *id))),
            None => self.queue.push(request.username.clone(), (request.created, *id)),
        }
    }

    pub fn forget_unless(&mut self, is_pending: impl Fn(CsrId) -> bool) {
        self.delayed.retain(|(_, id)| is_pending(*id));
        self.queue.retain(|(_, id)| is_pending(*id));
    }

    pub fn next_due_at(&self) -> Option<Instant> {
        self.delayed.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<CsrId> {
        self.next_due_at().filter(|at| *at <= now)?;
        self.delayed.pop_first().map(|(_, id)| id)
    }

    /// When [`Self::next`] may be called, if it has something.
    pub fn ready_at(&self) -> Option<Instant> {
        self.queue.is_ready().then(|| self.pace.ready_at())
    }

    /// A request and its lane, which must go back to [`Self::skip`] or [`Self::finish`].
    pub fn next(&mut self) -> Option<(Box<str>, CsrId)> {
        self.queue.start().map(|(lane, (_, id))| (lane, id))
    }

    pub fn started(&mut self, id: CsrId, now: Instant) {
        self.running.insert(id, None);
        self.pace.take(now);
    }

    /// Whether the request's reason is being written and this is the first approval to wait for it.
    pub fn queue_approval_behind(&mut self, id: CsrId, approval_lane: &str) -> bool {
        let waiting = self.running.get_mut(&id).filter(|waiting| waiting.is_none());
        waiting.map(|waiting| *waiting = Some(approval_lane.into())).is_some()
    }

    /// Frees the lane of a request that turned out to need no write.
    pub fn skip(&mut self, lane: Box<str>) {
        self.queue.finish(lane);
    }

    /// Returns the lane of the approval that waited for it, if one did.
    pub fn finish(&mut self, id: CsrId, lane: Box<str>) -> Option<Box<str>> {
        self.queue.finish(lane);
        self.running.remove(&id).flatten()
    }
}

/// When the request's reason is due, if not yet.
pub(super) fn due_at(pending: &PendingCsr, earliest: Option<Instant>, now: Now) -> Option<Instant> {
    let waited = now.time.duration_since(pending.request.received);
    let left = Duration::try_from(DELAY.saturating_sub(waited).min(DELAY)).unwrap_or_default();
    earliest.max(Some(now.instant + left)).filter(|at| *at > now.instant)
}
