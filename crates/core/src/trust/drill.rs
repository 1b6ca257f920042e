//! A drill is judged as a recovery would be if its node had just fallen silent. It is never approved.

use node_approver_proof::ProofKind;

use super::{Evidence, proof, succession};
use crate::model::Provides;
use crate::reason::Reason;
use crate::record::{Drill, DrilledCertificate, Record};
use crate::request::Request;
use crate::verdict::{Outcome, Verdict};

/// From the verdict on a real request. A drill is noted in its node's record, so that must be known.
pub(super) fn verdict(real: Verdict, evidence: &Evidence) -> Verdict {
    match evidence.unknown(&[Provides::Nodes, Provides::Records, Provides::Requests]) {
        Some(source) => Verdict::hold(Reason::SourceUnknown(source)),
        None if real.outcome == Outcome::Approve => Verdict { outcome: Outcome::Ignore, ..real },
        None => real,
    }
}

/// Whether the drill is the node's own word: it has passed, or the node itself reports trouble.
/// Anyone can make one that fails, so those stay pending like any request that is held.
pub fn is_conclusive(request: &Request, verdict: &Verdict) -> bool {
    request.drill.as_ref().is_some_and(|report| {
        let is_trouble = request.is_from_its_node() && report.trouble.is_some();
        verdict.outcome == Outcome::Ignore && (verdict.proof().is_some() || is_trouble)
    })
}

/// The node's record with this drill in it. `None` if it has a later one.
pub(crate) fn record(
    request: &Request,
    verdict: &Verdict,
    evidence: &mut Evidence,
) -> Option<Record> {
    let report = request.drill.as_deref().filter(|_| is_conclusive(request, verdict))?.clone();
    let node = evidence.node(request.node.as_ref()?)?;
    let mut record = succession::record_of(node, evidence);
    let earlier = record.drill.take();
    // One from the future was dated by a clock that has since been put right.
    let skew = evidence.config.client.clock_skew;
    let is_later = |at| request.created < at && evidence.now.duration_until(at) <= skew;
    if earlier.as_ref().is_some_and(|it| is_later(it.at)) {
        return None;
    }
    let by_host = verdict.proof().is_some_and(|it| it != ProofKind::LastCertificate);
    // A recorded key passes with any certificate, even a home-made one.
    let issued = proof::presented_certificate(request).filter(|(_, certificate)| {
        verdict.proof() == Some(ProofKind::LastCertificate)
            && (evidence.cluster.client_ca())
                .is_some_and(|ca| certificate.is_issued_by(ca, &mut evidence.proof_cache))
    });
    let certificate = issued
        .map(|(_, it)| DrilledCertificate { sha256: it.sha256(), not_after: it.lifetime.not_after })
        .or(earlier.and_then(|it| it.certificate));
    let (at, as_agent) = (request.created, request.is_ask_only());
    record.drill = Some(Drill { at, as_agent, by_host, certificate, report }.into());
    Some(record)
}
