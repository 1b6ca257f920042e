//! A Node that has stopped sending heartbeats, and does not ask so that it could pass.

use super::*;

/// A new CA is in force within this time of being made.
const CA_ROLLOUT: SignedDuration = SignedDuration::from_hours(2);
/// Nodes that fall silent within this time of each other probably have one cause.
const TOGETHER: SignedDuration = SignedDuration::from_mins(5);
const DISCARD_BOTH: &str = "give the kubelet's kubeconfigs the cluster's present CA, and on the node \
    run `rm /var/lib/kubelet/pki/kubelet-client-current.pem /var/lib/kubelet/pki/kubelet-server-current.pem`";
const NO_WAY: &str = "Read its kubelet's log for why it does not get through: the address in its \
    kubeconfig, DNS, a proxy, a firewall or load balancer, the API server's certificate, its own clock, or a new hostname.";
const NOT_RUNNING: &str = "Check that the machine and its kubelet run; the kubelet's log says why it \
    exits. If that names a damaged file in /var/lib/kubelet/pki, move the file aside.";

impl NodeView<'_> {
    pub fn find_silence(&self, node: &Node) -> Option<Finding> {
        let (cluster, name) = (self.cluster, self.name);
        self.is_silent.then_some(())?;
        let last = cluster.liveness(node).last_heartbeat;
        let heard = last.map_or("it has never sent a heartbeat".into(), |last| {
            format!("it has been silent since {}", time(last))
        });
        if let Some(host) = self.machine.filter(|host| host.state == HostState::Deleting) {
            let message = format!("{heard}, and its {host} is being deleted");
            let remedy = "Its controller deletes the Node next. If this stays, look at the Machine's status.";
            return Some(Finding::new(NodeNotReady, message, remedy).at(Link::Machine));
        } else if let Some(early) = self.not_yet_valid(Client) {
            return Some(early.at(Link::ClientInUse));
        }
        // Kubernetes goes by when a heartbeat arrives, and would have marked a silent Node.
        let is_watched = matches!(cluster.observed.controller_manager, ApproverState::Leading(_));
        let lag = last
            .map(|it| cluster.age(it))
            .filter(|it| *it > LONG_SILENCE + cluster.observed.staleness);
        if let Some(lag) = lag.filter(|_| {
            node.ready
                && is_watched
                && node.clock_lead.is_none()
                && cluster.client_expiry(node).is_none()
        }) {
            let message = format!(
                "it dates its last heartbeat {} back, and yet kube-controller-manager holds it Ready",
                duration(lag)
            );
            let remedy = Remedy::of(["Its clock is probably behind: correct it.", NOT_RUNNING]);
            return Some(Finding::new(NodeSilent, message, remedy).at(Link::Heartbeat));
        }
        let (expiry, is_asking) = (cluster.client_expiry(node), self.is_asking(Client));
        let let_it_ask = format!(
            "restart its kubelet with a valid token in its --bootstrap-kubeconfig, a file that \
             kubeadm deletes after the join. Once it asks, run `node-approver recover {name}`."
        );
        let if_lost = format!("If its client certificate has expired or is lost, {let_it_ask}");
        let error = if let Proxy::Unreachable(why) = &self.probe.proxy { why } else { "" };
        let is_off = error.contains("dial tcp") && !error.contains("lookup ");
        let (link, sign, steps) = if self.has_unknown_ca() {
            let sign = ", its kubelet has a certificate from a CA that the cluster does not know";
            let step = format!(
                "If etcd was restored or the CA replaced, {DISCARD_BOTH}, and {let_it_ask}"
            );
            (Link::ClientInUse, sign.into(), vec![step, NO_WAY.into()])
        } else if let Some(expiry) = expiry.map(time) {
            let link = if is_asking { Link::ClientInUse } else { Link::ClientRequest };
            let step = format!("Switch the machine on, and {let_it_ask}");
            (link, format!(", its client certificate expired at {expiry}"), vec![step])
        } else if let Some(new) = self.new_name() {
            let sign = format!(", a kubelet with its credential or its address asks as {new}");
            return Some(
                Finding::new(NodeSilent, heard + &sign, restore_hostname(name, new))
                    .at(Link::Heartbeat),
            );
        } else if self.answers() && !is_asking {
            (Link::ReachesApi, ", yet its kubelet answers".into(), vec![NO_WAY.into(), if_lost])
        } else {
            let link = if is_off && !is_asking { Link::Machine } else { Link::Heartbeat };
            let sign = if is_off { ", its kubelet does not answer" } else { "" };
            (link, sign.into(), vec![NOT_RUNNING.into(), NO_WAY.into(), if_lost])
        };
        let unasked = match expiry {
            _ if is_asking => "",
            Some(_) => ", and it does not ask for another",
            None => ", and it does not ask for a client certificate",
        };
        let hints = [
            cluster.if_replaced(name).map(|it| it + "."),
            self.new_name().map(|new| restore_hostname(name, new)).or_else(|| self.if_renamed()),
            last.filter(|_| expiry.is_none()).and_then(|last| self.shared_cause(node, last)),
            is_asking.then(|| "If that request is not its own, its kubelet does not ask.".into()),
        ];
        let remedy = Remedy::of(hints.into_iter().flatten()).and(steps);
        let code = if expiry.is_some() { ClientCertificateExpired } else { NodeSilent };
        let finding =
            Finding::new(code, format!("{heard}{sign}{unasked}"), remedy.and(self.token_hint()));
        Some(match self.machine.is_some_and(|host| host.state == HostState::Failed) {
            true => Finding { remedy: Remedy::default(), ..finding.at(Link::Heartbeat) },
            false => finding.at(link),
        })
    }

    /// Whether its kubelet presents a node's certificate that no CA of the cluster has signed.
    pub fn has_unknown_ca(&self) -> bool {
        let is_unknown = self.probe.presented().is_none_or(|it| {
            it.signed_by != SignedBy::KubeletCa && it.certificate.node().is_some()
        });
        is_unknown && self.distrust.as_ref().is_some_and(|it| it.code == CertificateOfAnotherCa)
    }

    /// A machine that has registered under a new name keeps its system UUID. So do some clones.
    fn if_renamed(&self) -> Option<String> {
        let (cluster, name) = (self.cluster, self.name);
        let last = cluster.long_silent_since(name)?;
        let uuid = cluster.messages_of(name)?.system_uuid.as_ref()?;
        let namesakes = cluster.observed.messages.systems.get(uuid)?.iter();
        let mut nodes = namesakes.filter(|it| *it != name).filter_map(|it| cluster.facts.node(it));
        let new = &nodes.find(|it| it.created > last)?.name;
        let or = format!(" If the new name is meant, {}.", cluster.removal(name));
        let or = if new.is_localhost() { "" } else { &or };
        Some(format!(
            "Node {new} has its system UUID, and came after its last heartbeat. {}{or}",
            restore_hostname(name, new)
        ))
    }

    fn new_name(&self) -> Option<&NodeName> {
        let cluster = self.cluster;
        let new_names = cluster.cache.new_names.get_or_init(|| {
            let requests = cluster.requests.values().flatten();
            let pairs = requests
                .filter_map(|(it, _)| cluster.former_node(it).cloned().zip(it.node.clone()));
            pairs.collect()
        });
        new_names.get(self.name)
    }

    /// What else has happened in the cluster at about the time of its last heartbeat.
    fn shared_cause(&self, node: &Node, last: Timestamp) -> Option<String> {
        let cluster = self.cluster;
        let authorities = cluster.facts.kubelet_ca().into_iter().flat_map(|it| &it.authorities);
        let made = authorities.map(|it| it.certificate.not_before);
        let is_rollout =
            |ca: &Timestamp| node.created < *ca && last.duration_since(*ca).abs() < CA_ROLLOUT;
        let is_older = |ca| self.last(Client).is_some_and(|it| it.issued() < ca);
        let new_ca =
            made.clone().find(is_rollout).or(made.min().filter(|oldest| is_older(*oldest)));
        let silences = cluster.cache.silences.get_or_init(|| {
            let silent = cluster.facts.nodes().filter(|it| cluster.is_silent(it));
            silent
                .filter_map(|it| Some((cluster.liveness(it).last_heartbeat?, it.name.clone())))
                .collect()
        });
        let from = last.checked_sub(TOGETHER).unwrap_or(last);
        let mut others =
            silences.range((from, self.name.clone())..).filter(|it| it.1 != *self.name);
        let is_one_of_many = others.next().is_some_and(|it| it.0.duration_since(last) < TOGETHER);
        let ready = "Its Node is still Ready: kube-controller-manager may be down too. If this is a \
                     dump, the node's clock may just be behind.";
        let many = "Other nodes fell silent at the same time, so look first at what they share: \
                    power, the network, and the API server's address, certificate and client CA.";
        let made = new_ca.filter(|_| !self.has_unknown_ca()).map(time);
        let made = made.map(|it| {
            format!("The cluster's CA dates from {it}. If it was replaced, {DISCARD_BOTH}.")
        });
        made.or(node.ready.then(|| ready.into())).or(is_one_of_many.then(|| many.into()))
    }
}
