//! Whether a key is that of the node's last client certificate.
//!
//! Old keys stay on disks and in backups, so a key counts only if the node was still using it when
//! it was last heard from. That may not be the newest: a certificate can be issued and never collected.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use node_approver_types::certificate::{
    BACKDATING, CaBundle, Certificate, Lifetime, public_key_in,
};
use node_approver_types::name::NodeName;
use rustls_pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, KeyUsage};

use super::signature::{Memo, Proof};
use crate::model::{Node, Source};
use crate::reason::{Barred, ProofError, Reason};
use crate::trust::{Evidence, REGISTRATION_TIME, quarantine};

/// The time in which a node may have used a key.
pub(in crate::trust) struct Tenure {
    /// `None` for a recorded key, which the node may have collected and not used yet.
    from: Option<Timestamp>,
    until: Timestamp,
}

impl Tenure {
    pub fn check(&self, heard: Option<Timestamp>, evidence: &Evidence) -> Result<(), ProofError> {
        let skew = evidence.config.client.clock_skew;
        if heard.is_some_and(|heard| heard.duration_since(self.until) > skew) {
            return Err(ProofError::RotatedOut);
        }
        if heard < self.from { Err(ProofError::NeverUsed) } else { Ok(()) }
    }
}

pub(super) fn check(proof: &Proof, node: &Node, evidence: &mut Evidence) -> Result<Tenure, Reason> {
    // Either might show a newer key.
    let needed = [Source::Records, Source::Requests];
    if let Some(source) = needed.into_iter().find(|source| !evidence.is_listed(source)) {
        return Err(Reason::SourceUnknown(source));
    }
    quarantine::check_key(proof.key, evidence)?;
    let with_key = evidence.client_keys(&node.name).iter().filter(|it| it.key == proof.key);
    let shown = proof.certificate.iter().map(|it| it.lifetime);
    if shown
        .chain(with_key.map(|it| it.lifetime))
        .any(|it| quarantine::is_void(&node.name, it, evidence))
    {
        return Err(Barred::VoidKey.reason(&node.name));
    }
    if evidence.nodes_with_key(proof.key).iter().any(|other| *other != node.name) {
        let is_own = evidence.client_keys(&node.name).iter().any(|it| it.key == proof.key);
        return Err(if is_own { ProofError::SharedKey } else { ProofError::OtherNode }.into());
    }
    let mut recorded = evidence.client_keys(&node.name).iter();
    let (expiry, tenure) = match recorded.rfind(|it| it.key == proof.key) {
        Some(own) => {
            let later =
                evidence.client_keys(&node.name).iter().rev().take_while(|it| it.key != own.key);
            let ends = later.map(|later| issued(later.lifetime));
            let expiry = own.lifetime.not_after;
            (expiry, Tenure { from: None, until: ends.fold(expiry, Timestamp::min) })
        }
        None => {
            let Lifetime { not_before, not_after } = stand_in(proof, node, evidence)?;
            (not_after, Tenure { from: Some(not_before), until: not_after })
        }
    };
    if !evidence.is_within(expiry, evidence.config.history.max_age) {
        return Err(ProofError::TooOld(expiry).into());
    }
    proof.verify(evidence).map(|()| tenure)
}

/// A certificate that we never saw issued speaks for itself, unless the record knows a later one.
fn stand_in(proof: &Proof, node: &Node, evidence: &mut Evidence) -> Result<Lifetime, Reason> {
    let certificate = proof.certificate.as_ref().ok_or(ProofError::Certificate)?;
    let lifetime = certificate.lifetime;
    if certificate.node.as_ref() != Some(&node.name) {
        return Err(ProofError::OtherNode.into());
    }
    if node.created.duration_since(issued(lifetime)) > REGISTRATION_TIME {
        return Err(ProofError::EarlierNode.into());
    }
    if let Some(error) = evidence.record_error(&node.name) {
        return Err(Reason::RecordUnusable { node: node.name.clone(), error: error.clone() });
    }
    let recorded = evidence.record(&node.name).and_then(|record| record.client);
    let has_keys = !evidence.client_keys(&node.name).is_empty();
    if recorded > Some(lifetime) || (has_keys && recorded == Some(lifetime)) {
        return Err(ProofError::RotatedOut.into());
    }
    let bundle = evidence.client_ca().ok_or(Reason::SourceUnknown(Source::ClientCa))?;
    let chains = certificate.chains.get(bundle, || certificate.chains_to(bundle));
    if chains { Ok(lifetime) } else { Err(ProofError::NotIssued.into()) }
}

fn issued(lifetime: Lifetime) -> Timestamp {
    lifetime.not_before.checked_add(BACKDATING).unwrap_or(Timestamp::MAX)
}

/// What an asker presents as its last certificate. Anyone can make one that says anything.
#[derive(Debug)]
pub(super) struct Presented {
    pub public_key: Vec<u8>,
    der: CertificateDer<'static>,
    /// Not the whole of it, whose names would take ten times the room.
    node: Option<NodeName>,
    lifetime: Lifetime,
    chains: Memo<Arc<CaBundle>>,
}

impl Presented {
    pub fn read(der: &[u8]) -> Option<Self> {
        let (public_key, contents) = (public_key_in(der)?, Certificate::from_der(der)?);
        let (node, lifetime) = (contents.node(), contents.lifetime());
        Some(Self { public_key, der: der.to_vec().into(), node, lifetime, chains: Memo::default() })
    }

    /// Whether a CA in the bundle issued it for a client.
    fn chains_to(&self, bundle: &CaBundle) -> bool {
        // webpki does not check a trust anchor's dates. Its start does not count: the CA's
        // certificate may have been renewed since, with the same key.
        let at = self.lifetime.not_before;
        let roots = bundle.authorities.iter().filter(|ca| at <= ca.certificate.not_after);
        let roots: Vec<_> = roots.map(|ca| CertificateDer::from(ca.der.as_slice())).collect();
        let anchors: Vec<_> = roots.iter().flat_map(webpki::anchor_from_trusted_cert).collect();
        let at = Duration::from_secs(at.as_second().try_into().unwrap_or(0));
        let (at, usage) = (UnixTime::since_unix_epoch(at), KeyUsage::client_auth());
        let algorithms = webpki::ALL_VERIFICATION_ALGS;
        EndEntityCert::try_from(&self.der).is_ok_and(|leaf| {
            leaf.verify_for_usage(algorithms, &anchors, &[], at, usage, None, None).is_ok()
        })
    }
}
