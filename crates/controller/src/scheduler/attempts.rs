//! Where the writing for each request stands, so that there is one write at a time and no hot loop.

use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use node_approver_api::{ApiError, Backoff, Failure, Timeout};
use node_approver_core::engine::{CsrId, PendingCsr};
use node_approver_core::model::CsrState;
use node_approver_core::verdict::Verdict;

use crate::rate_limit::RateLimit;
use crate::report::DecisionEvent;

/// The pause after a request's first reasons. From then on it doubles with each, so a reason that
/// flaps for the day that a request lasts is written some twenty times.
const REASON_SPACING: Duration = Duration::from_secs(2);
const PROMPT_REASONS: u32 = 4;

#[derive(Debug, Default)]
struct Attempt {
    is_running: bool,
    /// The version that our last word on it replaced. The watch will bring its successor.
    spent_version: Option<Box<str>>,
    retry_at: Option<Instant>,
    backoff: Backoff,
    timeout: Timeout,
    annotated_at: Option<Instant>,
    annotations: u32,
    /// The hash of the annotation that we last wrote.
    said: Option<u64>,
    lacks_room: bool,
    /// What an Event has told, since the request does not take our annotation.
    told_by_event: Option<Arc<DecisionEvent>>,
    has_told_of_failure: bool,
    has_sent_denial: bool,
    /// The approvals sent and not yet reported, by their message.
    approvals: HashMap<String, Arc<DecisionEvent>>,
    /// The one of them that the API server has shown.
    shown: Option<Arc<DecisionEvent>>,
    /// A write has failed in a way that leaves open whether it happened.
    has_lost_reply: bool,
}

#[derive(Debug)]
pub(super) struct Attempts {
    by_id: HashMap<CsrId, Attempt>,
    retries: BTreeSet<(Instant, CsrId)>,
    /// Applies while writes fail, so that many requests together make no hot loop either.
    retry_pace: RateLimit,
    is_failing: bool,
}

impl Attempts {
    pub fn new(now: Instant) -> Self {
        let (by_id, retries) = Default::default();
        Self { by_id, retries, retry_pace: RateLimit::new(10, 20, now), is_failing: false }
    }

    pub fn may_start(&self, pending: &PendingCsr) -> bool {
        self.by_id.get(&pending.id).is_none_or(|attempt| {
            !attempt.is_running
                && attempt.retry_at.is_none()
                && attempt.spent_version.as_ref() != Some(&pending.resource_version)
        })
    }

    /// Returns the deadline for the write.
    pub fn start(&mut self, id: CsrId) -> Duration {
        self.of(id).is_running = true;
        self.of(id).timeout.deadline()
    }

    pub fn end(&mut self, id: CsrId) {
        self.of(id).is_running = false;
    }

    pub fn succeeded(&mut self, id: CsrId, spent_version: Option<Box<str>>) {
        self.is_failing = false;
        self.of(id).spent_version = spent_version;
        (self.of(id).approvals, self.of(id).shown) = Default::default();
    }

    pub fn approval_sent(&mut self, id: CsrId, message: String, decision: Arc<DecisionEvent>) {
        self.of(id).approvals.insert(message, decision);
    }

    pub fn note_denial(&mut self, id: CsrId, is_sent: bool) {
        self.of(id).has_sent_denial |= is_sent;
    }

    pub fn has_sent_denial(&self, id: CsrId) -> bool {
        self.by_id.get(&id).is_some_and(|attempt| attempt.has_sent_denial)
    }

    pub fn observe(&mut self, id: CsrId, state: &CsrState) {
        if let (CsrState::Approved { message, .. }, Some(attempt)) =
            (state, self.by_id.get_mut(&id))
        {
            attempt.shown = attempt.approvals.remove(message);
        }
    }

    /// An approval that has happened though no reply said so, and none is still to come. Without a
    /// lost reply it is the work of another writer that agrees with us.
    pub fn take_unanswered(&mut self, id: CsrId) -> Option<Arc<DecisionEvent>> {
        let attempt = self.by_id.get_mut(&id)?;
        attempt.shown.take_if(|_| attempt.has_lost_reply && !attempt.is_running)
    }

