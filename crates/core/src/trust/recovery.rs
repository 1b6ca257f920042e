//! A client request for a Node that exists: from a locked-out node, or from an impostor.

use jiff::SignedDuration;
use node_approver_proof::ProofKind;

use super::hosts::Candidates;
use super::permission::check_unspent;
use super::silence::{self, Liveness};
use super::{Evidence, Result, history, lineage, proof};
use crate::facts::Admitted;
use crate::model::{Node, Provides};
use crate::reason::{MissingProof, Reason, RecoveryObstacle as Obstacle, Spent};
use crate::request::Request;
use crate::verdict::Admission;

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
            self.check_first(seen).map_err(Obstacle::Spent)?;
        }
        if request.is_abandoned(evidence) {
            return Err(Obstacle::Abandoned);
        }
        let is_certain = seen.is_certain(node, evidence);
        is_certain.then_some(admission).ok_or(Obstacle::HeartbeatUnknown)
    }

    /// A person's answer, or the time for automatic recovery, admits one machine as each node. Both
    /// begin with the process.
    fn check_first(&self, seen: Liveness) -> Result<(), Spent> {
        let start = self.evidence.started.max(self.node.created);
        match self.evidence.admitted(&self.node.name).filter(|it| it.at > start) {
            Some(&Admitted { at, .. }) if seen.last_heartbeat > Some(at) => {
                Err(Spent { at, may_follow: false })
            }
            unused => check_unspent(self.request, unused, self.evidence),
        }
    }

    fn check_automatic(&self, seen: Liveness) -> Result<(), Obstacle> {
        let (evidence, recovery) = (self.evidence, &self.evidence.config.recovery);
        if !recovery.automatic || evidence.operator.is_present {
            return Err(Obstacle::NotAutomatic);
        }
        if !evidence.is_within(evidence.started, recovery.within) {
            let closed = evidence.started.checked_add(recovery.within).unwrap_or(evidence.now);
            return Err(Obstacle::WindowClosed { closed });
        }
        self.check_unattended(None)?;
        // The list of requests might show a newer client certificate.
        let needed = [Provides::Records, Provides::Requests, Provides::Tokens];
        evidence.check_known(&needed).map_err(Obstacle::SourceUnknown)?;
        let client = evidence.record(&self.node.name).and_then(|record| record.client);
        let client = client.filter(|it| history::counts(evidence, &self.node.name, *it));
        let expiry = client.ok_or(Obstacle::NoClientRecord)?.not_after;
        if evidence.is_within(expiry, SignedDuration::from_secs(1)) {
            return Err(Obstacle::ClientNotExpired { expires: expiry });
        }
        if seen.last_heartbeat > Some(expiry) {
            return Err(Obstacle::HeartbeatAfterExpiry { expired: expiry });
        }
        Ok(())
    }

    /// What only a person may overrule.
    fn check_unattended(&self, proof: Option<ProofKind>) -> Result<(), Obstacle> {
        let Self { node, evidence, .. } = *self;
        if let Some(host) = Candidates::of(evidence, &node.name).ended_host() {
            return Err(Obstacle::HostNotLive(host.clone()));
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
