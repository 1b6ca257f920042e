//! The cap on the memory of pending requests.
//!
//! Past it, requests are set aside: forgotten, so that no number of them costs anything. The API
//! server still has them, and a *relist* reads them again.

use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::Timestamp;

use super::pending::{CsrId, PendingCsr, PendingRequests};
use crate::model::{Csr, CsrState};
use crate::verdict::Outcome;

const BASE_BYTES: usize = 8 << 20;
/// Room for every node to ask at once.
const BYTES_PER_NODE: usize = 3 << 10;

impl PendingRequests {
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
        self.relists.wanted = self.relists.begun + 1;

        before - self.iter().len()
    }

    pub fn wants_relist(&self) -> bool {
        self.relists.ended < self.relists.wanted
    }

    pub fn begin_relist(&mut self) {
        self.relists.begun += 1;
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
        let relisted_by = (!is_known).then_some(self.relists.begun);
        if self.mark(&name, relisted_by) && !is_known {
            self.relists.wanted = self.relists.begun + 1;
        }
    }

    pub fn end_relist(&mut self) {
        self.relists.ended = self.relists.begun;
        let is_gone = |it: &&PendingCsr| it.relisted_by.is_some_and(|by| by < self.relists.ended);
        for id in Vec::from_iter(self.iter().filter(is_gone).map(|it| it.id)) {
            self.remove(id);
        }
    }
}

/// Each requester's requests are ranked: those that can pass before those that wait, then the small,
/// then the new. The first to go are those with the most bytes of the same requester ranked before
/// them. So a flood pushes out only itself.
fn least_deserving_first<'a>(all: impl Iterator<Item = &'a PendingCsr>) -> Vec<CsrId> {
    let mut all: Vec<_> = all.collect();
    all.sort_by_cached_key(|it| {
        let prospect = match it.verdict.as_ref().map(|verdict| verdict.outcome) {
            Some(Outcome::Approve) => 0,
            Some(Outcome::Hold) | None => 1,
            Some(_) => 2,
        };
        (prospect, it.bytes.ilog2(), Reverse((it.request.created, it.id)))
    });
    let mut shares = HashMap::<&str, usize>::new();
    let ranked = all.into_iter().map(|it| {
        let share = shares.entry(&it.request.username).or_default();
        *share += it.bytes;
        (Reverse(*share), it.id)
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, id)| id).collect()
}
