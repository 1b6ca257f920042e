//! The one account of a node: whether each link holds, and the findings that follow.

use super::*;

/// A kubelet has put a new certificate to use within this time.
const INSTALLATION_TIME: SignedDuration = SignedDuration::from_secs(60);

/// What a link's function answers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum State {
    /// An earlier link keeps it from being tried.
    NotReached,
    Holds,
    /// With the reason why nothing shows it.
    Unknown(String),
    /// It is under way. With what there is to say if it stays so.
    Waits(Finding),
    /// The node works for now, and yet something is wrong here.
    Warns(Finding),
    Broken(Finding),
}

impl State {
    /// Broken if it has taken too long.
    pub(super) fn pending(finding: Finding, is_late: bool) -> Self {
        if is_late { Self::Broken(finding) } else { Self::Waits(finding) }
    }

    /// For a link that only the machine itself could show in any other way.
    pub(super) fn holds_if(is_seen: bool) -> Self {
        if is_seen { Self::Holds } else { Self::Unknown("only its kubelet's log shows it".into()) }
    }
}

pub(super) fn broken(code: FindingCode, what: impl Into<String>, fix: impl Into<Remedy>) -> State {
    State::Broken(Finding::new(code, what, fix))
}

#[derive(Debug, Clone)]
pub struct Chain {
    pub node: NodeName,
    links: Vec<State>,
    /// Those of the broken links come first, in their order. Each of their remedies mends all.
    pub findings: Vec<Finding>,
    /// The first link that is broken or under way.
    pub obstacle: Option<Finding>,
    pub client: Option<Lifetime>,
    pub serving: Option<Lifetime>,
    /// The verdict on its next serving request, which only a full diagnosis makes.
    pub forecast: Option<Forecast>,
    /// It serves with a certificate that it did not ask for, as on k3s or a stock kubeadm cluster.
    pub has_own_source: bool,
    /// Neither we nor the API server could look at its kubelet.
    pub is_unprobed: bool,
}

impl Chain {
    pub fn state(&self, link: Link) -> &State {
        self.links.get(link as usize).unwrap_or(&State::NotReached)
    }

    /// `None` if the kubelet could not be probed, and nothing else tells.
    pub fn serves(&self) -> Option<bool> {
        let from = |link: Link| self.links.iter().skip(link as usize);
        let is_broken = from(Link::Presented).any(|it| matches!(it, State::Broken(_)));
        let is_seen = from(Link::Trusted).any(|it| matches!(it, State::Holds | State::Warns(_)));
        (is_broken || is_seen).then_some(!is_broken)
    }

    pub fn works(&self) -> bool {
        self.obstacle.is_none() && self.serves() == Some(true)
    }

    /// Its findings, but for what only lies ahead and a self-signed certificate that works.
    pub fn troubles(&self) -> Vec<&Finding> {
        let is_trouble = |it: &&Finding| {
            it.is_failure()
                || matches!(it.code, CertificateExpiring | CertificateLacksHostname)
                || matches!(it.code, MachineNotLinked | NodeClockAhead)
                || matches!(self.state(Link::ServingApproved), State::Warns(own) if own.message == it.message)
        };
        self.findings.iter().filter(|it| it.node.is_some()).filter(is_trouble).collect()
    }

    /// Whether it has a trouble that no request under way is about to end.
    pub fn needs_attention(&self) -> bool {
        let is_under_way = self.obstacle.as_ref().is_some_and(|it| !it.is_break);
        self.troubles().iter().any(|it| !(is_under_way && it.is_break))
    }

    /// The forecast, if its kubelet will ask and would not be approved.
    pub fn waiting_renewal(&self) -> Option<&Forecast> {
        self.forecast.as_ref().filter(|it| it.would_wait() && !self.has_own_source)
    }
}

/// One node, with what several of its links go by.
pub(super) struct NodeView<'a> {
    pub cluster: &'a ClusterView<'a>,
    pub name: &'a NodeName,
    pub node: Option<&'a Node>,
    pub machine: Option<&'a Host>,
    pub probe: &'a Probe,
    pub is_silent: bool,
    /// Whether a bootstrap request is held because its Node exists and is silent.
    pub is_locked_out: bool,
    /// Whether it cannot work until it has a new client certificate.
    pub needs_client: bool,
    /// What is wrong with its serving certificate.
    pub distrust: Option<Finding>,
    /// Its silence, at the earliest link that something shows to be broken.
    pub silence: Option<Finding>,
}

