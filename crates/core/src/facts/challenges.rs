use std::collections::HashMap;
use std::sync::Arc;

use node_approver_proof::Challenge;

use super::index::{IndexKey, Touched};
use crate::model::ObjectKey;

/// Whoever knows a TPM's public key can ask for any number. An agent answers within seconds.
const MOST: usize = 4096;

/// By the name of the request that holds each.
#[derive(Debug, Clone, Default)]
pub(crate) struct Challenges(HashMap<ObjectKey, Arc<Challenge>>);

impl Challenges {
    pub fn get(&self, request: &str) -> Option<&Arc<Challenge>> {
        self.0.get(request)
    }

    pub fn put(&mut self, request: ObjectKey, challenge: Arc<Challenge>, touched: &mut Touched) {
        touched.keys.push(IndexKey::of_text(&request));
        self.0.insert(request, challenge);
        if self.0.len() > MOST {
            let mut all = Vec::from_iter(self.0.iter().map(|(name, it)| (it.asked, name.clone())));
            all.sort();
            all.iter().take(MOST / 4).for_each(|(_, oldest)| self.remove(oldest, touched));
        }
    }

    pub fn remove(&mut self, request: &str, touched: &mut Touched) {
        touched.keys.extend(self.0.remove(request).map(|_| IndexKey::of_text(request)));
    }
}
