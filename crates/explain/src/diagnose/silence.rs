//! A Node that has stopped sending heartbeats, and does not ask so that it could pass.

use super::*;

/// A new CA is in force within this time of being made.
const CA_ROLLOUT: SignedDuration = SignedDuration::from_hours(2);
const DISCARD: &str = "give the kubelet's kubeconfigs the cluster's present CA, and on the node \
    run `rm /var/lib/kubelet/pki/kubelet-client-current.pem /var/lib/kubelet/pki/kubelet-server-current.pem`";
const NO_WAY: &str = "Read its kubelet's log for why it does not get through: the address in its \
    kubeconfig, DNS, a proxy, a firewall or load balancer, the API server's certificate, its own clock, or a new hostname.";
const NOT_RUNNING: &str = "Check that the machine and its kubelet run; the kubelet's log says why it \
    exits. If that names a damaged file in /var/lib/kubelet/pki, move the file aside.";
const RESTART_K3S: &str = "restart its k3s or RKE2 service, which fetches new certificates. The \
    service's log also shows a token or a node password that the server rejects.";
const ELSEWHERE: &str = "Where an installer hands out the certificates, have that renew them.";

impl NodeView<'_> {
    pub fn find_silence(&self, node: &Node) -> Finding {
        let (cluster, name) = (self.cluster, self.name);
        let (last, expiry) = (cluster.liveness(node).last_heartbeat, cluster.client_expiry(node));
        let heard = last.map(|last| format!("it has been silent since {}", time(last)));
        let heard = heard.unwrap_or("it has never sent a heartbeat".into());
        // Kubernetes goes by when a heartbeat arrives, and would have marked a silent Node.
        let is_watched = matches!(cluster.observed.controller_manager, ApproverState::Leading(_));
        let may_lag = node.ready && is_watched && node.clock_lead.is_none() && expiry.is_none();
        let new_name = cluster.survey.new_names.get(name).filter(|_| expiry.is_none());

        if let Some(host) = self.machine.filter(|host| host.state == HostState::Deleting) {
            let message = format!("{heard}, and its {host} is being deleted");
            let remedy = "Its controller deletes the Node next. If this stays, look at the Machine's status.";
            Finding::new(NodeNotReady, message, remedy).at(Link::Machine)
        } else if let Some(early) = self.not_yet_valid(Client) {
            early.at(Link::ClientInUse)
        } else if let Some(lag) = cluster.old_heartbeat(node).filter(|_| may_lag) {
            let dated = format!("it dates its last heartbeat {} back", cluster.ago(lag));
            let message = dated + ", and yet kube-controller-manager holds it Ready";
            let remedy = Remedy::of(["Its clock is probably behind: correct it.", NOT_RUNNING]);
            Finding::new(NodeSilent, message, remedy).at(Link::Heartbeat)
        } else if let Some(new) = new_name {
            let what = format!("{heard}, and {new} asks with its credential or its address");
            Finding::new(NodeSilent, what, restore_hostname(name, new)).at(Link::Heartbeat)
        } else if self.machine.is_some_and(|host| host.state == HostState::Failed) {
            Finding { remedy: Remedy::default(), ..self.cut_off(node, &heard).at(Link::Heartbeat) }
        } else {
            self.cut_off(node, &heard)
        }
    }

    /// Its silence at the earliest link that something shows to be broken, with the likely causes.
    fn cut_off(&self, node: &Node, heard: &str) -> Finding {
        let (cluster, name) = (self.cluster, self.name);
        let (expiry, is_asking) = (cluster.client_expiry(node), self.is_asking(Client));
        let bootstrap = format!(
            "restart its kubelet with a valid token in its --bootstrap-kubeconfig, a file that \
             kubeadm deletes after the join. Once it asks, run `node-approver recover {name}`."
        );
        let ask = if self.is_k3s() { RESTART_K3S } else { &bootstrap };
        let if_lost = format!("If its client certificate has expired or is lost, {ask}");
        let error = if let Proxy::Unreachable(why) = &self.probe.proxy { why } else { "" };
        let is_off = error.contains("dial tcp") && !error.contains("lookup ");
        let (link, sign, steps) = if self.has_unknown_ca() {
            let sign = ", its kubelet has a certificate from a CA that the cluster does not know";
            let step = format!("If etcd was restored or the CA replaced, {DISCARD}, and {ask}");
            (Link::ClientInUse, sign.into(), vec![step, NO_WAY.into()])
        } else if let Some(expiry) = expiry.map(time) {
            let link = if is_asking { Link::ClientInUse } else { Link::ClientRequest };
            let step = format!("Switch the machine on, and {ask}");
            (link, format!(", its client certificate expired at {expiry}"), vec![step])
        } else if self.answers() && !is_asking {
            (Link::ReachesApi, ", yet its kubelet answers".into(), vec![NO_WAY.into(), if_lost])
        } else {
            let link = if is_off && !is_asking { Link::Machine } else { Link::Heartbeat };
            let sign = if is_off { ", its kubelet does not answer" } else { "" };
            (link, sign.into(), vec![NOT_RUNNING.into(), NO_WAY.into(), if_lost])
        };
        let code = if expiry.is_some() { ClientCertificateExpired } else { NodeSilent };
        let what = if expiry.is_some() { "another" } else { "a client certificate" };
        let is_mute = !is_asking && !self.is_k3s();
        let unasked = if is_mute { &format!(", and it does not ask for {what}") } else { "" };
        let causes = Remedy::of(cluster.if_replaced(name, None))
            .and(self.if_renamed())
            .and(self.shared_cause(node).filter(|_| expiry.is_none()));
        // Only if nothing else explains its silence, and no provisioner would remove the Node.
        let is_seen = is_asking || self.answers() || self.machine.is_some() || expiry.is_some();
        let is_gone = cluster.long_silent_since(name).is_some() && causes.0.is_empty() && !is_seen;
        let gone = format!("Only if the machine is gone for good, {}.", cluster.removal(name));
        let anothers = "If that request is not its own, its kubelet does not ask.";
        let otherwise = Some(ELSEWHERE).filter(|_| cluster.observed.is_stock && is_mute);
        let remedy = causes.and(is_asking.then_some(anothers)).and(steps).and(otherwise);
        let remedy = remedy.and(self.token_hint()).and(is_gone.then_some(gone));
        Finding::new(code, format!("{heard}{sign}{unasked}"), remedy).at(link)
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
        if let Some(new) = cluster.survey.new_names.get(name) {
            return Some(restore_hostname(name, new));
        }
        let last = cluster.long_silent_since(name)?;
        let uuid = cluster.messages_of(name)?.system_uuid.as_ref()?;
        let namesakes = cluster.observed.messages.systems.get(uuid)?.iter();
        let mut nodes = namesakes.filter(|it| *it != name).filter_map(|it| cluster.facts.node(it));
        let new = &nodes.find(|it| it.created > last)?.name;
        let or = format!(" If the new name is meant, {}.", cluster.removal(name));
        let steps = restore_hostname(name, new) + if new.is_localhost() { "" } else { &or };
        Some(format!("Node {new} has its system UUID, and came after its last heartbeat. {steps}"))
    }

    /// What else has happened in the cluster at about the time of its last heartbeat.
    fn shared_cause(&self, node: &Node) -> Option<String> {
        let (cluster, last) = (self.cluster, self.cluster.liveness(node).last_heartbeat?);
        let authorities = cluster.facts.kubelet_ca().into_iter().flat_map(|it| &it.authorities);
        let made = authorities.map(|it| it.certificate.not_before);
        let rollout = made.clone().find(|ca| last.duration_since(*ca).abs() < CA_ROLLOUT);
        let oldest = made.min().filter(|ca| self.last(Client).is_some_and(|it| it.issued() < *ca));
        let new_ca = rollout.filter(|ca| node.created < *ca).or(oldest).map(time);
        let ready = "Its Node is still Ready: kube-controller-manager may be down too. If this is a \
                     dump, the node's clock may just be behind.";
        let many = "Other nodes fell silent at the same time, so look first at what they share: power, the network, \
            a restore, their certificates' expiry, and the API server's address, certificate and client CA.";
        match new_ca.filter(|_| !self.has_unknown_ca()) {
            Some(at) => Some(format!("The cluster's CA dates from {at}. If replaced, {DISCARD}.")),
            None if node.ready => Some(ready.into()),
            None => cluster.survey.silent_together.contains(self.name).then(|| many.into()),
        }
    }
}
