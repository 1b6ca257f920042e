//! Reports each approval, denial and certificate once, whether the watch or a reply shows it first.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use jiff::Timestamp;
use node_approver_core::engine::{Engine, PendingCsr};
use node_approver_core::model::{Csr, CsrState, Object, Source, Update};
use node_approver_core::reason::Reason;
use node_approver_core::verdict::Outcome;
use node_approver_explain::audit::{Approver, AuditEvent, Step};

use super::Scheduler;
use crate::report::{DecisionEvent, Report};
use crate::writes::{WriteMode, render};

/// Past this many, a new list of the requests repeats some certificates' lines.
const MOST_REMEMBERED: usize = 100_000;

/// Of each request that still exists: its UID, and whether its certificate has been reported too.
/// Names and UIDs are hashed, since there may be very many.
#[derive(Default)]
pub(super) struct Reported {
    hasher: RandomState,
    requests: HashMap<u64, (u64, bool)>,
    /// While requests are being listed: those that the list has not shown yet.
    unconfirmed: HashMap<u64, (u64, bool)>,
}

impl Reported {
    fn note(&mut self, name: u64, state: (u64, bool)) {
        if self.requests.len() < MOST_REMEMBERED || self.requests.contains_key(&name) {
            self.requests.insert(name, state);
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.requests.shrink_to_fit();
    }
}

impl Scheduler {
    /// To be called before the engine has the update.
    pub(super) fn audit(&mut self, engine: &Engine, update: &Update, now: Timestamp) {
        let Reported { hasher, requests, unconfirmed } = &mut self.reported;
        match update {
            Update::Listing(Source::Requests) => unconfirmed.extend(std::mem::take(requests)),
            Update::Listed(Source::Requests) => *unconfirmed = HashMap::new(),
            Update::Remove(Source::Requests, name) => drop(requests.remove(&hasher.hash_one(name))),
            Update::Put(_, name, Object::Request(csr)) => {
                requests.extend(unconfirmed.remove_entry(&hasher.hash_one(name)));
                // A standby lists afresh when it comes to lead, and so misses no certificate.
                if self.now.may_write || self.mode == WriteMode::DryRun {
                    self.audit_request(engine, csr, now);
                }
            }
            _ => {}
        }
    }

    /// An approval of our own. The Node is told of a join or a recovery.
    pub(super) fn report_approval(&mut self, engine: &Engine, decision: Arc<DecisionEvent>) {
        let event = render::admission_event(&decision, engine.operator(), self.now.time);
        self.node_events.push(event);
        self.reports.push(Report::Decided(decision));
    }

    pub(super) fn audit_request(&mut self, engine: &Engine, csr: &Csr, now: Timestamp) {
        if csr.state == CsrState::Pending {
            return;
        }
        let Reported { hasher, requests, .. } = &self.reported;
        let (name, uid) = (hasher.hash_one(&csr.name), hasher.hash_one(&csr.uid));
        let known = requests.get(&name).filter(|known| known.0 == uid).map(|known| known.1);
        let decided = known.is_none().then(|| self.decided(engine, csr, now)).flatten();
        let issued = (known != Some(true)).then(|| AuditEvent::issued(csr, now)).flatten();
        for event in decided.into_iter().chain(issued) {
            self.reported.note(name, (uid, matches!(event.step, Step::Issued { .. })));
            if event.is_bypass() && self.mode == WriteMode::All {
                self.node_events.push(render::bypass_event(&event));
            }
            self.reports.push(Report::Audited(event.into()));
        }
    }

    fn decided(&self, engine: &Engine, csr: &Csr, now: Timestamp) -> Option<AuditEvent> {
        let pending = engine.pending().named(&csr.name).filter(|it| it.uid == csr.uid)?;
        let mut event = AuditEvent::decided(pending, csr, now)?;
        let is_our_denial = event.step == Step::Denied && self.attempts.has_sent_denial(pending.id);
        let is_foreign =
            event.step == Step::Approved && matches!(event.approver, Approver::Other(_));
        if is_our_denial {
            event.approver = Approver::Controller;
        }
        if is_our_denial || (is_foreign && event.node.is_some()) {
            event.objection = objection(engine, pending, now);
        }
        Some(event)
    }
}

/// Why we would not approve the request. `None` also if it is too early to tell.
fn objection(engine: &Engine, pending: &PendingCsr, now: Timestamp) -> Option<Reason> {
    // Today's facts may already show the Node that its approval has let in.
    if pending.verdict.as_ref().is_some_and(|verdict| verdict.outcome == Outcome::Approve) {
        return None;
    }
    let verdict = engine.query(now).verdict(&pending.request);
    verdict.reasons.into_iter().find(|reason| !reason.is_provisional())
}
