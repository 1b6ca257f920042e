//! Why a request waits and what releases it, with the facts that only a command has.

use super::*;

const REMEDIES_JOINED: usize = 3;
/// With more networks than this, there is no telling which a new node is on.
const MOST_NETWORKS: usize = 3;
const LEFTOVERS_NAMED: usize = 10;
const OTHERS_APPROVE: &str = "node-approver was not found here, and Kubernetes itself \
    approves no serving request. If the cluster has another approver, such as OpenShift's or a cloud's, \
    see that it runs and read its log: most go by the names and addresses that the Machine or the \
    cloud reports. If it has none, install one: `node-approver config init` drafts our configuration.";
const OTHERS_ADMIT: &str = "node-approver was not found here. kube-controller-manager approves a join \
    only if the requester is bound to the ClusterRole system:certificates.k8s.io:certificatesigningrequests:nodeclient, \
    and OpenShift's or a cloud's approver only if it expects the machine and the requester. Read that approver's log.";
const UNHIDE: &str =
    "Run this on the cluster, or on a dump with the Nodes and Machines as they are.";
const SUSPECT: &str = "The node runs the agent, which always sends a proof. This request has none, so \
    suspect an impostor: do not approve it, and replace the bootstrap credential unless the node's own \
    kubelet has sent it. If the agent does not ask, read its log on the node.";

/// The names that hold a serving request, if a person can confirm them all.
pub fn confirmable(verdict: &Verdict) -> Option<Vec<Name>> {
    let held = verdict.reasons.iter().filter(|it| it.name().is_some());
    let names = held.map(|it| it.confirmable_name().cloned());
    names.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())
}

/// Whether it is the machine or the request that must change, and no setting of ours.
fn is_a_fault_anywhere(reason: &Reason) -> bool {
    use Code::{HostNotLive, NameContested, NameTaken, NodeExists, NodeLockedOut, ProtectedName};
    let codes = [NameTaken, NameContested, ProtectedName, NodeExists, NodeLockedOut, HostNotLive];
    match reason {
        Reason::NotABootstrapper { username } => username.starts_with(NODE_USER_PREFIX),
        Reason::Malformed(_) | Reason::NotTheNode { .. } => true,
        _ => codes.contains(&reason.code()),
    }
}

