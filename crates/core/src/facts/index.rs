//! The one kind of index: from a name to the things that mention it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};

use smallvec::SmallVec;

use crate::name::{Name, NodeName};

/// A name's hash. Facts are filed under the names they mention, and a verdict remembers the topics
/// it read. Whoever grants something checks the name itself, so a collision grants nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Topic(u64);

impl Topic {
    pub fn of(name: &Name) -> Self {
        match name {
            Name::Dns(name) => Self::of_text(name.as_str()),
            Name::Ip(address) => Self::hash(address),
        }
    }

    pub fn of_node(node: &NodeName) -> Self {
        Self::of(&node.to_name())
    }

    /// The same topic as the DNS name with this spelling.
    pub fn of_text(text: &str) -> Self {
        Self::hash(text)
    }

    fn hash(value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// What an update touched, and so which verdicts it may change.
#[derive(Debug, Default)]
pub(crate) struct Touched {
    pub topics: Vec<Topic>,
    pub everything: bool,
}

/// Values are kept sorted, so that no verdict depends on the order in which they came.
#[derive(Debug)]
pub(crate) struct Index<V>(HashMap<Topic, SmallVec<[V; 1]>>);

impl<V> Default for Index<V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<V: Ord> Index<V> {
    pub fn get(&self, topic: Topic) -> &[V] {
        self.0.get(&topic).map(SmallVec::as_slice).unwrap_or_default()
    }

    pub fn insert(&mut self, topic: Topic, value: V) {
        let values = self.0.entry(topic).or_default();
        if let Err(place) = values.binary_search(&value) {
            values.insert(place, value);
        }
    }

    pub fn remove(&mut self, topic: Topic, value: &V) {
        if let Entry::Occupied(mut values) = self.0.entry(topic) {
            if let Ok(place) = values.get().binary_search(value) {
                values.get_mut().remove(place);
            }
            if values.get().is_empty() {
                values.remove();
            }
        }
    }
}
