//! Keeps the records up to date with what happens to certificates and Nodes.

use jiff::Timestamp;
use node_approver_types::ArcStr;
use node_approver_types::certificate::{Lifetime, NODE_USER_PREFIX};
use node_approver_types::name::NodeName;

use super::Engine;
use super::issued::can_learn;
use crate::facts::{ServingOrigin, Touched, UnsavedRecord};
use crate::model::{Csr, Kind};
use crate::record::Record;
use crate::trust::{Issued, lineage, succession};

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
        self.facts.records.save_again(node);
    }

    /// Notes an issued certificate, and records it if that can be done yet.
    pub(super) fn note(
        &mut self,
        node: &NodeName,
        issued: Issued,
        now: Timestamp,
        touched: &mut Touched,
    ) {
        self.issued.push(node, issued, &self.facts);
        self.learn(node, now, touched);
    }

    pub(super) fn learn(&mut self, name: &NodeName, now: Timestamp, touched: &mut Touched) {
        if let Some(node) = self.facts.node(name)
            && self.facts.record(node).is_none()
            && can_learn(&self.facts, Kind::Client)
            && let Some(record) = succession::inherit(node, &mut self.evidence(now))
        {
            self.facts.records.learn(record, Some(ServingOrigin::default()), touched);
        }
        for issued in self.issued.take_recordable(name, &self.facts) {
            if let Some(node) = self.facts.node(name)
                && let version = self.facts.records.serving_version(name)
                && let Some((record, origin)) =
                    issued.record(node, version, &mut self.evidence(now))
            {
                self.facts.records.learn(record, origin, touched);
            }
        }
    }

    /// A request that is not issued still shows which certificate its node is using.
    pub(super) fn note_use(
        &mut self,
        csr: &Csr,
        now: Timestamp,
        touched: &mut Touched,
    ) -> Option<()> {
        let used = csr.credential.filter(|_| can_learn(&self.facts, Kind::Client))?;
        let node = self.facts.nodes.get(csr.username.strip_prefix(NODE_USER_PREFIX)?)?;
        let mut record = self.facts.record(node)?.clone();
        lineage::note_use(&mut record, used, csr.created, &self.evidence(now));
        self.facts.records.learn(record, None, touched);
        Some(())
    }

    pub(super) fn remember_deletion(
        &mut self,
        node: NodeName,
        uid: ArcStr,
        now: Timestamp,
        touched: &mut Touched,
    ) {
        let known = self.facts.records.last(&node).cloned();
        let has_record = known.is_some();
        let last = known.unwrap_or_else(|| Record::empty(node, uid));
        let left = succession::after_deletion(&last, &mut self.evidence(now));
        if has_record || left.host.is_some() {
            self.facts.records.learn(left, Some(ServingOrigin::default()), touched);
        }
    }
}
