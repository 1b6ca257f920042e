use std::collections::{BTreeSet, HashMap, HashSet};

use super::index::{Index, IndexKey, Touched};
use crate::model::{Key, Kind, Node};
use crate::name::{Name, NodeName};
use crate::record::{Record, RecordError, StoredRecord, node_of, object_name_of};
use crate::trust::Issued;

#[derive(Debug, Clone, Default)]
struct Entry {
    stored: Option<StoredRecord>,
    /// What is known beyond `stored`. Dropped once the store has caught up.
    learned: Option<Box<Record>>,
    /// The resource version of the CSR that the serving history came from. It orders certificates
    /// issued within one second.
    serving_version: u64,
    /// The name of that CSR.
    request: Option<IndexKey>,
}

impl Entry {
    fn stored_record(&self) -> Option<&Record> {
        self.stored.as_ref()?.content.as_ref().ok()
    }

    /// The names in its serving certificates. A node's own name needs no index.
    fn names(&self) -> impl Iterator<Item = (IndexKey, &NodeName)> {
        let records = self.learned.as_deref().into_iter().chain(self.stored_record());
        let names = records.flat_map(|record| {
            let names = record.serving.iter().flat_map(|serving| &serving.names);
            names.map(|recorded| (IndexKey::of(&recorded.name), &record.node))
        });
        names.filter(|(name, node)| *name != IndexKey::of_node(node))
    }
}

/// A record that the store lacks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unsaved {
    pub record: Record,
    /// Of the ConfigMap to replace. `None`: create one.
    pub resource_version: Option<Box<str>>,
}

/// Records by the name of their ConfigMap.
#[derive(Debug, Clone, Default)]
pub(crate) struct Records {
    entries: HashMap<Key, Box<Entry>>,
    unsaved: BTreeSet<NodeName>,
    mentions: Index<NodeName>,
    /// The entries' requests that still exist.
    pub requests: HashSet<IndexKey>,
}

impl Records {
    /// The record of this very Node, and not of a predecessor with its name.
    pub fn of(&self, node: &Node) -> Option<&Record> {
        let entry = self.entry(&node.name)?;
        let mut known = entry.learned.as_deref().into_iter().chain(entry.stored_record());
        known.find(|record| record.node_uid == node.uid)
    }

    pub fn error(&self, node: &NodeName) -> Option<&RecordError> {
        self.entry(node)?.stored.as_ref()?.content.as_ref().err()
    }

    pub fn serving_version(&self, node: &NodeName) -> u64 {
        self.entry(node).map_or(0, |entry| entry.serving_version)
    }

    pub fn keys(&self) -> Vec<Key> {
        self.entries.keys().cloned().collect()
    }

    pub fn mentioning(&self, name: &Name) -> &[NodeName] {
        self.mentions.get(IndexKey::of(name))
    }

    pub fn set_stored(&mut self, key: &Key, stored: Option<StoredRecord>, touched: &mut Touched) {
        if self.entries.get(key).and_then(|entry| entry.stored.as_ref()) == stored.as_ref() {
            return;
        }
        let mut entry = self.take(key, touched);
        let before = std::mem::replace(&mut entry.stored, stored).and_then(|s| s.content.ok());
        let node = before.as_ref().or(entry.stored_record()).map(|record| record.node.clone());
        touched.keys.extend(node.or_else(|| node_of(key)).as_ref().map(IndexKey::of_node));
        // While its request exists a restart would learn it again, so a lost record comes back.
        let is_backed = entry.request.is_some_and(|request| self.requests.contains(&request));
        let lost = before.filter(|_| is_backed && entry.stored_record().is_none());
        if let Some(mut learned) = entry.learned.take().or(lost.map(Box::new)) {
            if let Some(stored) = entry.stored_record() {
                learned.take_newer_parts(stored);
            }
            if entry.stored_record() != Some(&learned) {
                self.unsaved.insert(learned.node.clone());
                entry.learned = Some(learned);
            }
        }
        self.put(key.clone(), entry, touched);
    }

    pub fn learn(&mut self, record: Record, from: &Issued, touched: &mut Touched) {
        let key = Key::from(object_name_of(&record.node));
        let mut entry = self.take(&key, touched);
        if from.kind == Kind::Serving {
            entry.serving_version = from.resource_version.unwrap_or_default();
            if let Some(earlier) = std::mem::replace(&mut entry.request, from.request) {
                self.requests.remove(&earlier);
            }
            self.requests.extend(from.request);
        }
        if entry.learned.as_deref().or(entry.stored_record()) != Some(&record) {
            touched.keys.push(IndexKey::of_node(&record.node));
            self.unsaved.insert(record.node.clone());
            entry.learned = Some(Box::new(record));
        }
        self.put(key, entry, touched);
    }

    /// The stored record goes with its Node, which owns it.
    pub fn forget_learned(&mut self, node: &NodeName, touched: &mut Touched) {
        let key = Key::from(object_name_of(node));
        let stored = self.take(&key, touched).stored;
        self.unsaved.remove(node);
        self.put(key, Box::new(Entry { stored, ..Entry::default() }), touched);
    }

    fn take(&mut self, key: &Key, touched: &mut Touched) -> Box<Entry> {
        let entry = self.entries.remove(key).unwrap_or_default();
        for (name, node) in entry.names() {
            self.mentions.remove(name, node);
            touched.keys.push(name);
        }
        entry
    }

    fn put(&mut self, key: Key, entry: Box<Entry>, touched: &mut Touched) {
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
    pub fn next_unsaved(&mut self) -> Option<Unsaved> {
        while let Some(node) = self.unsaved.pop_first() {
            let Some(entry) = self.entry(&node) else { continue };
            if let Some(record) = &entry.learned
                && !matches!(self.error(&node), Some(RecordError::Newer(_)))
            {
                let resource_version = entry.stored.as_ref().map(|s| s.resource_version.clone());
                return Some(Unsaved { record: (**record).clone(), resource_version });
            }
        }
        None
    }

    pub fn save_again(&mut self, node: NodeName) {
        self.unsaved.insert(node);
    }

    fn entry(&self, node: &NodeName) -> Option<&Entry> {
        self.entries.get(object_name_of(node).as_str()).map(Box::as_ref)
    }
}
