//! The pending requests, and which of them must be decided again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use crate::facts::{Index, IndexKey, Touched};
use crate::key::KeyId;
use crate::model::{Csr, Key, Kind};
use crate::request::Request;
use crate::trust::proof::Proofs;
use crate::trust::{Applicant, Reads};
use crate::verdict::Verdict;

/// Past this many mentions it is cheaper to wake every request than to find out which are meant.
const MOST_READERS_TO_VISIT: usize = 50_000;

/// Counts up as requests arrive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CsrId(u64);

/// A pending request.
#[derive(Debug, Clone)]
pub struct PendingCsr {
    pub id: CsrId,
    pub request: Request,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    /// See [`Csr::envelope`].
    pub envelope: Box<str>,
    /// The reason annotation that it carries now.
    pub published_reason: Option<String>,
    /// `None` until it is first decided.
    pub verdict: Option<Verdict>,
    /// The key to be certified. `None` if the request is malformed.
    #[doc(hidden)]
    pub key: Option<KeyId>,
    pub(super) proofs: Proofs,
    keys: Box<[IndexKey]>,
    recheck_at: Option<Timestamp>,
}

impl PendingCsr {
    pub(super) fn applicant(&self) -> Applicant<'_> {
        Applicant { request: &self.request, key: self.key, proofs: &self.proofs }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Pending {
    by_id: BTreeMap<CsrId, Box<PendingCsr>>,
    ids: HashMap<Key, CsrId>,
    arrivals: u64,
    readers: Index<CsrId>,
    timers: BTreeSet<(Timestamp, CsrId)>,
    due: BTreeSet<CsrId>,
    /// Those among `due` that have never been decided.
    undecided: BTreeSet<CsrId>,
    /// How far the present round through `due` has come.
    round: Option<CsrId>,
}

impl Pending {
    pub fn get(&self, id: CsrId) -> Option<&PendingCsr> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub fn named(&self, name: &str) -> Option<&PendingCsr> {
        self.get(*self.ids.get(name)?)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &PendingCsr> {
        self.by_id.values().map(Box::as_ref)
    }

    pub fn put(&mut self, csr: Csr, now: Timestamp) {
        let known = self.ids.get(&csr.name).and_then(|id| self.by_id.get_mut(id));
        // A request's spec never changes, so it is parsed only once.
        if let Some(pending) = known.filter(|pending| pending.uid == csr.uid) {
            if pending.resource_version != csr.resource_version {
                pending.resource_version = csr.resource_version;
                pending.envelope = csr.envelope;
                pending.published_reason = csr.published_reason;
                self.due.insert(pending.id);
            }
            return;
        }
        self.close(&csr.name);
        let Some((request, key)) = Request::with_key(&csr, now) else { return };
        let proofs =
            if request.kind == Kind::Client { Proofs::read(&csr) } else { Proofs::default() };
        self.arrivals += 1;
        let id = CsrId(self.arrivals);
        self.ids.insert(csr.name, id);
        self.due.insert(id);
        self.undecided.insert(id);
        let pending = PendingCsr {
            id,
            request,
            uid: csr.uid,
            resource_version: csr.resource_version,
            envelope: csr.envelope,
            published_reason: csr.published_reason,
            verdict: None,
            key,
            proofs,
            keys: Box::default(),
            recheck_at: None,
        };
        self.by_id.insert(id, Box::new(pending));
    }

    pub fn close(&mut self, name: &str) -> Option<Box<PendingCsr>> {
        let id = self.ids.remove(name)?;
        self.file(id, Reads::default());
        self.by_id.remove(&id)
    }

    pub fn wake(&mut self, touched: Touched) {
        let readers = touched.keys.iter().map(|key| self.readers.get(*key));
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
        for pending in self.by_id.values_mut() {
            pending.request.received = pending.request.received.min(now);
        }
        self.due.extend(self.by_id.keys());
    }

    pub fn is_due(&self, id: CsrId) -> bool {
        self.due.contains(&id)
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// New requests first, so that a flood of older ones does not delay them. The others take
    /// turns, the latest first, so that none is kept waiting by those that are woken again and again.
    pub fn next_due(&mut self, now: Timestamp) -> Option<CsrId> {
        while let Some(&(at, id)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            self.due.insert(id);
        }
        if let Some(id) = self.undecided.last() {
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
    pub fn record(&mut self, id: CsrId, verdict: Verdict, reads: Reads) -> bool {
        self.file(id, reads);
        let Some(pending) = self.by_id.get_mut(&id) else { return false };
        let changed = pending.verdict.as_ref() != Some(&verdict);
        pending.verdict = Some(verdict);
        changed
    }

    /// Files the request under what it read, in place of what it read before.
    fn file(&mut self, id: CsrId, reads: Reads) {
        self.due.remove(&id);
        self.undecided.remove(&id);
        let Some(pending) = self.by_id.get_mut(&id) else { return };
        if *pending.keys != *reads.keys {
            pending.keys.iter().for_each(|key| self.readers.remove(*key, &id));
            reads.keys.iter().for_each(|key| self.readers.insert(*key, id));
            pending.keys = reads.keys.into();
        }
        if let Some(at) = std::mem::replace(&mut pending.recheck_at, reads.recheck_at) {
            self.timers.remove(&(at, id));
        }
        self.timers.extend(reads.recheck_at.map(|at| (at, id)));
    }
}
