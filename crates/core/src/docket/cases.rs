//! The pending requests, and which of them must be decided again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use crate::decide::Reads;
use crate::facts::{Index, Topic, Touched};
use crate::model::{Csr, Key};
use crate::request::Request;
use crate::verdict::Verdict;

/// Counts up as requests arrive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CaseId(u64);

/// A pending request.
#[derive(Debug)]
pub struct Case {
    pub id: CaseId,
    pub request: Request,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    /// See [`Csr::envelope`].
    pub envelope: Box<str>,
    /// The reason annotation that it carries now.
    pub published_reason: Option<String>,
    /// `None` until it is first decided.
    pub verdict: Option<Verdict>,
    topics: Box<[Topic]>,
    recheck_at: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(super) struct Cases {
    by_id: BTreeMap<CaseId, Box<Case>>,
    ids: HashMap<Key, CaseId>,
    arrivals: u64,
    readers: Index<CaseId>,
    timers: BTreeSet<(Timestamp, CaseId)>,
    due: BTreeSet<CaseId>,
}

impl Cases {
    pub fn get(&self, id: CaseId) -> Option<&Case> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub fn named(&self, name: &str) -> Option<&Case> {
        self.get(*self.ids.get(name)?)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Case> {
        self.by_id.values().map(Box::as_ref)
    }

    pub fn put(&mut self, csr: Csr, now: Timestamp) {
        let known = self.ids.get(&csr.name).and_then(|id| self.by_id.get_mut(id));
        // A request's spec never changes, so it is parsed only once.
        if let Some(case) = known.filter(|case| case.uid == csr.uid) {
            if case.resource_version != csr.resource_version {
                case.resource_version = csr.resource_version;
                case.envelope = csr.envelope;
                case.published_reason = csr.published_reason;
                self.due.insert(case.id);
            }
            return;
        }
        self.close(&csr.name);
        let Some(request) = Request::read(&csr, now) else { return };
        self.arrivals += 1;
        let id = CaseId(self.arrivals);
        self.ids.insert(csr.name, id);
        self.due.insert(id);
        let case = Case {
            id,
            request,
            uid: csr.uid,
            resource_version: csr.resource_version,
            envelope: csr.envelope,
            published_reason: csr.published_reason,
            verdict: None,
            topics: Box::default(),
            recheck_at: None,
        };
        self.by_id.insert(id, Box::new(case));
    }

    pub fn close(&mut self, name: &str) -> Option<Box<Case>> {
        let id = self.ids.remove(name)?;
        self.file(id, Reads::default());
        self.by_id.remove(&id)
    }

    pub fn wake(&mut self, touched: Touched) {
        if touched.everything {
            self.due.extend(self.by_id.keys());
        } else {
            self.due.extend(touched.topics.iter().flat_map(|topic| self.readers.get(*topic)));
        }
    }

    /// The latest arrival first, so that a flood of older requests delays no new one.
    pub fn next_due(&mut self, now: Timestamp) -> Option<CaseId> {
        while let Some(&(at, id)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            self.due.insert(id);
        }
        self.due.last().copied()
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Whether the verdict differs from the last.
    pub fn record(&mut self, id: CaseId, verdict: Verdict, reads: Reads) -> bool {
        self.file(id, reads);
        let Some(case) = self.by_id.get_mut(&id) else { return false };
        let changed = case.verdict.as_ref() != Some(&verdict);
        case.verdict = Some(verdict);
        changed
    }

    /// Files the case under what it read, in place of what it read before.
    fn file(&mut self, id: CaseId, reads: Reads) {
        self.due.remove(&id);
        let Some(case) = self.by_id.get_mut(&id) else { return };
        if *case.topics != *reads.topics {
            case.topics.iter().for_each(|topic| self.readers.remove(*topic, &id));
            reads.topics.iter().for_each(|topic| self.readers.insert(*topic, id));
            case.topics = reads.topics.into();
        }
        if let Some(at) = std::mem::replace(&mut case.recheck_at, reads.recheck_at) {
            self.timers.remove(&(at, id));
        }
        self.timers.extend(reads.recheck_at.map(|at| (at, id)));
    }
}
