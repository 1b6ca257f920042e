//! Keeps each name once. A node's stands some ten times in its Node, its host and its record.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use node_approver_types::ArcStr;
use node_approver_types::name::Name;

use crate::model::{Object, ObjectKey};
use crate::record::StoredRecord;

#[derive(Clone, Default)]
pub(super) struct Texts {
    all: HashSet<ArcStr>,
    /// The count at which those that nothing else holds are dropped.
    limit: usize,
}

/// Shows no content, since no verdict depends on it and the model check compares this text.
impl fmt::Debug for Texts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Texts")
    }
}

impl Texts {
    pub fn share_in(&mut self, key: &mut ObjectKey, object: &mut Object) {
        match object {
            Object::Node(node) => {
                self.share([key, node.name.text_mut(), &mut node.uid]);
                self.share(&mut node.provider_id);
                self.share(node.addresses.iter_mut().filter_map(Name::text_mut));
            }
            Object::Host(host) => {
                let Some(host) = Arc::get_mut(host) else { return };
                self.share(host.namespace.iter_mut().chain([&mut host.name]));
                self.share(&mut host.provider_id);
                self.share(host.link.as_mut().map(|link| link.text_mut()));
                let names = host.addresses.iter_mut().chain(&mut host.node_names);
                self.share(names.filter_map(Name::text_mut));
            }
            Object::Record(StoredRecord { content: Ok(record), .. }) => {
                self.share([key, record.node.text_mut(), &mut record.node_uid]);
                let names = record.serving.iter_mut().flat_map(|serving| &mut serving.names);
                self.share(names.filter_map(|recorded| recorded.name.text_mut()));
            }
            _ => {}
        }
        if self.all.len() > self.limit {
            self.all.retain(|text| ArcStr::strong_count(text) > Some(1));
            self.limit = self.all.len() * 3 / 2;
        }
    }

    fn share<'a>(&mut self, texts: impl IntoIterator<Item = &'a mut ArcStr>) {
        for text in texts {
            match self.all.get(text) {
                Some(shared) => *text = shared.clone(),
                None => drop(self.all.insert(text.clone())),
            }
        }
    }
}
