//! The one kind of index: from a name to the things that mention it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU64;

use educe::Educe;
use node_approver_types::ArcStr;
use node_approver_types::key::KeyId;
use node_approver_types::name::{Name, NodeName};

use crate::model::Lookup;

/// A name's hash. Facts are filed under the names they mention, and a verdict remembers the keys
/// it read. Whoever grants something checks the name itself, so a collision grants nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct IndexKey(NonZeroU64);

impl IndexKey {
    pub fn of(name: &Name) -> Self {
        match name {
            Name::Dns(name) => Self::of_text(name.as_str()),
            Name::Ip(address) => Self::hash(address.ip()),
        }
    }

    pub fn of_node(node: &NodeName) -> Self {
        Self::of(&node.to_name())
    }

    /// The same key as the DNS name with this spelling.
    pub fn of_text(text: &str) -> Self {
        Self::hash(text)
    }

    pub fn of_key(key: KeyId) -> Self {
        Self::hash(key)
    }

    pub fn of_lookup(lookup: &Lookup) -> Self {
        match lookup {
            Lookup::Dns(name) => Self::of_text(name.as_str()),
            Lookup::IssuerKeys(issuer) => Self::of_text(issuer.url()),
            Lookup::Handshake(node) | Lookup::Heartbeat(node) | Lookup::HostSubnet(node) => {
                Self::of_node(node)
            }
        }
    }

    fn hash(value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Self(NonZeroU64::new(hasher.finish()).unwrap_or(NonZeroU64::MIN))
    }
}

/// Counts the updates, to tell which of two links came first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(pub(super) u64);

impl Sequence {
    pub const FIRST_LIST: Self = Self(0);
}

/// What an update touched, and so which verdicts it may change.
#[derive(Debug, Clone, Default)]
pub(crate) struct Touched {
    pub keys: Vec<IndexKey>,
    pub everything: bool,
    /// Each with its UID.
    pub deleted_nodes: Vec<(NodeName, ArcStr)>,
}

/// Values are kept sorted, so that no verdict depends on the order in which they came.
#[derive(Debug, Clone, Educe)]
#[educe(Default)]
pub(crate) struct Index<V> {
    /// Nearly every name has one value, which then takes no room for a length.
    single: HashMap<IndexKey, V>,
    several: HashMap<IndexKey, Vec<V>>,
}

impl<V: Ord + Clone> Index<V> {
    pub fn get(&self, under: IndexKey) -> &[V] {
        let single = self.single.get(&under).map(std::slice::from_ref);
        single.or_else(|| self.several.get(&under).map(Vec::as_slice)).unwrap_or_default()
    }

    /// Files the value under each key, and touches them.
    pub fn file(&mut self, keys: impl Iterator<Item = IndexKey>, value: &V, touched: &mut Touched) {
        touched.keys.extend(keys.inspect(|under| self.insert(*under, value.clone())));
    }

    pub fn unfile(&mut self, keys: impl Iterator<Item = IndexKey>, old: &V, touched: &mut Touched) {
        touched.keys.extend(keys.inspect(|under| self.remove(*under, old)));
    }

    pub fn insert(&mut self, under: IndexKey, value: V) {
        match self.get(under).binary_search(&value) {
            Ok(_) => {}
            Err(_) if self.get(under).is_empty() => drop(self.single.insert(under, value)),
            Err(place) => {
                let values = self.several.entry(under).or_default();
                values.extend(self.single.remove(&under));
                values.insert(place, value);
            }
        }
    }

    pub fn remove(&mut self, under: IndexKey, value: &V) {
        let Ok(place) = self.get(under).binary_search(value) else { return };
        self.single.remove(&under);
        if let Entry::Occupied(mut values) = self.several.entry(under) {
            values.get_mut().remove(place);
            if values.get().len() == 1 {
                self.single.extend(values.remove().pop().map(|last| (under, last)));
            }
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.single.shrink_to_fit();
        self.several.shrink_to_fit();
    }
}
