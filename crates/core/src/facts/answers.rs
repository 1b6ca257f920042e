use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use node_approver_proof::token::KeySet;

use super::index::{IndexKey, Touched};
use crate::{Answer, Lookup};

const KEPT_FOR: SignedDuration = SignedDuration::from_mins(10);
/// Answers that no request needs are kept until there are this many.
const MOST_SPARE: usize = 10_000;

#[derive(Debug, Clone)]
pub(crate) struct Answered {
    pub answer: Answer,
    pub at: Timestamp,
    /// Since when the answer has been the same.
    pub since: Timestamp,
    /// An issuer's last keys, and when they were fetched. They outlast a failure, which an asker can
    /// bring about by naming a key that we do not know.
    pub keys: Option<Box<(KeySet, Timestamp)>>,
    repeats: u32,
}

impl Answered {
    /// When a verdict that still wants it may ask again. The pause doubles from one second.
    pub fn retry_at(&self) -> Timestamp {
        let longest = match self.answer {
            Answer::Dns { .. } | Answer::HostSubnet { .. } | Answer::IssuerKeys { .. } => 16,
            Answer::Handshake { .. } => 64,
            Answer::Heartbeat { .. } => 256,
        };
        let pause = SignedDuration::from_secs((1 << self.repeats.min(8)).min(longest));
        self.at.checked_add(pause).unwrap_or(Timestamp::MAX)
    }
}

/// The latest outcome of each look-up.
#[derive(Debug, Clone, Default)]
pub(crate) struct Answers(pub HashMap<Lookup, Answered>);

impl Answers {
    pub fn put(&mut self, answer: Answer, now: Timestamp, touched: &mut Touched) {
        let lookup = answer.question();
        touched.keys.push(IndexKey::of_lookup(&lookup));
        let earlier = self.0.get(&lookup);
        let repeats = earlier.map_or(0, |earlier| earlier.repeats.saturating_add(1));
        let since = earlier.filter(|it| it.answer == answer).map_or(now, |it| it.since);
        let keys = match &answer {
            Answer::IssuerKeys { keys: Ok(keys), .. } => Some((keys.clone(), now).into()),
            _ => earlier.and_then(|earlier| earlier.keys.clone()),
        };
        self.0.insert(lookup, Answered { answer, at: now, since, keys, repeats });
    }

    /// Askers choose the names to resolve, so only DNS answers can pile up without bound.
    pub fn forget_dns_unless(&mut self, is_awaited: impl Fn(&Lookup) -> bool) {
        if self.0.len() > MOST_SPARE {
            self.0.retain(|lookup, _| !matches!(lookup, Lookup::Dns(_)) || is_awaited(lookup));
        }
    }

    pub fn prune(&mut self, now: Timestamp) {
        self.0.retain(|_, answered| now.duration_since(answered.at) < KEPT_FOR);
        self.0.shrink_to_fit();
    }
}
