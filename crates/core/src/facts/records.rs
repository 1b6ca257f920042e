use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Bound::{Excluded, Unbounded};

use jiff::Timestamp;
use node_approver_types::name::NodeName;

use super::index::{Index, IndexKey, Touched};
use crate::model::{Node, ObjectKey};
use crate::record::{Record, RecordError, StoredRecord, node_of, object_name_of};

/// Past this many records of deleted Nodes, the oldest are deleted early.
const MOST_WITHOUT_NODE: usize = 2_000;

#[derive(Debug, Clone, Default)]
struct Entry {
    /// In a box of its own, which fits the room that it leaves in a finished list.
    stored: Option<Box<StoredRecord>>,
    /// What is known beyond `stored`. Dropped once the store has caught up.
    learned: Option<Box<Record>>,
    origin: ServingOrigin,
}

/// The request that a serving certificate came from. The default stands for a handshake.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ServingOrigin {
    /// It orders certificates that were issued within one second.
    pub resource_version: u64,
    pub request: Option<IndexKey>,
}

impl Entry {
    fn stored_record(&self) -> Option<&Record> {
        self.stored.as_ref()?.content.as_ref().ok()
    }

    /// What is known best comes first.
    fn records(&self) -> impl Iterator<Item = &Record> {
        self.learned.as_deref().into_iter().chain(self.stored_record())
    }

    /// The names in its serving certificates, and its client keys. A node's own name needs no index.
    fn names(&self) -> impl Iterator<Item = (IndexKey, &NodeName)> {
        let names = self.records().flat_map(|record| {
            let names = record.serving.iter().flat_map(|serving| &serving.names);
            (names.map(|recorded| IndexKey::of(&recorded.name)))
                .chain(record.client_keys.iter().map(|recorded| IndexKey::of_key(recorded.key)))
                .map(|name| (name, &record.node))
        });
        names.filter(|(name, node)| *name != IndexKey::of_node(node))
    }
}

/// A record that the store lacks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnsavedRecord {
    pub record: Record,
    /// Of the ConfigMap to replace. `None`: create one.
    pub resource_version: Option<Box<str>>,
    /// Whether the ConfigMap is to be deleted instead.
    pub is_expired: bool,
}

/// A record is filed under its node's name, which is in memory anyway. If the ConfigMap's name does
/// not show that, it is filed under the ConfigMap's name behind a slash, which no node's name has.
pub(super) fn slot_of_object(name: &str) -> ObjectKey {
    node_of(name).map_or_else(|| format!("/{name}").into(), |node| node.as_str().into())
}

fn slot_of(node: &NodeName) -> ObjectKey {
    slot_of_object(&object_name_of(node))
}

/// Records by their slot.
#[derive(Debug, Clone, Default)]
pub(crate) struct Records {
    entries: HashMap<ObjectKey, Box<Entry>>,
    unsaved: BTreeSet<NodeName>,
    /// Those whose ConfigMap is to be deleted.
    expired: BTreeSet<NodeName>,
    /// Those that were deleted just now. The news that their Node went first may be yet to come.
    pub collected: HashMap<NodeName, Record>,
    /// How far the present round through `unsaved` has come, so that no node holds up the others.
    round: Option<NodeName>,
    mentions: Index<NodeName>,
    /// The entries' requests that still exist.
    pub requests: HashSet<IndexKey>,
}

impl Records {
    /// The record of this very Node, and not of a predecessor with its name.
    pub fn of(&self, node: &Node) -> Option<&Record> {
        self.entry(&node.name)?.records().find(|record| record.node_uid == node.uid)
    }

    /// The latest record in this name, of whichever Node.
    pub fn last(&self, node: &NodeName) -> Option<&Record> {
        self.entry(node)?.records().next()
    }

    pub fn error(&self, node: &NodeName) -> Option<&RecordError> {
        self.entry(node)?.stored.as_ref()?.content.as_ref().err()
    }

    pub fn serving_version(&self, node: &NodeName) -> u64 {
        self.entry(node).map_or(0, |entry| entry.origin.resource_version)
    }

    pub fn keys(&self) -> Vec<ObjectKey> {
        self.entries.keys().cloned().collect()
    }

    pub fn mentioning(&self, under: IndexKey) -> &[NodeName] {
        self.mentions.get(under)
    }

