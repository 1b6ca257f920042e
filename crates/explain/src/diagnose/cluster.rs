//! The cluster at one moment, indexed by node, which every link asks its questions of.

use super::*;

/// A kubelet writes its Node's status at least this often, with the most jitter that it adds.
pub const STATUS_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
/// A Node whose Lease has been out for this long is not just restarting.
pub(super) const LONG_SILENCE: SignedDuration = SignedDuration::from_secs(340);
/// A kubelet that has its client certificate creates its Node within this time.
pub(super) const REGISTRATION_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

/// Of the Nodes that list one address, which may be thousands.
pub(super) const MOST_COMPARED: usize = 16;

/// A pending request, with the verdict on it.
pub type RequestVerdict<'a> = (&'a Request, &'a Verdict);

pub struct ClusterView<'a> {
    pub engine: &'a Engine,
    pub facts: &'a Facts,
    pub observed: &'a Observations,
    pub now: Timestamp,
    /// Each node's pending requests, the newest first. Those that name no node are under `None`.
    pub requests: BTreeMap<(Option<&'a NodeName>, Kind), Vec<RequestVerdict<'a>>>,
    /// When the oldest request that still waits for the signer was approved.
    pub unissued: HashMap<(&'a NodeName, Kind), Timestamp>,
    /// The client certificates of the nodes that have no Node object.
    pub(super) unregistered: HashMap<&'a NodeName, Lifetime>,
    pub(super) log: &'a RequestLog,
    pub(super) cache: Cache,
}

/// Values that take a pass over the whole cluster, and so are not computed anew for each node.
#[derive(Default)]
pub(super) struct Cache {
    pub machines: OnceLock<HashMap<NodeName, Vec<Arc<Host>>>>,
    pub awaited_machine: OnceLock<Option<(NodeName, Arc<Host>)>>,
    pub node_networks: OnceLock<BTreeSet<IpNet>>,
    /// By the first label of their names.
    pub silent_nodes: OnceLock<HashMap<String, NodeName>>,
    /// The silent Nodes' last heartbeats, in order.
    pub silences: OnceLock<BTreeSet<(Timestamp, NodeName)>>,
    /// The name that each silent Node's machine seems to ask under now.
    pub new_names: OnceLock<HashMap<NodeName, NodeName>>,
    pub signer_remedy: OnceLock<Remedy>,
}

impl<'a> ClusterView<'a> {
    /// The engine must have decided all of its requests.
    pub fn new(
        engine: &'a Engine,
        log: &'a RequestLog,
        observed: &'a Observations,
        now: Timestamp,
    ) -> Self {
        let mut pending = Vec::from_iter(engine.pending().verdicts());
        pending.sort_by(|(a, _), (b, _)| (b.created, &a.name).cmp(&(a.created, &b.name)));
        let mut requests = BTreeMap::<_, Vec<_>>::new();
        for it @ (request, _) in pending {
            requests.entry((request.node.as_ref(), request.kind)).or_default().push(it);
        }
        let (facts, mut unissued) = (engine.facts(), HashMap::new());
        for it in facts.backlog().iter() {
            let Some(node) = &it.node else { continue };
            let oldest = unissued.entry((node, it.kind)).or_insert(it.approved);
            *oldest = it.approved.min(*oldest);
        }
        let (unregistered, cache) = (engine.unregistered().collect(), Cache::default());
        Self { engine, facts, observed, now, requests, unissued, unregistered, log, cache }
    }

    /// Every node that has a Node, a Machine, a request or a certificate.
    pub fn names(&self) -> BTreeSet<&NodeName> {
        let nodes = self.facts.nodes().map(|node| &node.name).chain(self.machines().keys());
        let rejected = self.log.rejections.keys().filter_map(|(node, _)| node.as_ref());
        let asking = Vec::from_iter(self.asking());
        nodes.chain(asking).chain(self.unregistered.keys().copied()).chain(rejected).collect()
    }

    /// Those that the user has named, or else all.
    pub(super) fn selected(&self) -> BTreeSet<&NodeName> {
        if self.observed.nodes.is_empty() {
            self.names()
        } else {
            self.observed.nodes.iter().collect()
        }
    }

    /// The nodes that have a pending or unissued request, some more than once.
    pub fn asking(&self) -> impl Iterator<Item = &'a NodeName> {
        let pending = self.requests.keys().filter_map(|(node, _)| *node);
        pending.chain(self.unissued.keys().map(|(node, _)| *node))
    }

    /// The nodes that are being admitted, or have just been and are yet to create their Node.
    pub fn joining(&self) -> impl Iterator<Item = &'a NodeName> {
        let issued = self.unregistered.iter();
        let recent = issued.filter(|(_, it)| self.age(it.issued()) <= REGISTRATION_TIMEOUT);
        self.asking().filter(|it| self.is_being_admitted(it)).chain(recent.map(|(it, _)| *it))
    }

    pub(super) fn pending<'s>(
        &'s self,
        node: &'s NodeName,
        kind: Kind,
    ) -> &'s [RequestVerdict<'s>] {
        let requests: &'s BTreeMap<(Option<&'s NodeName>, Kind), Vec<_>> = &self.requests;
        requests.get(&(Some(node), kind)).map_or(&[], Vec::as_slice)
    }

    /// The request that the node's kubelet is most likely waiting on. Anyone may send a request in
    /// its name, so a refused one counts only if there is no other.
    pub fn latest<'s>(&'s self, node: &'s NodeName, kind: Kind) -> Option<RequestVerdict<'s>> {
        let own = self.pending(node, kind).iter().filter(|(_, verdict)| !is_anothers(verdict));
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

    pub(super) fn probe(&self, node: &NodeName) -> &'a Probe {
        self.observed.probes.get(node).unwrap_or(&self.observed.unprobed)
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
        let Liveness { last_heartbeat, silent_from, lease_known, .. } = self.liveness(node);
        let is_quiet_for = |time| last_heartbeat.is_some_and(|last| self.age(last) > time);
        let patience = if lease_known { LONG_SILENCE } else { STATUS_INTERVAL };
        // A kubelet that reports "not Ready" is alive, so without its Lease it gets as long.
        let is_down = !node.ready && (lease_known || node.is_unreachable);
        self.now >= silent_from
            && (is_down
                || is_quiet_for(patience + self.observed.staleness)
                || self.client_expiry(node).is_some())
    }

    /// The Node's last heartbeat, if that is too old for a restart or a stale dump to explain. A Node
    /// that is still Ready never counts, since a dump shows only its own clock.
    pub(super) fn long_silent_since(&self, name: &NodeName) -> Option<Timestamp> {
        let node = self.facts.node(name).filter(|it| !it.ready && self.is_silent(it))?;
        let last = self.liveness(node).last_heartbeat;
        last.filter(|last| self.age(*last) > LONG_SILENCE + self.observed.staleness)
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

/// Whether it is on a serving request from someone who may not ask for that node.
fn is_anothers(verdict: &Verdict) -> bool {
    verdict.reasons.iter().any(|it| matches!(it, Reason::NotTheNode { .. }))
}
