//! What releases a request, with the steps that only a command has the facts for.

use super::*;

const REMEDIES_JOINED: usize = 3;
/// With more networks than this, there is no telling which a new node is on.
const MOST_NETWORKS: usize = 3;
const LEFTOVERS_NAMED: usize = 10;

const OTHERS_ADMIT: &str = "node-approver was not found here. kube-controller-manager approves a join \
    only if the requester is bound to the ClusterRole system:certificates.k8s.io:certificatesigningrequests:nodeclient, \
    and OpenShift's approver only for a new Machine that bears the name. See that the cluster's own runs, and read its log.";

impl ClusterView<'_> {
    /// All that it takes to release the request.
    pub fn remedy(&self, pending @ (_, verdict): RequestVerdict) -> Remedy {
        use Code::{HostNotLive, NameContested, NameTaken, NodeExists, NodeLockedOut};
        if let Some(step) = self.instead(pending) {
            return step.into();
        }
        let mut reasons = self.reasons(pending);
        // The other remedies are settings of ours.
        reasons.retain(|it| {
            !self.observed.is_stock
                || verdict.outcome == Outcome::Refuse
                || matches!(
                    it.code,
                    NameTaken | NameContested | NodeExists | NodeLockedOut | HostNotLive
                )
        });
        // A name conflict comes first: the other remedies would only make the conflict permanent.
        reasons.sort_by_key(|it| !matches!(it.code, NameTaken | NameContested));
        let mut remedy = Remedy::of(self.likely_cause(pending));
        remedy = remedy.and(reasons.into_iter().map(|it| it.remedy));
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
    pub(super) fn former_node(&self, request: &Request) -> Option<&NodeName> {
        request.node.as_ref().filter(|it| it.is_localhost() || self.facts.node(it).is_none())?;
        let sender = request.username.strip_prefix(NODE_USER_PREFIX).and_then(|it| it.parse().ok());
        let addresses = request.names.iter().flatten().filter(|it| it.as_ip().is_some());
        let listing =
            addresses.flat_map(|it| self.facts.nodes_listing(it).iter().take(MOST_COMPARED));
        let mut nodes = sender.iter().chain(listing).filter_map(|it| self.facts.node(it));
        nodes
            .find(|it| Some(&it.name) != request.node.as_ref() && self.is_silent(it))
            .map(|it| &it.name)
    }

    /// How to remove a Node that has long been silent, as the end of a sentence.
    pub(super) fn removal(&self, node: &NodeName) -> String {
        match self.messages_of(node).is_some_and(|it| it.is_control_plane) {
            true => format!(
                "retire {node} as its installer prescribes for the control plane, since it may be a member of etcd"
            ),
            false => format!("run `kubectl delete node {node}`"),
        }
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
        match verdict.reasons.first()? {
            Reason::NoHost { node, .. } if let Some(former) = self.namesake(node) => {
                Some(restore_hostname(former, node))
            }
            // A machine that got no hostname asks under its image's default, while its Machine gets no request.
            Reason::NoHost { .. } => {
                let (_, host) =
                    self.awaited_machine().filter(|it| it.1.created <= Some(request.created))?;
                Some(format!(
                    "Nothing asks for {host}. If this is its machine, or another's like it, the hostname is \
                     wrong: correct it, as with --hostname-override={}, and restart the kubelet.",
                    host.node_names.first()?
                ))
            }
            // A replacement should not be recovered: it would inherit the old Node and provider ID.
            Reason::NodeLockedOut { node, .. } => {
                let host = self.replacement(node).filter(|it| !is_open(self.engine, it, request));
                let window = host.map(|it| open_window(it, last_asked(request)));
                let steps = Vec::from_iter([self.if_replaced(node)?].into_iter().chain(window));
                Some(steps.join(", and ") + ". It then needs no recovery.")
            }
            _ => None,
        }
    }

    /// A machine whose hostname has gained or lost its domain looks like an unknown host.
    fn namesake(&self, node: &NodeName) -> Option<&NodeName> {
        let silent = self.cache.silent_nodes.get_or_init(|| {
            let silent = self.facts.nodes().filter(|it| self.is_silent(it));
            let names = BTreeSet::from_iter(silent.map(|it| &it.name));
            names.into_iter().map(|it| (it.first_label().to_owned(), it.clone())).collect()
        });
        silent.get(node.first_label())
    }

    /// If no approver of ours runs, no remedy takes effect unless a command approves the request.
    fn without_approver(&self, (request, verdict): RequestVerdict) -> Option<Remedy> {
        use ApproverState::{Absent, NotRunning};
        let Observations { approver, is_stock, .. } = self.observed;
        let is_down = *is_stock || matches!(approver, NotRunning(_) | Absent(_));
        let is_ours = matches!(verdict.outcome, Outcome::Hold | Outcome::Approve);
        // A forecast's request has no name.
        let is_real = !request.name.is_empty() && !is_lockout(verdict);
        let node = request.node.as_ref().filter(|_| is_down && is_ours && is_real)?;
        let code = verdict.reasons.first().map(Reason::code);
        let names = list(request.names.iter().flatten(), usize::MAX).replace(' ', "");
        let command = match request.kind {
            Serving if code.is_none() || confirmable(verdict).is_some() => Some(format!(
                "If these names are its own, `node-approver wait --approve {node}={names}` lets it through."
            )),
            Client if self.facts.node(node).is_none() => {
                matches!(code, None | Some(Code::NoHost | Code::NearMatch | Code::JoinWindowClosed)).then(|| format!(
                    "If you know the machine, `node-approver wait --approve {node}` lets it through, with its addresses as in NODE=IP,IP."
                ))
            }
            _ => None,
        };
        let state = match request.kind {
            _ if !is_stock => Remedy::from("No approver runs, so start that too."),
            Client => Remedy::of(self.controller_manager_hint()).and([OTHERS_ADMIT]),
            Serving => OTHERS_APPROVE.into(),
        };
        Some(state.and(command))
    }

    /// Suggests a rule for the other nodes' networks, since a client request shows no addresses.
    fn network_rule(&self, node: &NodeName) -> Option<String> {
        let networks = self.cache.node_networks.get_or_init(|| {
            let addresses = self.facts.nodes().filter_map(|it| dialled(it)?.as_ip());
            let networks =
                addresses.filter_map(|ip| IpNet::new(ip, if ip.is_ipv4() { 24 } else { 64 }).ok());
            networks.map(|it| it.trunc()).collect()
        });
        let (config, pattern) = (self.engine.config(), node_pattern(node));
        let has_rule = self.engine.rules_for(node).any(|rule| !rule.ip_ranges.is_empty());
        let ranges = list(networks.iter().map(|network| format!("'{network}'")), MOST_NETWORKS);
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
        let names = [&pending].into_iter().chain(others).map(|(it, _)| shell_word(&it.name));
        Some(format!(
            "The node has had a certificate since, and nothing waits for this request. Kubernetes \
             deletes it within a day, or run `kubectl delete csr {}`.",
            Vec::from_iter(names).join(" ")
        ))
    }
}

pub(super) fn restore_hostname(former: &NodeName, new: &NodeName) -> String {
    format!(
        "Node {former} is silent, and {new} seems to be that machine under a new name. If so, restore its \
         hostname, or give its kubelet --hostname-override={former}, and restart the kubelet."
    )
}