    pub fn set_stored(
        &mut self,
        key: &ObjectKey,
        stored: Option<StoredRecord>,
        touched: &mut Touched,
    ) {
        if self.entries.get(key).and_then(|entry| entry.stored.as_deref()) == stored.as_ref() {
            return;
        }
        let mut entry = self.take(key, touched);
        let before = std::mem::replace(&mut entry.stored, stored.map(Box::new));
        let before = before.and_then(|stored| stored.content.ok());
        let node = before.as_ref().or(entry.stored_record());
        let node = node.map(|record| record.node.clone());
        touched.keys.extend(node.or_else(|| key.parse().ok()).as_ref().map(IndexKey::of_node));
        // A deleted record is written again while its request exists, since a restart would do so
        // too. So is that of a deleted Node, which the garbage collector may have been about to take.
        let is_backed =
            entry.origin.request.is_some_and(|request| self.requests.contains(&request));
        let mut lost =
            before.filter(|it| entry.stored_record().is_none() && !self.expired.remove(&it.node));
        let collected = lost.take_if(|it| !is_backed && it.details().removed.is_none());
        self.collected.extend(collected.map(|it| (it.node.clone(), it)));
        if let Some(mut learned) = entry.learned.take().or(lost.map(Box::new)) {
            if let Some(stored) = entry.stored_record().filter(|it| it.node_uid == learned.node_uid)
            {
                learned.take_newer_parts(stored);
            }
            if entry.stored_record() != Some(&*learned) {
                self.unsaved.insert(learned.node.clone());
                entry.learned = Some(learned);
            }
        }
        self.put(key.clone(), entry, touched);
    }

    pub fn learn(&mut self, record: Record, origin: Option<ServingOrigin>, touched: &mut Touched) {
        let key = slot_of(&record.node);
        let mut entry = self.take(&key, touched);
        if let Some(origin) = origin {
            if let Some(earlier) = std::mem::replace(&mut entry.origin, origin).request {
                self.requests.remove(&earlier);
            }
            self.requests.extend(origin.request);
        }
        if entry.records().next() != Some(&record) {
            touched.keys.push(IndexKey::of_node(&record.node));
            self.unsaved.insert(record.node.clone());
            self.expired.remove(&record.node);
            entry.learned = Some(Box::new(record));
        }
        self.put(key, entry, touched);
    }

    /// Ends the records of the Nodes that were deleted before this time.
    pub fn expire(&mut self, before: Timestamp, touched: &mut Touched) {
        let last = self.entries.values().filter_map(|entry| entry.records().next());
        let mut removed =
            Vec::from_iter(last.filter_map(|it| Some((it.details().removed?, it.node.clone()))));
        removed.sort();
        let excess = removed.len().saturating_sub(MOST_WITHOUT_NODE);
        for (_, node) in removed.drain(..excess.max(removed.partition_point(|it| it.0 < before))) {
            let key = slot_of(&node);
            let stored = self.take(&key, touched).stored;
            if stored.is_some() && self.expired.insert(node.clone()) {
                self.unsaved.insert(node);
            }
            self.put(key, Box::new(Entry { stored, ..Entry::default() }), touched);
        }
    }

    fn take(&mut self, key: &ObjectKey, touched: &mut Touched) -> Box<Entry> {
        let entry = self.entries.remove(key).unwrap_or_default();
        for (name, node) in entry.names() {
            self.mentions.remove(name, node);
            touched.keys.push(name);
        }
        entry
    }

    fn put(&mut self, key: ObjectKey, entry: Box<Entry>, touched: &mut Touched) {
        for (name, node) in entry.names() {
            self.mentions.insert(name, node.clone());
            touched.keys.push(name);
        }
        if entry.stored.is_some() || entry.learned.is_some() {
            self.entries.insert(key, entry);
        }
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// Takes one off the list of those to write. A newer format is never overwritten.
    pub fn next_unsaved(&mut self) -> Option<UnsavedRecord> {
        loop {
            let mut later =
                self.round.iter().flat_map(|last| self.unsaved.range((Excluded(last), Unbounded)));
            let node = later.next().or(self.unsaved.first())?.clone();
            self.round = self.unsaved.take(&node);
            let Some(entry) = self.entry(&node) else { continue };
            let is_expired = self.expired.contains(&node);
            if let Some(record) =
                entry.learned.as_deref().or(entry.stored_record().filter(|_| is_expired))
                && !matches!(self.error(&node), Some(RecordError::Newer(_)))
            {
                let resource_version = entry.stored.as_ref().map(|s| s.resource_version.clone());
                return Some(UnsavedRecord {
                    record: record.clone(),
                    resource_version,
                    is_expired,
                });
            }
        }
    }

    pub fn save_again(&mut self, node: NodeName) {
        self.unsaved.insert(node);
    }

    fn entry(&self, node: &NodeName) -> Option<&Entry> {
        let entry = self.entries.get(node.as_str());
        entry.or_else(|| self.entries.get(&slot_of(node))).map(Box::as_ref)
    }
}
