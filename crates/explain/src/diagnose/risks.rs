//! What is wrong with a node, or will be, without breaking a link today.

use node_approver_core::{Csr, Lookup, MAX_NAMES, ShapeError};
use node_approver_types::NODES_GROUP;

use super::*;

/// A kubelet has asked for a renewal by the time it has used this share of a certificate's life.
const LATEST_RENEWAL: f64 = 0.9;
const NOT_READY: &str = "Go by what is quoted. The usual causes are a network plugin that is missing or \
    failing, and a container runtime that is down or hangs. Check the plugin's pods, and the runtime's and the kubelet's logs.";
const NO_NETWORK: &str = "The cloud provider's route controller or the network plugin has not set \
    it up. Read their logs.";
const TAINTED: &str = "The taint's domain names the program that removes it once it has set the node up, \
    such as Cluster API, Karpenter or a network or storage plugin. See that this runs and finds the Node, and read its log.";
const REPORTED: &str = "No certificate is known to be at fault. Mend what is quoted: the log of the \
    program that reports it, and the node's own, have more.";

/// A node's next serving request names its Node's addresses, so it can be decided today.
#[derive(Debug, Clone)]
pub struct Forecast {
    /// The request that the kubelet would send. It has no name.
    pub request: Request,
    pub verdict: Verdict,
    /// The look-ups that could change the verdict.
    pub wants: Vec<Lookup>,
    /// It is held only because we have not read something that the approver would.
    pub is_unknown: bool,
}

impl Forecast {
    pub fn would_wait(&self) -> bool {
        self.verdict.outcome.is_objection() && !self.is_unknown
    }

    /// `None` if the Node lists no address, for then its kubelet does not ask.
    pub fn of(engine: &Engine, node: &Node, now: Timestamp) -> Option<Self> {
        let names: Result<Box<[Name]>, _> = match node.addresses.len() {
            0 => return None,
            1..=MAX_NAMES => Ok(node.addresses.iter().cloned().sorted().collect()),
            count => Err(ShapeError::TooManyNames(count)),
        };
        let (verdict, wants) = match &names {
            Ok(names) => engine.query(now).serving_verdict(&node.name, names),
            Err(it) => (Verdict::of(Outcome::Refuse, vec![Reason::Malformed(it.clone())]), vec![]),
        };
        let is_unread = verdict.reasons.iter().all(Reason::is_provisional);
        let is_unknown = verdict.outcome == Outcome::Hold && is_unread;
        let username = format!("{NODE_USER_PREFIX}{}", node.name);
        let (signer, groups) = (Some(Kind::Serving.signer().into()), vec![NODES_GROUP.into()]);
        // It has no PKCS #10 body, so the node and the names are put in afterwards.
        let csr = Csr { created: now, signer, username, groups, ..Csr::default() };
        let request = Request { node: Some(node.name.clone()), names, ..Request::read(&csr, now)? };
        Some(Self { request, verdict, wants, is_unknown })
    }

    /// As [`Self::of`], for a command, whose user may have fewer rights than the approver. A hold
    /// then says nothing if an inventory is unread, or if unread records are the only possible
    /// witness.
    pub fn for_command(engine: &Engine, node: &Node, now: Timestamp) -> Option<Self> {
        let (mut forecast, rules) = (Self::of(engine, node, now)?, &engine.config().serving.rules);
        let lacks = |kind| has_unread(engine, kind);
        let has_others = engine.facts().hosts().next().is_some() || !rules.is_empty();
        forecast.is_unknown |= forecast.verdict.outcome == Outcome::Hold
            && (lacks(Provides::Hosts) || (lacks(Provides::Records) && !has_others));
        Some(forecast)
    }
}

