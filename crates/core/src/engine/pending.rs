//! The pending requests, and which of them must be decided again.
//!
//! Past a cap on their memory, requests are set aside: forgotten, so that no number of them costs
//! anything. The API server still has them, and a *relist* reads them again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use jiff::Timestamp;
use node_approver_proof::Cache;

use crate::facts::{Index, IndexKey, Touched};
use crate::trust::Reads;
use crate::{Csr, CsrState, Lookup, ObjectKey, Outcome, Request, Verdict};

/// Past this many mentions it is cheaper to wake every request than to find out which are meant.
const MOST_READERS_TO_VISIT: usize = 50_000;
const BYTES_PER_REQUEST: usize = 1200;
const BYTES_PER_NAME: usize = 400;
const BASE_BYTES: usize = 8 << 20;
/// Room for every node to ask at once.
const BYTES_PER_NODE: usize = 3 << 10;

/// Counts up as requests arrive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CsrId(u64);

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
    pub(super) proof_cache: Cache,
    keys: Box<[IndexKey]>,
    recheck_at: Option<Timestamp>,
    /// What it is reckoned to take, with its verdict and its entries in the indexes.
    bytes: usize,
    /// The number of the relist that brought it back, until a later relist has listed it too.
    relisted_by: Option<u64>,
}

impl PendingCsr {
    fn weigh(&mut self) -> usize {
        let Request { name, username, groups, names, .. } = &self.request;
        let texts = [&**name, username, &self.envelope].into_iter();
        let texts = texts.chain(self.published_reason.as_deref()).map(str::len);
        let groups = groups.iter().map(|group| group.len());
        let names = names.iter().flatten().map(|it| it.as_dns().map_or(0, |it| it.as_str().len()));
        let names = names.map(|length| BYTES_PER_NAME + length);
        // Its proofs are kept decoded too, and parts of a token several times.
        let proofs = if self.request.proofs.is_empty() { 0 } else { 4 * self.envelope.len() };
        self.bytes = BYTES_PER_REQUEST + proofs + texts.chain(groups).chain(names).sum::<usize>();
        self.bytes
    }
}

#[derive(Debug, Clone, Default)]
pub struct PendingRequests {
    by_id: BTreeMap<CsrId, Box<PendingCsr>>,
    ids: HashMap<ObjectKey, CsrId>,
    arrivals: u64,
    pub(super) bytes: usize,
    relists_begun: u64,
    relists_ended: u64,
    relists_wanted: u64,
    readers: Index<CsrId>,
    timers: BTreeSet<(Timestamp, CsrId)>,
    due: BTreeSet<CsrId>,
    /// Those among `due` that have never been decided.
    undecided: BTreeSet<CsrId>,
    /// How far the present round through `due` has come.
    round: Option<CsrId>,
}

impl PendingRequests {
    pub fn get(&self, id: CsrId) -> Option<&PendingCsr> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub fn named(&self, name: &str) -> Option<&PendingCsr> {
        self.get(*self.ids.get(name)?)
    }

    /// The requests that have been decided, with their verdicts. Drills are left out.
    pub fn verdicts(&self) -> impl Iterator<Item = (&Request, &Verdict)> {
        let real = self.iter().filter(|it| it.request.drill.is_none());
        real.filter_map(|it| Some((&it.request, it.verdict.as_ref()?)))
    }

    /// Whether a verdict depends on the look-up's answer.
    pub fn awaits(&self, lookup: &Lookup) -> bool {
        !self.readers.get(IndexKey::of_lookup(lookup)).is_empty()
    }

