//! What waits for the signer, and which CA it uses.

use std::collections::HashMap;
use std::iter::chain;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_types::{BACKDATING, CaBundle, Certificate, Issuer, Lifetime, NodeName};

use crate::{Kind, ObjectKey};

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
    pub(crate) tracked: HashMap<ObjectKey, Unissued>,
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

    /// Whether another can be known one by one.
    pub(crate) fn has_room(&self) -> bool {
        self.tracked.len() < MAX_TRACKED
    }

    pub(crate) fn add(&mut self, key: ObjectKey, new: Unissued) {
        if self.has_room() {
            self.tracked.insert(key, new);
        } else if !self.tracked.contains_key(&key) {
            self.overflow += 1;
            self.oldest_in_overflow = chain(self.oldest_in_overflow, [new.approved]).min();
        }
    }

    /// One of those that are not known one by one has been issued, has failed or is gone.
    pub(crate) fn settle_untracked(&mut self) {
        self.overflow = self.overflow.saturating_sub(1);
        self.oldest_in_overflow = None;
    }
}

/// The CA that the signer is believed to use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SignerState {
    pub authority: Lifetime,
    /// The last certificate it issued expires with it.
    pub cuts_certificates_short: bool,
    /// The bundle holds a newer CA, which the signer has not picked up.
    pub has_successor: bool,
}

type Bundle<'a> = Option<&'a Arc<CaBundle>>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Signer {
    /// Of the latest certificate that it has issued.
    latest: Option<(Lifetime, Issuer)>,
    /// Of that issuer. Kept, since the issuer may leave the bundle while the signer still uses it.
    authority: Option<Lifetime>,
}

impl Signer {
    pub fn note(&mut self, certificate: &Certificate, bundle: Bundle) {
        let lifetime = certificate.lifetime();
        if self.latest.as_ref().is_none_or(|(latest, _)| *latest < lifetime) {
            *self = Self { latest: Some((lifetime, certificate.issuer.clone())), authority: None };
            self.find_authority(bundle);
        }
    }

    pub fn find_authority(&mut self, bundle: Bundle) {
        let Some((latest, issuer)) = &self.latest else { return };
        // A CA renewed with its old key is there twice; a certificate cut short shows which signed.
        let found = authorities(bundle)
            .filter(|ca| ca.identity.matches(issuer))
            .max_by_key(|ca| (ca.not_after == latest.not_after, ca.not_after));
        self.authority = found.map(Certificate::lifetime).or(self.authority);
    }

    /// `has_backlog` says that approved requests are waiting for certificates.
    pub fn state(&self, bundle: Bundle, has_backlog: bool, now: Timestamp) -> Option<SignerState> {
        let longest = authorities(bundle).map(Certificate::lifetime).max_by_key(|ca| ca.not_after);
        let from_bundle = longest.map(|authority| SignerState {
            authority,
            cuts_certificates_short: false,
            has_successor: false,
        });
        let Self { latest: Some((latest, _)), authority: Some(authority) } = *self else {
            return from_bundle;
        };
        let newer = authorities(bundle).filter(|ca| ca.not_after > authority.not_after);
        let successor =
            newer.map(|ca| ca.not_before).filter(|at| *at >= authority.not_before).max();
        // What was issued before the successor existed, or long ago, does not show that the signer
        // has failed to move on. A backlog does.
        let is_outdated = successor.is_some_and(|since| {
            since.duration_since(latest.not_before) > BACKDATING || authority.not_after < now
        });
        if is_outdated && !has_backlog {
            return from_bundle;
        }
        let cuts_certificates_short = latest.not_after == authority.not_after;
        Some(SignerState { authority, cuts_certificates_short, has_successor: successor.is_some() })
    }
}

fn authorities(bundle: Bundle<'_>) -> impl Iterator<Item = &Certificate> {
    bundle.into_iter().flat_map(|bundle| &bundle.authorities).map(|ca| &ca.certificate)
}
