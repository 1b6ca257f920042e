//! A client request for a Node that exists: from a locked-out node, or from an impostor.
//!
//! A drill is judged as such a request would be if its node had just fallen silent. It is never approved.

use jiff::SignedDuration;
use node_approver_proof::ProofKind;
use node_approver_types::NodeName;

use super::hosts::Candidates;
use super::requester::check_unspent;
use super::silence::{self, Liveness};
use super::{Evidence, Result, history, lineage, proof};
use crate::facts::Admitted;
use crate::reason::RecoveryObstacle as Obstacle;
use crate::record::{Drill, DrilledCertificate, Record};
use crate::{Admission, MissingProof, Node, Provides, Reason, Request, Verdict};

pub(super) struct Recovery<'a> {
    pub request: &'a Request,
    pub node: &'a Node,
    pub evidence: &'a Evidence<'a>,
}

impl Recovery<'_> {
    pub fn admit(&self) -> Result<Admission> {
        let Self { request, node, evidence } = *self;
        // The proof is checked first, so that a bad one costs no look-up.
        let (proof, key_use) = proof::of_recovery(request, node, evidence)?;
        let liveness = silence::check(node, evidence)
            .ok_or_else(|| Reason::NodeExists { node: node.name.clone() })?;
        key_use.map_or(Ok(()), |it| it.check(liveness.last_heartbeat, evidence))?;
        let admission = self.once_silent(proof, liveness).map_err(|it| self.locked_out(it))?;
        // A list that is under way may show a newer key, or a newer Node.
        evidence.check_no_list()?;
        Ok(admission)
    }

    /// For a drill: what it would come to if the node had just fallen silent.
    pub fn rehearse(&self) -> Result<Admission> {
        let (proof, key_use) = proof::of_recovery(self.request, self.node, self.evidence)?;
        key_use.map_or(Ok(()), |it| it.check(Some(self.request.created), self.evidence))?;
        let admission = Admission::ProvenRecovery(proof.ok_or(MissingProof::Any)?);
        self.check_unattended(proof).map_err(|obstacle| self.locked_out(obstacle))?;
        Ok(self.evidence.check_no_list().map(|()| admission)?)
    }

    fn once_silent(&self, proof: Option<ProofKind>, seen: Liveness) -> Result<Admission, Obstacle> {
        let Self { request, node, evidence } = *self;
        let admission = match proof.map(|it| self.check_unattended(Some(it)).map(|()| it)) {
            Some(Ok(proof)) => Admission::ProvenRecovery(proof),
            _ if evidence.operator.locked_out.contains(&node.name) => Admission::ConfirmedRecovery,
            Some(Err(obstacle)) => return Err(obstacle),
            None => self.check_automatic(seen).map(|()| Admission::AutomaticRecovery)?,
        };
        if !matches!(admission, Admission::ProvenRecovery(_)) {
            self.check_first(seen)?;
        }
        if request.is_abandoned(evidence) {
            return Err(Reason::Abandoned.into());
        }
        let is_certain = seen.is_certain(node, evidence);
        is_certain.then_some(admission).ok_or(Obstacle::HeartbeatUnknown)
    }

    /// A person's answer, or the time for automatic recovery, admits one machine as each node. Both
    /// begin with the process.
    fn check_first(&self, seen: Liveness) -> Result<()> {
        let start = self.evidence.started.max(self.node.created);
        match self.evidence.admitted(&self.node.name).filter(|it| it.at > start) {
            Some(&Admitted { at, .. }) if seen.last_heartbeat > Some(at) => {
                Err(Reason::Spent { host: None, at, may_follow: false })
            }
            unused => check_unspent(self.request, unused, None, self.evidence),
        }
    }

    fn check_automatic(&self, seen: Liveness) -> Result<(), Obstacle> {
        let (evidence, recovery) = (self.evidence, &self.evidence.config.recovery);
        if !recovery.automatic || evidence.operator.is_present {
            return Err(Obstacle::NotAutomatic);
        }
        if !evidence.is_within(evidence.started, recovery.within) {
            let closed = evidence.started.checked_add(recovery.within).unwrap_or(evidence.now);
            return Err(Obstacle::WindowClosed(closed));
        }
        self.check_unattended(None)?;
        // The list of requests might show a newer client certificate.
        let needed = [Provides::Records, Provides::Requests, Provides::Tokens];
        evidence.check_known(&needed).map_err(Reason::SourceUnknown)?;
        let client = evidence.record(&self.node.name).and_then(|record| record.client);
        let client = client.filter(|it| history::counts(evidence, &self.node.name, *it));
        let expiry = client.ok_or(Obstacle::NoClientRecord)?.not_after;
        if evidence.is_within(expiry, SignedDuration::from_secs(1)) {
            return Err(Obstacle::ClientNotExpired(expiry));
        }
        if seen.last_heartbeat > Some(expiry) {
            return Err(Obstacle::HeartbeatAfterExpiry(expiry));
        }
        Ok(())
    }

    /// What only a person may overrule.
    fn check_unattended(&self, proof: Option<ProofKind>) -> Result<(), Obstacle> {
        let Self { node, evidence, .. } = *self;
        if let Some(host) = Candidates::of(evidence, &node.name).ended_host() {
            return Err(Reason::HostNotLive { host: host.clone() }.into());
        }
        // A host's key does not rest on the lineage, so it settles the matter.
        let is_disputed = proof.is_none_or(|it| it == ProofKind::LastCertificate)
            && evidence.record(&node.name).is_some_and(|it| lineage::is_disputed(it, evidence));
        if is_disputed { Err(Obstacle::Disputed) } else { Ok(()) }
    }

    fn locked_out(&self, obstacle: Obstacle) -> Reason {
        Reason::NodeLockedOut { node: self.node.name.clone(), obstacle }
    }
}

/// Puts the drill in the place of an approval, if it is the node's own word: it has passed, or the
/// node itself reports trouble. Anyone can make one that fails, so those are held like any request.
pub(super) fn end_drill(request: &Request, real: Verdict, evidence: &Evidence) -> Result<Verdict> {
    evidence.check_known(&[Provides::Nodes, Provides::Records, Provides::Requests])?;
    if real.outcome.is_objection() {
        return Ok(real);
    }
    let (proof, report) = (real.proof(), request.drill.as_deref().cloned().unwrap_or_default());
    let is_own_word = proof.is_some() || (request.is_from_its_node() && report.trouble.is_some());
    let (Some(node), true) = (&request.node, is_own_word) else { return Ok(Verdict::ignore()) };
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
pub(crate) fn with_drill(node: &NodeName, mut drill: Drill, evidence: &Evidence) -> Option<Record> {
    let record = lineage::record_of(evidence.node(node)?, evidence);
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
