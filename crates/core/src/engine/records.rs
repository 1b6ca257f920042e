//! Keeps the records up to date with what happens to certificates and Nodes.

use jiff::Timestamp;
use node_approver_types::{ArcStr, Lifetime, NODE_USER_PREFIX, NodeName};

use super::{CsrId, Engine, PendingCsr};
use crate::facts::ServingOrigin;
use crate::record::{MOST_KEYS, Record};
use crate::trust::requester::REGISTRATION_TIME;
use crate::trust::{Issued, lineage, recovery};
use crate::{
    Csr, CsrState, Facts, Kind, Provides, Source, SourceState, SourceStatus, UnsavedRecord,
};

/// Bounds the memory that issued requests for unknown nodes can take.
const MAX_WAITING: usize = 20_000;

impl Engine {
    /// The client certificates that were issued to nodes whose Node is yet to come.
    pub fn unregistered(&self) -> impl Iterator<Item = (&NodeName, Lifetime)> {
        let clients = self.issued.iter().filter(|((_, kind), _)| *kind == Kind::Client);
        let newest = clients.filter_map(|((node, _), all)| Some((node, all.last()?.lifetime)));
        newest.filter(|(node, _)| self.facts.node(node).is_none())
    }

    /// A record to write. If the write fails, hand its node to [`Self::save_again`].
    pub fn next_unsaved_record(&mut self) -> Option<UnsavedRecord> {
        self.facts.records.next_unsaved()
    }

    pub fn save_again(&mut self, node: NodeName) {
        self.facts.records.unsaved.insert(node);
    }

    /// Notes in its node's record the drill that this request's verdict holds, if it holds one.
    pub fn note_drill(&mut self, id: CsrId, now: Timestamp) {
        if let Some(PendingCsr { request, verdict: Some(verdict), .. }) = self.pending.get(id)
            && let (Some(node), Some(passed)) = (&request.node, verdict.drill.clone())
            && let Some(record) = recovery::with_drill(node, *passed, &self.evidence(now))
        {
            self.facts.records.learn(record, None, &mut self.touched);
            self.wake();
        }
    }

    /// Notes an issued certificate, and records it if that can be done yet.
    pub(super) fn note(&mut self, node: &NodeName, mut issued: Issued, now: Timestamp) {
        let has_node = self.facts.node(node).is_some();
        issued.came_before_node = !has_node && !self.facts.is_outdated(&Source::Nodes);
        self.meter.unweighed += issued.bytes;
        let key = (node.clone(), issued.kind);
        if has_node || self.issued.len() < MAX_WAITING || self.issued.contains_key(&key) {
            // Not only the newest client certificate: each tells when the key before it ended.
            let most = if issued.kind == Kind::Client { MOST_KEYS } else { 1 };
            // A kubelet waits for the client certificate that it asked for last, whenever that is signed.
            let order = |it: &Issued| ((it.kind == Kind::Client).then_some(it.asked), it.rank());
            let all = self.issued.entry(key).or_default();
            if let Err(at) = all.binary_search_by_key(&order(&issued), order) {
                all.insert(at, issued);
                all.drain(..all.len().saturating_sub(most));
                all.shrink_to_fit();
            }
        }
        self.learn(node, now);
    }

    /// Drops those whose Node can no longer come. While a list is under way, others wait there too.
    pub(super) fn prune_issued(&mut self, now: Timestamp) {
        if Kind::BOTH.into_iter().all(|kind| can_learn(&self.facts, kind)) {
            let is_recent = |issued: &Issued| now.duration_since(issued.asked) <= REGISTRATION_TIME;
            self.issued.retain(|_, all| all.iter().any(is_recent));
        }
    }

    pub(super) fn learn(&mut self, name: &NodeName, now: Timestamp) {
        let Some(node) = self.facts.node(name) else { return };
        if self.facts.record(node).is_none()
            && can_learn(&self.facts, Kind::Client)
            && let Some(record) = lineage::inherit(node, &self.evidence(now))
        {
            self.facts.records.learn(record, Some(ServingOrigin::default()), &mut self.touched);
        }
        if self.issued.is_empty() {
            return;
        }
        let kinds = Kind::BOTH.into_iter().filter(|kind| can_learn(&self.facts, *kind));
        let ready = kinds.filter_map(|kind| self.issued.remove(&(name.clone(), kind)));
        for issued in Vec::from_iter(ready.flatten()) {
            if let Some(node) = self.facts.node(name)
                && let version = self.facts.records.serving_version(name)
                && let Some((record, origin)) = issued.record(node, version, &self.evidence(now))
            {
                self.facts.records.learn(record, origin, &mut self.touched);
            }
        }
    }

    /// A request shows which certificate its node is using, whatever becomes of it.
    pub(super) fn note_use(&mut self, csr: &Csr, now: Timestamp) {
        let node = csr.username.strip_prefix(NODE_USER_PREFIX).and_then(|it| it.parse().ok());
        // An issued one is recorded with its certificate, unless a list is under way.
        let is_needed = csr.state == CsrState::Pending || !can_learn(&self.facts, Kind::Client);
        if let Some((node, used)) = node.zip(csr.credential)
            && is_needed
            // An agent reports with the certificate in the kubeconfig, which may be an earlier one.
            && csr.drill.is_none()
            && self.uses.len() < MAX_WAITING
        {
            self.uses.push((node, used, csr.created));
            self.record_uses(now);
        }
    }

    pub(super) fn record_uses(&mut self, now: Timestamp) {
        if self.uses.is_empty() || !can_learn(&self.facts, Kind::Client) {
            return;
        }
        for (node, used, at) in std::mem::take(&mut self.uses) {
            if let Some(mut record) = self.evidence(now).record(&node).cloned() {
                lineage::note_use(&mut record, used, at, &self.evidence(now));
                self.facts.records.learn(record, None, &mut self.touched);
            }
        }
    }

    pub(super) fn remember_deletion(&mut self, node: NodeName, uid: ArcStr, now: Timestamp) {
        let collected = self.facts.records.collected.remove(&node);
        let known = self.facts.records.of(&node).next().cloned().or(collected);
        // The watch of records may be ahead, and show the next Node's already.
        if known.as_ref().is_some_and(|it| it.node_uid != uid && it.details().removed.is_none()) {
            return;
        }
        let has_record = known.is_some();
        let last = known.unwrap_or_else(|| Record::empty(node, uid));
        let left = lineage::after_deletion(&last, &self.evidence(now));
        if has_record || left.host.is_some() {
            self.facts.records.learn(left, Some(ServingOrigin::default()), &mut self.touched);
        }
    }
}

fn can_learn(facts: &Facts, kind: Kind) -> bool {
    let matters = |provides| match provides {
        Provides::Nodes | Provides::Records | Provides::Quarantines | Provides::Hosts => true,
        other => other == Provides::Egress && kind == Kind::Serving,
    };
    let is_awaited = |it: &SourceState| it.is_unknown() && it.status != SourceStatus::Unreachable;
    // A certificate is dropped if it is not its Node's, and a fresh list may bring a newer Node.
    !facts.is_being_listed(&Source::Nodes)
        // A list of requests comes by name, and a lineage must be learned in the order of time.
        && (kind == Kind::Serving || !facts.is_being_listed(&Source::Requests))
        && !facts.sources.iter().any(|(it, state)| matters(it.provides()) && is_awaited(state))
}
