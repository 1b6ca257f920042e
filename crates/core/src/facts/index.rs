//! The one kind of index, from a name to the things that mention it, and the tables of hosts and
//! plain objects that are built on it.

use std::cmp::Ordering;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::Arc;

use educe::Educe;
use node_approver_proof::token::Instance;
use node_approver_types::{ArcStr, KeyId, Name, NodeName};

use crate::{Declaration, Host, Lookup, Object, ObjectKey, Provides, Source};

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

type Place = (Source, ObjectKey);

#[derive(Debug, Clone, Default)]
pub(crate) struct Table {
    pub objects: BTreeMap<Source, BTreeMap<ObjectKey, Object>>,
    mentions: Index<Place>,
}

impl Table {
    pub fn providing(&self, wanted: Provides) -> impl Iterator<Item = &Object> + Clone {
        let sources = self.objects.iter().filter(move |(source, _)| source.provides() == wanted);
        sources.flat_map(|(_, objects)| objects.values())
    }

    pub fn mentioning(&self, under: IndexKey) -> impl Iterator<Item = &Object> {
        let places = self.mentions.get(under).iter();
        places.filter_map(|(source, key)| self.objects.get(source)?.get(key))
    }

    pub fn keys(&self, source: &Source) -> Vec<ObjectKey> {
        self.objects.get(source).into_iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    /// Says whether that changed anything.
    pub fn set(&mut self, at: Place, new: Option<Object>, touched: &mut Touched) -> bool {
        let objects = self.objects.entry(at.0.clone()).or_default();
        if objects.get(&at.1) == new.as_ref() {
            return false;
        }
        self.mentions.unfile(objects.remove(&at.1).iter().flat_map(index_keys), &at, touched);
        self.mentions.file(new.iter().flat_map(index_keys), &at, touched);
        objects.extend(new.map(|object| (at.1, object)));
        true
    }
}

/// What a decision looks the object up by.
pub(super) fn index_keys(object: &Object) -> Vec<IndexKey> {
    match object {
        Object::Egress(all) => all.iter().map(|it| IndexKey::of(&it.address.into())).collect(),
        Object::Quarantine(it) => {
            let keys = it.keys.iter().copied().map(IndexKey::of_key);
            keys.chain([IndexKey::of_node(&it.node)]).collect()
        }
        Object::Token(token) => vec![IndexKey::of_text(&token.requester)],
        _ => Vec::new(),
    }
}

/// One object that describes a host. A host may have several: mirrors, and a declaration.
#[derive(Debug, Clone, PartialEq, Eq, Educe)]
#[educe(PartialOrd, Ord)]
pub(crate) struct HostEntry {
    #[educe(Ord(method(by_name)))]
    pub host: Arc<Host>,
    pub source: Source,
    /// When the link was first seen. The links of one list tie.
    pub link_order: Sequence,
}

fn by_name(a: &Host, b: &Host) -> Ordering {
    (a.api, &a.namespace, &a.name).cmp(&(b.api, &b.namespace, &b.name))
}

impl HostEntry {
    /// What it is filed under. The first labels of its names are there to find near matches.
    fn keys(&self) -> impl Iterator<Item = IndexKey> {
        let host = &self.host;
        let stems = host.node_names.iter().filter_map(Name::as_dns).map(|name| name.first_label());
        let instance = host.provider_id.as_deref().and_then(Instance::key_of).map(|(_, key)| key);
        (host.addresses.iter().map(IndexKey::of))
            .chain(stems.chain([&*host.name]).chain(instance).map(IndexKey::of_text))
            .chain(host.link.iter().map(IndexKey::of_node))
            .chain(host.keys().iter().map(|key| IndexKey::of_key(key.id)))
            .chain(host.requester().map(IndexKey::of_text))
    }
}

/// By the two parts of each key, the namespace with its slash and then the name. The second part is
/// the host's own name, and so takes no further room.
type Entries = BTreeMap<ObjectKey, HashMap<ObjectKey, Arc<HostEntry>>>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Hosts {
    by_source: BTreeMap<Source, Entries>,
    /// Under a key is a superset of the hosts that have the name or key, are called so or are linked to it.
    pub mentions: Index<Arc<HostEntry>>,
}

impl Hosts {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Host>> {
        self.by_source.values().flat_map(all).map(|entry| &entry.host)
    }

    pub fn declarations(&self) -> impl Iterator<Item = (&Host, &Declaration)> {
        let entries = self.by_source.get(&Source::DeclaredHosts).into_iter().flat_map(all);
        entries.filter_map(|entry| Some((&*entry.host, entry.host.declaration.as_deref()?)))
    }

    pub fn keys(&self, source: &Source) -> Vec<ObjectKey> {
        let namespaces = self.by_source.get(source).into_iter().flatten();
        let parts = namespaces.flat_map(|(start, all)| all.keys().map(move |name| (start, name)));
        parts.map(|(start, name)| format!("{start}{name}").into()).collect()
    }

    pub fn set(&mut self, of: &Source, key: &str, new: Option<HostEntry>, touched: &mut Touched) {
        let (start, key) = key.split_at(key.rfind('/').map_or(0, |slash| slash + 1));
        let entries = self.by_source.entry(of.clone()).or_default();
        let entries = entries.entry(start.into()).or_default();
        if entries.get(key).map(|entry| &entry.host) == new.as_ref().map(|new| &new.host) {
            return;
        }
        let old = entries.remove(key);
        old.iter().for_each(|old| self.mentions.unfile(old.keys(), old, touched));
        let Some(new) = new else { return };
        let same = old.filter(|old| old.host.link == new.host.link);
        let same = same.filter(|old| old.host.created == new.host.created);
        let link_order = same.map_or(new.link_order, |old| old.link_order);
        let entry = Arc::new(HostEntry { link_order, ..new });
        self.mentions.file(entry.keys(), &entry, touched);
        let name = &entry.host.name;
        entries.insert(if **name == *key { name.clone() } else { key.into() }, entry);
    }
}

fn all(entries: &Entries) -> impl Iterator<Item = &Arc<HostEntry>> {
    entries.values().flat_map(HashMap::values)
}
