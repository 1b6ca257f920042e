//! The links of a node that is yet to join: its Machine, its first request and its Node.

use super::*;

/// A Machine that reports trouble for this long is not just starting. Any other gets thrice as long.
const BOOT_TIME: SignedDuration = SignedDuration::from_mins(10);
/// Requests further back than this say nothing of the machines that run now.
const RECENT: SignedDuration = SignedDuration::from_hours(1);
const ABSENT: &str = "it has no Node and no pending client request";
const WAY_TO_THE_API: &str = "Read the machine's console, and the logs of its bootstrap and its kubelet. \
    The kubelet must run with the right time, resolve and reach the API server and trust its CA, and have a \
    bootstrap token or other credential that has not expired and may create requests.";
const REFUSED: &str = "If its kubelet gets through and no Node comes, its log says why. The API server \
    refuses a Node that has another name than the credential, or labels that a kubelet may not set, and a \
    webhook may too. If the log says Unauthorized, the API server does not know that credential, as when \
    its --client-ca-file lacks the signer's CA.";
const RESTART: &str =
    "A kubelet creates its Node only when it starts, so if that was deleted, restart the kubelet.";

/// Whether the Machine is yet to be linked to its Node. The APIs that are not listed never link.
pub(super) fn lacks_link(host: &Host) -> bool {
    use HostApi::{ClusterApi, Gardener, Kubermatic, NodeClaim, OpenShift};
    host.link.is_none()
        && host.state == HostState::Live
        && matches!(host.api, OpenShift | ClusterApi | Kubermatic | Gardener | NodeClaim)
}

pub(super) fn failed(host: &Host) -> Option<Finding> {
    let message = format!("{host} has failed, so no node joins or is recovered as that host");
    let remedy = "Its status has the provider's error. Mend that, and replace the Machine. Deleting it \
                  destroys any instance that it still has.";
    (host.state == HostState::Failed).then(|| Finding::new(MachineFailed, message, remedy))
}

