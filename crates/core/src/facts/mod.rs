//! Everything known about the cluster, indexed so that a decision is a few look-ups.

mod answers;
mod cluster;
mod decided;
mod index;
pub(crate) mod memory;
mod records;
mod signer;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use educe::Educe;
use jiff::Timestamp;
use node_approver_types::{Lifetime, Name, NodeName};

use crate::record::{Record, RecordError};
use crate::{
    Answer, Host, Kind, Lookup, Node, Object, ObjectKey, Provides, Source, SourceStatus, Update,
};
pub(crate) use answers::Answered;
use cluster::List;
pub use cluster::{ClusterWide, Skippable, SourceState};
pub(crate) use decided::{Admitted, CLAIM_LIFETIME, Claim};
pub(crate) use index::{HostEntry, Index, IndexKey, Sequence, Touched};
pub(crate) use records::ServingOrigin;
pub use records::UnsavedRecord;
pub use signer::{Backlog, SIGNER_TIMEOUT, SignerState, Unissued};

/// Past this many touched keys it is cheaper to wake every request.
const MOST_TOUCHED: usize = 10_000;

/// With the number of the update that first showed it.
type NodeEntry = (Box<Node>, Sequence);

#[derive(Clone, Default, Educe)]
#[educe(Debug, Deref)]
pub struct Facts {
    #[educe(Deref)]
    pub(crate) cluster: ClusterWide,
    /// No verdict depends on it, and the model check compares the `Debug` text.
    #[educe(Debug(ignore))]
    texts: memory::Texts,
    sequence: Sequence,
    pub(crate) nodes: HashMap<ObjectKey, NodeEntry>,
    listers: Index<NodeName>,
    pub(crate) hosts: index::Hosts,
    /// Egress addresses and bound tokens.
    pub(crate) assignments: index::Table,
    pub(crate) records: records::Records,
    pub(crate) decided: decided::Decided,
    pub backlog: Backlog,
    pub(crate) answers: answers::Answers,
    pub(crate) signer: signer::Signer,
}

