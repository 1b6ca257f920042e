//! The client certificates in a record: the node's own, and other holders'.

use itertools::Itertools;
use jiff::Timestamp;
use node_approver_types::{Fingerprint, KeyId, Lifetime};
use serde::{Deserialize, Serialize};

use super::Record;
use crate::code::Kind;

pub(crate) const MOST_KEYS: usize = 4;
const MOST_OTHER_KEYS: usize = 8;

/// A client certificate, and how it came to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientKey {
    #[serde(rename = "sha256")]
    pub key: KeyId,
    /// When its request was made. A kubelet waits only for its latest, whenever each is signed.
    pub asked: Timestamp,
    #[serde(flatten)]
    pub lifetime: Lifetime,
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "is_default")]
    pub certificate: Option<Fingerprint>,
    /// The certificate that its renewal was asked with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<Fingerprint>,
    /// A request has been made with it. Without that, it may never have been collected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_use: bool,
    /// It is from an earlier Node of this name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// Nothing is known of its circumstances.
    #[default]
    FirstSeen,
    Join,
    /// A join in a name that has had another holder.
    Rejoin,
    Recovery,
    Renewal,
    /// A bootstrap request that was neither a join nor a recovery.
    Bootstrap,
    /// An operator has said that it is the node's.
    Settled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct OtherKey {
    #[serde(flatten)]
    pub key: ClientKey,
    pub standing: Standing,
}

/// Why a certificate is not the node's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// It shows a second holder, who is not the node.
    Impostor,
    /// It shows a second holder, and either of the two may be the node.
    Disputed,
    /// A later join, a removal or an operator has ended it.
    Disowned,
}

impl ClientKey {
    /// Whether the certificates before it may renew no more.
    pub(crate) fn is_restart(&self) -> bool {
        matches!(self.origin, Origin::Recovery | Origin::Rejoin | Origin::Settled)
    }

    fn is_same(&self, other: &Self) -> bool {
        (self.key, self.asked, self.lifetime) == (other.key, other.asked, other.lifetime)
    }
}

impl Record {
    /// Every client certificate on record, whoever holds it.
    pub fn certificates(&self) -> impl Iterator<Item = &ClientKey> {
        self.client_keys.iter().chain(self.details().other_keys.iter().map(|other| &other.key))
    }

    pub fn keys(&self) -> impl Iterator<Item = KeyId> {
        self.certificates().map(|it| it.key)
    }

    /// An operator's word on which key is the node's. That key need not be on record.
    pub fn settle(&mut self, key: KeyId, at: Timestamp) {
        let own = self.certificates().filter(|it| it.key == key).max_by_key(|it| it.asked).copied();
        self.disown(|_| true);
        self.change_details(|details| {
            details.other_keys.retain(|other| other.key.key != key);
            (details.settled, details.cut_off) = (Some(at), false);
        });
        if let Some(own) = own {
            self.add_own(ClientKey { origin: Origin::Settled, inherited: false, ..own });
        }
    }

    pub(crate) fn knows(&self, key: &ClientKey) -> bool {
        self.certificates().any(|known| known.is_same(key))
    }

    pub(crate) fn certificates_mut(&mut self) -> impl Iterator<Item = &mut ClientKey> {
        let others = self.details.iter_mut().flat_map(|details| &mut details.other_keys);
        self.client_keys.iter_mut().chain(others.map(|other| &mut other.key))
    }

    pub(crate) fn add_own(&mut self, key: ClientKey) {
        let mut keys = [&*self.client_keys, &[key]].concat();
        keys.sort_by_key(|key| (key.asked, key.lifetime.not_before));
        self.client_keys = keys.split_off(keys.len().saturating_sub(MOST_KEYS)).into();
        keys.iter().for_each(|dropped| self.note_dropped(dropped, key.asked));
        if !key.inherited && self.client.is_none_or(|it| it.not_before <= key.lifetime.not_before) {
            self.set_client(Some(key.lifetime));
        }
    }

    /// Takes the certificate out of the lineage, if it is there.
    pub(crate) fn add_other(&mut self, key: ClientKey, standing: Standing) {
        let rest = self.client_keys.iter().filter(|it| !it.is_same(&key));
        self.client_keys = rest.copied().collect();
        if self.client == Some(key.lifetime) {
            let last = self.client_keys.last().filter(|it| !it.inherited);
            self.set_client(last.map(|it| it.lifetime));
        }
        let mut dropped = None;
        self.change_details(|details| {
            let others = &mut details.other_keys;
            others.retain(|other| !other.key.is_same(&key));
            others.push(OtherKey { key, standing });
            others.sort_by_key(|other| other.key.asked);
            // The first of each standing stays, so that a holder cannot renew the evidence away.
            let standings = others.iter().map(|other| other.standing);
            let spare = (0..others.len()).find(|at| !standings.clone().take(at + 1).all_unique());
            dropped = spare.filter(|_| others.len() > MOST_OTHER_KEYS).map(|at| others.remove(at));
        });
        dropped.inspect(|dropped| self.note_dropped(&dropped.key, key.asked));
    }

    pub(crate) fn disown(&mut self, is_ended: impl Fn(&ClientKey) -> bool) {
        for key in Vec::from_iter(self.certificates().filter(|it| is_ended(it)).copied()) {
            self.add_other(key, Standing::Disowned);
        }
    }

    /// Where the two records differ on whose a certificate is, it is not the node's. But an
    /// operator's later word replaces all.
    pub(super) fn take_keys(&mut self, stored: &Self) {
        let (ours, theirs) = (self.details().settled, stored.details());
        if theirs.settled > ours {
            (self.client, self.client_keys) = (stored.client, stored.client_keys.clone());
            self.details.clone_from(&stored.details);
            return;
        }
        for &OtherKey { key, standing } in &theirs.other_keys {
            if !self.details().other_keys.iter().any(|other| other.key.is_same(&key)) {
                self.add_other(key, standing);
            }
        }
        for key in stored.certificates() {
            if !self.knows(key) && stored.client_keys.contains(key) {
                self.add_own(*key);
            }
            self.certificates_mut().for_each(|it| it.in_use |= it.is_same(key) && key.in_use);
        }
        if stored.client_keys.is_empty() {
            self.client = self.client.max(stored.client);
        }
    }

    /// A holder can renew until its earlier certificates have left the record, and keep those. Only
    /// one from before the last restart matters, or it could have the node's own denied.
    fn note_dropped(&mut self, key: &ClientKey, now: Timestamp) {
        let expiry = Some(key.lifetime.not_after);
        let is_later = self.client_keys.iter().any(|it| it.is_restart() && it.asked <= key.asked);
        if !is_later && Some(now) < expiry {
            self.change_details(|it| it.dropped_not_after = it.dropped_not_after.max(expiry));
        }
    }

    fn set_client(&mut self, lifetime: Option<Lifetime>) {
        let expiry = self.last_expiry(Kind::Client);
        self.client = lifetime;
        self.note_expiry(Kind::Client, expiry);
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