    pub fn annotated(
        &mut self,
        id: CsrId,
        now: Instant,
        only_by_event: Option<Arc<DecisionEvent>>,
    ) {
        let attempt = self.of(id);
        (attempt.annotated_at, attempt.told_by_event) = (Some(now), only_by_event);
        attempt.annotations += 1;
    }

    pub fn said(&mut self, id: CsrId, annotation: &str) {
        self.of(id).said = Some(self.by_id.hasher().hash_one(annotation));
    }

    pub fn has_said(&self, id: CsrId, annotation: &str) -> bool {
        let said = self.by_id.get(&id).and_then(|attempt| attempt.said);
        said.is_some_and(|said| said == self.by_id.hasher().hash_one(annotation))
    }

    /// What another leader has written meanwhile may be out of date.
    pub fn forget_what_was_said(&mut self) {
        self.by_id.values_mut().for_each(|attempt| attempt.said = None);
    }

    pub fn may_annotate_at(&self, id: CsrId) -> Option<Instant> {
        let attempt = self.by_id.get(&id)?;
        let doublings = attempt.annotations.saturating_sub(PROMPT_REASONS).min(16);
        Some(attempt.annotated_at? + REASON_SPACING * (1 << doublings))
    }

    pub fn has_told_by_event(&self, id: CsrId, verdict: &Verdict) -> bool {
        let told = self.by_id.get(&id).and_then(|attempt| attempt.told_by_event.as_ref());
        told.is_some_and(|told| told.verdict == *verdict)
    }

    pub fn has_room(&self, id: CsrId) -> bool {
        self.by_id.get(&id).is_none_or(|attempt| !attempt.lacks_room)
    }

    /// Says whether that is news.
    pub fn note_no_room(&mut self, id: CsrId) -> bool {
        !std::mem::replace(&mut self.of(id).lacks_room, true)
    }

    pub fn has_told_of_failure(&self, id: CsrId) -> bool {
        self.by_id.get(&id).is_some_and(|attempt| attempt.has_told_of_failure)
    }

    pub fn told_of_failure(&mut self, id: CsrId) {
        self.of(id).has_told_of_failure = true;
    }

    pub fn retry_later(&mut self, id: CsrId, error: Option<&ApiError>, now: Instant) {
        self.is_failing |= error.is_some();
        let attempt = self.of(id);
        let pause = match error {
            Some(error) => {
                attempt.has_lost_reply |= error.is_transient() || error.kind == Failure::Malformed;
                attempt.timeout.note(error);
                attempt.backoff.pause_after(error)
            }
            None => attempt.backoff.pause(),
        };
        attempt.retry_at = Some(now + pause);
        self.retries.insert((now + pause, id));
    }

    pub fn end_pause(&mut self, id: CsrId) {
        if let Some(at) = self.by_id.get_mut(&id).and_then(|attempt| attempt.retry_at.take()) {
            self.retries.remove(&(at, id));
        }
    }

    pub fn next_retry_at(&self) -> Option<Instant> {
        let (at, _) = *self.retries.first()?;
        Some(if self.is_failing { at.max(self.retry_pace.ready_at()) } else { at })
    }

    pub fn take_due(&mut self, now: Instant) -> Option<CsrId> {
        let (at, id) = *self.retries.first()?;
        if now < at || (self.is_failing && !self.retry_pace.take(now)) {
            return None;
        }
        self.retries.pop_first();
        self.end_pause(id);
        Some(id)
    }

    pub fn forget_unless(&mut self, is_pending: impl Fn(CsrId) -> bool) {
        self.by_id.retain(|id, attempt| attempt.is_running || is_pending(*id));
        self.retries.retain(|(_, id)| is_pending(*id));
    }

    fn of(&mut self, id: CsrId) -> &mut Attempt {
        self.by_id.entry(id).or_default()
    }
}
