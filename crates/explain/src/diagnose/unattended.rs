//! The nodes that could not come back alone after their certificates have expired.

use jiff::Timestamp;
use node_approver_core::engine::Engine;
use node_approver_core::query::RecoveryGap;
use node_approver_core::reason::{Reason, WrongIdentity};

use super::{Finding, FindingCode};
use crate::wording::Explain;

/// There are none if no node has a proof: that is the default, and no fault.
pub(super) fn findings(engine: &Engine, now: Timestamp) -> Vec<Finding> {
    let proof_of = |node| (node, engine.query(now).recovery_proof(node));
    let proofs = Vec::from_iter(engine.facts().nodes().map(proof_of));
    let config = engine.config();
    let is_about_keys = |why: &RecoveryGap| {
        matches!(why, RecoveryGap::Held(Reason::WrongIdentity(_) | Reason::ProofRequired(_)))
    };
    let is_wanted = config.recovery.with_proof
        || proofs.iter().any(|(_, it)| it.as_ref().err().is_none_or(is_about_keys));
    let is_automatic = config.recovery.automatic && !config.client.require_proof;
    let findings = proofs.into_iter().filter_map(|(node, proof)| {
        let (why, remedy) = match proof.err().filter(|_| is_wanted)? {
            RecoveryGap::NoProof if is_automatic => return None,
            why => describe(&why),
        };
        let message = format!("it could not come back unattended: {why}");
        Some(Finding::new(FindingCode::NoUnattendedRecovery, message, remedy).about(&node.name))
    });
    findings.collect()
}

fn describe(why: &RecoveryGap) -> (String, String) {
    match why {
        RecoveryGap::NoProof => (
            "it has no host with keys, and recovery.withProof is off".into(),
            "Set `recovery: {withProof: true}`, or enrol a key of its host.".into(),
        ),
        RecoveryGap::UncertainHost(host) => (
            format!("{host} demands a key, and is not known to be its host"),
            "Leave one host that bears the node's name.".into(),
        ),
        RecoveryGap::NoKeyOrCa => (
            "no key of it is on record, and the API server publishes no client CA".into(),
            "Its next renewal puts one on record. Or enrol a key of its host.".into(),
        ),
        RecoveryGap::Held(Reason::WrongIdentity(error @ WrongIdentity::SharedKey)) => {
            (error.message(), "Give each host a key of its own.".into())
        }
        RecoveryGap::Held(reason) => (reason.message(), reason.remedy()),
    }
}
