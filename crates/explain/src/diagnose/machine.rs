//! The links of a node that is yet to join: its Machine, its first request and its Node.

use super::*;

/// A Machine that reports trouble for this long is not just starting. Any other gets thrice as long.
const BOOT_TIME: SignedDuration = SignedDuration::from_mins(10);
/// Requests further back than this say nothing of the machines that run now.
const RECENT: SignedDuration = SignedDuration::from_hours(1);
const MANY_LOST: usize = 3;
const ABSENT: &str = "it has no Node and no pending client request";
const WAY_TO_THE_API: &str = "Check with its provider that the machine stays up. Read its console, and the logs of \
    its bootstrap and its kubelet. The kubelet must run with the right time, resolve and reach the API server and trust \
    its CA, and have a bootstrap token or other credential that has not expired and may create requests.";
const REFUSED: &str = "If its kubelet gets through and no Node comes, its log says why. The API server \
    refuses a Node that has another name than the credential, or labels that a kubelet may not set, and a \
    webhook may too. If the log says Unauthorized, the API server does not know that credential, as when \
    its --client-ca-file lacks the signer's CA.";
const NO_INSTANCE: &str = "Its provider reports no instance. Read the Machine's status and its \
    controller's log: quota, credentials, the image and bootstrap data are the usual causes.";
const UNREPORTED: &str = "It reports neither an instance nor an error: read its controller's log. If its machine \
    runs, perhaps as a node without a host, approvers and links still need the Machine's addresses and provider ID.";
const NOT_FOUND: &str = "If the machine still runs, the cloud's controller did not find it by its provider \
    ID or its name. Read that controller's log, mend that, and restart the kubelet, which creates its Node only then.";
const RESTART: &str =
    "A kubelet creates its Node only when it starts, so if that was deleted, restart the kubelet.";

fn has_instance(host: &Host) -> bool {
    host.provider_id.is_some() || !host.addresses.is_empty()
}

pub(super) fn failed(host: &Host) -> Option<Finding> {
    let message = format!("{host} has failed, so no node joins or is recovered as that host");
    let remedy = "Its status has the provider's error. Mend that, and replace the Machine. Deleting it \
                  destroys any instance that it still has.";
    (host.state == HostState::Failed).then(|| Finding::new(MachineFailed, message, remedy))
}

