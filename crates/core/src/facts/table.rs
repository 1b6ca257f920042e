//! The Nodes, and the plain objects that need no more than an index.

use std::collections::{BTreeMap, HashMap};

use node_approver_types::name::NodeName;

use super::index::{Index, IndexKey, Sequence, Touched};
use crate::model::{Node, Object, ObjectKey, Provides, Source};

#[derive(Debug, Clone, Default)]
pub(crate) struct Nodes {
    /// Each with the number of the update that first showed it.
    pub by_name: HashMap<ObjectKey, (Box<Node>, Sequence)>,
    pub listers: Index<NodeName>,
}

impl Nodes {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.by_name.get(name).map(|entry| &*entry.0)
    }

    pub fn set(
        &mut self,
        key: &ObjectKey,
        new: Option<Box<Node>>,
        at: Sequence,
        touched: &mut Touched,
    ) {
        if self.get(key) == new.as_deref() {
            return;
        }
        let (old, order) = self.by_name.remove(key).unzip();
        let either = old.as_ref().or(new.as_ref());
        touched.keys.extend(either.map(|node| IndexKey::of_node(&node.name)));
        // Most updates are heartbeats, which leave the index as it is.
        if old.as_ref().map(|node| &node.addresses) != new.as_ref().map(|node| &node.addresses) {
            old.iter().for_each(|old| self.listers.unfile(address_keys(old), &old.name, touched));
            new.iter().for_each(|new| self.listers.file(address_keys(new), &new.name, touched));
        }
        if let Some(new) = new {
            let order = order.filter(|_| old.is_some_and(|old| old.uid == new.uid));
            self.by_name.insert(key.clone(), (new, order.unwrap_or(at)));
        }
    }
}

fn address_keys(node: &Node) -> impl Iterator<Item = IndexKey> {
    node.addresses.iter().map(IndexKey::of)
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
