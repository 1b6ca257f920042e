use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Bound::{Excluded, Unbounded};

use jiff::Timestamp;
use node_approver_types::NodeName;

use super::index::{Index, IndexKey, Touched};
use crate::ObjectKey;
use crate::record::{Record, RecordError, StoredRecord, node_of, object_name_of};

/// Past this many records of deleted Nodes, the oldest are deleted early.
const MOST_WITHOUT_NODE: usize = 2_000;

#[derive(Debug, Clone, Default)]
pub(super) struct Entry {
    pub stored: Option<Box<StoredRecord>>,
    /// What is known beyond `stored`. Dropped once the store has caught up.
    pub learned: Option<Box<Record>>,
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
}

/// The names in its serving certificate, and its client keys. A node's own name needs no index.
fn keys_of(record: &Record) -> impl Iterator<Item = IndexKey> {
    let names = record.serving.iter().flat_map(|serving| &serving.names);
    let keys = record.client_keys.iter().map(|it| IndexKey::of_key(it.key));
    let own = IndexKey::of_node(&record.node);
    names.map(|it| IndexKey::of(&it.name)).chain(keys).filter(move |key| *key != own)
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
    pub(super) entries: HashMap<ObjectKey, Box<Entry>>,
    /// Those to write. A node goes back here if its write has failed.
    pub unsaved: BTreeSet<NodeName>,
    /// Those whose ConfigMap is to be deleted.
    expired: BTreeSet<NodeName>,
    /// Those that were deleted just now. The news that their Node went first may be yet to come.
    pub collected: HashMap<NodeName, Record>,
    /// How far the present round through `unsaved` has come, so that no node holds up the others.
    round: Option<NodeName>,
    pub mentions: Index<NodeName>,
    /// The entries' requests that still exist.
    pub requests: HashSet<IndexKey>,
}

impl Records {
    /// The records in this name, of whichever Node. The latest comes first.
    pub fn of<'a>(&'a self, node: &NodeName) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.entry(node).into_iter().flat_map(Entry::records)
    }

    pub fn error(&self, node: &NodeName) -> Option<&RecordError> {
        self.entry(node)?.stored.as_ref()?.content.as_ref().err()
    }

    pub fn serving_version(&self, node: &NodeName) -> u64 {
        self.entry(node).map_or(0, |entry| entry.origin.resource_version)
    }

    pub fn set(&mut self, key: &ObjectKey, new: Option<Box<StoredRecord>>, touched: &mut Touched) {
        if self.entries.get(key).and_then(|entry| entry.stored.as_ref()) == new.as_ref() {
            return;
        }
        let mut entry = self.take(key, touched);
        let before = std::mem::replace(&mut entry.stored, new).and_then(|it| it.content.ok());
        let node = before.as_ref().or(entry.stored_record()).map(|record| record.node.clone());
        touched.keys.extend(node.or_else(|| key.parse().ok()).as_ref().map(IndexKey::of_node));
        // A deleted record is written again while its request exists, since a restart would do so
        // too. So is that of a deleted Node, which the garbage collector may have been about to take.
        let is_backed = entry.origin.request.is_some_and(|it| self.requests.contains(&it));
        let mut lost =
            before.filter(|it| entry.stored_record().is_none() && !self.expired.remove(&it.node));
        let collected = lost.take_if(|it| !is_backed && it.details().removed.is_none());
        self.collected.extend(collected.map(|it| (it.node.clone(), it)));
        if let Some(mut learned) = entry.learned.take().or(lost.map(Box::new)) {
            let same_node = entry.stored_record().filter(|it| it.node_uid == learned.node_uid);
            same_node.inspect(|stored| learned.take_newer_parts(stored));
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
        entry.records().for_each(|it| self.mentions.unfile(keys_of(it), &it.node, touched));
        entry
    }

    fn put(&mut self, key: ObjectKey, entry: Box<Entry>, touched: &mut Touched) {
        entry.records().for_each(|it| self.mentions.file(keys_of(it), &it.node, touched));
        if entry.stored.is_some() || entry.learned.is_some() {
            self.entries.insert(key, entry);
        }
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
            let record = entry.learned.as_deref().or(entry.stored_record().filter(|_| is_expired));
            let is_newer = matches!(self.error(&node), Some(RecordError::Newer(_)));
            if let Some(record) = record.filter(|_| !is_newer).cloned() {
                let resource_version = entry.stored.as_ref().map(|s| s.resource_version.clone());
                return Some(UnsavedRecord { record, resource_version, is_expired });
            }
        }
    }

    fn entry(&self, node: &NodeName) -> Option<&Entry> {
        let entry = self.entries.get(node.as_str());
        entry.or_else(|| self.entries.get(&slot_of(node))).map(Box::as_ref)
    }
}
