use std::collections::HashMap;
use std::sync::Arc;

use super::index::{Index, IndexKey, Touched};
use crate::model::Key;
use crate::quarantine::Quarantine;

/// Those that stand and those that were lifted, by their node and by the keys that they void.
#[derive(Debug, Clone, Default)]
pub(crate) struct Quarantines {
    all: HashMap<Key, Arc<Quarantine>>,
    mentions: Index<(Key, Arc<Quarantine>)>,
}

impl Quarantines {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn mentioning(&self, under: IndexKey) -> impl Iterator<Item = &Quarantine> {
        self.mentions.get(under).iter().map(|(_, quarantine)| quarantine.as_ref())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Quarantine> {
        self.all.values().map(Arc::as_ref)
    }

    pub fn keys(&self) -> Vec<Key> {
        self.all.keys().cloned().collect()
    }

    /// A change is so rare that it wakes every request.
    pub fn set(&mut self, key: &Key, new: Option<Arc<Quarantine>>, touched: &mut Touched) {
        touched.everything |= self.all.get(key) != new.as_ref();
        if let Some(old) = self.all.remove(key) {
            mentions(&old).for_each(|it| self.mentions.remove(it, &(key.clone(), old.clone())));
        }
        if let Some(new) = new {
            mentions(&new).for_each(|it| self.mentions.insert(it, (key.clone(), new.clone())));
            self.all.insert(key.clone(), new);
        }
    }
}

fn mentions(quarantine: &Quarantine) -> impl Iterator<Item = IndexKey> {
    let keys = quarantine.keys.iter().copied().map(IndexKey::of_key);
    keys.chain([IndexKey::of_node(&quarantine.node)])
}
