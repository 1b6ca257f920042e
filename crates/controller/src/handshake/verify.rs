//! Whether a chain is a given node's serving certificate. Pure: the time is an argument.

use std::time::Duration;

use jiff::Timestamp;
use node_approver_types::certificate::{CaBundle, Certificate};
use node_approver_types::name::NodeName;
use node_approver_types::text::{quoted, time};
use rustls::pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, KeyUsage};

/// Why a certificate proves nothing. Each message continues "a certificate that ...".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Distrust {
    #[error("cannot be read")]
    Unreadable,
    /// Judged before any signature, so it says nothing about who issued the certificate.
    #[error("expired at {}", time(*.0))]
    Expired(Timestamp),
    #[error("is not valid before {}", time(*.0))]
    NotYetValid(Timestamp),
    #[error("no valid CA in {origin} has issued for serving ({cause})")]
    NotIssued { origin: String, cause: String },
    #[error("belongs to {0}, not to this node")]
    NotThisNode(String),
}

pub fn verify(
    chain: &[CertificateDer<'_>],
    node: &NodeName,
    ca: &CaBundle,
    now: Timestamp,
) -> Result<Certificate, Distrust> {
    let (leaf, intermediates) = chain.split_first().ok_or(Distrust::Unreadable)?;
    let certificate = Certificate::from_der(leaf).ok_or(Distrust::Unreadable)?;
    if now > certificate.not_after {
        return Err(Distrust::Expired(certificate.not_after));
    }
    if now < certificate.not_before {
        return Err(Distrust::NotYetValid(certificate.not_before));
    }

    // webpki checks neither the dates nor the CA flag of a trust anchor.
    let usable = |ca: &Certificate| ca.is_ca && (ca.not_before..=ca.not_after).contains(&now);
    let roots = ca.authorities.iter().filter(|it| usable(&it.certificate));
    let roots = Vec::from_iter(roots.map(|it| CertificateDer::from(it.der.as_slice())));
    let anchors = Vec::from_iter(roots.iter().flat_map(webpki::anchor_from_trusted_cert));
    let seconds = now.as_second().try_into().unwrap_or(0);
    let at = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
    let (algorithms, usage) = (webpki::ALL_VERIFICATION_ALGS, KeyUsage::server_auth());
    let leaf = EndEntityCert::try_from(leaf).map_err(|_| Distrust::Unreadable)?;
    let path = leaf.verify_for_usage(algorithms, &anchors, intermediates, at, usage, None, None);
    path.map_err(|it| Distrust::NotIssued { origin: ca.origin.clone(), cause: it.to_string() })?;

    if certificate.node().as_ref() != Some(node) {
        return Err(Distrust::NotThisNode(quoted(&certificate.common_name.unwrap_or_default())));
    }
    Ok(certificate)
}
