//! The full remedy for a request, with the steps that only a command has the facts for.

use std::collections::BTreeSet;

use ipnet::IpNet;
use node_approver_core::model::{Kind, Provides};
use node_approver_core::reason::{Code, Reason, RecoveryObstacle};
use node_approver_core::verdict::{Outcome, Verdict};
use node_approver_types::certificate::BACKDATING;
use node_approver_types::name::NodeName;
use node_approver_types::text::{escaped, list, shell_word, time};

use super::probe::dialled;
use super::request_index::is_lockout;
use super::{ApproverState, ClusterView, RequestVerdict};
use crate::reason::{self, last_asked, node_pattern, open_window};
use crate::source::has_unread;

const REMEDIES_JOINED: usize = 3;
/// With more networks than this, there is no telling which a new node is on.
const MOST_NETWORKS: usize = 3;
const LEFTOVERS_NAMED: usize = 10;

/// The first reason that the approver has written on a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublishedReason {
    pub code: Code,
    /// The text, which begins with the code.
    pub reason: String,
    pub remedy: String,
}

impl ClusterView<'_> {
    /// The remedies for the verdict's reasons, followed by [`Self::further_steps`].
    pub fn remedy(&self, pending @ (request, verdict): RequestVerdict) -> String {
        if let Some(step) = self.leftover(pending) {
            return step;
        }
        // A name conflict comes first: the other remedies would only make the conflict permanent.
        let mut remedies = Vec::from_iter(reason::remedies(self.engine, request, verdict));
        remedies.sort_by_key(|(it, _)| !matches!(it.code(), Code::NameTaken | Code::NameContested));
        let mut steps = Vec::from_iter(self.likely_cause(pending));
        for (_, remedy) in remedies {
            if steps.len() < REMEDIES_JOINED && !steps.contains(&remedy) {
                steps.push(remedy);
            }
        }
        let mut further = self.further_steps(pending);
        further.retain(|step| !steps.contains(step));
        [steps, further].concat().join(" ")
    }

    /// Steps that depend on which nodes are alive just now, and so cannot be in the annotation.
    pub fn further_steps(&self, pending @ (request, verdict): RequestVerdict) -> Vec<String> {
        if let Some(step) = self.leftover(pending) {
            return vec![step];
        }
        let mut steps = Vec::from_iter(verdict.reasons.iter().filter_map(|reason| {
            let (rival, also) = match reason {
                Reason::Name { node, objection, .. } => {
                    let rival = objection.rival().filter(|it| self.long_silent_since(it, self.observed.staleness).is_some())?;
                    (rival, reason::witness_for_all(self.engine, node, verdict))
                }
                Reason::HostHasNode { host, node } => {
                    (node, Some(format!(", and {}", open_window(host, last_asked(request)))))
                }
                _ => return None,
            };
            Some(format!(
                "Node {rival} has been silent since {}: if its machine is gone for good, or is this one under \
                 its old name, run `kubectl delete node {rival}`{}.",
                time(self.long_silent_since(rival, self.observed.staleness)?),
                also.unwrap_or_default()
            ))
        }));
        steps.dedup();
        let is_hostless = matches!(verdict.reasons.first(), Some(Reason::NoHost { .. }));
        let newcomer = request.node.as_ref().filter(|it| is_hostless && !it.is_localhost());
        let newcomer = newcomer.filter(|_| self.hostname_changed(pending).is_none());
        steps.extend(
            self.likely_cause(pending)
                .into_iter()
                .chain(newcomer.and_then(|it| self.network_rule(it))),
        );
        if self.has_given_up(pending) {
            steps.push("It has no Node and has stopped asking. If it should join, restart its kubelet too; if \
                 it is gone, Kubernetes deletes the request within a day.".to_owned());
        }
        steps.extend(self.without_approver(pending));
        steps
    }

    /// If no approver runs, no remedy takes effect unless a command approves the request.
    fn without_approver(&self, (request, verdict): RequestVerdict) -> Option<String> {
        let is_forecast = request.name.is_empty();
        let needs_approver = matches!(verdict.outcome, Outcome::Hold | Outcome::Approve)
            && !is_forecast
            && !is_lockout(verdict);
        let is_down = matches!(self.observed.approver, ApproverState::NotRunning(_));
        let node = request.node.as_ref().filter(|_| needs_approver && is_down)?;
        let can_be_confirmed = |reason: &Reason| match reason {
            Reason::Name { objection, .. } => objection.can_be_confirmed(),
            other => matches!(other, Reason::NoHost { .. }),
        };
        let is_recovery = request.kind == Kind::Client && self.engine.facts().node(node).is_some();
        if is_recovery || !verdict.reasons.iter().all(can_be_confirmed) {
            return Some("No approver runs, so start that too.".to_owned());
        }
        let names = list(verdict.reasons.iter().filter_map(Reason::name), usize::MAX);
        let argument = format!("{node}={}", names.replace(' ', ""));
        let addresses = matches!(verdict.reasons.first(), Some(Reason::NoHost { .. }))
            .then(|| format!(", with its addresses as in {node}=IP,IP"));
        Some(format!(
            "No approver runs: start it, or let this node through with `node-approver wait \
         --approve {}`{}.",
            argument.trim_end_matches('='),
            addresses.unwrap_or_default()
        ))
    }

    /// Suggests a rule for the other nodes' networks, since a client request shows no addresses.
    fn network_rule(&self, node: &NodeName) -> Option<String> {
        let networks = self.cache.node_networks.get_or_init(|| {
            let addresses = self.engine.facts().nodes().filter_map(|it| dialled(it)?.as_ip());
            let networks =
                addresses.filter_map(|ip| IpNet::new(ip, if ip.is_ipv4() { 24 } else { 64 }).ok());
            BTreeSet::from_iter(networks.map(|it| it.trunc())).into_iter().collect()
        });
        let mut rules = self.engine.config().serving.rules.iter();
        let has_rule = rules.any(|rule| rule.nodes.matches(node) && !rule.ip_ranges.is_empty());
        (!has_rule && (1..=MOST_NETWORKS).contains(&networks.len())).then(|| {
            format!(
                "If you do not know its addresses, and it is on the other nodes' network, also add to \
                 serving.rules: `{{nodes: '{}', ipRanges: [{}]}}`.",
                node_pattern(node),
                list(networks.iter().map(|network| format!("'{network}'")), MOST_NETWORKS)
            )
        })
    }

    /// Whether the kubelet should have sent a newer request by now, and has not.
    fn has_given_up(&self, (request, verdict): RequestVerdict) -> bool {
        let Some(node) = &request.node else { return false };
        let newest = self.requests.held(node, request.kind).next();
        newest.is_some_and(|it| it.name == request.name)
            && !matches!(verdict.reasons.first(), Some(Reason::Abandoned))
            && request.abandoned_at().is_some_and(|at| at <= self.now)
            && self.engine.facts().node(node).is_none()
    }

    /// The remedy for a request that nothing waits for. Kubelets never delete their old requests,
    /// and the usual remedies would mislead.
    fn leftover(&self, pending @ (request, _): RequestVerdict) -> Option<String> {
        let node = request.node.as_ref().filter(|_| self.is_left_over(pending))?;
        let all = self.requests.pending(node, request.kind).iter().take(LEFTOVERS_NAMED);
        let others = all.filter(|it| it.0.name != request.name && self.is_left_over(**it));
        let names = [&pending].into_iter().chain(others).map(|(it, _)| shell_word(&it.name));
        Some(format!(
            "The node has had a certificate since, and nothing waits for this request. Kubernetes \
             deletes it within a day, or run `kubectl delete csr {}`.",
            Vec::from_iter(names).join(" ")
        ))
    }

    fn is_left_over(&self, (request, verdict): RequestVerdict) -> bool {
        let facts = self.engine.facts();
        let Some(node) = request.node.as_ref().and_then(|name| facts.node(name)) else {
            return false;
        };
        let is_issued_since = facts
            .lifetime(node, request.kind)
            .is_some_and(|it| request.created.duration_since(it.not_before) < BACKDATING);
        match request.kind {
            // A recent request may come from a clone that booted at the same time.
            Kind::Client => {
                (is_issued_since || request.created < node.created)
                    && matches!(verdict.reasons.first(), Some(Reason::NodeExists { .. }))
                    && request.abandoned_at().is_some_and(|at| at <= self.now)
            }
            // It may yet be needed if the Node still lists a name that is held.
            Kind::Serving => {
                let is_listed = |name| node.addresses.contains(name);
                is_issued_since
                    && verdict.outcome == Outcome::Hold
                    && verdict.reasons.iter().all(|it| it.name().is_some_and(|it| !is_listed(it)))
            }
        }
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
            _ => verdict.outcome == Outcome::Hold && has_unread(self.engine, Provides::Hosts),
        }
    }

    /// The reason in the approver's annotation, if it adds to our own verdict. The annotation must
    /// end with the request's UID, which a requester that forges one cannot know.
    pub fn published_reason(&self, (request, verdict): RequestVerdict) -> Option<PublishedReason> {
        let csr = self.engine.pending().named(&request.name)?;
        let text = csr.published_reason.as_ref()?;
        let mut lines = text.strip_suffix(&format!("(request {})", csr.uid))?.lines();
        let (reason, remedy) = (lines.next()?, lines.next()?.strip_prefix("Remedy: ")?);
        let code =
            *Code::ALL.iter().find(|code| reason.split(':').next() == Some(code.as_str()))?;
        let is_news = verdict.reasons.first().is_none_or(|ours| ours.code() != code);
        (is_news || self.is_inconclusive(verdict)).then(|| PublishedReason {
            code,
            reason: escaped(reason.trim_end_matches('.')),
            remedy: escaped(remedy),
        })
    }
}
