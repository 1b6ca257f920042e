//! Where the writing for each request stands, so that there is one write at a time and no hot loop.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use node_approver_api::{ApiError, Backoff, Timeout};
use node_approver_core::CsrId;
use node_approver_types::Fingerprint;

use super::queue::Lane;
use crate::report::DecisionEvent;
use crate::timing::RateLimit;

/// The pause after each of a request's first few annotations. Then it doubles with each, so a
/// reason that flaps for the day that a request lasts is written only some twenty times.
const ANNOTATION_SPACING: Duration = Duration::from_secs(2);
const PROMPT_ANNOTATIONS: u32 = 4;

#[derive(Default)]
pub struct Attempt {
    /// The lane of the write under way.
    pub running: Option<Lane>,
    /// Where the request's approval keeps a seat until the reason has been written.
    pub reserved_flow: Option<Box<str>>,
    /// The resource version that our last write replaced. The watch will bring its successor.
    replaced_version: Option<Box<str>>,
    pub retry_at: Option<Instant>,
    backoff: Backoff,
    pub timeout: Timeout,
    pub next_annotation_at: Option<Instant>,
    annotations: u32,
    pub last_annotation: Option<Fingerprint>,
    pub rejects_annotation: bool,
    /// The decision that only an Event shows, because the request does not keep our annotation.
    pub only_in_event: Option<Arc<DecisionEvent>>,
    pub has_failure_event: bool,
    /// The approvals sent and not yet reported, by their message.
    pub sent_approvals: HashMap<String, Arc<DecisionEvent>>,
    /// The one of those that has appeared on the request.
    seen_approval: Option<Arc<DecisionEvent>>,
    /// A write has failed in a way that leaves open whether it happened.
    has_lost_reply: bool,
}

impl Attempt {
    pub fn may_start(&self, version: &str) -> bool {
        let is_outdated = self.replaced_version.as_deref() == Some(version);
        self.running.is_none() && self.retry_at.is_none() && !is_outdated
    }

    pub fn annotated(&mut self, now: Instant, only_in_event: Option<Arc<DecisionEvent>>) {
        self.only_in_event = only_in_event;
        self.annotations += 1;
        let doublings = self.annotations.saturating_sub(PROMPT_ANNOTATIONS).min(16);
        self.next_annotation_at = Some(now + ANNOTATION_SPACING * (1 << doublings));
    }
}

pub struct Attempts {
    pub by_id: HashMap<CsrId, Attempt>,
    /// Stands for each request that has had no write.
    blank: Attempt,
    retries: BTreeSet<(Instant, CsrId)>,
    /// Applies while writes fail, so that many requests together make no hot loop either.
    retry_pace: RateLimit,
    is_failing: bool,
}

impl Attempts {
    pub fn new(now: Instant) -> Self {
        let (by_id, blank, retries) = Default::default();
        Self { by_id, blank, retries, retry_pace: RateLimit::new(10, 20, now), is_failing: false }
    }

    pub fn get(&self, id: CsrId) -> &Attempt {
        self.by_id.get(&id).unwrap_or(&self.blank)
    }

    pub fn get_mut(&mut self, id: CsrId) -> &mut Attempt {
        self.by_id.entry(id).or_default()
    }

    pub fn succeeded(&mut self, id: CsrId, replaced_version: Option<Box<str>>) {
        self.is_failing = false;
        let attempt = self.get_mut(id);
        attempt.replaced_version = replaced_version;
        (attempt.sent_approvals, attempt.seen_approval) = Default::default();
    }

    /// Notes that the request now has an Approved condition with this message.
    pub fn see_approval(&mut self, id: CsrId, message: &str) {
        if let Some(attempt) = self.by_id.get_mut(&id) {
            attempt.seen_approval = attempt.sent_approvals.remove(message);
        }
    }

    /// An approval of ours that took effect although its reply was lost. If no reply was lost, an
    /// approval with our message is the work of another writer that agrees with us.
    pub fn take_unanswered(&mut self, id: CsrId) -> Option<Arc<DecisionEvent>> {
        let attempt = self.by_id.get_mut(&id)?;
        attempt.seen_approval.take_if(|_| attempt.has_lost_reply && attempt.running.is_none())
    }

    pub fn retry_later(&mut self, id: CsrId, error: Option<&ApiError>, now: Instant) {
        self.is_failing |= error.is_some();
        let attempt = self.get_mut(id);
        let pause = match error {
            Some(error) => {
                attempt.has_lost_reply |= error.is_transient();
                attempt.timeout.note(error);
                attempt.backoff.pause_after(error)
            }
            None => attempt.backoff.pause(),
        };
        attempt.retry_at = Some(now + pause);
        self.retries.insert((now + pause, id));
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
        self.get_mut(id).retry_at.take_if(|at| *at <= now);
        Some(id)
    }

    pub fn retain(&mut self, is_pending: impl Fn(CsrId) -> bool) {
        self.by_id.retain(|id, attempt| attempt.running.is_some() || is_pending(*id));
        self.retries.retain(|(_, id)| is_pending(*id));
    }
}
