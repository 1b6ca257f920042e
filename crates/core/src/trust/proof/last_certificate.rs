//! Whether a key is that of the node's last client certificate.
//!
//! Old keys stay on disks and in backups, so a key counts only if the node was still using it when
//! it was last heard from. That may not be the newest: a certificate can be issued and never collected.

use jiff::Timestamp;
use node_approver_proof::{ClientCertificate, Proof};
use node_approver_types::Lifetime;

use crate::trust::requester::REGISTRATION_TIME;
use crate::trust::{Evidence, Result, lineage, quarantine};
use crate::{Node, Reason, Source, WrongIdentity};

/// The time in which a node may have used a key.
pub(crate) struct KeyUse {
    /// `None` for a recorded key, which the node may have collected and not used yet.
    from: Option<Timestamp>,
    until: Timestamp,
    expiry: Timestamp,
}

impl KeyUse {
    /// Fails unless the node was using the key when it was last `heard` from.
    pub fn check(&self, heard: Option<Timestamp>, evidence: &Evidence) -> Result<()> {
        let skew = evidence.config.client.clock_skew;
        // If nothing shows when the node was last heard from, only its newest key counts.
        let heard = heard.unwrap_or(self.expiry);
        if heard.duration_since(self.until) > skew {
            return Err(WrongIdentity::RotatedOut.into());
        }
        if Some(heard) < self.from { Err(WrongIdentity::NeverUsed.into()) } else { Ok(()) }
    }
}

pub(super) fn check(
    proof: &Proof,
    certificate: &ClientCertificate,
    node: &Node,
    evidence: &Evidence,
) -> Result<KeyUse> {
    // Either source might show that the node has had a newer key.
    evidence.check_listed(Source::Records)?;
    evidence.check_listed(Source::Requests)?;
    quarantine::check_key(certificate.key, evidence)?;
    let lineage = evidence.client_keys(&node.name);
    let with_key = lineage.iter().filter(|it| it.key == certificate.key);
    let mut lifetimes = with_key.clone().map(|it| it.lifetime).chain([certificate.lifetime]);
    if lifetimes.any(|it| quarantine::is_void(&node.name, it, evidence)) {
        return Err(Reason::VoidKey(node.name.clone()));
    }
    let own = with_key.clone().next_back();
    if evidence.is_anothers_key(certificate.key, &node.name) {
        return Err(own.map_or(WrongIdentity::OtherNode, |_| WrongIdentity::SharedKey).into());
    }
    let key_use = match own {
        Some(own) if own.inherited => return Err(WrongIdentity::EarlierNode.into()),
        Some(own) => {
            let later = lineage.iter().rev().take_while(|it| it.key != own.key);
            let expiry = own.lifetime.not_after;
            let until = later.map(|later| later.lifetime.issued()).fold(expiry, Timestamp::min);
            KeyUse { from: None, until, expiry }
        }
        None => {
            check_unrecorded(certificate, node, evidence)?;
            let Lifetime { not_before, not_after } = certificate.lifetime;
            KeyUse { from: Some(not_before), until: not_after, expiry: not_after }
        }
    };
    if !evidence.is_within(key_use.expiry, evidence.config.history.max_age) {
        return Err(WrongIdentity::TooOld(key_use.expiry).into());
    }
    evidence.verify(proof).map(|()| key_use)
}

/// For a key that is not on record: its certificate must be this node's and from the client CA, and
/// the record must leave room for it: no later one, and no second holder who could have got it.
fn check_unrecorded(presented: &ClientCertificate, node: &Node, evidence: &Evidence) -> Result<()> {
    let lifetime = presented.lifetime;
    if presented.node.as_ref() != Some(&node.name) {
        return Err(WrongIdentity::OtherNode.into());
    }
    if node.created.duration_since(lifetime.issued()) > REGISTRATION_TIME {
        return Err(WrongIdentity::EarlierNode.into());
    }
    evidence.check_record(&node.name)?;
    let record = evidence.record(&node.name);
    let recorded = record.and_then(|record| record.client);
    let is_anothers = record.is_some_and(|record| {
        record.keys().any(|key| key == presented.key)
            || lineage::second_holders(record, evidence).any(|it| it.key.lifetime <= lifetime)
    });
    // A kubelet renews only a certificate that is due.
    if is_anothers || recorded.is_some_and(|it| it < lifetime && !it.is_due(lifetime.issued())) {
        return Err(WrongIdentity::SecondHolder.into());
    }
    let has_keys = !evidence.client_keys(&node.name).is_empty();
    if recorded > Some(lifetime) || (has_keys && recorded == Some(lifetime)) {
        return Err(WrongIdentity::RotatedOut.into());
    }
    // The CA may expire with the certificate, and is then published no more.
    let drilled = record.and_then(|record| record.drill.as_ref()?.certificate);
    if drilled.is_some_and(|it| it.sha256 == presented.sha256()) {
        return Ok(());
    }
    let chains = evidence.is_issued(presented).ok_or(Source::ClientCa)?;
    if chains { Ok(()) } else { Err(WrongIdentity::NotIssued.into()) }
}
