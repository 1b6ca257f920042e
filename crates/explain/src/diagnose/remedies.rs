//! Why a request waits and what releases it, with the steps that only a command has the facts for.

use ipnet::IpNet;
use node_approver_core::config::Remedies;
use node_approver_core::engine::Engine;
use node_approver_core::model::{Kind, Provides};
use node_approver_core::reason::{Code, Objection, Reason, RecoveryObstacle};
use node_approver_core::verdict::{Outcome, Verdict};
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::{escaped, list, shell_word, time};

use super::cluster::{dialled, is_lockout};
use super::machine::lacks_link;
use super::{ApproverState, ClusterView, Remedy, RequestVerdict};
use crate::reason::{self, is_open, last_asked, node_pattern, open_window};
use crate::source::has_unread;
use crate::wording::Explain;

const REMEDIES_JOINED: usize = 3;
/// With more networks than this, there is no telling which a new node is on.
const MOST_NETWORKS: usize = 3;
const LEFTOVERS_NAMED: usize = 10;

/// One reason for a verdict, in words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Explained {
    pub code: Code,
    pub message: String,
    pub remedy: String,
    /// The requested name that it is about.
    pub name: Option<Name>,
}

/// The verdict's reasons as the approver would write them.
pub fn explained(engine: &Engine, (request, verdict): RequestVerdict) -> Vec<Explained> {
    let reasons = reason::remedies(engine, request, verdict);
    Vec::from_iter(reasons.map(|(it, remedy)| Explained {
        code: it.code(),
        message: it.message(),
        remedy,
        name: it.name().cloned(),
    }))
}

