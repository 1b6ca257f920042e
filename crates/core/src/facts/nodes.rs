use std::collections::HashMap;

use node_approver_types::name::{Name, NodeName};

use super::Sequence;
use super::index::{Index, IndexKey, Touched};
use crate::model::{Node, ObjectKey};

#[derive(Debug, Clone, Default)]
pub(crate) struct Nodes {
    /// Each with the number of the update that first showed it.
    by_name: HashMap<ObjectKey, (Box<Node>, Sequence)>,
    listers: Index<NodeName>,
}

impl Nodes {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.by_name.get(name).map(|entry| &*entry.0)
    }

    pub fn order(&self, name: &NodeName) -> Sequence {
        self.by_name.get(name.as_str()).map_or(Sequence::FIRST_LIST, |entry| entry.1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.by_name.values().map(|entry| &*entry.0)
    }

    pub fn keys(&self) -> Vec<ObjectKey> {
        self.by_name.keys().cloned().collect()
    }

    /// The Nodes that have `name` among their addresses, sorted.
    pub fn listing(&self, name: &Name) -> &[NodeName] {
        self.listers.get(IndexKey::of(name))
    }

    pub fn set(
        &mut self,
        key: &ObjectKey,
        new: Option<Node>,
        sequence: Sequence,
        touched: &mut Touched,
    ) {
        if self.get(key) == new.as_ref() {
            return;
        }
        let (old, order) = self.by_name.remove(key).map(|(node, order)| (*node, order)).unzip();
        touched
            .keys
            .extend(old.as_ref().or(new.as_ref()).map(|node| IndexKey::of_node(&node.name)));
        // Most updates are heartbeats, which leave the index as it is.
        if old.as_ref().map(|node| &node.addresses) != new.as_ref().map(|node| &node.addresses) {
            if let Some(old) = &old {
                for under in old.addresses.iter().map(IndexKey::of) {
                    self.listers.remove(under, &old.name);
                    touched.keys.push(under);
                }
            }
            if let Some(new) = &new {
                for under in new.addresses.iter().map(IndexKey::of) {
                    self.listers.insert(under, new.name.clone());
                    touched.keys.push(under);
                }
            }
        }
        if let Some(new) = new {
            let order = order.filter(|_| old.is_some_and(|old| old.uid == new.uid));
            self.by_name.insert(key.clone(), (Box::new(new), order.unwrap_or(sequence)));
        }
    }
}
