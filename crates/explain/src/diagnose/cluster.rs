//! The cluster at one moment, indexed by node, which every link asks its questions of.

use std::cmp::Reverse;
use std::net::IpAddr;

use ipnet::IpNet;
use node_approver_core::HostState::Live;
use node_approver_core::Unissued;

use super::*;

/// A kubelet writes its Node's status at least this often, with the most jitter that it adds.
pub const STATUS_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
/// A Node whose Lease has been out for this long is not just restarting.
pub(super) const LONG_SILENCE: SignedDuration = SignedDuration::from_secs(340);
/// A kubelet that has its client certificate creates its Node within this time.
pub(super) const REGISTRATION_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
/// Of the Nodes that list one address, which may be thousands.
pub(super) const MOST_COMPARED: usize = 16;
/// Nodes that fall silent within this time of each other probably have one cause.
const TOGETHER: SignedDuration = SignedDuration::from_mins(5);

pub struct ClusterView<'a> {
    pub engine: &'a Engine,
    pub facts: &'a Facts,
    pub observed: &'a Observations,
    pub now: Timestamp,
    /// Each node's pending requests, the newest first. Those that name no node are under `None`.
    pub requests: BTreeMap<(Option<&'a NodeName>, Kind), Vec<RequestVerdict<'a>>>,
    /// When the oldest request that still waits for the signer was approved.
    pub unissued: HashMap<(&'a NodeName, Kind), Timestamp>,
    pub(super) log: &'a RequestLog,
    pub(super) survey: Survey<'a>,
}

/// What takes a pass over the whole cluster, and so is not worked out anew for each node.
#[derive(Default)]
pub(super) struct Survey<'a> {
    pub signer: Option<SignerState>,
    /// The client certificates of the nodes that have no Node object.
    pub unregistered: HashMap<&'a NodeName, Lifetime>,
    /// The Machines that each node may run on, the most likely first.
    pub machines: HashMap<NodeName, Vec<&'a Host>>,
    /// The newest Machine that has neither a Node nor a request, after the name that it is known by.
    pub awaited: Option<(NodeName, &'a Host)>,
    /// The newest request to join under a name that no Node or Machine bears.
    pub stray: Option<&'a Request>,
    /// How many hosts have lately been launched, and are gone without ever having had a Node.
    pub lost_hosts: usize,
    pub node_networks: BTreeSet<IpNet>,
    /// The silent Nodes by the first label of their names.
    pub silent: HashMap<&'a str, &'a NodeName>,
    pub silent_together: BTreeSet<&'a NodeName>,
    /// The name that each silent Node's machine seems to ask under now.
    pub new_names: HashMap<&'a NodeName, &'a NodeName>,
}

impl<'a> ClusterView<'a> {
    /// The engine must have decided all of its requests.
    pub fn new(
        engine: &'a Engine,
        log: &'a RequestLog,
        observed: &'a Observations,
        now: Timestamp,
    ) -> Self {
        let (facts, pending) = (engine.facts(), engine.pending.verdicts());
        let pending = pending.sorted_by_key(|&(it, _)| (Reverse(it.created), &it.name));
        let requests = pending.into_group_map_by(|&(it, _)| (it.node.as_ref(), it.kind));
        let approval = |it: &'a Unissued| Some(((it.node.as_ref()?, it.kind), it.approved));
        let unissued = facts.backlog.iter().filter_map(approval).into_grouping_map().min();
        let (requests, survey) = (BTreeMap::from_iter(requests), Survey::default());
        Self { engine, facts, observed, now, requests, unissued, log, survey }.surveyed()
    }

    fn surveyed(mut self) -> Self {
        let facts = self.facts;
        self.survey.signer = facts.signer(self.now);
        self.survey.unregistered = self.engine.unregistered().collect();
        self.survey.machines = self.machines_by_node();
        let is_heard = |name| facts.node(name).is_some() || self.has_asked_to_join(name);
        let likeliest = self.survey.machines.iter().filter_map(|it| Some((it.0, *it.1.first()?)));
        let awaited = likeliest.filter(|(name, host)| lacks_link(host) && !is_heard(name));
        let awaited = awaited.max_by_key(|(name, host)| (host.created, *name));
        self.survey.awaited = awaited.map(|(name, host)| (name.clone(), host));
        let is_known = |it| facts.node(it).is_some() || self.survey.machines.contains_key(it);
        let all = self.requests.values().flatten().map(|(request, _)| *request);
        let strays = all.filter(|it| it.kind == Client && !it.node.iter().all(is_known));
        self.survey.stray = strays.max_by_key(|it| it.created);
        let present = BTreeSet::from_iter(facts.hosts().map(ToString::to_string));
        let launches = self.observed.messages.launches.iter();
        self.survey.lost_hosts = launches.filter(|it| !it.1 && !present.contains(it.0)).count();

        let network = |ip: IpAddr| IpNet::new(ip, if ip.is_ipv4() { 24 } else { 64 }).ok();
        let networks = facts.nodes().filter_map(|it| Some(network(dialled(it)?.as_ip()?)?.trunc()));
        self.survey.node_networks = networks.collect();

        let silent = facts.nodes().filter(|it| self.is_silent(it));
        let silent = silent.map(|it| (self.liveness(it).last_heartbeat, &it.name)).sorted();
        self.survey.silent = silent.clone().map(|(_, name)| (name.first_label(), name)).collect();
        let dated = silent.filter_map(|(last, name)| Some((last?, name))).tuple_windows();
        let close = dated.filter(|((one, _), (next, _))| next.duration_since(*one) < TOGETHER);
        self.survey.silent_together = close.flat_map(|((_, one), (_, next))| [one, next]).collect();
        let renamed = |it: &RequestVerdict<'a>| self.former_node(it.0).zip(it.0.node.as_ref());
        self.survey.new_names = self.requests.values().flatten().filter_map(renamed).collect();
        self
    }

    fn machines_by_node(&self) -> HashMap<NodeName, Vec<&'a Host>> {
        let ids = self.facts.nodes().filter_map(|it| Some((it.provider_id.as_ref()?, &it.name)));
        let (by_id, mut hosts) = (HashMap::<_, _>::from_iter(ids), self.own_hosts());
        hosts.retain(|it| it.link.is_some() || it.state != Live || lacks_link(it));
        // OpenShift mirrors a Machine in a second API, where the link may be missing.
        hosts.sort_by_key(|it| (it.state != Live, it.link.is_none(), it.created, it.api));
        let node_of = |host: &Host| {
            let borne = host.node_names.iter().filter_map(Name::to_node_name);
            let mut names = borne.chain(host.name.parse().ok());
            (host.link.clone())
                .or_else(|| names.clone().find(|it| self.facts.node(it).is_some()))
                .or_else(|| by_id.get(host.provider_id.as_ref()?).copied().cloned())
                .or_else(|| names.clone().find(|it| self.has_asked_to_join(it)))
                .or_else(|| names.next())
        };
        hosts.into_iter().filter_map(|host| Some((node_of(host)?, host))).into_group_map()
    }

    /// A management cluster also stores the Machines of others, whose Nodes are not here.
    fn own_hosts(&self) -> Vec<&'a Host> {
        let cluster_of = |host: &'a Host| {
            let is_shared = matches!(host.api, HostApi::ClusterApi | HostApi::Gardener);
            let label = || self.messages_of_host(host).map(|it| &it.cluster);
            (is_shared && self.observed.are_hosts_guessed).then(|| (&host.namespace, label()))
        };
        let is_known = |node| self.facts.node(node).is_some() || self.observed.nodes.contains(node);
        let hosts = || self.facts.hosts().map(Arc::as_ref);
        let links = hosts().filter_map(|it| Some((cluster_of(it)?, is_known(it.link.as_ref()?))));
        let is_here = links.into_grouping_map().max();
        let is_ours = |it: &&'a _| cluster_of(it).is_none_or(|it| is_here.get(&it) != Some(&false));
        hosts().filter(is_ours).sorted_by_key(|it| (&it.namespace, &it.name, it.api)).collect()
    }

    /// Every node that has a Node, a Machine, a request or a certificate.
    pub fn names(&self) -> BTreeSet<&NodeName> {
        let Survey { machines, unregistered, .. } = &self.survey;
        let nodes = self.facts.nodes().map(|node| &node.name).chain(machines.keys());
        let rejected = self.log.rejections.keys().filter_map(|(node, _)| node.as_ref());
        let asking = Vec::from_iter(self.asking());
        nodes.chain(asking).chain(unregistered.keys().copied()).chain(rejected).collect()
    }

    /// Those that the user has named, or else all.
    pub(super) fn selected(&self) -> BTreeSet<&NodeName> {
        let named = &self.observed.nodes;
        if named.is_empty() { self.names() } else { named.iter().collect() }
    }

    /// The nodes that have a pending or unissued request, some more than once.
    pub fn asking(&self) -> impl Iterator<Item = &'a NodeName> {
        let pending = self.requests.keys().filter_map(|(node, _)| *node);
        pending.chain(self.unissued.keys().map(|(node, _)| *node))
    }

    /// The nodes that are being admitted, or have just been and are yet to create their Node.
    pub fn joining(&self) -> impl Iterator<Item = &'a NodeName> {
        let issued = self.survey.unregistered.iter();
        let recent = issued.filter(|(_, it)| self.age(it.issued()) <= REGISTRATION_TIMEOUT);
        self.asking().filter(|it| self.is_being_admitted(it)).chain(recent.map(|(it, _)| *it))
    }

    pub(super) fn pending<'s>(&'s self, of: &'s NodeName, kind: Kind) -> &'s [RequestVerdict<'s>] {
        let requests: &'s BTreeMap<(Option<&'s NodeName>, Kind), Vec<_>> = &self.requests;
        requests.get(&(Some(of), kind)).map_or(&[], Vec::as_slice)
    }

    /// The request that the node's kubelet is most likely waiting on. Anyone may send a request in
    /// its name, so a refused one counts only if there is no other.
    pub fn latest<'s>(&'s self, node: &'s NodeName, kind: Kind) -> Option<RequestVerdict<'s>> {
        let is_own = |it: &Reason| !matches!(it, Reason::NotTheNode { .. });
        let own = self.pending(node, kind).iter().filter(|it| it.1.reasons.iter().all(is_own));
        own.min_by_key(|(_, verdict)| verdict.outcome == Outcome::Refuse).copied()
    }

    /// Whether the node's client request is approved, or about to be.
    pub(super) fn is_being_admitted(&self, node: &NodeName) -> bool {
        self.unissued.contains_key(&(node, Client))
            || self.pending(node, Client).iter().any(|(_, it)| it.outcome == Outcome::Approve)
    }

    pub(super) fn age(&self, time: Timestamp) -> SignedDuration {
        self.now.duration_since(time)
    }

    /// The age in words.
    pub fn ago(&self, time: Timestamp) -> String {
        duration(self.age(time))
    }

    pub(super) fn has_asked_to_join(&self, node: &NodeName) -> bool {
        self.survey.unregistered.contains_key(node)
            || self.unissued.contains_key(&(node, Client))
            || !self.pending(node, Client).is_empty()
            || self.log.rejections.contains_key(&(Some(node.clone()), Client))
    }

    pub fn host_of(&self, node: &NodeName) -> Option<Arc<Host>> {
        self.engine.query(self.now).host_of(node)
    }

    pub(super) fn messages_of(&self, node: &NodeName) -> Option<&'a ObjectMessages> {
        self.observed.messages.objects.get(&format!("Node {node}"))
    }

    pub(super) fn messages_of_host(&self, host: &Host) -> Option<&'a ObjectMessages> {
        self.observed.messages.objects.get(&host.to_string())
    }

    /// Whether a dump hides what this Node lists.
    pub(super) fn hides_addresses(&self, node: &NodeName) -> bool {
        self.observed.lacks_nodes || self.messages_of(node).is_some_and(|it| it.is_redacted)
    }

    /// Whether the Node's Lease is worth reading. A Node that is Ready and up to date is alive.
    pub fn may_be_silent(&self, node: &Node) -> bool {
        !node.ready
            || node.last_heartbeat.is_some_and(|last| self.age(last) > LONG_SILENCE)
            || self.client_expiry(node).is_some()
    }

    pub(super) fn is_silent(&self, node: &Node) -> bool {
        let Liveness { last_heartbeat: last, silent_from, lease_known, .. } = self.liveness(node);
        let patience = if lease_known { LONG_SILENCE } else { STATUS_INTERVAL };
        // A kubelet that reports "not Ready" is alive, so without its Lease it gets as long.
        let is_down = !node.ready && (lease_known || node.is_unreachable);
        let is_quiet = last.map(|it| self.age(it) - self.observed.staleness) > Some(patience);
        self.now >= silent_from && (is_down || is_quiet || self.client_expiry(node).is_some())
    }

    /// The Node's last heartbeat, if that is too old for a restart or a stale dump to explain.
    pub(super) fn old_heartbeat(&self, node: &Node) -> Option<Timestamp> {
        let last = self.liveness(node).last_heartbeat.filter(|_| self.is_silent(node));
        last.filter(|last| self.age(*last) > LONG_SILENCE + self.observed.staleness)
    }

    /// A Node that is still Ready never counts, since a dump shows only its own clock.
    pub(super) fn long_silent_since(&self, name: &NodeName) -> Option<Timestamp> {
        self.old_heartbeat(self.facts.node(name).filter(|it| !it.ready)?)
    }

    pub(super) fn liveness(&self, node: &Node) -> Liveness {
        Liveness::of(node, self.facts)
    }

    /// The node's recorded certificate. A heartbeat after a client certificate's expiry shows a
    /// renewal that the record has missed.
    pub(super) fn recorded(&self, node: &Node, kind: Kind) -> Option<Lifetime> {
        let is_last = |it: &Lifetime| self.liveness(node).last_heartbeat <= Some(it.not_after);
        self.facts.lifetime(node, kind).filter(|it| kind == Serving || is_last(it))
    }

    pub(super) fn client_expiry(&self, node: &Node) -> Option<Timestamp> {
        Some(self.recorded(node, Client)?.not_after).filter(|expiry| *expiry < self.now)
    }
}

/// The address that clients dial: kubeadm, OpenShift and metrics-server all prefer the InternalIP.
pub(super) fn dialled(node: &Node) -> Option<&Name> {
    node.addresses.iter().find(|name| name.as_ip().is_some()).or(node.addresses.first())
}

pub(super) fn is_lockout(verdict: &Verdict) -> bool {
    matches!(verdict.reasons.first(), Some(Reason::NodeLockedOut { .. }))
}

/// Whether the Machine is yet to be linked to its Node. The APIs that are named here never link.
pub(super) fn lacks_link(host: &Host) -> bool {
    let links = !matches!(host.api, HostApi::BareMetalHost | HostApi::Declared);
    links && host.link.is_none() && host.state == Live
}
