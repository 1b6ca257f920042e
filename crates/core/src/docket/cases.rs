//! The pending requests, and which of them must be decided again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use crate::decide::Reads;
use crate::facts::{Index, Topic, Touched};
use crate::model::{Csr, Key};
use crate::request::Request;
use crate::verdict::Verdict;

/// Past this many mentions it is cheaper to wake every case than to find out which are meant.
const MOST_READERS_TO_VISIT: usize = 50_000;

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
    /// Those among `due` that have never been decided.
    unheard: BTreeSet<CaseId>,
    /// How far the present round through `due` has come.
    round: Option<CaseId>,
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
        self.unheard.insert(id);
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
        let readers = touched.topics.iter().map(|topic| self.readers.get(*topic));
        if touched.everything
            || readers.clone().map(<[_]>::len).sum::<usize>() > MOST_READERS_TO_VISIT
        {
            self.due.extend(self.by_id.keys());
        } else {
            self.due.extend(readers.flatten());
        }
    }

    /// After the clock has been set back, no request may seem to have come in the future.
    pub fn rewind(&mut self, now: Timestamp) {
        for case in self.by_id.values_mut() {
            case.request.received = case.request.received.min(now);
        }
        self.due.extend(self.by_id.keys());
    }

    pub fn is_due(&self, id: CaseId) -> bool {
        self.due.contains(&id)
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// New requests first, so that a flood of older ones does not delay them. The others take
    /// turns, the latest first, so that none is kept waiting by those that are woken again and again.
    pub fn next_due(&mut self, now: Timestamp) -> Option<CaseId> {
        while let Some(&(at, id)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            self.due.insert(id);
        }
        if let Some(id) = self.unheard.last() {
            return Some(*id);
        }
        let next = self.round.and_then(|reached| self.due.range(..reached).next_back());
        self.round = next.or(self.due.last()).copied();
        self.round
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
        self.unheard.remove(&id);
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