    /// In the order of their arrival.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &PendingCsr> {
        self.by_id.values().map(Box::as_ref)
    }

    pub(super) fn put(&mut self, csr: Csr, now: Timestamp) {
        let known = self.ids.get(&csr.name).and_then(|id| self.by_id.get_mut(id));
        // A request's spec never changes, so it is parsed only once.
        if let Some(pending) = known.filter(|pending| pending.uid == csr.uid) {
            if pending.resource_version != csr.resource_version {
                pending.resource_version = csr.resource_version;
                pending.envelope = csr.envelope;
                pending.published_reason = csr.published_reason;
                self.bytes -= pending.bytes;
                self.bytes += pending.weigh();
                self.due.insert(pending.id);
            }
            return;
        }
        self.close(&csr.name);
        let Some(request) = Request::read_with_drills(&csr, now) else { return };

        self.arrivals += 1;
        let id = CsrId(self.arrivals);
        self.ids.insert(csr.name, id);
        self.due.insert(id);
        self.undecided.insert(id);
        let mut pending = PendingCsr {
            id,
            request,
            uid: csr.uid,
            resource_version: csr.resource_version,
            envelope: csr.envelope,
            published_reason: csr.published_reason,
            verdict: None,
            proof_cache: Cache::default(),
            keys: Box::default(),
            recheck_at: None,
            bytes: 0,
            relisted_by: None,
        };
        self.bytes += pending.weigh();
        self.by_id.insert(id, Box::new(pending));
    }

    pub(super) fn close(&mut self, name: &str) -> Option<Box<PendingCsr>> {
        self.remove(*self.ids.get(name)?)
    }

    fn remove(&mut self, id: CsrId) -> Option<Box<PendingCsr>> {
        self.file(id, Reads::default());
        let pending = self.by_id.remove(&id)?;
        self.ids.remove(&pending.request.name);
        self.bytes -= pending.bytes;
        Some(pending)
    }

    /// Gives back the room that a flood has taken.
    pub(super) fn shrink_to_fit(&mut self) {
        self.ids.shrink_to_fit();
        self.readers.shrink_to_fit();
    }

    pub(super) fn wake(&mut self, touched: Touched) {
        let readers = touched.keys.iter().map(|key| self.readers.get(*key));
        let mentions: usize = readers.clone().map(<[_]>::len).sum();
        if touched.everything || mentions > MOST_READERS_TO_VISIT {
            self.due.extend(self.by_id.keys());
        } else {
            self.due.extend(readers.flatten());
        }
    }

    /// After the clock has been set back, no request may seem to have come in the future.
    pub(super) fn rewind(&mut self, now: Timestamp) {
        for pending in self.by_id.values_mut() {
            pending.request.received = pending.request.received.min(now);
        }
        self.due.extend(self.by_id.keys());
    }

    /// Whether the request's facts have changed since its verdict.
    pub fn is_due(&self, id: CsrId) -> bool {
        self.due.contains(&id)
    }

    /// New requests first, so that a flood of older ones does not delay them. The others take
    /// turns, the latest first, so that none is kept waiting by those that are woken again and again.
    pub(super) fn next_due(&mut self, now: Timestamp) -> Option<CsrId> {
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

    /// When a request is next due though nothing happens. Long ago, if one is due already.
    pub fn next_timer(&self) -> Option<Timestamp> {
        if self.due.is_empty() { Some(self.timers.first()?.0) } else { Some(Timestamp::MIN) }
    }

    /// Whether the verdict differs from the last.
    pub(super) fn decided(&mut self, id: CsrId, new: Verdict, reads: Reads, cache: Cache) -> bool {
        self.file(id, reads);
        let Some(pending) = self.by_id.get_mut(&id) else { return false };
        pending.proof_cache = cache;
        pending.verdict.replace(new) != pending.verdict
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

    /// Sets requests aside if they take more than their room, and returns how many.
    pub(super) fn make_room(&mut self, nodes: usize, most_bytes: usize) -> usize {
        let room = most_bytes.min(BASE_BYTES + BYTES_PER_NODE * nodes);
        if self.bytes <= room {
            return 0;
        }
        let before = self.iter().len();
        // Going well below the limit makes the sorting rare.
        for id in least_deserving_first(self.iter()) {
            if self.bytes > room / 4 * 3 {
                self.remove(id);
            }
        }
        self.relists_wanted = self.relists_begun + 1;
        before - self.iter().len()
    }

    pub fn wants_relist(&self) -> bool {
        self.relists_ended < self.relists_wanted
    }

    pub fn begin_relist(&mut self) {
        self.relists_begun += 1;
    }

    /// Takes one request of a list that runs beside the watch, and so may be behind it.
    pub fn relist(&mut self, csr: Csr, now: Timestamp) {
        if csr.state != CsrState::Pending {
            return;
        }
        let (name, is_known) = (csr.name.clone(), self.named(&csr.name).is_some());
        if !is_known {
            self.put(csr, now);
        }
        // The watch may already have shown this request's end. So it is kept only if the next relist
        // lists it too.
        if let Some(pending) = self.ids.get(&name).and_then(|id| self.by_id.get_mut(id)) {
            pending.relisted_by = (!is_known).then_some(self.relists_begun);
            if !is_known {
                self.relists_wanted = self.relists_begun + 1;
            }
        }
    }

    pub fn end_relist(&mut self) {
        self.relists_ended = self.relists_begun;
        let is_gone = |it: &&PendingCsr| it.relisted_by.is_some_and(|by| by < self.relists_ended);
        for id in Vec::from_iter(self.iter().filter(is_gone).map(|it| it.id)) {
            self.remove(id);
        }
    }
}

/// Each requester's requests are ranked: those that can pass before those that wait, then the small,
/// then the new. The first to go are those with the most bytes of the same requester ranked before
/// them. So a flood pushes out only itself.
fn least_deserving_first<'a>(all: impl Iterator<Item = &'a PendingCsr>) -> Vec<CsrId> {
    let all = all.sorted_by_cached_key(|it| {
        let prospect = match it.verdict.as_ref().map(|verdict| verdict.outcome) {
            Some(Outcome::Approve) => 0,
            Some(Outcome::Hold) | None => 1,
            Some(_) => 2,
        };
        (prospect, it.bytes.ilog2(), Reverse((it.request.created, it.id)))
    });
    let mut shares = HashMap::<&str, usize>::new();
    let ranked = all.map(|it| {
        let share = shares.entry(&it.request.username).or_default();
        *share += it.bytes;
        (Reverse(*share), it.id)
    });
    ranked.sorted_unstable().map(|(_, id)| id).collect()
}
