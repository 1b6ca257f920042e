//! What speaks for and against letting nodes back in, for a person who agrees to all or none.

use self::CandidateState::{Heartbeating, LockedOut, Proven};
use super::*;

const NAMES_SHOWN: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CandidateState {
    /// It is silent, so a bootstrap request in its name may be its own.
    LockedOut,
    /// It is heartbeating, so no bootstrap request is approved for it.
    Heartbeating,
    /// It is silent, and one of its requests has a proof. Requests without one stay held.
    Proven,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecoveryCandidate {
    pub node: NodeName,
    pub state: CandidateState,
    /// Whether there is anything to approve for it, now or once it asks.
    pub is_recoverable: bool,
    /// Whether a bootstrap request in its name is held.
    pub is_asked_for: bool,
    pub evidence: Vec<String>,
    pub doubts: Vec<String>,
    /// The first broken link that no approval would mend, such as a kubelet that does not ask.
    pub obstacle: Option<Finding>,
    /// The names that only its own Node vouches for. A person who agrees confirms these too.
    pub names_to_confirm: Vec<Name>,
}

#[derive(Debug, Clone)]
pub struct RecoveryPlan {
    pub candidates: Vec<RecoveryCandidate>,
}

impl RecoveryPlan {
    /// Covers the `named` Nodes. If none is named, covers all that ask or are silent.
    pub fn of(cluster: &ClusterView, named: &BTreeSet<NodeName>) -> Self {
        let selected = if named.is_empty() { &Self::nodes_asking(cluster) } else { named };
        let is_silent = |it| named.is_empty() && cluster.is_silent(it);
        let shown = cluster.facts.nodes().filter(|it| selected.contains(&it.name) || is_silent(it));
        // Agreeing also covers a node's future requests, so it must be named or asking already.
        let weigh = |it: &Node| RecoveryCandidate::of(it, cluster, selected.contains(&it.name));
        let mut candidates = shown.sorted_by_key(|&it| &it.name).map(weigh).collect_vec();
        // If just one node lacks the history that others have, its names get a question of their own.
        let with_names = candidates.iter_mut().filter(|it| !it.names_to_confirm.is_empty());
        if let Ok(only) = with_names.exactly_one()
            && cluster.facts.nodes().any(|it| cluster.recorded(it, Serving).is_some())
        {
            only.names_to_confirm.clear();
        }
        Self { candidates }
    }

    /// The Nodes that ask with a bootstrap credential, or that ask for a serving certificate and are
    /// not known to have one.
    pub fn nodes_asking(cluster: &ClusterView) -> BTreeSet<NodeName> {
        let is_asking = |name: &&NodeName| {
            let serving = cluster.latest(name, Serving).map(|it| it.1.outcome != Outcome::Refuse);
            let mut clients = cluster.pending(name, Client).iter();
            clients.any(|(_, it)| it.outcome == Outcome::Hold || it.proof().is_some())
                || (serving == Some(true) && !NodeView::of(cluster, name).has_valid(Serving))
        };
        cluster.facts.nodes().map(|it| &it.name).filter(is_asking).cloned().collect()
    }

    pub fn recoverable(&self) -> impl Iterator<Item = &RecoveryCandidate> {
        self.candidates.iter().filter(|it| it.is_recoverable)
    }
}

impl RecoveryCandidate {
    fn of(node: &Node, cluster: &ClusterView, is_selected: bool) -> Self {
        let (name, liveness) = (&node.name, cluster.liveness(node));
        let (view, requests) = (NodeView::of(cluster, name), cluster.pending(name, Client));
        let held = Vec::from_iter(requests.iter().filter(|it| it.1.outcome == Outcome::Hold));
        let proven = requests.iter().find_map(|it| Some((escaped(&it.0.name), it.1.proof()?)));
        let state = match proven {
            _ if cluster.now < liveness.silent_from => Heartbeating,
            Some(_) => Proven,
            None => LockedOut,
        };
        let is_ours = |it: &Finding| match it.code {
            NodeLockedOut | RequestHeld | NoServingCertificate | ApproverNotRunning => true,
            code => code == CertificateLacksAddress && it.effect_of.is_some(),
        };
        let quarantine = view.quarantine();
        let has_request = state != Heartbeating || cluster.latest(name, Serving).is_some();
        let heard = liveness.last_heartbeat.map(|it| (cluster.ago(it), time(it)));
        let heard = heard.map(|(age, at)| format!("its last heartbeat was {age} ago, at {at}"));
        let mut it = Self {
            node: name.clone(),
            state,
            is_recoverable: is_selected && has_request && quarantine.is_none(),
            is_asked_for: !held.is_empty(),
            evidence: vec![heard.unwrap_or("it has never sent a heartbeat".into())],
            doubts: Vec::new(),
            obstacle: view.chain().findings.into_iter().find(|it| it.is_failure() && !is_ours(it)),
            names_to_confirm: Vec::new(),
        };
        if let Some((name, proof)) = proven {
            it.evidence
                .push(format!("{name} has the proof {proof}; requests without one stay held"));
        } else {
            it.weigh_requests(&held, cluster);
        }
        if state == LockedOut {
            if requests.is_empty() && !cluster.is_being_admitted(name) {
                it.doubt("it has not asked for a client certificate yet");
            }
            it.weigh_expiry(node, cluster);
        }
        view.second_holder(node).iter().chain(&quarantine).for_each(|that| it.doubt(&that.message));
        if it.is_recoverable {
            it.weigh_names(node, cluster);
        }
        it
    }

    /// A node that neither asks nor is known to have expired may just be switched off.
    pub fn message(&self) -> &'static str {
        match (self.state, self.obstacle.as_ref().map(|it| it.code)) {
            (_, Some(NodeSilent | NodeNotReady)) => "silent",
            (LockedOut, _) => "locked out",
            (Proven, _) => "locked out, and has proved who it is",
            (Heartbeating, _) => "heartbeating, so only its serving requests are decided",
        }
    }

    fn doubt(&mut self, doubt: impl Into<String>) {
        self.doubts.push(doubt.into());
    }

    fn weigh_requests(&mut self, held: &[&RequestVerdict], cluster: &ClusterView) {
        let Some((newest, verdict)) = held.first() else { return };
        let (name, age) = (escaped(&newest.name), cluster.ago(newest.created));
        let asked = format!("{} sent {name} in its name {age} ago", escaped(&newest.username));
        if self.state == Heartbeating {
            return self.doubt(format!("{asked}: that may be an impostor, and is not approved"));
        }
        self.evidence.push(asked);
        if let Some(reason @ Reason::ProofRequired(missing)) = verdict.reasons.first() {
            let is_waived = matches!(missing, MissingProof::Requester(_) | MissingProof::Token(_));
            let answer = if is_waived { "your" } else { "no" };
            self.doubt(format!("{}: {answer} answer overrules that", describe(reason)));
        } else if lacks_proof(cluster.engine, newest) {
            self.doubt("it has no proof: if the node runs the agent, suspect an impostor");
        }
        let askers = BTreeSet::from_iter(held.iter().map(|(it, _)| escaped(&it.username)));
        if let Some(askers) = (askers.len() > 1).then(|| list(askers, NAMES_SHOWN)) {
            self.doubt(format!("different identities ask in its name: {askers}"));
        }
        let recent = held.iter().filter(|it| it.0.abandoned_at().is_none_or(|at| cluster.now < at));
        match recent.count() {
            0 => self.doubt("its kubelet has given up on it: restart it if no other request comes"),
            1 => {}
            several => self.doubt(format!(
                "the newest of {several} recent requests would be approved: its kubelet has \
                 restarted, or one is an impostor's"
            )),
        }
    }

    fn weigh_expiry(&mut self, node: &Node, cluster: &ClusterView) {
        if !cluster.liveness(node).lease_known {
            self.doubt("its Lease cannot be read, and without that nothing is approved");
        }
        let Some(client) = cluster.facts.record(node).and_then(|it| it.client) else {
            return self.doubt("no record shows that its client certificate has expired");
        };
        let expiry = time(client.not_after);
        let expired = format!("client certificate expired at {expiry}");
        if cluster.client_expiry(node).is_some() {
            self.evidence.push(format!("its {expired}"));
        } else if cluster.now <= client.not_after {
            self.doubt(format!("its client certificate is valid until {expiry}"));
        } else {
            self.doubt(format!("it was heard after its recorded {expired}, so it had a newer one"));
        }
    }

    fn weigh_names(&mut self, node: &Node, cluster: &ClusterView) {
        let (facts, host) = (cluster.facts, cluster.host_of(&node.name));
        if let Some(host) = cluster.replacement(&node.name) {
            self.doubt(format!("{host} is newer than its last heartbeat, so it should join anew"));
        } else if let Some(host) = host.as_ref().filter(|it| it.state != HostState::Live) {
            self.doubt(format!("its {host} is being deleted or has failed"));
        } else if let Some(host) = &host {
            self.evidence.push(format!("it runs on {host}"));
        }
        if let Some(error) = facts.record_error(&node.name) {
            self.doubt(format!("its record is not trusted, since {}", record_error(error)));
        }
        if let Some(serving) = facts.record(node).and_then(|record| record.serving.as_ref()) {
            let names = list(serving.names.iter().map(|recorded| &recorded.name), NAMES_SHOWN);
            self.evidence.push(format!("its last serving certificate had {names}"));
        } else if host.is_none() {
            self.doubt("it has no host and no history, so its names may need your confirmation");
        }
        // Those that DNS may still vouch for are left out, since a confirmation would outlast the rule.
        let forecast = Forecast::for_command(cluster.engine, node, cluster.now);
        let reasons = forecast.into_iter().flat_map(|it| it.verdict.reasons);
        self.names_to_confirm.extend(reasons.filter_map(|reason| match reason {
            Reason::Name { objection: Objection::DnsUnanswered { .. }, .. } => None,
            other => other.confirmable_name().cloned(),
        }));
        let names = self.names_to_confirm.iter().filter(|it| facts.api_server_names().contains(it));
        let why = "as the API server does: right only for a control-plane node";
        let names = Some(list(names, usize::MAX)).filter(|it| !it.is_empty());
        self.doubts.extend(names.map(|names| format!("it lists {names}, {why}")));
    }
}
