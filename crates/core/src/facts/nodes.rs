use std::collections::HashMap;

use super::index::{Index, Topic, Touched};
use crate::model::{Key, Node};
use crate::name::{Name, NodeName};

#[derive(Debug, Default)]
pub(crate) struct Nodes {
    by_name: HashMap<Key, Box<Node>>,
    listers: Index<NodeName>,
}

impl Nodes {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.by_name.get(name).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.by_name.values().map(Box::as_ref)
    }

    pub fn keys(&self) -> Vec<Key> {
        self.by_name.keys().cloned().collect()
    }

    /// The Nodes that have `name` among their addresses, sorted.
    pub fn listing(&self, name: &Name) -> &[NodeName] {
        self.listers.get(Topic::of(name))
    }

    pub fn set(&mut self, key: &Key, new: Option<Node>, touched: &mut Touched) {
        if self.get(key) == new.as_ref() {
            return;
        }
        let old = self.by_name.remove(key);
        touched
            .topics
            .extend(old.as_deref().or(new.as_ref()).map(|node| Topic::of_node(&node.name)));
        // Most updates are heartbeats, which leave the index as it is.
        if old.as_ref().map(|node| &node.addresses) != new.as_ref().map(|node| &node.addresses) {
            if let Some(old) = &old {
                for topic in old.addresses.iter().map(Topic::of) {
                    self.listers.remove(topic, &old.name);
                    touched.topics.push(topic);
                }
            }
            if let Some(new) = &new {
                for topic in new.addresses.iter().map(Topic::of) {
                    self.listers.insert(topic, new.name.clone());
                    touched.topics.push(topic);
                }
            }
        }
        if let Some(new) = new {
            self.by_name.insert(key.clone(), Box::new(new));
        }
    }
}
