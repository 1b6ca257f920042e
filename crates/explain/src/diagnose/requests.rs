//! The links that both certificates have: the request is approved, and the certificate issued.

use super::*;

/// A kubelet pauses for at most 32 s between requests. The rest allows for a slow signer.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(120);
const REDACTED: &str = "Run `node-approver explain` on the cluster, or on a dump that keeps \
    spec.request, which holds no secret.";
const FAILED: &str = "Mend what that message names. Kubernetes' own signer takes only a kubelet's \
    subject, names and usages; another signer has its own log.";
const DENIAL: &str = "Mend what that message names, or stop that approver: a denial is final.";
const OUR_DENIAL: &str =
    "node-approver denied it. `kubectl get csr -o yaml` shows its whole message, with the remedy.";

impl<'a> NodeView<'a> {
    /// The pending request that is most likely its kubelet's.
    fn request(&self, kind: Kind) -> Option<RequestVerdict<'a>> {
        let mut all = self.cluster.pending(self.name, kind).iter().copied();
        let latest = self.cluster.latest(self.name, kind);
        let is_alive = |it: &Verdict| matches!(it.reasons.first(), Some(Reason::NodeExists { .. }));
        let ips = |names: &[Name]| BTreeSet::from_iter(names.iter().filter_map(Name::as_ip));
        match kind {
            Client if !self.needs_client => all.find(|(it, _)| it.is_from_its_node()),
            Client => latest.filter(|(_, verdict)| !is_alive(verdict)),
            // A kubelet may ask under another identity, as on EKS or if it is a virtual one.
            Serving => latest.or_else(|| {
                let listed = Some(ips(&self.node?.addresses)).filter(|it| !it.is_empty())?;
                all.find(|(it, _)| it.names.as_ref().is_ok_and(|names| ips(names) == listed))
            }),
        }
    }

    pub fn is_asking(&self, kind: Kind) -> bool {
        self.is_unissued(kind) || self.request(kind).is_some() || self.rejection(kind).is_some()
    }

    /// A request that is stuck breaks nothing while the node has a good certificate of that kind.
    pub fn unless_working(&self, kind: Kind, state: State) -> State {
        let is_needed = if kind == Client { self.needs_client } else { self.needs_serving() };
        match state {
            _ if is_needed => state,
            State::Broken(finding) if !finding.is_the_clusters() => State::Warns(finding),
            _ => State::Holds,
        }
    }

    /// Its pending requests that are like its kubelet's, and the other groups.
    fn groups(&self, kind: Kind) -> (Vec<RequestVerdict<'a>>, Vec<Vec<RequestVerdict<'a>>>) {
        let own = self.request(kind).filter(|_| !self.is_unissued(kind)).map(|it| &it.0.name);
        let mut groups = self.cluster.alike(self.cluster.pending(self.name, kind));
        let own = groups.extract_if(.., |it| it.iter().any(|it| Some(&it.0.name) == own)).next();
        (own.unwrap_or_default(), groups)
    }

    pub fn approved(&self, kind: Kind) -> State {
        let own = self.groups(kind).0;
        let is_held = own.iter().any(|it| it.1.outcome.is_objection());
        let state = match self.rejection(kind).filter(|_| !is_held) {
            _ if self.is_unissued(kind) => return State::Holds,
            Some(rejection) => State::Broken(rejection),
            None if own.is_empty() => return self.has_certificate(kind),
            None => self.judge(&own),
        };
        self.unless_working(kind, state)
    }

    /// The findings about the requests in its name that [`Self::approved`] does not speak of.
    pub fn other_requests(&self, kind: Kind) -> Vec<Finding> {
        let (own, groups) = self.groups(kind);
        let others = groups.iter().filter_map(|group| match self.judge(group) {
            State::Broken(finding) if !finding.is_the_clusters() => Some(finding),
            _ => None,
        });
        let is_hidden = self.is_unissued(kind) || own.iter().any(|it| it.1.outcome.is_objection());
        let hidden = self.rejection(kind).filter(|_| is_hidden);
        others.chain(hidden).map(|it| it.at(Link::approval(kind))).collect()
    }

    fn judge(&self, alike: &[RequestVerdict]) -> State {
        let Some(&pending @ (request, verdict)) = alike.first() else { return State::Holds };
        let (cluster, name, kind) = (self.cluster, self.name, request.kind);
        let waits = format!("{kind} request waits for approval");
        // Automatic recovery is the approver's, which has not objected.
        let is_automatic = is_lockout(verdict) && cluster.is_inconclusive(verdict);
        let code = if cluster.approver_leads() { ApproverStalled } else { ApproverNotRunning };
        let finding = match verdict.outcome {
            Outcome::Ignore => return self.left_to_kubernetes(pending),
            Outcome::Approve if cluster.observed.is_stock => cluster.objection(alike),
            Outcome::Approve => {
                let run = match kind == Client && self.node.is_some() {
                    true => format!("`node-approver recover {name}`"),
                    false => format!("`node-approver wait --approve {name}`"),
                };
                let remedy = format!("If this stays, see that the approver works, or run {run}.");
                Some(Finding { effect_of: Some(code), ..Finding::new(code, waits, remedy) })
            }
            _ if is_automatic && cluster.published_reason(pending).is_none() => {
                Some(Finding::new(NodeLockedOut, waits, cluster.remedy(pending)))
            }
            _ => return cluster.objection(alike).map_or(State::Holds, State::Broken),
        };
        let is_late = cluster.age(request.created) > APPROVER_TIMEOUT;
        finding.map_or(State::Holds, |it| State::pending(it, is_late))
    }

    fn left_to_kubernetes(&self, pending @ (request, _): RequestVerdict) -> State {
        let (cluster, is_renewal) = (self.cluster, request.is_from_its_node());
        // The kubelet gives up on a request after a while, and a later one may have been granted.
        let is_superseded = self.has_had_since(Client, request.created);
        let (code, group, role) = match is_renewal {
            _ if is_superseded => return self.has_certificate(Client),
            true => (RenewalNotApproved, "system:nodes", "selfnodeclient"),
            false => (JoinNotApproved, "system:bootstrappers", "nodeclient"),
        };
        let (name, waited) = (escaped(&request.name), cluster.age(request.created));
        let is_late = waited > APPROVER_TIMEOUT && (self.node.is_some() || !is_renewal);
        let since = if is_late { &format!(": {name} is {} old", duration(waited)) } else { "" };
        let what = format!("client request waits for approval by kube-controller-manager{since}");
        let Request { username, groups, .. } = request;
        let (user, groups) = (quoted(username), list(groups.iter().map(|it| quoted(it)), 4));
        let check = format!(
            "Check that kube-controller-manager runs its csrapproving controller, and that the nodes' group, \
             such as {group}, is bound to the ClusterRole system:certificates.k8s.io:certificatesigningrequests:{role}. \
             The requester is {user}, in {groups}."
        );
        let remedy = match cluster.instead(pending) {
            Some(step) => step.into(),
            None if !is_renewal && username.starts_with(NODE_USER_PREFIX) => ANOTHERS_NAME.into(),
            None => Remedy::of(cluster.controller_manager_hint()).and([check]),
        };
        State::pending(Finding::new(code, what, remedy), is_late)
    }

    pub fn issued(&self, kind: Kind) -> State {
        let state = match self.cluster.unissued.get(&(self.name, kind)) {
            None if !self.is_asking(kind) => return self.has_certificate(kind),
            None => State::NotReached,
            Some(approved) => {
                let message = format!("{kind} request is approved and waits for the signer");
                let mut it = Finding::new(ApprovedNotIssued, message, self.cluster.signer_remedy());
                // A Node that is down for it has a finding of its own, beside the cluster's.
                it.effect_of = Some(it.code).filter(|_| !(kind == Client && self.is_silent));
                State::pending(it, self.cluster.age(*approved) >= SIGNER_TIMEOUT)
            }
        };
        self.unless_working(kind, state)
    }

    /// For the links that have held if the node has a certificate.
    pub fn has_certificate(&self, kind: Kind) -> State {
        let is_working = if kind == Client { self.has_joined() } else { !self.needs_serving() };
        State::holds_if(is_working || self.has_valid(kind))
    }

    fn in_use(&self, kind: Kind) -> Option<&Certificate> {
        let presented = self.probe.presented().map(|it| &it.certificate);
        presented.filter(|it| kind == Serving && it.node().as_ref() == Some(self.name))
    }

    /// Its last request was denied, has failed or is redacted, and it has had no certificate since.
    fn rejection(&self, kind: Kind) -> Option<Finding> {
        let it = self.cluster.log.rejections.get(&(Some(self.name.clone()), kind))?;
        let in_use = self.in_use(kind).map(Certificate::lifetime);
        let is_past = self.last(kind).iter().chain(&in_use).any(|new| it.created < new.issued());
        // A bootstrap request in a live node's name is an impostor's, and rightly denied.
        let is_anothers = it.state == RequestDenied && !it.is_from_its_node && !self.needs_client;
        (!is_anothers && !is_past).then(|| rejected(it, kind))
    }

    /// Finds a kubelet that asks again whenever it is issued a certificate.
    pub fn repeats(&self, kind: Kind) -> Option<State> {
        let all = self.cluster.log.issuances.get(&(self.name.clone(), kind));
        let all = all.filter(|it| it.len() == REPEATS)?;
        let (since, (asked, lifetime, names)) = (time(all.first()?.0), all.last()?);
        let is_needless = all.iter().tuple_windows().all(|((_, had, old), (at, _, new))| {
            let pause = at.duration_since(had.issued());
            old == new && !pause.is_negative() && pause <= LONGEST_PAUSE && !had.is_due(*at)
        });
        // If the kubelet presents the last certificate, or one as good, another program is asking.
        let is_content = self.in_use(kind).is_some_and(|it| {
            let covers = names.iter().all(|name| it.names.contains(name));
            it.lifetime() >= *lifetime || (covers && !it.lifetime().is_due(self.cluster.now))
        });
        (is_needless && self.cluster.age(*asked) <= LONGEST_PAUSE && !is_content).then_some(())?;
        let had = format!("it has had {REPEATS} like {kind} certificates since {since}");
        let message = format!("its kubelet does not keep what it is issued: {had}");
        let stem = if kind == Client { "kubelet-client" } else { "kubelet-server" };
        let remedy = format!(
            "It cannot store them, or takes them for expired: check its disk and its clock. If \
             {stem}-current.pem is no symbolic link, as after a copy, run `cd /var/lib/kubelet/pki && \
             mv {stem}-current.pem {stem}-copy.pem && ln -s {stem}-copy.pem {stem}-current.pem`."
        );
        Some(self.unless_working(kind, broken(KubeletKeepsAsking, message, remedy)))
    }
}