impl Facts {
    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name.as_str()).map(|(node, _)| &**node)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.values().map(|entry| &*entry.0)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Arc<Host>> {
        self.hosts.iter()
    }

    /// The record of this very Node, and not of a predecessor with its name.
    pub fn record(&self, node: &Node) -> Option<&Record> {
        self.records.of(&node.name).find(|record| record.node_uid == node.uid)
    }

    /// Of the node's last certificate of this kind, as far as its record is up to date.
    pub fn lifetime(&self, node: &Node, kind: Kind) -> Option<Lifetime> {
        let lifetime = self.record(node)?.lifetime(kind);
        // A heartbeat after the expiry shows a renewal that we missed.
        lifetime.filter(|it| kind == Kind::Serving || node.last_heartbeat <= Some(it.not_after))
    }

    /// The Nodes that have `name` among their addresses, sorted.
    pub fn nodes_listing(&self, name: &Name) -> &[NodeName] {
        self.listers.get(IndexKey::of(name))
    }

    pub fn signer(&self, now: Timestamp) -> Option<SignerState> {
        self.signer.state(self.kubelet_ca(), self.backlog.count() > 0, now)
    }

    pub fn has_unsaved_records(&self) -> bool {
        !self.records.unsaved.is_empty()
    }

    pub fn record_error(&self, node: &NodeName) -> Option<&RecordError> {
        self.records.error(node)
    }

    pub fn answer(&self, lookup: &Lookup) -> Option<&Answer> {
        self.answers.0.get(lookup).map(|answered| &answered.answer)
    }

    /// Frees the texts that nothing uses any more, and estimates the bytes of all the rest.
    pub(crate) fn weigh(&mut self) -> usize {
        use memory::{of_answer, of_host, of_names, of_node, of_object, of_record, of_stored};
        self.texts.drop_unused();
        let tables = [&self.cluster.objects, &self.assignments].map(|it| it.objects.values());
        let listed = self.lists.values().flatten().map(|(key, object)| (key, object));
        let objects = tables.into_iter().flatten().flatten().chain(listed);
        let (records, claims) = (self.records.entries.values(), self.decided.claims.iter());
        let learned = records.clone().filter_map(|entry| entry.learned.as_deref());
        let requesters = self.decided.admissions.values().map(|it| it.requester.as_deref());
        (objects.map(|(key, object)| key.len() + of_object(object)))
            .chain(self.nodes().map(of_node))
            .chain(self.hosts().map(|host| of_host(host)))
            .chain(records.filter_map(|entry| entry.stored.as_deref()).map(of_stored))
            .chain(learned.chain(self.records.collected.values()).map(of_record))
            .chain(claims.map(|(name, all)| 20 + of_names([name]) + 56 * all.capacity()))
            .chain(requesters.map(|requester| 200 + requester.map_or(0, str::len)))
            .chain(self.decided.challenges.iter().map(|(key, it)| key.len() + it.message().len()))
            .chain(self.backlog.tracked.keys().map(|request| 130 + request.len()))
            .chain(self.answers.0.values().map(|answered| of_answer(&answered.answer)))
            .sum()
    }

    /// Makes `wanted` the sources, and forgets what all others held.
    pub(crate) fn keep_sources(&mut self, wanted: &[Source], touched: &mut Touched) {
        let unwanted = self.sources.keys().filter(|it| !wanted.contains(it));
        for source in Vec::from_iter(unwanted.cloned()) {
            self.apply(Update::Status(source.clone(), SourceStatus::Absent), touched);
            self.cluster.sources.remove(&source);
        }
        for source in wanted {
            self.cluster.sources.entry(source.clone()).or_default();
        }
    }

    pub(crate) fn apply(&mut self, update: Update, touched: &mut Touched) {
        let source = &update.source().clone();
        // A source that has been configured away may have news still on its way.
        let Some(before) = self.as_verdicts_see(source) else { return };
        self.sequence.0 += 1;
        match update {
            Update::Listing(source) => drop(self.cluster.lists.insert(source, Vec::new())),
            Update::Put(_, key, object) => self.put(source, key, Some(object), touched),
            Update::Remove(_, key) => self.put(source, key, None, touched),
            Update::Listed(_) => {
                if let Some(objects) = self.cluster.lists.remove(source) {
                    self.replace(source, objects, touched);
                }
                self.cluster.set_status(source, SourceStatus::Current, true);
            }
            Update::Status(_, SourceStatus::Absent) => {
                self.cluster.lists.remove(source);
                self.replace(source, Vec::new(), touched);
                self.cluster.set_status(source, SourceStatus::Absent, true);
            }
            Update::Status(_, SourceStatus::Skipped(cause)) if !self.skippable.covers(source) => {
                self.cluster.set_status(source, SourceStatus::Failing(cause), false);
            }
            Update::Status(_, status) => self.cluster.set_status(source, status, false),
        }
        touched.everything |= self.as_verdicts_see(source) != Some(before);
    }

    /// As [`Self::set`], but while the source is being listed only its list changes.
    fn put(&mut self, source: &Source, key: ObjectKey, new: Option<Object>, touched: &mut Touched) {
        let mut key = if *source == Source::Records { records::slot_of_object(&key) } else { key };
        let new = new.map(|object| self.texts.share_in(&mut key, object));
        match (self.cluster.lists.get_mut(source), new) {
            (Some(list), Some(object)) => list.push((key, object)),
            (Some(list), None) => list.retain(|listed| listed.0 != key),
            (None, new) => self.set(source, key, new, touched),
        }
    }

    fn replace(&mut self, source: &Source, objects: List, touched: &mut Touched) {
        let mut gone: HashSet<ObjectKey> = HashSet::from_iter(match source.provides() {
            Provides::Nodes => self.nodes.keys().cloned().collect(),
            Provides::Records => self.records.entries.keys().cloned().collect(),
            Provides::Hosts => self.hosts.keys(source),
            Provides::Egress | Provides::Tokens => self.assignments.keys(source),
            _ => self.objects.keys(source),
        });
        for (key, object) in objects {
            gone.remove(&key);
            self.set(source, key, Some(object), touched);
            if touched.keys.len() > MOST_TOUCHED {
                (touched.everything, touched.keys) = (true, Vec::new());
            }
        }
        gone.into_iter().for_each(|key| self.set(source, key, None, touched));
    }

    /// Puts an object in its place, or with `None` empties that place.
    fn set(&mut self, source: &Source, key: ObjectKey, new: Option<Object>, touched: &mut Touched) {
        let order = if self.is_listed(source) { self.sequence } else { Sequence::FIRST_LIST };
        match source.provides() {
            Provides::Requests => {}
            Provides::Nodes => {
                let node = if let Some(Object::Node(node)) = new { Some(node) } else { None };
                self.set_node(key, node.map(|node| (node, order)), touched);
            }
            Provides::Records => {
                let stored = if let Some(Object::Record(it)) = new { Some(it) } else { None };
                self.records.set(&key, stored, touched);
            }
            Provides::Hosts => {
                let host = if let Some(Object::Host(host)) = new { Some(host) } else { None };
                let entry = |host| HostEntry { host, source: source.clone(), link_order: order };
                self.hosts.set(source, &key, host.map(entry), touched);
            }
            Provides::Egress | Provides::Tokens => {
                let new = new.filter(|object| *object != Object::Egress(Vec::new()));
                self.assignments.set((source.clone(), key), new, touched);
            }
            provides => {
                let is_changed = self.cluster.objects.set((source.clone(), key), new, touched);
                touched.everything |= is_changed;
                if is_changed && matches!(provides, Provides::ApiServerNames | Provides::KubeletCa)
                {
                    self.cluster.update_identity();
                }
                if is_changed && provides == Provides::KubeletCa {
                    self.answers.0.retain(|lookup, _| !matches!(lookup, Lookup::Handshake(_)));
                    self.signer.find_authority(self.cluster.kubelet_ca());
                }
            }
        }
    }

    fn set_node(&mut self, key: ObjectKey, new: Option<NodeEntry>, touched: &mut Touched) {
        let (new, order) = new.unzip();
        if self.nodes.get(&key).map(|(node, _)| node) == new.as_ref() {
            return;
        }
        let (old, first_seen) = self.nodes.remove(&key).unzip();
        let either = old.as_ref().or(new.as_ref());
        touched.keys.extend(either.map(|node| IndexKey::of_node(&node.name)));
        // Most updates are heartbeats, which leave the index as it is.
        if old.as_ref().map(|node| &node.addresses) != new.as_ref().map(|node| &node.addresses) {
            old.iter().for_each(|old| self.listers.unfile(address_keys(old), &old.name, touched));
            new.iter().for_each(|new| self.listers.file(address_keys(new), &new.name, touched));
        }
        // A handshake is dropped when the Node goes or its address changes.
        if let Some(old) = old.as_ref().filter(|old| !new.iter().any(|it| it.is_as_before(old))) {
            self.answers.0.remove(&Lookup::Handshake(old.name.clone()));
        }
        let deleted = old.filter(|old| new.as_ref().is_none_or(|new| new.uid != old.uid));
        let order = first_seen.filter(|_| deleted.is_none()).or(order);
        touched.deleted_nodes.extend(deleted.map(|old| (old.name, old.uid)));
        self.nodes.extend(new.zip(order).map(|entry| (key, entry)));
    }
}

fn address_keys(node: &Node) -> impl Iterator<Item = IndexKey> {
    node.addresses.iter().map(IndexKey::of)
}