impl ClusterView<'_> {
    /// The Machines that each node may run on, the most likely first.
    pub(super) fn machines(&self) -> &HashMap<NodeName, Vec<Arc<Host>>> {
        self.cache.machines.get_or_init(|| {
            let ids =
                self.facts.nodes().filter_map(|it| Some((it.provider_id.as_ref()?, &it.name)));
            let by_id: HashMap<_, _> = ids.collect();
            let has_node = |host: &Host| host.link.is_some() || host.state != HostState::Live;
            let mut machines = HashMap::<_, Vec<_>>::new();
            for host in self.own_hosts().filter(|it| has_node(it) || lacks_link(it)) {
                let borne = host.node_names.iter().filter_map(Name::to_node_name);
                let mut names = borne.chain(host.name.parse().ok());
                let provided = host.provider_id.as_ref().and_then(|id| by_id.get(id).copied());
                let node = (host.link.clone())
                    .or_else(|| names.clone().find(|it| self.facts.node(it).is_some()))
                    .or_else(|| provided.cloned())
                    .or_else(|| names.clone().find(|it| self.has_asked_to_join(it)))
                    .or_else(|| names.next());
                if let Some(node) = node {
                    machines.entry(node).or_default().push(host.clone());
                }
            }
            // OpenShift mirrors a Machine in a second API, where the link may be missing.
            for hosts in machines.values_mut() {
                hosts.sort_by_key(|it| {
                    (it.state != HostState::Live, it.link.is_none(), it.created, it.api)
                });
            }
            machines
        })
    }

    /// A management cluster also stores the Machines of others, whose Nodes are not here.
    fn own_hosts(&self) -> impl Iterator<Item = &Arc<Host>> {
        let cluster_of = |host: &Host| {
            let is_shared = matches!(host.api, HostApi::ClusterApi | HostApi::Gardener);
            let label = self.messages_of_host(host).map(|it| &it.cluster);
            (is_shared && self.observed.are_hosts_guessed).then(|| (host.namespace.clone(), label))
        };
        let mut is_here = HashMap::new();
        for host in self.facts.hosts() {
            let Some((cluster, node)) = cluster_of(host).zip(host.link.as_ref()) else { continue };
            *is_here.entry(cluster).or_default() |=
                self.facts.node(node).is_some() || self.observed.nodes.contains(node);
        }
        let is_own =
            move |host: &Host| cluster_of(host).is_none_or(|it| is_here.get(&it) != Some(&false));
        self.facts.hosts().filter(move |it| is_own(it))
    }

    /// The newest Machine that has neither a Node nor a request, and the name that it is known by.
    pub(super) fn awaited_machine(&self) -> Option<&(NodeName, Arc<Host>)> {
        let awaited = self.cache.awaited_machine.get_or_init(|| {
            let is_heard = |it| self.facts.node(it).is_some() || self.has_asked_to_join(it);
            let unheard = self.machines().iter().filter(|(name, _)| !is_heard(name));
            let hosts =
                unheard.filter_map(|(name, all)| Some((name.clone(), all.first()?.clone())));
            hosts.filter(|it| lacks_link(&it.1)).max_by_key(|it| (it.1.created, it.0.clone()))
        });
        awaited.as_ref()
    }

    pub(super) fn has_asked_to_join(&self, node: &NodeName) -> bool {
        self.unregistered.contains_key(node)
            || self.unissued.contains_key(&(node, Client))
            || !self.pending(node, Client).is_empty()
            || self.log.rejections.contains_key(&(Some(node.clone()), Client))
    }

    /// A Machine that bears a silent Node's name, and was created after its last heartbeat.
    pub(super) fn replacement(&self, node: &NodeName) -> Option<&Arc<Host>> {
        let last = self.long_silent_since(node)?;
        self.machines().get(node)?.iter().find(|host| lacks_link(host) && host.created > Some(last))
    }

    /// The start of a sentence, if the node's machine seems to have been replaced.
    pub(super) fn if_replaced(&self, node: &NodeName) -> Option<String> {
        let (host, remove) = (self.replacement(node)?, self.removal(node));
        Some(format!(
            "{host} is newer than the last heartbeat of Node {node}. If it replaces that machine, {remove}"
        ))
    }
}

