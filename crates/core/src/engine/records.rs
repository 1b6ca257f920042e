//! Keeps the records up to date with what happens to certificates and Nodes.

use jiff::Timestamp;
use node_approver_types::ArcStr;
use node_approver_types::certificate::{Lifetime, NODE_USER_PREFIX};
use node_approver_types::name::NodeName;

use super::issued::{MAX_WAITING, can_learn};
use super::{CsrId, Engine, PendingCsr};
use crate::facts::{ServingOrigin, UnsavedRecord};
use crate::model::{Csr, CsrState, Kind, Source};
use crate::record::Record;
use crate::trust::{Issued, drill, lineage, succession};

impl Engine {
    /// The client certificates that were issued to nodes whose Node is yet to come.
    pub fn unregistered(&self) -> impl Iterator<Item = (&NodeName, Lifetime)> {
        self.issued.clients().filter(|(node, _)| self.facts.node(node).is_none())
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
            && let Some((node, passed)) =
                request.node.as_ref().zip(verdict.drill.as_deref().cloned())
            && let Some(record) = drill::record(node, passed, &self.evidence(now))
        {
            self.facts.records.learn(record, None, &mut self.touched);
            self.wake();
        }
    }

    /// Notes an issued certificate, and records it if that can be done yet.
    pub(super) fn note(&mut self, node: &NodeName, mut issued: Issued, now: Timestamp) {
        issued.came_before_node =
            self.facts.node(node).is_none() && !self.facts.is_outdated(&Source::Nodes);
        self.meter.unweighed += issued.bytes;
        self.issued.push(node, issued, &self.facts);
        self.learn(node, now);
    }

    pub(super) fn learn(&mut self, name: &NodeName, now: Timestamp) {
        if let Some(node) = self.facts.node(name)
            && self.facts.record(node).is_none()
            && can_learn(&self.facts, Kind::Client)
            && let Some(record) = succession::inherit(node, &self.evidence(now))
        {
            self.facts.records.learn(record, Some(ServingOrigin::default()), &mut self.touched);
        }
        for issued in self.issued.take_recordable(name, &self.facts) {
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
        let left = succession::after_deletion(&last, &self.evidence(now));
        if has_record || left.host.is_some() {
            self.facts.records.learn(left, Some(ServingOrigin::default()), &mut self.touched);
        }
    }
}
