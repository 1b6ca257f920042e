//! Why a request waits, as far as a command can know.

use super::*;

const UNHIDE: &str =
    "Run this on the cluster, or on a dump with the Nodes and Machines as they are.";
const SUSPECT: &str = "The node runs the agent, which always sends a proof. This request has none, so \
    suspect an impostor: do not approve it, and replace the bootstrap credential unless the node's own \
    kubelet has sent it. If the agent does not ask, read its log on the node.";

/// The names that hold a serving request, if a person can confirm them all.
pub fn confirmable(verdict: &Verdict) -> Option<Vec<Name>> {
    let names = verdict.reasons.iter().filter_map(|reason| {
        let Reason::Name { name, objection, .. } = reason else { return None };
        Some(objection.can_be_confirmed().then(|| name.clone()))
    });
    names.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())
}

/// Whether it is the machine or the request that must change, and no setting of ours.
pub(super) fn is_a_fault_anywhere(reason: &Reason) -> bool {
    use Code::{HostNotLive, NameContested, NameTaken, NodeExists, NodeLockedOut, ProtectedName};
    let codes = [NameTaken, NameContested, ProtectedName, NodeExists, NodeLockedOut, HostNotLive];
    match reason {
        Reason::NotABootstrapper { username } => username.starts_with(NODE_USER_PREFIX),
        Reason::Malformed(_) | Reason::NotTheNode { .. } => true,
        _ => codes.contains(&reason.code()),
    }
}

impl ClusterView<'_> {
    /// As [`explained`], but for what we cannot know: then the approver's word counts, or none.
    /// A remedy that would mend nothing here is left out.
    pub fn reasons(&self, pending @ (request, verdict): RequestVerdict) -> Vec<Explained> {
        let said = self.published_reason(pending).filter(|_| self.is_inconclusive(verdict));
        let instead = self.instead(pending);
        if let Some(it) = said {
            let message = format!("the approver says {}", it.message);
            return vec![Explained { message, remedy: instead.unwrap_or(it.remedy), ..it }];
        }
        let mut reasons = explained(self.engine, request, verdict).collect_vec();
        let has_agent = |node| {
            self.facts.node(node).is_some_and(|it| self.drill(it).is_some())
                || self.pending(node, Client).iter().any(|(_, verdict)| verdict.proof().is_some())
        };
        let is_suspect = is_lockout(verdict) && request.proofs.is_empty();
        for (it, reason) in reasons.iter_mut().zip(&verdict.reasons) {
            if let Some(name) = reason.name().filter(|_| self.is_hidden(reason)) {
                it.message =
                    format!("the dump hides the addresses, so whose {name} is stays unknown");
                (it.code, it.remedy) = (Code::SourceUnknown, UNHIDE.into());
            } else if is_suspect && request.node.as_ref().is_some_and(has_agent) {
                it.remedy = SUSPECT.into();
            }
            if instead.is_some() || (self.observed.is_stock && !is_a_fault_anywhere(reason)) {
                it.remedy = instead.clone().unwrap_or_default();
            }
        }
        reasons
    }

    /// Whether any approver may mind it, and not only ours for want of a configuration.
    pub(super) fn is_telling(&self, reason: &Reason) -> bool {
        match reason {
            Reason::NoHost { .. } => !self.survey.machines.is_empty(),
            Reason::Name { objection: Objection::HostHasNoAddresses { host }, .. } => {
                host.api != HostApi::NodeClaim
            }
            Reason::NotABootstrapper { .. } => is_a_fault_anywhere(reason),
            _ => !matches!(reason.code(), Code::NoWitness | Code::RequestAbandoned),
        }
    }

    /// Whether the reason rests on addresses that a dump does not show.
    pub(super) fn is_hidden(&self, reason: &Reason) -> bool {
        use Objection::{HostHasNoAddresses, NotListed, NotOnHost};
        let Reason::Name { node, objection, .. } = reason else { return false };
        if let NotOnHost { host, .. } | HostHasNoAddresses { host } = objection {
            return self.messages_of_host(host).is_some_and(|it| it.is_redacted);
        }
        matches!(objection, NotListed { .. }) && self.hides_addresses(node)
    }

    /// Whether the approver may decide otherwise, because it has facts or powers that we lack.
    pub fn is_inconclusive(&self, verdict: &Verdict) -> bool {
        match verdict.reasons.first() {
            // A command leaves automatic recovery to the approver.
            Some(Reason::NodeLockedOut { obstacle, .. }) => match obstacle {
                RecoveryObstacle::NotAutomatic => self.engine.config().recovery.automatic,
                other => matches!(other, RecoveryObstacle::SourceUnknown(_)),
            },
            Some(Reason::NodeExists { .. }) => false,
            Some(reason) if self.is_hidden(reason) => true,
            _ => verdict.outcome == Outcome::Hold && has_unread(self.engine, Provides::Hosts),
        }
    }

    /// The first reason in the approver's annotation, if it adds to our own verdict. The annotation
    /// must end with the request's UID, which a requester that forges one cannot know.
    pub fn published_reason(&self, (request, verdict): RequestVerdict) -> Option<Explained> {
        let csr = self.engine.pending().named(&request.name)?;
        let text = csr.published_reason.as_ref()?;
        let mut lines = text.strip_suffix(&format!("(request {})", csr.uid))?.lines();
        let (reason, remedy) = (lines.next()?, lines.next()?.strip_prefix("Remedy: ")?);
        let code = *Code::ALL.iter().find(|it| reason.split(':').next() == Some(it.as_str()))?;
        let is_news = verdict.reasons.first().is_none_or(|ours| ours.code() != code);
        let (message, remedy) = (escaped(reason.trim_end_matches('.')), escaped(remedy));
        let said = Explained { code, message, remedy, name: None };
        (is_news || self.is_inconclusive(verdict)).then_some(said)
    }
}
