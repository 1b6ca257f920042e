//! Reports each approval and denial once, whether the watch or a reply shows it first. A certificate
//! is reported whenever it is seen: only the audit log knows whether it has a line.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use node_approver_core::{
    Csr, CsrState, Engine, Object, Outcome, PendingCsr, Reason, Source, Update,
};
use node_approver_explain::audit::{Approver, AuditEvent, Step};

use super::attempts::Attempts;

/// Past this many requests, a new list of them gives some certificates a second line.
const MOST_REMEMBERED: usize = 100_000;

pub type CertificateId = [u8; 8];

/// The audit log's checkpoint stores these, so they must stay as they are.
pub fn certificate_id(request: &str, serial: &str) -> CertificateId {
    let hash = digest(&SHA256, format!("{request} {serial}").as_bytes());
    hash.as_ref().first_chunk().copied().unwrap_or_default()
}

/// By the name of each request that was reported: its UID and its certificate.
type Reported = HashMap<u64, (u64, Option<CertificateId>)>;

/// Names and UIDs are kept as hashes, since there may be very many.
#[derive(Default)]
pub struct Audit {
    hasher: RandomState,
    reported: Reported,
    /// While requests are being listed: the entries that the list has not shown yet.
    unconfirmed: Reported,
    is_listed: bool,
}

impl Audit {
    /// Forgets the requests that no longer exist.
    pub fn note(&mut self, update: &Update) {
        let Self { hasher, reported, unconfirmed, is_listed } = self;
        match update {
            Update::Listing(Source::Requests) => {
                *is_listed = false;
                unconfirmed.extend(std::mem::take(reported));
            }
            Update::Listed(Source::Requests) => (*is_listed, *unconfirmed) = (true, HashMap::new()),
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
        let is_known = self.reported.get(&name).is_some_and(|known| known.0 == uid);
        let decided = (!is_known).then(|| decided(engine, attempts, csr, now)).flatten();
        let events = Vec::from_iter(decided.into_iter().chain(AuditEvent::issued(csr, now)));
        if let Some(last) = events.last()
            && (self.reported.len() < MOST_REMEMBERED || self.reported.contains_key(&name))
        {
            let certificate = match &last.step {
                Step::Issued { serial, .. } => Some(certificate_id(&csr.name, serial)),
                _ => None,
            };
            self.reported.insert(name, (uid, certificate));
        }
        events
    }

    /// Those whose requests exist. `None` while requests are being listed.
    pub fn certificates(&self) -> Option<HashSet<CertificateId>> {
        self.is_listed.then(|| self.reported.values().filter_map(|known| known.1).collect())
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
