use std::collections::HashMap;
use std::sync::Arc;

use super::index::{Index, IndexKey, Touched};
use crate::model::{BoundToken, Key, Source};

/// Machines' own bootstrap tokens, by their user name.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tokens {
    all: HashMap<(Source, Key), Arc<BoundToken>>,
    by_requester: Index<(Key, Arc<BoundToken>)>,
}

impl Tokens {
    pub fn mentioning(&self, under: IndexKey) -> impl Iterator<Item = &BoundToken> {
        self.by_requester.get(under).iter().map(|(_, token)| token.as_ref())
    }

    pub fn keys(&self, wanted: &Source) -> Vec<Key> {
        self.all.keys().filter(|(source, _)| source == wanted).map(|(_, key)| key.clone()).collect()
    }

    pub fn set(
        &mut self,
        source: &Source,
        key: &Key,
        new: Option<Arc<BoundToken>>,
        touched: &mut Touched,
    ) {
        let place = (source.clone(), key.clone());
        if let Some(old) = self.all.remove(&place) {
            let under = IndexKey::of_text(&old.requester);
            self.by_requester.remove(under, &(key.clone(), old));
            touched.keys.push(under);
        }
        if let Some(new) = new {
            let under = IndexKey::of_text(&new.requester);
            self.by_requester.insert(under, (key.clone(), new.clone()));
            self.all.insert(place, new);
            touched.keys.push(under);
        }
    }
}