impl NodeView<'_> {
    /// Whether anything has come from its kubelet that needs a way to the API server.
    pub fn is_heard(&self) -> bool {
        let has_asked = self.node.is_none() && self.cluster.has_asked_to_join(self.name);
        has_asked || self.has_joined() || self.is_asking(Client)
    }

    /// Whether it is known to have a client certificate that works, or to have had one and a Node.
    pub fn has_joined(&self) -> bool {
        let had_node =
            || self.is_asking(Serving) || self.machine.is_some_and(|it| it.link.is_some());
        if self.node.is_some() { !self.needs_client } else { had_node() }
    }

    pub fn machine_runs(&self) -> State {
        let is_seen = State::holds_if(self.is_heard() || self.answers());
        let Some(host) = self.machine else { return is_seen };
        if let Some(failed) = failed(host) {
            return self.unless_working(Client, State::Broken(failed));
        } else if !lacks_link(host) {
            return is_seen;
        } else if self.node.is_some() {
            let message = format!("{host} is not linked to Node {}", self.name);
            let usual = match self
                .node
                .is_some_and(|it| it.provider_id.is_some() && it.provider_id == host.provider_id)
            {
                true => {
                    "Links are made by provider ID, and the two agree. Read the host's status, and its controller's log."
                }
                false => {
                    "Links are made by provider ID: check that the Node has the Machine's \
                          spec.providerID, and that the Machine's controller runs."
                }
            };
            let remedy = self.cluster.if_replaced(self.name).map_or(usual.into(), |it| it + ".");
            let finding = Finding::new(MachineNotLinked, message, remedy);
            return State::Warns(Finding { quotes: self.quotes(), ..finding });
        }
        let remedy = "Its provider reports no instance. Read the Machine's status and its \
                      controller's log: quota, credentials, the image and bootstrap data are the usual causes.";
        match self.is_heard() || host.provider_id.is_some() || !host.addresses.is_empty() {
            true => State::Holds,
            false => self.not_joining(host, remedy.into()),
        }
    }

    pub fn reaches_api(&self) -> State {
        let is_up = |host: &Host| host.provider_id.is_some() || !host.addresses.is_empty();
        match self.machine.filter(|it| lacks_link(it) && is_up(it)) {
            Some(host) if self.node.is_none() && !self.is_heard() => self.not_joining(
                host,
                Remedy::from(WAY_TO_THE_API).and(self.token_hint()).and([REFUSED]),
            ),
            _ => State::holds_if(self.is_heard()),
        }
    }

    fn not_joining(&self, host: &Host, remedy: Remedy) -> State {
        let age = host.created.map(|at| self.cluster.age(at)).unwrap_or_default();
        let Observations { is_stock, nodes: named, .. } = self.cluster.observed;
        let is_over = !is_stock && age > self.cluster.engine.config().client.join_window;
        let over = if is_over { ", and its join window is over" } else { "" };
        let late = format!("{host} has no Node after {}{over}", duration(age));
        let patience = match self.quotes().is_empty() {
            _ if named.contains(self.name) => REGISTRATION_TIMEOUT,
            true => BOOT_TIME * 3,
            false => BOOT_TIME,
        };
        let is_late = is_over || age > patience;
        let message = if is_late { &late } else { ABSENT };
        let later = "If it asks late, `node-approver explain` shows how to let it in.";
        let finding = Finding::new(MachineNotLinked, message, remedy.and(is_over.then_some(later)));
        State::pending(finding, is_late)
    }

    /// Says so if no bootstrap token is valid. OpenShift's nodes use none.
    pub fn token_hint(&self) -> Option<String> {
        let tokens = self.cluster.observed.messages.tokens.as_ref();
        let tokens =
            tokens.filter(|_| self.machine.is_none_or(|it| it.api != HostApi::OpenShift))?;
        let state = match tokens.last() {
            Some((expiry, _)) if self.cluster.now < *expiry => return None,
            Some((expiry, name)) => format!("The last, {name}, expired at {}", time(*expiry)),
            None => "Kubernetes deletes those that have expired".to_owned(),
        };
        Some(format!(
            "No bootstrap token is valid now, so a kubelet that uses one needs a new one. {state}."
        ))
    }

    pub fn uses_client_certificate(&self) -> State {
        let repeats = self.repeats(Client).map(|it| self.unless_working(Client, State::Broken(it)));
        repeats.unwrap_or(State::holds_if(self.has_joined()))
    }

    /// For a node that has no Node.
    pub fn registers(&self) -> State {
        let (cluster, name) = (self.cluster, self.name);
        let renamed = cluster.latest(name, Serving).and_then(|it| cluster.instead(it));
        let remedy = renamed.map_or_else(|| Remedy::of([RESTART, REFUSED]), Remedy::from);
        let missing = |it: &str| Finding::new(NodeMissing, it, remedy.clone());
        let is_named = cluster.observed.nodes.contains(name);
        let linked = self.machine.filter(|it| it.state == HostState::Live && it.link.is_some());
        let asking = cluster.latest(name, Serving).filter(|(request, _)| {
            cluster.age(request.created) > APPROVER_TIMEOUT
                && request.abandoned_at() > Some(cluster.now)
        });
        if cluster.observed.lacks_nodes {
            State::Unknown("the dump has no Nodes".into())
        } else if let Some(client) = self.last(Client).filter(|_| asking.is_none()) {
            // Without a host that waits for it, the node may have joined and been removed.
            let host = cluster.engine.query(cluster.now).host_of(name);
            let is_late = host.is_some_and(|it| it.state == HostState::Live)
                && cluster.age(client.issued()) > REGISTRATION_TIMEOUT;
            let finding = missing("it has a client certificate, but no Node yet");
            State::pending(finding, is_late || is_named)
        } else if let Some(host) = linked.filter(|_| !self.is_asking(Client)) {
            let gone = "Only if its provider shows that the instance is gone, delete the Machine.";
            let message = format!("{host} is linked to it, but there is no such Node");
            broken(NodeMissing, message, remedy.and([gone]))
        } else if asking.is_some() {
            State::Broken(missing("its kubelet asks for a serving certificate, but it has no Node"))
        } else if self.is_heard() || self.machine.is_some_and(|it| lacks_link(it)) {
            State::NotReached
        } else {
            // Some nodes join without a request, and Kubernetes soon deletes those that are granted.
            let awaited = cluster.awaited_machine().map(|(other, host)| {
                format!("{host} has no Node either. If that is its host, see `node-approver explain node/{other}`.")
            });
            let remedy = Remedy::of(awaited)
                .and(["Check that the machine has this hostname.", WAY_TO_THE_API]);
            let remedy = remedy.and(self.token_hint()).and([REFUSED, RESTART]);
            let message = format!("{ABSENT}, and nothing shows how far it has got");
            State::pending(Finding::new(NodeMissing, message, remedy), is_named)
        }
    }

    /// Two machines of one name overwrite each other's addresses and boot ID.
    pub fn is_one_machine(&self, node: &Node) -> State {
        let (cluster, messages) = (self.cluster, self.cluster.messages_of(self.name));
        let pending = cluster.pending(self.name, Serving).iter().map(|(it, _)| it);
        let pending = pending.filter(|it| it.is_from_its_node());
        let pending = pending.filter_map(|it| Some((it.created, it.names.as_deref().ok()?)));
        let mut turns = Vec::from_iter(cluster.log.issued_names(self.name).chain(pending));
        turns.sort();
        turns.retain(|(at, _)| cluster.age(*at) < RECENT + cluster.observed.staleness);
        let turns = turns.into_iter().map(|(_, names)| names).chain([&*node.addresses]);
        let lowest = |names: &[Name]| names.iter().filter_map(Name::as_ip).min();
        let mut turns = Vec::from_iter(turns.filter(|names| lowest(names).is_some()));
        turns.dedup_by(|a, b| a.iter().any(|it| it.as_ip().is_some() && b.contains(it)));
        let turns = Vec::from_iter(turns.into_iter().filter_map(lowest));
        let returns = turns.iter().zip(turns.iter().skip(2)).filter(|(a, b)| a == b).count();
        let boots = messages.map_or(&[][..], |it| &it.boots);
        let mut pairs = boots.iter().zip(boots.iter().skip(1));
        let overlap = pairs.find(|(a, b)| a.1 < b.2 && b.1 < a.2 && cluster.age(a.2) < RECENT);
        let sign = match overlap {
            Some((a, b)) => format!("its boot ID alternates between {} and {}", a.0, b.0),
            None if returns > 0 => format!("its address has been in turn {}", list(turns, 6)),
            None => return State::Holds,
        };
        let uuid = messages.and_then(|it| it.system_uuid.as_ref());
        let uuid = uuid.map(|it| format!(", and just now its system UUID is {it}"));
        let message =
            format!("two machines seem to share its Node: {sign}{}", uuid.unwrap_or_default());
        let remedy = "Rename one of them: give it a hostname or a --hostname-override of its own, empty \
            its /var/lib/kubelet/pki, and let it join anew. If it is one machine whose address changes \
            back and forth, set its kubelet's --node-ip.";
        let finding = Finding::new(NodeShared, message, remedy);
        // One return may be a mistake that has been corrected.
        match overlap.is_some() || returns > 1 {
            true => State::Broken(finding),
            false => State::Warns(Finding { severity: Severity::Warning, ..finding }),
        }
    }
}
