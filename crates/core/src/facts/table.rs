//! The plain objects, which need no more than an index, such as egress assignments and quarantines.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::index::{Index, IndexKey, Touched};
use crate::model::{BoundToken, EgressAssignment, Object, ObjectKey, Source};
use crate::quarantine::Quarantine;

pub(crate) trait Indexed: PartialEq {
    /// What a decision looks it up by.
    fn index_keys(&self) -> impl Iterator<Item = IndexKey> {
        std::iter::empty()
    }
}

/// Those that concern every request are not looked up.
impl Indexed for Object {}

impl Indexed for Vec<EgressAssignment> {
    fn index_keys(&self) -> impl Iterator<Item = IndexKey> {
        self.iter().map(|assignment| IndexKey::of(&assignment.address.into()))
    }
}

impl Indexed for Arc<Quarantine> {
    fn index_keys(&self) -> impl Iterator<Item = IndexKey> {
        self.keys.iter().copied().map(IndexKey::of_key).chain([IndexKey::of_node(&self.node)])
    }
}

impl Indexed for Arc<BoundToken> {
    fn index_keys(&self) -> impl Iterator<Item = IndexKey> {
        std::iter::once(IndexKey::of_text(&self.requester))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Table<T> {
    objects: BTreeMap<(Source, ObjectKey), T>,
    mentions: Index<(Source, ObjectKey)>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), mentions: Index::default() }
    }
}

impl<T: Indexed> Table<T> {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        self.objects.values()
    }

    pub fn mentioning(&self, under: IndexKey) -> impl Iterator<Item = &T> {
        self.mentions.get(under).iter().filter_map(|place| self.objects.get(place))
    }

    pub fn keys(&self, wanted: &Source) -> Vec<ObjectKey> {
        let places = self.objects.keys().filter(|(source, _)| source == wanted);
        places.map(|(_, key)| key.clone()).collect()
    }

    /// Says whether that changed anything.
    pub fn set(
        &mut self,
        source: &Source,
        key: &ObjectKey,
        new: Option<T>,
        touched: &mut Touched,
    ) -> bool {
        let place = (source.clone(), key.clone());
        if self.objects.get(&place) == new.as_ref() {
            return false;
        }
        for under in self.objects.remove(&place).iter().flat_map(T::index_keys) {
            self.mentions.remove(under, &place);
            touched.keys.push(under);
        }
        for under in new.iter().flat_map(T::index_keys) {
            self.mentions.insert(under, place.clone());
            touched.keys.push(under);
        }
        self.objects.extend(new.map(|object| (place, object)));
        true
    }
}
