//! What takes a pass over the whole cluster, and so is not worked out anew for each node.

use std::net::IpAddr;

use ipnet::IpNet;
use node_approver_core::model::HostState::Live;

use super::*;

/// Nodes that fall silent within this time of each other probably have one cause.
const TOGETHER: SignedDuration = SignedDuration::from_mins(5);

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

/// Whether the Machine is yet to be linked to its Node. The APIs that are named here never link.
pub(super) fn lacks_link(host: &Host) -> bool {
    let links = !matches!(host.api, HostApi::BareMetalHost | HostApi::Declared);
    links && host.link.is_none() && host.state == Live
}

impl<'a> ClusterView<'a> {
    pub(super) fn surveyed(mut self) -> Self {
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
        hosts()
            .filter(|it| cluster_of(it).is_none_or(|it| is_here.get(&it) != Some(&false)))
            .collect()
    }
}
