//! Reports each approval, denial and certificate once, whether the watch or a reply shows it first.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;
use node_approver_core::engine::{Engine, PendingCsr};
use node_approver_core::model::{Csr, CsrState, Object, Source, Update};
use node_approver_core::reason::Reason;
use node_approver_core::verdict::Outcome;
use node_approver_explain::audit::{Approver, AuditEvent, Step};

use super::attempts::Attempts;

/// Past this many requests, a new list of them reports some certificates a second time.
const MOST_REMEMBERED: usize = 100_000;

/// Names and UIDs are kept as hashes, since there may be very many.
#[derive(Default)]
pub struct Audit {
    hasher: RandomState,
    /// By the name of each request that was reported: its UID, and whether its certificate was too.
    reported: HashMap<u64, (u64, bool)>,
    /// While requests are being listed: the entries that the list has not shown yet.
    unconfirmed: HashMap<u64, (u64, bool)>,
}

impl Audit {
    /// Forgets the requests that no longer exist.
    pub fn note(&mut self, update: &Update) {
        let Self { hasher, reported, unconfirmed } = self;
        match update {
            Update::Listing(Source::Requests) => unconfirmed.extend(std::mem::take(reported)),
            Update::Listed(Source::Requests) => *unconfirmed = HashMap::new(),
            Update::Remove(Source::Requests, name) => drop(reported.remove(&hasher.hash_one(name))),
            Update::Put(_, name, Object::Request(_)) => {
                reported.extend(unconfirmed.remove_entry(&hasher.hash_one(name)));
            }
            _ => {}
        }
    }

    /// What this state of a request adds to the audit trail. Call it before the engine has seen it.
    pub fn events(
        &mut self,
        engine: &Engine,
        attempts: &Attempts,
        csr: &Csr,
        now: Timestamp,
    ) -> Vec<AuditEvent> {
        if csr.state == CsrState::Pending || csr.drill.is_some() {
            return Vec::new();
        }
        let (name, uid) = (self.hasher.hash_one(&csr.name), self.hasher.hash_one(&csr.uid));
        let known = self.reported.get(&name).filter(|known| known.0 == uid).map(|known| known.1);
        let decided = known.is_none().then(|| decided(engine, attempts, csr, now)).flatten();
        let issued = (known != Some(true)).then(|| AuditEvent::issued(csr, now)).flatten();
        let events = Vec::from_iter(decided.into_iter().chain(issued));
        if let Some(last) = events.last()
            && (self.reported.len() < MOST_REMEMBERED || self.reported.contains_key(&name))
        {
            self.reported.insert(name, (uid, matches!(last.step, Step::Issued { .. })));
        }
        events
    }

    pub fn shrink_to_fit(&mut self) {
        self.reported.shrink_to_fit();
    }
}

fn decided(engine: &Engine, attempts: &Attempts, csr: &Csr, now: Timestamp) -> Option<AuditEvent> {
    let pending = engine.pending().named(&csr.name).filter(|it| it.uid == csr.uid)?;
    let mut event = AuditEvent::decided(pending, csr, now)?;
    let is_our_denial = event.step == Step::Denied && attempts.get(pending.id).has_sent_denial;
    let is_foreign = event.step == Step::Approved && matches!(event.approver, Approver::Other(_));
    if is_our_denial {
        event.approver = Approver::Controller;
    }
    if is_our_denial || (is_foreign && event.node.is_some()) {
        event.objection = objection(engine, pending, now);
    }
    Some(event)
}

/// Why we would not approve the request. `None` also if it is too early to tell.
fn objection(engine: &Engine, pending: &PendingCsr, now: Timestamp) -> Option<Reason> {
    // Deciding again could object to the very Node that the other's approval has let in.
    if pending.verdict.as_ref().is_some_and(|verdict| verdict.outcome == Outcome::Approve) {
        return None;
    }
    let verdict = engine.query(now).verdict(&pending.request);
    verdict.reasons.into_iter().find(|reason| !reason.is_provisional())
}
