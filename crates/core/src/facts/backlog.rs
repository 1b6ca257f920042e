use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use node_approver_types::name::NodeName;

use crate::model::{Kind, ObjectKey};

/// A working signer issues within this time.
pub const SIGNER_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
/// A dead signer leaves requests behind without end, so only this many are kept one by one.
const MAX_TRACKED: usize = 10_000;

/// A request that is approved and waits for the signer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unissued {
    pub kind: Kind,
    pub node: Option<NodeName>,
    pub approved: Timestamp,
}

/// The approved requests that have no certificate yet.
#[derive(Debug, Clone, Default)]
pub struct Backlog {
    tracked: HashMap<ObjectKey, Unissued>,
    /// How many more there are. Exact after a list; an estimate from then on.
    overflow: usize,
    oldest_in_overflow: Option<Timestamp>,
}

impl Backlog {
    pub fn count(&self) -> usize {
        self.tracked.len() + self.overflow
    }

    pub fn oldest(&self) -> Option<Timestamp> {
        self.tracked.values().map(|unissued| unissued.approved).chain(self.oldest_in_overflow).min()
    }

    /// Whether an approved request has waited longer than a working signer takes.
    pub fn is_stalled(&self, now: Timestamp) -> bool {
        self.oldest().is_some_and(|oldest| now.duration_since(oldest) >= SIGNER_TIMEOUT)
    }

    /// The ones that are known one by one.
    pub fn iter(&self) -> impl Iterator<Item = &Unissued> {
        self.tracked.values()
    }

    pub(crate) fn contains(&self, request: &str) -> bool {
        self.tracked.contains_key(request)
    }

    /// `describe` is called only if there is room.
    pub(crate) fn add(
        &mut self,
        key: ObjectKey,
        approved: Timestamp,
        describe: impl FnOnce() -> Unissued,
    ) {
        if self.tracked.len() < MAX_TRACKED {
            self.tracked.insert(key, describe());
        } else if !self.tracked.contains_key(&key) {
            self.overflow += 1;
            self.oldest_in_overflow = self.oldest_in_overflow.into_iter().chain([approved]).min();
        }
    }

    /// Notes that a request has been issued, has failed or is gone. `false` if it is not tracked.
    pub(crate) fn settle_tracked(&mut self, key: &str) -> bool {
        self.tracked.remove(key).is_some()
    }

    pub(crate) fn settle_untracked(&mut self) {
        self.overflow = self.overflow.saturating_sub(1);
        self.oldest_in_overflow = None;
    }
}