impl<'a> NodeView<'a> {
    pub fn of(cluster: &'a ClusterView<'a>, name: &'a NodeName) -> Self {
        let (node, requests) = (cluster.facts.node(name), cluster.pending(name, Client));
        let mut view = Self {
            cluster,
            name,
            node,
            machine: cluster.survey.machines.get(name).and_then(|it| it.first().copied()),
            probe: cluster.observed.probes.get(name).unwrap_or(&cluster.observed.unprobed),
            is_silent: node.is_some_and(|node| cluster.is_silent(node)),
            is_locked_out: requests.iter().any(|(_, verdict)| is_lockout(verdict)),
            needs_client: true,
            distrust: None,
            silence: None,
        };
        if let Some(node) = node {
            // A certificate that is valid on record may have been lost, if the node is silent and asks.
            let is_answered = !view.is_unissued(Client)
                && view.is_just_issued(Client)
                && requests.iter().all(|(it, _)| view.has_had_since(Client, it.created));
            let is_asking = view.is_locked_out || cluster.is_being_admitted(name);
            let is_quiet = cluster.now >= cluster.liveness(node).silent_from;
            view.needs_client = (view.is_silent || (is_quiet && is_asking)) && !is_answered;
            view.distrust = view.find_distrust(node).or_else(|| view.fault_on_record(node));
            let is_unexplained = view.is_silent && view.needs_client && !is_asking;
            view.silence = is_unexplained.then(|| view.find_silence(node));
        }
        view
    }

    fn state(&self, link: Link) -> State {
        let silence = self.silence.as_ref().filter(|it| it.link == Some(link));
        let joined = || State::holds_if(self.has_joined());
        match (link, self.node) {
            _ if let Some(silence) = silence => State::Broken(silence.clone()),
            (Link::Machine, _) => self.machine_runs(),
            (Link::ReachesApi, _) => State::holds_if(self.is_heard()),
            (Link::ClientRequest, _) => self.asks_to_join(),
            (Link::ClientApproved, _) => self.approved(Client),
            (Link::ClientIssued, _) => self.issued(Client),
            (Link::ClientInUse, _) => self.repeats(Client).unwrap_or(joined()),
            (Link::Node, None) => self.registers(),
            (Link::Node, Some(node)) => self.is_one_machine(node),
            (Link::Heartbeat, Some(_)) => State::holds_if(!self.is_silent),
            (Link::Addresses, Some(node)) => self.addresses(node),
            (Link::ServingRequest, Some(_)) => self.asks_to_serve(),
            (Link::ServingApproved, _) => self.approved(Serving),
            (Link::ServingIssued, _) => self.issued(Serving),
            (Link::Presented, Some(_)) => self.presented(),
            (Link::Trusted, Some(_)) => self.trusted(),
            (Link::Reachable, Some(node)) => self.reachable(node),
            (Link::Authorized, Some(_)) => self.authorized(),
            (_, None) => State::NotReached,
        }
    }

    pub fn chain(&self) -> Chain {
        let (mut links, mut broken, mut warnings, mut obstacle) = (vec![], vec![], vec![], None);
        for &link in Link::ALL {
            let (state, is_past) = (self.state(link), obstacle.is_some() || !broken.is_empty());
            let placed = |it: &Finding| it.clone().about(self.name).at(link);
            match &state {
                State::Broken(it) => broken.push(Finding { is_break: true, ..placed(it) }),
                State::Warns(it) => warnings.push(placed(it)),
                State::Waits(it) if !is_past => obstacle = Some(placed(it)),
                _ => {}
            }
            let is_moot = is_past && matches!(state, State::Unknown(_));
            links.push(if is_moot { State::NotReached } else { state });
        }
        let is_seen = self.answers() || matches!(self.probe.proxy, Proxy::Unreachable(_));
        broken.extend(self.symptom(&broken));
        connect(&mut broken, obstacle.as_ref());
        if let Some(first) = broken.first_mut().or(obstacle.as_mut()) {
            first.quotes.extend(self.quotes());
        }
        Chain {
            node: self.name.clone(),
            links,
            obstacle: obstacle.or(broken.first().cloned()),
            findings: [broken, warnings].concat(),
            client: self.node.and_then(|node| self.cluster.recorded(node, Client)),
            serving: self.serving_lifetime(),
            forecast: None,
            has_own_source: self.has_own_source(),
            is_unprobed: !is_seen && !matches!(self.probe.handshake, Handshake::Fails(_)),
        }
    }

