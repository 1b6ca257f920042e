//! Tells from the certificates it issues which CA the signer uses.

use std::sync::Arc;

use jiff::Timestamp;
use node_approver_types::certificate::{BACKDATING, CaBundle, Certificate, Issuer, Lifetime};

/// The CA that the signer is believed to use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SignerState {
    pub authority: Lifetime,
    /// The last certificate it issued expires with it.
    pub cuts_certificates_short: bool,
    /// The bundle holds a newer CA, which the signer has not picked up.
    pub has_successor: bool,
}

#[derive(Debug, Clone)]
struct Issuance {
    lifetime: Lifetime,
    issuer: Issuer,
    /// Kept, since the issuer may leave the bundle while the signer still uses it.
    authority: Option<Lifetime>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Signer {
    latest: Option<Issuance>,
}

impl Signer {
    pub fn note(&mut self, certificate: &Certificate, bundle: Option<&Arc<CaBundle>>) {
        let lifetime = certificate.lifetime();
        if self.latest.as_ref().is_none_or(|latest| latest.lifetime < lifetime) {
            self.latest =
                Some(Issuance { lifetime, issuer: certificate.issuer.clone(), authority: None });
            self.find_authority(bundle);
        }
    }

    pub fn find_authority(&mut self, bundle: Option<&Arc<CaBundle>>) {
        let Some(latest) = &mut self.latest else { return };
        // A CA renewed with its old key is there twice; a certificate cut short shows which signed.
        let found = authorities(bundle)
            .filter(|ca| ca.identity.matches(&latest.issuer))
            .max_by_key(|ca| (ca.not_after == latest.lifetime.not_after, ca.not_after));
        latest.authority = found.map(Certificate::lifetime).or(latest.authority);
    }

    /// `has_backlog` says that approved requests are waiting for certificates.
    pub fn state(
        &self,
        bundle: Option<&Arc<CaBundle>>,
        has_backlog: bool,
        now: Timestamp,
    ) -> Option<SignerState> {
        let longest = authorities(bundle).map(Certificate::lifetime).max_by_key(|ca| ca.not_after);
        let from_bundle = longest.map(|authority| SignerState {
            authority,
            cuts_certificates_short: false,
            has_successor: false,
        });
        let Some((latest, authority)) = self.latest.as_ref().and_then(|l| Some((l, l.authority?)))
        else {
            return from_bundle;
        };
        let successor = authorities(bundle)
            .filter(|ca| {
                ca.not_after > authority.not_after && ca.not_before >= authority.not_before
            })
            .map(|ca| ca.not_before)
            .max();
        // What was issued before the successor existed, or long ago, does not show that the signer
        // has failed to move on. A backlog does.
        let is_outdated = successor.is_some_and(|since| {
            since.duration_since(latest.lifetime.not_before) > BACKDATING
                || authority.not_after < now
        });
        if is_outdated && !has_backlog {
            return from_bundle;
        }
        Some(SignerState {
            authority,
            cuts_certificates_short: latest.lifetime.not_after == authority.not_after,
            has_successor: successor.is_some(),
        })
    }
}

fn authorities(bundle: Option<&Arc<CaBundle>>) -> impl Iterator<Item = &Certificate> {
    bundle.into_iter().flat_map(|bundle| &bundle.authorities).map(|ca| &ca.certificate)
}
