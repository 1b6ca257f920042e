//! A drill is judged as a recovery would be if its node had just fallen silent. It is never approved.

use node_approver_proof::ProofKind;
use node_approver_types::name::NodeName;

use super::{Evidence, proof, recovery, succession};
use crate::model::{Node, Provides};
use crate::reason::{MissingProof, Reason};
use crate::record::{Drill, DrilledCertificate, Record};
use crate::request::Request;
use crate::verdict::{Admission, Verdict};

/// The verdict that the recovery would get. Only [`conclude`] may see it.
pub(super) fn rehearse(
    request: &Request,
    node: Option<&Node>,
    evidence: &mut Evidence,
) -> Result<Verdict, Reason> {
    // The agent may drill before its kubelet has registered.
    let Some(node) = node else { return Ok(Verdict::ignore()) };
    let (proof, key_use) = proof::of_recovery(request, node, evidence)?;
    key_use.map_or(Ok(()), |it| it.check(Some(request.created), evidence))?;
    let admission = Admission::ProvenRecovery(proof.ok_or(MissingProof::Any)?);
    recovery::check_unattended(evidence, node, proof)
        .map_err(|obstacle| Reason::NodeLockedOut { node: node.name.clone(), obstacle })?;
    evidence.check_no_list()?;
    Ok(Verdict::admit(admission))
}

/// Puts the drill in the place of an approval, if it is the node's own word: it has passed, or the
/// node itself reports trouble. Anyone can make one that fails, so those are held like any request.
pub(super) fn conclude(
    request: &Request,
    real: Verdict,
    evidence: &mut Evidence,
) -> Result<Verdict, Reason> {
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
    let ca = evidence.cluster.client_ca().filter(|_| by_certificate);
    // A recorded key passes with any certificate, even a home-made one.
    let certificate = proof::presented_certificate(request)
        .filter(|(_, it)| ca.is_some_and(|ca| it.is_issued_by(ca, &mut evidence.proof_cache)))
        .map(|(_, it)| DrilledCertificate {
            sha256: it.sha256(),
            not_after: it.lifetime.not_after,
        });
    let (as_agent, by_host) = (request.is_ask_only(), proof.is_some() && !by_certificate);
    let drill = Drill { at: request.created, as_agent, by_host, certificate, report };
    Ok(Verdict { drill: Some(drill.into()), ..Verdict::ignore() })
}

/// The node's record with this drill in it. `None` if it has a later one.
pub(crate) fn record(
    node: &NodeName,
    mut drill: Box<Drill>,
    evidence: &mut Evidence,
) -> Option<Record> {
    let record = succession::record_of(evidence.node(node)?, evidence);
    if let Some(earlier) = &record.drill {
        // One from the future was dated by a clock that has since been put right.
        let is_ahead = evidence.now.duration_until(earlier.at) > evidence.config.client.clock_skew;
        if drill.at < earlier.at && !is_ahead {
            return None;
        }
        drill.certificate = drill.certificate.or(earlier.certificate);
    }
    Some(Record { drill: Some(drill), ..record })
}
