//! What releases a request, with the steps that only a command has the facts for.

use super::*;

const REMEDIES_JOINED: usize = 3;
/// With more networks than this, there is no telling which a new node is on.
const MOST_NETWORKS: usize = 3;
const LEFTOVERS_NAMED: usize = 10;

impl ClusterView<'_> {
    /// All that it takes to release the request.
    pub fn remedy(&self, pending: RequestVerdict) -> Remedy {
        if let Some(step) = self.leftover(pending) {
            return step.into();
        }
        // A name conflict comes first: the other remedies would only make the conflict permanent.
        let mut reasons = self.reasons(pending);
        reasons.sort_by_key(|it| !matches!(it.code, Code::NameTaken | Code::NameContested));
        let mut remedy = Remedy::of(self.likely_cause(pending));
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
        (Remedy::of(rivals).and(self.likely_cause(pending)))
            .and(is_new.then(|| self.network_rule(node)).flatten())
            .and((has_stopped && !self.observed.lacks_nodes).then_some(stopped))
            .and(self.without_approver(pending))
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
                    let is_heard = |it| self.facts.node(it).is_some() || self.has_asked_to_join(it);
                    let hosts =
                        self.machines().iter().filter(|it| !is_heard(it.0)).flat_map(|it| it.1);
                    let hosts = hosts.filter(|it| lacks_link(it) && !it.node_names.is_empty());
                    hosts.max_by_key(|it| (it.created, &it.name)).cloned()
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
                let window = host.map(|it| open_window(it, last_asked(request)));
                let steps = Vec::from_iter([self.if_replaced(node)?].into_iter().chain(window));
                Some(steps.join(", and ") + ". It then needs no recovery.")
            }
            _ => None,
        }
    }

    /// A machine whose hostname has gained or lost its domain looks like an unknown host.
    fn former_name(&self, node: &NodeName) -> Option<&NodeName> {
        let silent = self.cache.silent_nodes.get_or_init(|| {
            let silent = self.facts.nodes().filter(|it| self.is_silent(it));
            let names = BTreeSet::from_iter(silent.map(|it| &it.name));
            names.into_iter().map(|it| (it.first_label().to_owned(), it.clone())).collect()
        });
        silent.get(node.first_label())
    }

    /// If no approver runs, no remedy takes effect unless a command approves the request.
    fn without_approver(&self, (request, verdict): RequestVerdict) -> Option<String> {
        use ApproverState::{Absent, NotRunning};
        let is_down = matches!(self.observed.approver, NotRunning(_) | Absent(_));
        let is_ours = matches!(verdict.outcome, Outcome::Hold | Outcome::Approve);
        // A forecast's request has no name.
        let is_real = !request.name.is_empty() && !is_lockout(verdict);
        let node = request.node.as_ref().filter(|_| is_down && is_ours && is_real)?;
        let (names, also) = match (verdict.reasons.first(), confirmable(verdict)) {
            (None, _) if request.kind == Serving || self.facts.node(node).is_none() => {
                Default::default()
            }
            (Some(Reason::NoHost { .. }), _) => {
                (String::new(), ", with its addresses as in NODE=IP,IP")
            }
            (_, Some(names)) => (format!("={}", list(names, usize::MAX).replace(' ', "")), ""),
            _ => return Some("No approver runs, so start that too.".to_owned()),
        };
        let command = format!("`node-approver wait --approve {node}{names}`{also}");
        Some(format!("No approver runs: start it, or let this node through with {command}."))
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
        let mut rules = config.serving.rules.iter();
        let has_rule = rules.any(|rule| rule.nodes.matches(node) && !rule.ip_ranges.is_empty());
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