impl NodeView<'_> {
    /// Whether anything has come from its kubelet that needs a way to the API server.
    pub fn is_heard(&self) -> bool {
        let has_asked = self.node.is_none() && self.cluster.has_asked_to_join(self.name);
        has_asked || self.has_joined() || self.is_asking(Client)
    }

    /// Whether it is known to have a client certificate that works, or to have had one and a Node.
    pub fn has_joined(&self) -> bool {
        let is_linked = self.machine.is_some_and(|it| it.link.is_some());
        if self.node.is_some() { !self.needs_client } else { is_linked || self.is_asking(Serving) }
    }

    pub fn machine_runs(&self) -> State {
        match (self.machine.and_then(failed), self.machine.filter(|it| lacks_link(it)), self.node) {
            (Some(failed), ..) => self.unless_working(Client, State::Broken(failed)),
            (_, Some(host), Some(node)) => State::Warns(self.not_linked(host, node)),
            (_, Some(host), None) if self.is_heard() || has_instance(host) => State::Holds,
            (_, Some(_), None) if self.quotes().is_empty() => State::holds_if(false),
            (_, Some(host), None) => self.not_joining(host, NO_INSTANCE.into()),
            (_, None, _) => State::holds_if(self.is_heard() || self.answers()),
        }
    }

    fn not_linked(&self, host: &Host, Node { name, provider_id: id, .. }: &Node) -> Finding {
        let agree = ", and the two agree. Read the host's status, and its controller's log.";
        let check = ": check that the Node has the Machine's spec.providerID, and that the Machine's controller runs.";
        let rest = if id.is_some() && *id == host.provider_id { agree } else { check };
        let remedy = self.cluster.if_replaced(name, None);
        let remedy = remedy.unwrap_or(format!("Links are made by provider ID{rest}"));
        let message = format!("{host} is not linked to Node {name}");
        Finding { quotes: self.quotes(), ..Finding::new(MachineNotLinked, message, remedy) }
    }

    /// That no request has come does not show whether its kubelet gets through.
    pub fn asks_to_join(&self) -> State {
        let running = self.machine.filter(|it| lacks_link(it) && has_instance(it));
        let awaited = running.filter(|_| self.node.is_none() && !self.is_heard());
        let Some(host) = awaited else { return State::holds_if(self.is_heard()) };
        let misnamed = self.cluster.survey.stray.and_then(|it| wrong_hostname(it, host));
        self.not_joining(host, Remedy::of(misnamed).and(self.ways_to_fail().0))
    }

    /// Some nodes join without a request, and Kubernetes soon deletes those that are granted. So a
    /// node that has left no trace may have got as far as creating its Node.
    fn ways_to_fail(&self) -> Remedy {
        Remedy::from(WAY_TO_THE_API).and(self.token_hint()).and([REFUSED])
    }

    fn not_joining(&self, host: &Host, remedy: Remedy) -> State {
        let age = host.created.map(|at| self.cluster.age(at)).unwrap_or_default();
        let Observations { is_stock, nodes: named, .. } = self.cluster.observed;
        let is_over = !is_stock && age > self.cluster.engine.config().client.join_window;
        let patience = if self.quotes().is_empty() { BOOT_TIME * 3 } else { BOOT_TIME };
        let patience = if named.contains(self.name) { REGISTRATION_TIMEOUT } else { patience };
        let late = format!("{host} has no Node after {}", duration(age));
        let message = match self.cluster.survey.lost_hosts {
            _ if is_over => format!("{late}, and its join window is over"),
            // A provisioner may replace them sooner than we would lose patience.
            lost @ MANY_LOST.. => format!("{late}, and {lost} hosts have just come and gone too"),
            _ if age > patience => late,
            _ => return State::Waits(Finding::new(MachineNotLinked, ABSENT, remedy)),
        };
        let later = "If it asks late, `node-approver explain` shows how to let it in.";
        broken(MachineNotLinked, message, remedy.and(is_over.then_some(later)))
    }

    /// Says so if no bootstrap token is valid. The nodes of OpenShift and k3s use none.
    pub fn token_hint(&self) -> Option<String> {
        let tokens = self.cluster.observed.messages.tokens.as_ref()?;
        let api = self.machine.map(|it| it.api);
        let state = match tokens.last() {
            _ if self.is_k3s() || api == Some(HostApi::OpenShift) => return None,
            Some((expiry, _)) if self.cluster.now < *expiry => return None,
            Some((expiry, name)) => format!("The last, {name}, expired at {}", time(*expiry)),
            None => "Kubernetes deletes those that have expired".to_owned(),
        };
        let lead = "No bootstrap token is valid now, so a kubelet that uses one needs a new one";
        Some(format!("{lead}. {state}."))
    }

    /// For a node that has no Node.
    pub fn registers(&self) -> State {
        let (cluster, name) = (self.cluster, self.name);
        let Observations { nodes: named, messages, lacks_nodes, .. } = cluster.observed;
        let (latest, is_named) = (cluster.latest(name, Serving), named.contains(name));
        let renamed = latest.and_then(|it| cluster.instead(it));
        let remedy = renamed.map_or_else(|| Remedy::of([RESTART, REFUSED]), Remedy::from);
        let missing = |it: &str| Finding::new(NodeMissing, it, remedy.clone());
        let linked = self.machine.filter(|it| it.state == HostState::Live && it.link.is_some());
        let asking = latest.filter(|(it, _)| cluster.age(it.created) > APPROVER_TIMEOUT);
        let asking = asking.filter(|(it, _)| it.abandoned_at() > Some(cluster.now));
        // Unless a host waits for it, or it would be the first, a node may have been scaled away.
        let is_wanted = cluster.host_of(name).is_some_and(|it| it.state == HostState::Live)
            || cluster.facts.nodes().len() == 0;
        let is_deleted = messages.deleted.contains(name) && !self.is_just_issued(Client);
        if *lacks_nodes {
            State::Unknown("the dump has no Nodes".into())
        } else if is_deleted && self.machine.is_none() && !self.is_asking(Client) {
            let it = Finding::new(NodeMissing, "its Node was deleted", NOT_FOUND);
            State::pending(it, is_named || is_wanted || asking.is_some())
        } else if let Some(client) = self.last(Client).filter(|_| asking.is_none()) {
            let is_late = is_wanted && cluster.age(client.issued()) > REGISTRATION_TIMEOUT;
            let finding = missing("it has a client certificate, but no Node yet");
            State::pending(finding, is_late || is_named)
        } else if let Some(host) = linked.filter(|_| !self.is_asking(Client)) {
            let gone = "Only if its provider shows that the instance is gone, delete the Machine.";
            let message = format!("{host} is linked to it, but there is no such Node");
            broken(NodeMissing, message, remedy.and([gone]))
        } else if asking.is_some() {
            State::Broken(missing("its kubelet asks for a serving certificate, but it has no Node"))
        } else if self.is_heard() {
            State::NotReached
        } else if let Some(host) = self.machine.filter(|it| lacks_link(it)) {
            let is_told = has_instance(host) || !self.quotes().is_empty();
            if is_told { State::NotReached } else { self.not_joining(host, UNREPORTED.into()) }
        } else {
            let awaited = cluster.survey.awaited.as_ref().map(|(other, host)| {
                format!("{host} has no Node either. If that is its host, see `node-approver explain node/{other}`.")
            });
            let remedy = Remedy::of(awaited).and(["Check that the machine has this hostname."]);
            let remedy = remedy.and(self.ways_to_fail().0).and([RESTART]);
            let message = format!("{ABSENT}, and nothing shows how far it has got");
            State::pending(Finding::new(NodeMissing, message, remedy), is_named)
        }
    }

    /// Two machines of one name overwrite each other's addresses and boot ID.
    pub fn is_one_machine(&self, node: &Node) -> State {
        let (cluster, messages) = (self.cluster, self.cluster.messages_of(self.name));
        let own = cluster.pending(self.name, Serving).iter().filter(|it| it.0.is_from_its_node());
        let pending = own.filter_map(|(it, _)| Some((it.created, it.names.as_deref().ok()?)));
        let issued = cluster.log.issuances.get(&(self.name.clone(), Serving)).into_iter().flatten();
        let all = issued.map(|(asked, _, names)| (*asked, &names[..])).chain(pending).sorted();
        let recent = all.filter(|(at, _)| cluster.age(*at) < RECENT + cluster.observed.staleness);
        let lowest = |names: &[Name]| names.iter().filter_map(Name::as_ip).min();
        let turns = recent.map(|(_, names)| names).chain([&*node.addresses]);
        let mut turns = Vec::from_iter(turns.filter(|names| lowest(names).is_some()));
        turns.dedup_by(|a, b| a.iter().any(|it| it.as_ip().is_some() && b.contains(it)));
        let turns = Vec::from_iter(turns.into_iter().filter_map(lowest));
        let returns = turns.iter().tuple_windows().filter(|(a, _, c)| a == c).count();
        let mut boots = messages.into_iter().flat_map(|it| &it.boots).tuple_windows();
        let overlap = boots.find(|(a, b)| a.1 < b.2 && b.1 < a.2 && cluster.age(a.2) < RECENT);
        let sign = match overlap {
            Some((a, b)) => format!("its boot ID alternates between {} and {}", a.0, b.0),
            None if returns > 0 => format!("its address has been in turn {}", list(turns, 6)),
            None => return State::Holds,
        };
        let uuid = messages.and_then(|it| it.system_uuid.as_ref());
        let uuid = uuid.map(|it| format!(", and just now its system UUID is {it}"));
        let message = format!("two machines seem to share its Node: {sign}");
        let remedy = "Rename one of them: give it a hostname or a --hostname-override of its own, empty \
            its /var/lib/kubelet/pki, and let it join anew. If it is one machine whose address changes \
            back and forth, set its kubelet's --node-ip.";
        let finding = Finding::new(NodeShared, message + &uuid.unwrap_or_default(), remedy);
        // One return may be a mistake that has been corrected.
        match overlap.is_some() || returns > 1 {
            true => State::Broken(finding),
            false => State::Warns(Finding { severity: Severity::Warning, ..finding }),
        }
    }
}