impl<'a> ClusterView<'a> {
    /// As [`explained`], but for what we cannot know: then the approver's word counts, or none.
    /// A remedy that would mend nothing here is left out.
    pub fn reasons(&self, pending @ (request, verdict): RequestVerdict) -> Vec<Explained> {
        let said = self.published_reason(pending).filter(|_| self.is_inconclusive(verdict));
        let instead = self.instead(pending);
        if let Some(it) = said {
            let message = format!("the approver says {}", it.message);
            return vec![Explained { message, remedy: instead.unwrap_or(it.remedy), ..it }];
        }
        let mut reasons = explained(self.engine, pending).collect_vec();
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
                other => matches!(other, RecoveryObstacle::Other(why) if why.is_provisional()),
            },
            Some(Reason::NodeExists { .. }) => false,
            Some(reason) if self.is_hidden(reason) => true,
            _ => verdict.outcome == Outcome::Hold && has_unread(self.engine, Provides::Hosts),
        }
    }

    /// The first reason in the approver's annotation, if it adds to our own verdict. The annotation
    /// must end with the request's UID, which a requester that forges one cannot know.
    pub fn published_reason(&self, (request, verdict): RequestVerdict) -> Option<Explained> {
        let csr = self.engine.pending.named(&request.name)?;
        let text = csr.published_reason.as_ref()?;
        let mut lines = text.strip_suffix(&format!("(request {})", csr.uid))?.lines();
        let (reason, remedy) = (lines.next()?, lines.next()?.strip_prefix("Remedy: ")?);
        let code = *Code::ALL.iter().find(|it| reason.split(':').next() == Some(it.as_str()))?;
        let is_news = verdict.reasons.first().is_none_or(|ours| ours.code() != code);
        let (message, remedy) = (escaped(reason.trim_end_matches('.')), escaped(remedy));
        let said = Explained { code, message, remedy, name: None };
        (is_news || self.is_inconclusive(verdict)).then_some(said)
    }

    /// All that it takes to release the request.
    pub fn remedy(&self, pending: RequestVerdict) -> Remedy {
        // A name conflict comes first: the other remedies would only make the conflict permanent.
        let mut reasons = self.reasons(pending);
        reasons.sort_by_key(|it| !matches!(it.code, Code::NameTaken | Code::NameContested));
        let cause = self.instead(pending).or_else(|| self.likely_cause(pending));
        let mut remedy = Remedy::of(cause).and(reasons.into_iter().map(|it| it.remedy));
        remedy.0.truncate(REMEDIES_JOINED);
        remedy.and(self.further_steps(pending).0)
    }

    /// The one step for a request that should not be released at all.
    pub fn instead(&self, pending @ (request, verdict): RequestVerdict) -> Option<String> {
        let node = request.node.as_ref().filter(|_| verdict.outcome != Outcome::Approve)?;
        match self.former_node(request) {
            Some(former) => Some(restore_hostname(former, node)),
            None if node.is_localhost() && !is_lockout(verdict) => Some(NO_HOSTNAME.into()),
            None => self.leftover(pending),
        }
    }

    /// The silent Node whose credential or address a machine asks with, under a name that has no Node.
    pub(super) fn former_node(&self, request: &Request) -> Option<&'a NodeName> {
        let (facts, new) = (self.facts, request.node.as_ref()?);
        (new.is_localhost() || facts.node(new).is_none()).then_some(())?;
        let sender = request.username.strip_prefix(NODE_USER_PREFIX).and_then(|it| it.parse().ok());
        let addresses = request.names.iter().flatten().filter(|it| it.as_ip().is_some());
        let listing = addresses.flat_map(|it| facts.nodes_listing(it).iter().take(MOST_COMPARED));
        let mut nodes = sender.iter().chain(listing).filter_map(|it| facts.node(it));
        nodes.find(|it| it.name != *new && self.is_silent(it)).map(|it| &it.name)
    }

    /// How to remove a Node that has long been silent, as the end of a sentence.
    pub(super) fn removal(&self, node: &NodeName) -> String {
        if !self.messages_of(node).is_some_and(|it| it.is_control_plane) {
            return format!("run `kubectl delete node {node}`");
        }
        let why = "since it may be a member of etcd";
        format!("retire {node} as its installer prescribes for the control plane, {why}")
    }

    /// A Machine that bears a silent Node's name, and was created after its last heartbeat.
    pub(super) fn replacement(&self, node: &NodeName) -> Option<&'a Host> {
        let (last, hosts) = (self.long_silent_since(node)?, self.survey.machines.get(node)?);
        hosts.iter().copied().find(|host| lacks_link(host) && host.created > Some(last))
    }

    /// The step if the node's machine seems to have been replaced, and has perhaps sent this request.
    pub(super) fn if_replaced(&self, node: &NodeName, request: Option<&Request>) -> Option<String> {
        let (host, mut steps) = (self.replacement(node)?, self.removal(node));
        let held = request.filter(|it| !is_open(self.engine, host, it));
        steps.extend(held.map(|it| format!(", and {}", open_window(host, last_asked(it)))));
        let newer = format!("{host} is newer than the last heartbeat of Node {node}");
        Some(format!("{newer}. If it replaces that machine, {steps}."))
    }

    /// Steps that depend on which nodes are alive just now, and so cannot be in the annotation.
    pub fn further_steps(&self, pending @ (request, verdict): RequestVerdict) -> Remedy {
        let Some(node) = &request.node else { return Remedy::default() };
        if let Some(step) = self.instead(pending) {
            return step.into();
        }
        let rivals = verdict.reasons.iter().filter_map(|reason| {
            let (rival, also) = match reason {
                Reason::Name { objection, .. } => (objection.rival()?, witness_for_all(self.engine, node, verdict)),
                Reason::HostHasNode { host, node } => (node, Some(format!(", and {}", open_window(host, last_asked(request))))),
                _ => return None,
            };
            let (since, remove) = (time(self.long_silent_since(rival)?), self.removal(rival));
            let also = also.filter(|_| !self.observed.is_stock).unwrap_or_default();
            Some(format!(
                "Node {rival} has been silent since {since}. If this is its machine under a name that is not \
                 meant, restore the hostname. If it is gone for good, or the new name is meant, {remove}{also}."
            ))
        });
        let cause = self.likely_cause(pending);
        let is_hostless = matches!(verdict.reasons.first(), Some(Reason::NoHost { .. }));
        let is_new = is_hostless && cause.is_none() && !self.observed.is_stock;
        // The kubelet should have sent a newer request by now.
        let has_stopped = self.facts.node(node).is_none()
            && verdict.outcome == Outcome::Hold
            && !matches!(verdict.reasons.first(), Some(Reason::Abandoned))
            && self.latest(node, request.kind).is_some_and(|(it, _)| it.name == request.name)
            && request.abandoned_at().is_some_and(|at| at <= self.now);
        let stopped = "It has no Node and has stopped asking. If it should join, restart its kubelet \
                       too; if it is gone, Kubernetes deletes the request within a day.";
        (Remedy::of(rivals).and(cause))
            .and(is_new.then(|| self.network_rule(node)).flatten())
            .and(self.without_approver(pending).unwrap_or_default().0)
            .and((has_stopped && !self.observed.lacks_nodes).then_some(stopped))
    }

    /// A guess, from the rest of the cluster, at what has happened to the machine that asks.
    fn likely_cause(&self, (request, verdict): RequestVerdict) -> Option<String> {
        let Survey { silent, awaited, .. } = &self.survey;
        match verdict.reasons.first()? {
            // A machine whose hostname has gained or lost its domain looks like an unknown host.
            Reason::NoHost { node, .. } if let Some(old) = silent.get(node.first_label()) => {
                Some(restore_hostname(old, node))
            }
            Reason::NoHost { .. } => wrong_hostname(request, awaited.as_ref()?.1),
            // A replacement should not be recovered: it would inherit the old Node and provider ID.
            Reason::NodeLockedOut { node, .. } => {
                Some(self.if_replaced(node, Some(request))? + " It then needs no recovery.")
            }
            _ => None,
        }
    }

    /// If no approver of ours runs, no remedy takes effect unless a command approves the request.
    fn without_approver(&self, (request, verdict): RequestVerdict) -> Option<Remedy> {
        use ApproverState::{Absent, NotRunning};
        use Code::{JoinWindowClosed, NearMatch, NoHost, WrongRequester};
        let Observations { approver, is_stock, .. } = self.observed;
        let is_open = match verdict.outcome {
            Outcome::Refuse => *is_stock && !verdict.reasons.iter().any(is_a_fault_anywhere),
            Outcome::Ignore => false,
            _ => *is_stock || matches!(approver, NotRunning(_) | Absent(_)),
        };
        // A forecast's request has no name.
        let is_real = !request.name.is_empty() && !is_lockout(verdict);
        let node = request.node.as_ref().filter(|_| is_open && is_real)?;
        let names = list(request.names.iter().flatten(), usize::MAX).replace(' ', "");
        let command = match (request.kind, verdict.reasons.first().map(Reason::code)) {
            (Serving, code) if code.is_none() || confirmable(verdict).is_some() => format!(
                "If these names are its own, `node-approver wait --approve {node}={names}` lets it through."
            ),
            (Client, _) if self.facts.node(node).is_some() => String::new(),
            (Client, None | Some(NoHost | NearMatch | JoinWindowClosed)) => format!(
                "If you know the machine by this name, `node-approver wait --approve {node}` lets it \
                 through, with its addresses as in NODE=IP,IP."
            ),
            (Client, Some(WrongRequester)) => format!(
                "If you know the machine, and that it asks as this user, `kubectl certificate approve {}` lets it through.",
                shell_word(&request.name)
            ),
            _ => String::new(),
        };
        let state = match request.kind {
            _ if !is_stock => Remedy::from("No approver runs, so start that too."),
            Client => Remedy::of(self.controller_manager_hint()).and([OTHERS_ADMIT]),
            Serving => OTHERS_APPROVE.into(),
        };
        Some(state.and([command]))
    }

    /// Suggests a rule for the other nodes' networks, since a client request shows no addresses.
    fn network_rule(&self, node: &NodeName) -> Option<String> {
        let (config, networks) = (self.engine.config(), &self.survey.node_networks);
        let has_rule = self.engine.query(self.now).has_rule(node, |it| !it.ip_ranges.is_empty());
        let (pattern, ranges) = (node_pattern(node), in_quotes(networks));
        let step = format!(
            "If you do not know its addresses, and it is on the other nodes' network, also add to \
             serving.rules: `{{nodes: '{pattern}', ipRanges: [{ranges}]}}`."
        );
        let is_likely = (1..=MOST_NETWORKS).contains(&networks.len());
        (is_likely && !has_rule && config.remedies == Remedies::Configuration).then_some(step)
    }

    /// The remedy for a request that nothing waits for. Kubelets never delete their old requests,
    /// and the usual remedies would mislead.
    fn leftover(&self, pending @ (request, _): RequestVerdict) -> Option<String> {
        let node = self.facts.node(request.node.as_ref()?)?;
        let last = self.facts.lifetime(node, request.kind);
        let is_left_over = |(request, verdict): RequestVerdict| {
            let is_issued_since = last.is_some_and(|it| request.created < it.issued());
            // A recent request may come from a clone that booted at the same time.
            if let Some(Reason::NodeExists { .. }) = verdict.reasons.first() {
                let is_old = request.abandoned_at().is_some_and(|at| at <= self.now);
                return is_old && (is_issued_since || request.created < node.created);
            }
            // It may yet be needed if the Node still lists a name that is held.
            let mut held = verdict.reasons.iter().map(Reason::name);
            let is_unlisted = held.all(|it| it.is_some_and(|it| !node.addresses.contains(it)));
            let is_shown = !self.hides_addresses(&node.name);
            is_issued_since && verdict.outcome == Outcome::Hold && is_unlisted && is_shown
        };
        is_left_over(pending).then_some(())?;
        let all = self.pending(&node.name, request.kind).iter().take(LEFTOVERS_NAMED);
        let others = all.filter(|it| it.0.name != request.name && is_left_over(**it));
        let names = [&pending].into_iter().chain(others).map(|it| shell_word(&it.0.name)).join(" ");
        Some(format!(
            "The node has had a certificate since, and nothing waits for this request. Kubernetes \
             deletes it within a day, or run `kubectl delete csr {names}`."
        ))
    }
}

pub(super) fn restore_hostname(former: &NodeName, new: &NodeName) -> String {
    format!(
        "Node {former} is silent, and {new} seems to be that machine under a new name. If so, restore its \
         hostname, or give its kubelet --hostname-override={former}, and restart the kubelet."
    )
}

/// A machine that got no hostname asks under its image's default, while its Machine gets no request.
pub(super) fn wrong_hostname(stray: &Request, host: &Host) -> Option<String> {
    let (asking, name) = (stray.node.as_ref()?, host.node_names.first()?);
    (host.created <= Some(stray.created)).then_some(format!(
        "Nothing asks for {host}, and {asking} asks without a host. If that is its machine, or another's like \
         it, the hostname is wrong: correct it, as with --hostname-override={name}, and restart the kubelet."
    ))
}