impl NodeView<'_> {
    pub fn chain_with_risks(&self) -> Chain {
        let (cluster, mut chain) = (self.cluster, self.chain());
        let mut risks = Kind::BOTH.map(|kind| self.other_requests(kind)).concat();
        if let Some(node) = self.node {
            chain.forecast = Forecast::for_command(cluster.engine, node, cluster.now);
            if let Some(next) = &mut chain.forecast {
                next.is_unknown |= cluster.observed.is_stock
                    || cluster.hides_addresses(self.name)
                    || next.verdict.reasons.iter().any(|reason| cluster.is_hidden(reason));
            }
            let record = cluster.facts.record_error(self.name).cloned().map(|error| {
                let reason = Reason::RecordUnusable { node: self.name.clone(), error };
                Finding::new(RecordUnusable, describe(&reason), remedy_for(&reason))
            });
            let ahead = Kind::BOTH.map(|kind| self.late_renewal(kind, &chain));
            let ahead = ahead.into_iter().chain([self.next_renewal(&chain), record]);
            let now = [self.not_ready(node, &chain), self.second_holder(node), self.quarantine()];
            let more = [self.shared_address(node, &chain), self.fast_clock(node)];
            risks.extend(ahead.chain(now).chain(more).flatten());
        }
        chain.findings.extend(risks.into_iter().map(|it| it.about(self.name)));
        // A replacement has taken over the node's name from these.
        let is_former = |it: &&&Host| self.machine.is_some_and(|own| own.name != it.name);
        let former = cluster.survey.machines.get(self.name).into_iter().flatten().filter(is_former);
        chain.findings.extend(former.filter_map(|host| machine::failed(host)));
        chain
    }

    /// What its Node or its host says is wrong, once it has had time to start.
    fn not_ready(&self, node: &Node, chain: &Chain) -> Option<Finding> {
        let (cluster, host) = (self.cluster, self.machine.filter(|it| it.state == HostState::Live));
        let hosts = host.and_then(|it| cluster.messages_of_host(it)).into_iter();
        let trouble = hosts.chain(cluster.messages_of(self.name)).filter_map(|it| it.trouble).min();
        let trouble = trouble.filter(|_| cluster.age(node.created) > REGISTRATION_TIMEOUT);
        let obstacle = chain.obstacle.as_ref().and_then(|it| it.link);
        let is_unexplained = trouble.is_some() || (obstacle.is_none() && !chain.works());
        let (what, remedy) = match trouble {
            _ if self.is_silent || obstacle.is_some_and(|it| it <= Link::Addresses) => return None,
            Some(Trouble::Uninitialized) => ("is not initialized", UNINITIALIZED),
            _ if !node.ready && is_unexplained => ("is not Ready", NOT_READY),
            Some(Trouble::StartupTaint) => ("still has a start-up taint", TAINTED),
            Some(Trouble::NoNetwork) => ("has no network for pods", NO_NETWORK),
            Some(Trouble::Other) => ("or its host reports trouble", REPORTED),
            None => return None,
        };
        let it = Finding::new(NodeNotReady, format!("its Node {what}"), remedy);
        let link = if node.ready { Link::Node } else { Link::Heartbeat };
        Some(Finding { quotes: self.quotes(), ..it.at(link) })
    }

    /// A probe may pass all the same, since another kubelet answers it.
    fn shared_address(&self, node: &Node, chain: &Chain) -> Option<Finding> {
        let (cluster, address) = (self.cluster, dialled(node)?);
        let is_meant = cluster.engine.config().serving.shared_addresses.contains(address);
        let is_fault = !is_meant && !cluster.hides_addresses(self.name);
        (is_fault && chain.obstacle.is_none() && self.probe.verified().is_none()).then_some(())?;
        let listing = cluster.facts.nodes_listing(address).iter().take(MOST_COMPARED);
        let others = listing.filter_map(|it| cluster.facts.node(it)).filter(|it| it.ready);
        let mut others = others.filter(|it| it.name != node.name && dialled(it) == Some(address));
        let other = &others.find(|it| it.kubelet_port == node.kubelet_port)?.name;
        let effect = "logs and exec may reach the wrong kubelet";
        let message = format!("Node {other} is at {address} too, so {effect}");
        let remedy = "Set each kubelet's --node-ip to an address of its own that the control plane \
                      reaches, and restart it.";
        Some(Finding::new(NodeAddressShared, message, remedy).at(Link::Addresses))
    }

    fn late_renewal(&self, kind: Kind, chain: &Chain) -> Option<Finding> {
        let rotation = "rotateCertificates, and that its kubeconfig names \
                        kubelet-client-current.pem instead of holding a certificate";
        let (lifetime, link, setting) = match kind {
            Client => (chain.client?, Link::ClientRequest, rotation),
            Serving => (chain.serving?, Link::ServingRequest, "serverTLSBootstrap"),
        };
        let is_told = self.is_locked_out || (kind == Serving && chain.serves() == Some(false));
        (!is_told && lifetime.used(self.cluster.now) > LATEST_RENEWAL).then_some(())?;
        let (left, at) = (-self.cluster.age(lifetime.not_after), time(lifetime.not_after));
        let soon = format!("expires in {}, at {at}, and should have been renewed", duration(left));
        let message = match left.is_negative() {
            true => format!("its last known {kind} certificate expired at {at}"),
            false => format!("its {kind} certificate {soon}"),
        };
        let remedy = match self.is_asking(kind) {
            true => "It has asked, and waits for the approver or the signer.".to_owned(),
            false => format!("Check that its kubelet runs with {setting}, and restart it."),
        };
        let (mut all, approval) = (chain.findings.iter(), Some(Link::approval(kind)));
        let cause = all.find(|it| it.link == approval || (it.is_break && self.needs_client));
        let remedy = cause.map_or(remedy.into(), |it| it.remedy.clone());
        let it = Finding::new(CertificateExpiring, message, remedy).at(link);
        Some(Finding { effect_of: cause.map(|it| it.code), ..it })
    }

    /// `None` if the node has a held or refused request, whose finding says the same.
    fn next_renewal(&self, chain: &Chain) -> Option<Finding> {
        let Forecast { request, verdict, .. } = chain.waiting_renewal()?;
        let latest = self.cluster.latest(self.name, Serving);
        latest.is_none_or(|(_, it)| !it.outcome.is_objection()).then_some(())?;
        let outcome = if verdict.outcome == Outcome::Refuse { "refused" } else { "held" };
        let why = Vec::from_iter(verdict.reasons.iter().take(2).map(describe)).join("; ");
        let message = format!("its next serving request would be {outcome}: {why}");
        let it = Finding::new(RenewalWouldWait, message, self.cluster.remedy((request, verdict)));
        let reason = verdict.reasons.first().map(Reason::code);
        Some(Finding { reason, ..it.at(Link::ServingApproved) })
    }

    pub fn second_holder(&self, node: &Node) -> Option<Finding> {
        let &ClusterView { engine, facts, now, .. } = self.cluster;
        let (keys, is_disputed) = engine.query(now).second_holder(self.name)?;
        let (first, record) = (&keys.first()?.key, facts.record(node)?);
        let effect = match is_disputed {
            true => "Nothing shows which is the node, so neither key recovers it unattended",
            false => "That key proves nothing, but can act as the node until it expires",
        };
        let (key, asked, origin) = (short(first), time(first.asked), origin(first, record));
        let message = format!("two hold its name: the key {key} of {asked} is {origin}. {effect}");
        Some(Finding::new(SecondHolder, message, settle(self.name)).at(Link::ClientInUse))
    }

    pub fn quarantine(&self) -> Option<Finding> {
        let node = self.name;
        self.cluster.facts.quarantines().find(|it| it.node == *node && it.lifted.is_none())?;
        let reason = Reason::Quarantined(node.clone());
        let message = format!("{}, and still has its Node", describe(&reason));
        let remedy = format!("Switch it off, and run `kubectl delete node {node}`. ");
        Some(Finding::new(NodeQuarantined, message, remedy + &remedy_for(&reason)).at(Link::Node))
    }

    fn fast_clock(&self, node: &Node) -> Option<Finding> {
        // Where the API server's stamp is missing, the heartbeat is the node's own time.
        let lead = SignedDuration::from_secs(node.clock_lead.unwrap_or(0).into());
        let ahead = lead.max(-self.cluster.age(node.last_heartbeat?));
        let ahead = duration(Some(ahead).filter(|it| *it > LONG_SILENCE)?);
        let message = format!("its clock is {ahead} ahead, so it takes its certificates for older");
        let remedy = "Correct its clock. If every node has this, it is ours that is behind.";
        Some(Finding::new(NodeClockAhead, message, remedy).at(Link::Heartbeat))
    }
}