    /// Scripts look for one code on every kubelet that is seen without a good certificate.
    fn symptom(&self, broken: &[Finding]) -> Option<Finding> {
        let is_bad = |it: &&Finding| matches!(it.link, Some(Link::Presented | Link::Trusted));
        let cause = broken.iter().find(is_bad).filter(|it| it.code != NoServingCertificate)?;
        let message = "its kubelet presents no certificate that all its clients accept";
        let symptom = Finding::new(NoServingCertificate, message, "").about(self.name);
        self.answers().then_some(Finding { link: cause.link, is_break: true, ..symptom })
    }

    /// What its Machine, its Node and their Events say.
    pub fn quotes(&self) -> Vec<String> {
        let objects = self.machine.map(ToString::to_string).into_iter();
        let mut quotes = Vec::new();
        for object in objects.chain([format!("Node {}", self.name)]) {
            let Some(it) = self.cluster.observed.messages.objects.get(&object) else { continue };
            quotes.extend(it.status.iter().map(|text| format!("{object} says {text}")));
            let events = it.events.iter().map(|(at, text)| (time(*at), text));
            quotes.extend(events.map(|(at, it)| format!("An Event of {at} on {object} says {it}")));
        }
        quotes
    }

    /// Its last certificate of this kind that is on record, even if it has no Node yet.
    pub fn last(&self, kind: Kind) -> Option<Lifetime> {
        let early = self.cluster.survey.unregistered.get(self.name).filter(|_| kind == Client);
        self.node.map_or(early.copied(), |node| self.cluster.facts.lifetime(node, kind))
    }

    pub fn is_unissued(&self, kind: Kind) -> bool {
        self.cluster.unissued.contains_key(&(self.name, kind))
    }

    pub fn has_valid(&self, kind: Kind) -> bool {
        self.last(kind).is_some_and(|it| self.cluster.now <= it.not_after)
    }

    /// Whether it has been issued a certificate since this time. No kubelet waits for an older request.
    pub fn has_had_since(&self, kind: Kind, time: Timestamp) -> bool {
        self.last(kind).is_some_and(|it| time <= it.issued())
    }

    /// Whether the certificate is so new that its kubelet may not have acted on it.
    pub fn is_just_issued(&self, kind: Kind) -> bool {
        let age = self.last(kind).map(|it| self.cluster.age(it.issued()).abs());
        let allowed = INSTALLATION_TIME + self.cluster.observed.staleness.min(INSTALLATION_TIME);
        self.has_valid(kind) && age.is_some_and(|age| age <= allowed)
    }
}

/// Ties each broken link to the first one of its certificate, and gives each the steps of all.
fn connect(broken: &mut [Finding], under_way: Option<&Finding>) {
    let all = broken.iter().fold(Remedy::default(), |all, it| all.and(&it.remedy.0));
    let last_resort = under_way.map_or("Look again in a minute.".into(), |it| it.remedy.clone());
    let all = if all.0.is_empty() { last_resort } else { all };
    let (mut first, mut first_serving) = (None, None);
    for finding in broken {
        let is_serving = finding.link >= Some(Link::Addresses);
        let is_own = is_serving && !finding.remedy.0.is_empty();
        let cause = if is_own { first_serving } else { first_serving.or(first) };
        finding.effect_of = finding.effect_of.or(cause.filter(|it| *it != finding.code));
        first = first.or(Some(finding.code));
        first_serving = first_serving.or(is_own.then_some(finding.code));
        finding.remedy = std::mem::take(&mut finding.remedy).and(&all.0);
    }
}
