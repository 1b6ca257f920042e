//! A drill is judged as a recovery would be if its node had just fallen silent. It is never approved.

use node_approver_proof::ProofKind;
use node_approver_types::name::NodeName;

use super::{Evidence, Result, proof, succession};
use crate::model::Provides;
use crate::record::{Drill, DrilledCertificate, Record};
use crate::request::Request;
use crate::verdict::Verdict;

/// Puts the drill in the place of an approval, if it is the node's own word: it has passed, or the
/// node itself reports trouble. Anyone can make one that fails, so those are held like any request.
pub(super) fn conclude(request: &Request, real: Verdict, evidence: &Evidence) -> Result<Verdict> {
    evidence.check_known(&[Provides::Nodes, Provides::Records, Provides::Requests])?;
    if real.outcome.is_objection() {
        return Ok(real);
    }
    let (proof, report) = (real.proof(), request.drill.as_deref().cloned().unwrap_or_default());
    let is_own_word = proof.is_some() || (request.is_from_its_node() && report.trouble.is_some());
    let Some(node) = request.node.as_ref().filter(|_| is_own_word) else {
        return Ok(Verdict::ignore());
    };
    // Noting it would overwrite what a person could still mend.
    evidence.check_record(node)?;
    let by_certificate = proof == Some(ProofKind::LastCertificate);
    // A recorded key passes with any certificate, even a home-made one.
    let presented = proof::presented_certificate(request).map(|(_, certificate)| certificate);
    let issued = presented.filter(|it| by_certificate && evidence.is_issued(it) == Some(true));
    let certificate = issued
        .map(|it| DrilledCertificate { sha256: it.sha256(), not_after: it.lifetime.not_after });
    let (as_agent, by_host) = (request.is_ask_only(), proof.is_some() && !by_certificate);
    let drill = Drill { at: request.created, as_agent, by_host, certificate, report };
    Ok(Verdict { drill: Some(drill.into()), ..Verdict::ignore() })
}

/// The node's record with this drill in it. `None` if it has a later one.
pub(crate) fn record(node: &NodeName, mut drill: Drill, evidence: &Evidence) -> Option<Record> {
    let record = succession::record_of(evidence.node(node)?, evidence);
    if let Some(earlier) = &record.drill {
        // One from the future was dated by a clock that has since been put right.
        let is_ahead = evidence.now.duration_until(earlier.at) > evidence.config.client.clock_skew;
        if drill.at < earlier.at && !is_ahead {
            return None;
        }
        drill.certificate = drill.certificate.or(earlier.certificate);
    }
    Some(Record { drill: Some(drill.into()), ..record })
}
