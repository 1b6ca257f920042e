use std::collections::{BTreeSet, HashMap};

use super::index::{Topic, Touched};
use crate::model::{Key, Node};
use crate::name::NodeName;
use crate::record::{Record, RecordError, StoredRecord, node_of, object_name_of};

#[derive(Debug, Default)]
struct Entry {
    stored: Option<StoredRecord>,
    /// What is known beyond `stored`. Dropped once the store has caught up.
    learned: Option<Box<Record>>,
    /// The resource version of the CSR that the serving history came from. It orders certificates
    /// issued within one second.
    serving_version: u64,
}

impl Entry {
    fn stored_record(&self) -> Option<&Record> {
        self.stored.as_ref()?.content.as_ref().ok()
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
#[derive(Debug, Default)]
pub(crate) struct Records {
    entries: HashMap<Key, Box<Entry>>,
    unsaved: BTreeSet<NodeName>,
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

    pub fn set_stored(&mut self, key: &Key, stored: Option<StoredRecord>, touched: &mut Touched) {
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.stored != stored {
            let mut node = entry.stored_record().map(|record| record.node.clone());
            entry.stored = stored;
            node =
                node.or_else(|| Some(entry.stored_record()?.node.clone())).or_else(|| node_of(key));
            touched.topics.extend(node.as_ref().map(Topic::of_node));
            if let Some(mut learned) = entry.learned.take() {
                if let Some(stored) = entry.stored_record() {
                    learned.take_newer_parts(stored);
                }
                if entry.stored_record() != Some(&learned) {
                    self.unsaved.insert(learned.node.clone());
                    entry.learned = Some(learned);
                }
            }
        }
        if entry.stored.is_none() && entry.learned.is_none() {
            self.entries.remove(key);
        }
    }

    pub fn learn(&mut self, record: Record, serving_version: u64, touched: &mut Touched) {
        let entry = self.entries.entry(object_name_of(&record.node).into()).or_default();
        entry.serving_version = serving_version;
        if entry.learned.as_deref().or(entry.stored_record()) != Some(&record) {
            touched.topics.push(Topic::of_node(&record.node));
            self.unsaved.insert(record.node.clone());
            entry.learned = Some(Box::new(record));
        }
    }

    /// The stored record goes with its Node, which owns it.
    pub fn forget_learned(&mut self, node: &NodeName) {
        let key = object_name_of(node);
        self.unsaved.remove(node);
        match self.entries.get_mut(key.as_str()) {
            Some(entry) if entry.stored.is_some() => entry.learned = None,
            _ => drop(self.entries.remove(key.as_str())),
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