impl ClusterView<'_> {
    /// As [`explained`], but for what we cannot know: then the approver's word counts, or none.
    pub fn reasons(&self, pending @ (request, verdict): RequestVerdict) -> Vec<Explained> {
        if let Some(said) = self.published_reason(pending).filter(|_| self.is_inconclusive(verdict))
        {
            return vec![Explained {
                message: format!("the approver says {}", said.message),
                ..said
            }];
        }
        let mut reasons = explained(self.engine, pending);
        for (it, reason) in reasons.iter_mut().zip(&verdict.reasons) {
            if let Some(name) = reason.name().filter(|_| self.is_hidden(reason)) {
                it.code = Code::SourceUnknown;
                it.message = format!(
                    "whether {name} is the node's is unknown, since the dump does not show its addresses"
                );
                it.remedy = "Run this on the cluster, or on a dump with the Nodes and Machines as they are.".into();
            } else if let Reason::NodeLockedOut { node, .. } = reason
                && request.proofs.is_empty()
                && self.has_agent(node)
            {
                it.remedy = format!(
                    "Node {node} runs the agent, which always sends a proof. This request has none, so suspect \
                     an impostor: do not approve it, and replace the bootstrap credential unless its own kubelet \
                     has sent it. If the agent does not ask, read its log on the node."
                );
            }
        }
        reasons
    }

    /// Whether the node is known to run the agent, and could come back by that.
    pub(super) fn has_agent(&self, node: &NodeName) -> bool {
        self.pending(node, Kind::Client).iter().any(|(_, verdict)| verdict.proof().is_some())
    }

    /// Whether the reason rests on addresses that a dump does not show.
    pub(super) fn is_hidden(&self, reason: &Reason) -> bool {
        let Reason::Name { node, objection, .. } = reason else { return false };
        match objection {
            Objection::NotListed { .. } => self.hides_addresses(node),
            Objection::NotOnHost { host, .. } | Objection::HostHasNoAddresses { host } => self
                .observed
                .messages
                .objects
                .get(&host.to_string())
                .is_some_and(|it| it.is_redacted),
            _ => false,
        }
    }

    /// All that it takes to release the request.
    pub fn remedy(&self, pending: RequestVerdict) -> Remedy {
        if let Some(step) = self.leftover(pending) {
            return step.into();
        }
        // A name conflict comes first: the other remedies would only make the conflict permanent.
        let mut reasons = self.reasons(pending);
        reasons.sort_by_key(|it| !matches!(it.code, Code::NameTaken | Code::NameContested));
        let mut remedy = Remedy::default().and(self.likely_cause(pending));
        remedy = remedy.and(reasons.into_iter().map(|it| it.remedy));
        remedy.0.truncate(REMEDIES_JOINED);
        remedy.and(self.further_steps(pending).0)
    }

    /// Steps that depend on which nodes are alive just now, and so cannot be in the annotation.
    pub fn further_steps(&self, pending @ (request, verdict): RequestVerdict) -> Remedy {
        let Some(node) = &request.node else { return Remedy::default() };
        if let Some(step) = self.leftover(pending) {
            return step.into();
        }
        let rivals = verdict.reasons.iter().filter_map(|reason| {
            let (rival, also) = match reason {
                Reason::Name { objection, .. } => (objection.rival()?, None),
                Reason::HostHasNode { host, node } => (node, Some(format!(", and {}", open_window(host, last_asked(request))))),
                _ => return None,
            };
            let since = time(self.long_silent_since(rival)?);
            let also = also.or_else(|| reason::witness_for_all(self.engine, node, verdict));
            Some(format!(
                "Node {rival} has been silent since {since}: if its machine is gone for good, or is this one \
                 under its old name, run `kubectl delete node {rival}`{}.",
                also.unwrap_or_default()
            ))
        });
        let is_hostless = matches!(verdict.reasons.first(), Some(Reason::NoHost { .. }));
        let is_new = is_hostless && !node.is_localhost() && self.former_name(node).is_none();
        // The kubelet should have sent a newer request by now.
        let has_stopped = self.facts.node(node).is_none()
            && verdict.outcome == Outcome::Hold
            && !matches!(verdict.reasons.first(), Some(Reason::Abandoned))
            && self.latest(node, request.kind).is_some_and(|(it, _)| it.name == request.name)
            && request.abandoned_at().is_some_and(|at| at <= self.now);
        let stopped = "It has no Node and has stopped asking. If it should join, restart its kubelet \
                       too; if it is gone, Kubernetes deletes the request within a day.";
        (Remedy::default().and(rivals).and(self.likely_cause(pending)))
            .and(is_new.then(|| self.network_rule(node)).flatten())
            .and((has_stopped && !self.observed.lacks_nodes).then_some(stopped))
            .and(self.without_approver(node, pending))
    }

    /// A guess, from the rest of the cluster, at what has happened to the machine that asks.
    fn likely_cause(&self, (request, verdict): RequestVerdict) -> Option<String> {
        match verdict.reasons.first()? {
            Reason::NoHost { node, .. } if let Some(former) = self.former_name(node) => {
                Some(format!(
                    "Node {former} is silent. If this is that machine, its hostname has changed: set it back, or \
                 give its kubelet --hostname-override={former}."
                ))
            }
            // A machine that got no hostname asks under its image's default, while its Machine gets no request.
            Reason::NoHost { .. } => {
                let awaited = self.cache.unclaimed_machine.get_or_init(|| {
                    let machines = self.machines().iter();
                    let unheard = machines.filter(|(it, _)| {
                        self.facts.node(it).is_none() && !self.has_asked_to_join(it)
                    });
                    let hosts = unheard.flat_map(|(_, hosts)| hosts);
                    hosts
                        .filter(|it| lacks_link(it) && !it.node_names.is_empty())
                        .max_by_key(|it| (it.created, &it.name))
                        .cloned()
                });
                let host = awaited.as_ref().filter(|host| host.created <= Some(request.created))?;
                Some(format!(
                    "Nothing asks for {host}. If this is its machine, or another's like it, the hostname is \
                     wrong: correct it, as with --hostname-override={}, and restart the kubelet.",
                    host.node_names.first()?
                ))
            }
            // A replacement should not be recovered: it would inherit the old Node and provider ID.
            Reason::NodeLockedOut { node, .. } => {
                let host = self.replacement(node).filter(|it| !is_open(self.engine, it, request));
                let window =
                    host.map(|it| format!(", and {}", open_window(it, last_asked(request))));
                Some(format!(
                    "{}{}. It then needs no recovery.",
                    self.if_replaced(node)?,
                    window.unwrap_or_default()
                ))
            }
            _ => None,
        }
    }

    /// A machine whose hostname has gained or lost its domain looks like an unknown host.
    fn former_name(&self, node: &NodeName) -> Option<&NodeName> {
        let silent = self.cache.silent_nodes.get_or_init(|| {
            let mut names = Vec::from_iter(
                self.facts.nodes().filter(|it| self.is_silent(it)).map(|it| &it.name),
            );
            names.sort();
            names.into_iter().map(|it| (it.first_label().to_owned(), it.clone())).collect()
        });
        silent.get(node.first_label())
    }

    /// If no approver runs, no remedy takes effect unless a command approves the request.
    fn without_approver(
        &self,
        node: &NodeName,
        (request, verdict): RequestVerdict,
    ) -> Option<String> {
        let is_down = matches!(
            self.observed.approver,
            ApproverState::NotRunning(_) | ApproverState::Absent(_)
        );
        let needs_approver =
            matches!(verdict.outcome, Outcome::Hold | Outcome::Approve) && !is_lockout(verdict);
        // A forecast's request has no name.
        if !is_down || !needs_approver || request.name.is_empty() {
            return None;
        }
        let is_recovery = request.kind == Kind::Client && self.facts.node(node).is_some();
        let names =
            list(verdict.reasons.iter().filter_map(Reason::name), usize::MAX).replace(' ', "");
        let can_be_confirmed = |it: &Reason| matches!(it, Reason::Name { objection, .. } if objection.can_be_confirmed());
        let (argument, also) = match verdict.reasons.first() {
            None if !is_recovery => (node.to_string(), String::new()),
            Some(Reason::NoHost { .. }) => {
                (node.to_string(), format!(", with its addresses as in {node}=IP,IP"))
            }
            Some(_) if verdict.reasons.iter().all(can_be_confirmed) => {
                (format!("{node}={names}"), String::new())
            }
            _ => return Some("No approver runs, so start that too.".to_owned()),
        };
        Some(format!(
            "No approver runs: start it, or let this node through with `node-approver wait --approve {argument}`{also}."
        ))
    }

    /// Suggests a rule for the other nodes' networks, since a client request shows no addresses.
    fn network_rule(&self, node: &NodeName) -> Option<String> {
        let networks = self.cache.node_networks.get_or_init(|| {
            let addresses = self.facts.nodes().filter_map(|it| dialled(it)?.as_ip());
            let networks =
                addresses.filter_map(|ip| IpNet::new(ip, if ip.is_ipv4() { 24 } else { 64 }).ok());
            networks.map(|it| it.trunc()).collect()
        });
        let config = self.engine.config();
        let has_rule = config.remedies != Remedies::Configuration
            || config
                .serving
                .rules
                .iter()
                .any(|rule| rule.nodes.matches(node) && !rule.ip_ranges.is_empty());
        (!has_rule && (1..=MOST_NETWORKS).contains(&networks.len())).then(|| {
            format!(
                "If you do not know its addresses, and it is on the other nodes' network, also add to \
                 serving.rules: `{{nodes: '{}', ipRanges: [{}]}}`.",
                node_pattern(node),
                list(networks.iter().map(|network| format!("'{network}'")), MOST_NETWORKS)
            )
        })
    }

    /// The remedy for a request that nothing waits for. Kubelets never delete their old requests,
    /// and the usual remedies would mislead.
    fn leftover(&self, pending @ (request, _): RequestVerdict) -> Option<String> {
        let node = self.facts.node(request.node.as_ref()?)?;
        let last = self.facts.lifetime(node, request.kind);
        let is_left_over = |(request, verdict): RequestVerdict| {
            let is_issued_since = last.is_some_and(|it| request.created < it.issued());
            let is_unlisted =
                |it: &Reason| it.name().is_some_and(|it| !node.addresses.contains(it));
            match request.kind {
                // A recent request may come from a clone that booted at the same time.
                Kind::Client => {
                    (is_issued_since || request.created < node.created)
                        && matches!(verdict.reasons.first(), Some(Reason::NodeExists { .. }))
                        && request.abandoned_at().is_some_and(|at| at <= self.now)
                }
                // It may yet be needed if the Node still lists a name that is held.
                Kind::Serving => {
                    is_issued_since
                        && verdict.outcome == Outcome::Hold
                        && !self.hides_addresses(&node.name)
                        && verdict.reasons.iter().all(is_unlisted)
                }
            }
        };
        is_left_over(pending).then_some(())?;
        let all = self.pending(&node.name, request.kind).iter().take(LEFTOVERS_NAMED);
        let others = all.filter(|it| it.0.name != request.name && is_left_over(**it));
        let names = [&pending].into_iter().chain(others).map(|(it, _)| shell_word(&it.name));
        Some(format!(
            "The node has had a certificate since, and nothing waits for this request. Kubernetes \
             deletes it within a day, or run `kubectl delete csr {}`.",
            Vec::from_iter(names).join(" ")
        ))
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
        let code =
            *Code::ALL.iter().find(|code| reason.split(':').next() == Some(code.as_str()))?;
        let is_news = verdict.reasons.first().is_none_or(|ours| ours.code() != code);
        let (message, remedy) = (escaped(reason.trim_end_matches('.')), escaped(remedy));
        (is_news || self.is_inconclusive(verdict)).then_some(Explained {
            code,
            message,
            remedy,
            name: None,
        })
    }
}
