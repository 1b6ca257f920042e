//! Questions about the facts that only the trust rules can answer, for diagnosis and upkeep.
//!
//! No approval rests on anything here.

use std::sync::Arc;

use jiff::Timestamp;
use node_approver_proof::ProofKind;
use node_approver_types::{Name, NodeName};

use crate::record::OtherKey;
use crate::trust::hosts::{Candidates, HostGroup, node_bearing};
use crate::trust::proof::enrolled::Enrolments;
use crate::trust::serving::Serving;
use crate::trust::{self, Evidence, lineage, quarantine};
use crate::{
    Declaration, Facts, Host, Lookup, Node, Reason, RecoveryObstacle, Request, Rule, Source,
    Verdict, WrongIdentity,
};

/// Answers one question, as of one time.
pub struct Query<'a>(pub(crate) Evidence<'a>, pub(crate) &'a Facts);

/// Why a node could not come back unattended, even with an agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RecoveryGap {
    /// Its host has no keys, and `recovery.withProof` is off.
    NoProof,
    /// This host has keys, and may not be the node's.
    UncertainHost(Arc<Host>),
    /// No key is on record, and the client CA is not known.
    NoKeyOrCa,
    /// Its request would be held for this reason.
    Held(Reason),
}

impl Query<'_> {
    /// The host that a node runs on, live or not, if that can be told.
    pub fn host_of(self, node: &NodeName) -> Option<Arc<Host>> {
        let candidates = Candidates::of(&self.0, node);
        let live = || Some(&candidates.live_host().ok()??.main.host);
        candidates.ended_host().or_else(live).cloned()
    }

    /// Every object, live or not, that describes the node's machine. A link alone is not enough,
    /// since a node can get any host linked to it.
    pub fn descriptions_of(self, node: &NodeName) -> Vec<Arc<Host>> {
        let found = Candidates::of(&self.0, node);
        let certain = found.certain_host();
        let bearers = found.live.iter().chain(&found.not_live).filter(|it| found.is_borne_by(it));
        bearers.chain(&certain).flat_map(HostGroup::hosts).cloned().collect()
    }

    pub fn has_rule(self, node: &NodeName, test: impl Fn(&Rule) -> bool) -> bool {
        self.0.rules_for(node).into_iter().any(|(_, rule)| test(rule))
    }

    /// The verdict on this request if it came now.
    pub fn verdict(mut self, request: &Request) -> Verdict {
        trust::decide(request, &mut self.0)
    }

    /// The verdict on a serving request for these names, and the look-ups that could change it.
    pub fn serving_verdict(self, node: &NodeName, names: &[Name]) -> (Verdict, Vec<Lookup>) {
        let evidence = &self.0;
        let verdict = match quarantine::check_names(node, names, Timestamp::MAX, evidence) {
            Ok(()) => Serving::new(evidence, node, names).verdict(),
            Err(reason) => Verdict::hold(reason),
        };
        (verdict, self.0.reads.take().wants)
    }

    /// The DeclaredHosts whose status is out of date, as they should be.
    pub fn outdated_declarations(self) -> Vec<Declaration> {
        let outdated = self.1.hosts.declarations().filter_map(|(host, stored)| {
            let node = node_bearing(&self.0, &host.node_names);
            Some(stored.clone().seeing(node)).filter(|current| current != stored)
        });
        outdated.collect()
    }

    /// The certificates that show a second holder of the node's name, and whether nothing shows
    /// which holder is the node.
    pub fn second_holder(self, node: &NodeName) -> Option<(Vec<OtherKey>, bool)> {
        let record = self.0.record(node)?;
        let keys = Vec::from_iter(lineage::second_holders(record, &self.0).copied());
        (!keys.is_empty()).then(|| (keys, lineage::is_disputed(record, &self.0)))
    }

    /// The proof that the node's agent could come back with, were its certificate to expire.
    pub fn recovery_proof(self, node: &Node) -> Result<ProofKind, RecoveryGap> {
        let evidence = &self.0;
        let held = |reason: Reason| Err(RecoveryGap::Held(reason));
        if let Some(why) = &evidence.config.client.paused_because {
            return held(Reason::JoinsPaused(why.clone()));
        }
        if let Some(host) = Candidates::of(evidence, &node.name).ended_host() {
            return held(Reason::HostNotLive { host: host.clone() });
        }
        let enrolled = Enrolments::of_node(&node.name, evidence);
        enrolled.check_readable().map_err(|it| RecoveryGap::Held(it.into()))?;
        if let Some(kind) = recovery_token(&enrolled) {
            return Ok(kind);
        }
        if let Some(host) = enrolled.keyed() {
            let keys = enrolled.own.iter().flat_map(HostGroup::hosts).flat_map(|host| host.keys());
            let keys = Vec::from_iter(keys.filter(|key| key.kind != ProofKind::Oidc));
            return match keys.iter().find(|key| !enrolled.is_shared(***key)) {
                Some(key) => Ok(key.kind),
                None if keys.is_empty() => Err(RecoveryGap::UncertainHost(host.clone())),
                None => held(WrongIdentity::SharedKey.into()),
            };
        }
        if !evidence.config.recovery.with_proof {
            return Err(RecoveryGap::NoProof);
        }
        if evidence.record(&node.name).is_some_and(|it| lineage::is_disputed(it, evidence)) {
            let obstacle = RecoveryObstacle::Disputed;
            return held(Reason::NodeLockedOut { node: node.name.clone(), obstacle });
        }
        let has_no_ca = evidence.is_listed(&Source::ClientCa) && evidence.client_ca().is_none();
        let is_shared = |key| evidence.is_anothers_key(key, &node.name);
        match evidence.client_keys(&node.name).last() {
            Some(last) if is_shared(last.key) => held(WrongIdentity::SharedKey.into()),
            None if let Err(unusable) = evidence.check_record(&node.name) => held(unusable),
            None if has_no_ca => Err(RecoveryGap::NoKeyOrCa),
            _ => Ok(ProofKind::LastCertificate),
        }
    }
}

/// The kind of token that the node could come back with. We do not know which issuer of that kind
/// is the node's, so all must allow it.
fn recovery_token(enrolled: &Enrolments) -> Option<ProofKind> {
    let (evidence, own) = (enrolled.evidence, enrolled.own.as_ref()?);
    let pinned = own.pinned(enrolled.node).filter(|_| enrolled.keyed().is_none());
    let keys = own.hosts().flat_map(|host| host.keys());
    let kinds = keys.filter(|key| enrolled.check_key(**key).is_ok()).map(|key| key.kind);
    kinds.chain(pinned.and_then(|it| Some(it.key()?.0))).find(|kind| {
        let issuers = evidence.config.issuers.iter().filter(|issuer| issuer.proof() == *kind);
        issuers.map(|issuer| issuer.recovery).min() == Some(true)
    })
}
