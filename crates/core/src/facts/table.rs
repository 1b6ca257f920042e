//! The hosts and the plain objects, each filed under the names that it mentions.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use educe::Educe;
use node_approver_proof::token::Instance;
use node_approver_types::name::Name;

use super::index::{Index, IndexKey, Sequence, Touched};
use crate::model::{Declaration, Host, Object, ObjectKey, Provides, Source};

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