impl ClusterView<'_> {
    /// Splits a node's requests of one kind into those that one finding can speak of.
    pub(super) fn alike<'r>(&self, all: &[RequestVerdict<'r>]) -> Vec<Vec<RequestVerdict<'r>>> {
        let key = |(it, verdict): &RequestVerdict| match verdict.outcome {
            Outcome::Approve if self.observed.is_stock => (Outcome::Hold, it.is_from_its_node()),
            outcome => (outcome, it.is_from_its_node()),
        };
        let requests = all.iter().copied().sorted_by_key(key).collect_vec();
        requests.chunk_by(|a, b| key(a) == key(b)).map(<[_]>::to_vec).collect()
    }

    /// What there is to say of a request where ours is not the approver.
    fn unapproved(&self, request: &Request, telling: Option<&Reason>) -> String {
        let (user, names) = (quoted(&request.username), request.names.iter().flatten());
        let has_token = request.groups.iter().any(|it| &**it == "system:bootstrappers");
        let mut why = match &self.observed.auto_approve_bindings {
            _ if request.kind == Serving => format!("for {}", list(names, 8)),
            Some(Ok(_)) if has_token => format!("as {user}, and no binding lets Kubernetes do so"),
            _ => format!("as {user}"),
        };
        why.extend(telling.map(|it| format!("; {}", describe(it))));
        format!("nobody has approved its request {why}")
    }

    /// One finding for requests that are held or refused, however often the node has asked.
    pub(super) fn objection(&self, alike: &[RequestVerdict]) -> Option<Finding> {
        let (pending @ (newest, verdict), (oldest, _)) = (*alike.first()?, alike.last()?);
        let (reasons, is_stock) = (self.reasons(pending), self.observed.is_stock);
        let telling = verdict.reasons.iter().find(|it| self.is_telling(it) && !self.is_hidden(it));
        let (why, reason) = match is_stock {
            true => (&self.unapproved(newest, telling), telling.map(Reason::code)),
            false => reasons.first().map(|it| (&it.message, Some(it.code)))?,
        };
        let (kind, name, number) = (newest.kind, escaped(&newest.name), alike.len());
        let age = self.ago(oldest.created);
        let code = match reason {
            Some(Code::NoHost) if number > 1 && !is_stock => UnknownHostRetrying,
            Some(Code::NodeLockedOut) => NodeLockedOut,
            _ if verdict.outcome == Outcome::Refuse => RequestRefused,
            _ => RequestHeld,
        };
        let message = match (code == UnknownHostRetrying, number) {
            (true, _) => format!("it has asked to join {number} times in {age}, but {why}"),
            (_, 1) => format!("{why} ({kind} request {name}, {age} old)"),
            _ => format!("{why} ({number} {kind} requests in {age}, the last {name})"),
        };
        let more = (reasons.len() > 1 && !is_stock && self.instead(pending).is_none()).then(|| {
            let (name, more) = (shell_word(&newest.name), count(reasons.len() - 1, "more reason"));
            format!("`node-approver explain {name}` shows {more}.")
        });
        Some(Finding { reason, ..Finding::new(code, message, self.remedy(pending).and(more)) })
    }
}

pub(super) fn rejected(rejection: &Rejection, kind: Kind) -> Finding {
    let Rejection { name, created, state, said, count, .. } = rejection;
    let request = format!("{} of {}", escaped(name), time(*created));
    let which = match count {
        1 => format!("the {kind} request {request}"),
        _ => format!("the last of {count} {kind} requests, {request},"),
    };
    let (what, remedy) = match state {
        RequestRedacted => ("is pending, and its content is redacted", REDACTED),
        RequestFailed => ("was approved, and then marked Failed", FAILED),
        _ if said.contains(" (NodeCSRDeny") => ("was denied", OUR_DENIAL),
        _ => ("was denied", DENIAL),
    };
    let delete = format!("`kubectl delete csr {}`", shell_word(name));
    let retry = match Request::is_reused(name) {
        _ if *state == RequestRedacted => "",
        true => &format!("Its kubelet would come back to it, so run {delete}, and restart it."),
        false => "The kubelet asks again within a minute.",
    };
    Finding::new(*state, format!("{which} {what}{said}"), Remedy::of([remedy, retry]))
}
