//! Reports each approval and denial once, whether the watch or a reply shows it first. A certificate
//! is reported whenever it is seen: only the audit log knows whether it has a line.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;
use node_approver_core::{Csr, CsrState, Engine, Object, Source, Update};
use node_approver_explain::{AuditEvent, CertificateId, Step, certificate_id};

/// Past this many requests, a new list of them gives some certificates a second line.
const MOST_REMEMBERED: usize = 100_000;

/// By the name of each request that was reported: its UID and its certificate.
type Reported = HashMap<u64, (u64, Option<CertificateId>)>;

/// Names and UIDs are kept as hashes, since there may be very many.
#[derive(Default)]
pub struct Audit {
    hasher: RandomState,
    pub reported: Reported,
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
    pub fn events(&mut self, engine: &Engine, csr: &Csr, now: Timestamp) -> Vec<AuditEvent> {
        if csr.state == CsrState::Pending || csr.drill.is_some() {
            return Vec::new();
        }
        let (name, uid) = (self.hasher.hash_one(&csr.name), self.hasher.hash_one(&csr.uid));
        let is_known = self.reported.get(&name).is_some_and(|known| known.0 == uid);
        let decided = (!is_known).then(|| AuditEvent::decided(engine, csr, now)).flatten();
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
}
