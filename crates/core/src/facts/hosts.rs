use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use node_approver_proof::token::Instance;
use node_approver_types::name::Name;

use super::Sequence;
use super::index::{Index, IndexKey, Touched};
use crate::model::{Declaration, Host, ObjectKey, Source};

/// One object that describes a host. A host may have several: mirrors, and a declaration.
#[derive(Debug, Clone)]
pub(crate) struct HostEntry {
    pub source: Source,
    pub host: Arc<Host>,

    /// When the link was first seen. The links of one list tie.
    pub link_order: Sequence,
}

impl HostEntry {
    fn sort_key(&self) -> impl Ord {
        (self.host.api, &self.host.namespace, &self.host.name, &self.source)
    }

    /// What it is filed under. The first labels of its names are there to find near matches.
    fn keys(&self) -> impl Iterator<Item = IndexKey> {
        let host = &self.host;
        let stems = host.node_names.iter().filter_map(Name::as_dns).map(|name| name.first_label());
        let instance = host.provider_id.as_deref().and_then(Instance::key_of).map(|(_, key)| key);
        (host.addresses.iter().map(IndexKey::of))
            .chain(stems.chain([&*host.name]).chain(instance).map(IndexKey::of_text))
            .chain(host.link.iter().map(IndexKey::of_node))
            .chain(host.enrolment.iter().flat_map(|enrolment| {
                let keys = enrolment.keys().iter().map(|key| IndexKey::of_key(key.id));
                keys.chain(enrolment.requester.as_deref().map(IndexKey::of_text))
            }))
    }
}

impl Ord for HostEntry {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl PartialOrd for HostEntry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for HostEntry {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for HostEntry {}

/// By the two parts of each key, the namespace with its slash and then the name. The second part is
/// the host's own name, and so takes no further room.
type Entries = BTreeMap<ObjectKey, HashMap<ObjectKey, Arc<HostEntry>>>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Hosts {
    by_source: BTreeMap<Source, Entries>,
    mentions: Index<Arc<HostEntry>>,
}

impl Hosts {
    /// A superset of the hosts that have the name or key, are called so or are linked to it.
    pub fn mentioning(&self, under: IndexKey) -> impl Iterator<Item = &HostEntry> {
        self.mentions.get(under).iter().map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Host>> {
        self.by_source.values().flat_map(all).map(|entry| &entry.host)
    }

    pub fn declarations(&self) -> impl Iterator<Item = (&Host, &Declaration)> {
        let entries = self.by_source.get(&Source::DeclaredHosts).into_iter().flat_map(all);
        entries.filter_map(|entry| Some((&*entry.host, entry.host.declaration.as_deref()?)))
    }

    pub fn keys(&self, source: &Source) -> Vec<ObjectKey> {
        let namespaces = self.by_source.get(source).into_iter().flatten();
        namespaces
            .flat_map(|(start, names)| {
                names.keys().map(move |name| format!("{start}{name}").into())
            })
            .collect()
    }

    /// `sequence` becomes the [`HostEntry::link_order`] of a new link.
    pub fn set(
        &mut self,
        source: &Source,
        key: &ObjectKey,
        new: Option<Arc<Host>>,
        sequence: Sequence,
        touched: &mut Touched,
    ) {
        let (start, key) = key.split_at(key.rfind('/').map_or(0, |slash| slash + 1));
        let entries = self.by_source.entry(source.clone()).or_default();
        let entries = entries.entry(start.into()).or_default();
        if entries.get(key).map(|entry| &entry.host) == new.as_ref() {
            return;
        }
        let old = entries.remove(key);
        if let Some(old) = &old {
            for under in old.keys() {
                self.mentions.remove(under, old);
                touched.keys.push(under);
            }
        }
        let Some(host) = new else { return };
        let link_order = match old {
            Some(old) if (&old.host.link, old.host.created) == (&host.link, host.created) => {
                old.link_order
            }
            _ => sequence,
        };
        let entry = Arc::new(HostEntry { source: source.clone(), host, link_order });
        for under in entry.keys() {
            self.mentions.insert(under, entry.clone());
            touched.keys.push(under);
        }
        let name = &entry.host.name;
        entries.insert(if **name == *key { name.clone() } else { key.into() }, entry);
    }
}

fn all(entries: &Entries) -> impl Iterator<Item = &Arc<HostEntry>> {
    entries.values().flat_map(HashMap::values)
}
