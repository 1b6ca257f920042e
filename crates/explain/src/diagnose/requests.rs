//! The links that both certificates have: the request is approved, and the certificate issued.

use super::*;

/// Splits a node's requests of one kind into those that one finding can speak of.
pub(super) fn alike<'a>(requests: &[RequestVerdict<'a>]) -> Vec<Vec<RequestVerdict<'a>>> {
    let key = |(request, verdict): &RequestVerdict| (verdict.outcome, request.is_from_its_node());
    let mut requests = requests.to_vec();
    requests.sort_by_key(key);
    requests.chunk_by(|a, b| key(a) == key(b)).map(<[_]>::to_vec).collect()
}

impl<'a> NodeView<'a> {
    /// The pending request that is most likely its kubelet's.
    fn request(&self, kind: Kind) -> Option<RequestVerdict<'a>> {
        let (cluster, name) = (self.cluster, self.name);
        let (mut all, latest) =
            (cluster.pending(name, kind).iter().copied(), cluster.latest(name, kind));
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
        self.cluster.unissued.contains_key(&(self.name, kind))
            || self.request(kind).is_some()
            || self.rejection(kind).is_some()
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

    pub fn approved(&self, kind: Kind) -> State {
        let (cluster, request) = (self.cluster, self.request(kind));
        let state = match (request, self.rejection(kind)) {
            _ if cluster.unissued.contains_key(&(self.name, kind)) => return State::Holds,
            (Some(own), rejection) if own.1.outcome.is_objection() || rejection.is_none() => {
                let mut groups = alike(cluster.pending(self.name, kind)).into_iter();
                let group = groups.find(|it| it.iter().any(|(it, _)| it.name == own.0.name));
                self.judge(&group.unwrap_or(vec![own]))
            }
            (_, Some(rejection)) => State::Broken(rejection),
            _ => return self.has_certificate(kind),
        };
        self.unless_working(kind, state)
    }

    /// The findings about the requests in its name that [`Self::approved`] does not speak of.
    pub fn other_requests(&self, kind: Kind) -> Vec<Finding> {
        let is_unissued = self.cluster.unissued.contains_key(&(self.name, kind));
        let own = self.request(kind).filter(|_| !is_unissued);
        let mut groups = alike(self.cluster.pending(self.name, kind));
        groups.retain(|it| !it.iter().any(|it| own.is_some_and(|own| own.0.name == it.0.name)));
        let others = groups.iter().filter_map(|group| match self.judge(group) {
            State::Broken(finding) if !finding.is_the_clusters() => Some(finding),
            _ => None,
        });
        let is_hidden = is_unissued || own.is_some_and(|it| it.1.outcome.is_objection());
        let link = Link::approval(kind);
        others.chain(self.rejection(kind).filter(|_| is_hidden)).map(|it| it.at(link)).collect()
    }

    fn judge(&self, alike: &[RequestVerdict]) -> State {
        let Some(&pending @ (request, verdict)) = alike.first() else { return State::Holds };
        let (cluster, name, kind) = (self.cluster, self.name, request.kind);
        let (waited, waits) =
            (cluster.age(request.created), format!("{kind} request waits for approval"));
        let finding = match verdict.outcome {
            Outcome::Approve => {
                let code =
                    if cluster.approver_leads() { ApproverStalled } else { ApproverNotRunning };
                let remedy = match kind == Client && self.node.is_some() {
                    true => format!("If this stays, see that the approver works, or run `node-approver recover {name}`.").into(),
                    false if cluster.observed.is_stock => cluster.remedy(pending),
                    false => format!("If this stays, see that the approver works, or run `node-approver wait --approve {name}`.").into(),
                };
                Finding { effect_of: Some(code), ..Finding::new(code, waits, remedy) }
            }
            Outcome::Ignore => return self.left_to_kubernetes(pending),
            // Automatic recovery is the approver's, which has not objected.
            _ if is_lockout(verdict)
                && cluster.is_inconclusive(verdict)
                && cluster.published_reason(pending).is_none() =>
            {
                Finding::new(NodeLockedOut, waits, cluster.remedy(pending))
            }
            _ => return cluster.objection(alike).map_or(State::Holds, State::Broken),
        };
        State::pending(finding, waited > APPROVER_TIMEOUT)
    }

    fn left_to_kubernetes(&self, pending @ (request, _): RequestVerdict) -> State {
        let (cluster, is_renewal) = (self.cluster, request.is_from_its_node());
        // The kubelet gives up on a request after a while, and a later one may have been granted.
        if self.has_had_since(Client, request.created) {
            return self.has_certificate(Client);
        }
        let (code, group, role) = match is_renewal {
            true => (RenewalNotApproved, "system:nodes", "selfnodeclient"),
            false => (JoinNotApproved, "system:bootstrappers", "nodeclient"),
        };
        let (name, waited) = (escaped(&request.name), cluster.age(request.created));
        let is_late = waited > APPROVER_TIMEOUT && (self.node.is_some() || !is_renewal);
        let since = if is_late { &format!(": {name} is {} old", duration(waited)) } else { "" };
        let message =
            format!("client request waits for approval by kube-controller-manager{since}");
        let (user, groups) =
            (quoted(&request.username), request.groups.iter().map(|it| quoted(it)));
        let usual = Remedy::of(cluster.controller_manager_hint()).and([format!(
            "Check that kube-controller-manager runs its csrapproving controller, and that the nodes' group, \
             such as {group}, is bound to the ClusterRole system:certificates.k8s.io:certificatesigningrequests:{role}. \
             The requester is {user}, in {}.",
            list(groups, 4)
        )]);
        let remedy = match cluster.instead(pending) {
            Some(step) => step.into(),
            None if !is_renewal && request.username.starts_with(NODE_USER_PREFIX) => {
                Reason::NotABootstrapper { username: request.username.clone() }.remedy().into()
            }
            None => usual,
        };
        State::pending(Finding::new(code, message, remedy), is_late)
    }

    pub fn issued(&self, kind: Kind) -> State {
        let cluster = self.cluster;
        let state = match cluster.unissued.get(&(self.name, kind)) {
            None if !self.is_asking(kind) => return self.has_certificate(kind),
            None => State::NotReached,
            Some(approved) => {
                let message = format!("{kind} request is approved and waits for the signer");
                let it = Finding::new(ApprovedNotIssued, message, cluster.signer_remedy().clone());
                // A Node that is down for it has a finding of its own, beside the cluster's.
                let effect_of = Some(it.code).filter(|_| !(kind == Client && self.is_silent));
                State::pending(
                    Finding { effect_of, ..it },
                    cluster.age(*approved) >= SIGNER_TIMEOUT,
                )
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
        let mut lifetimes =
            self.last(kind).into_iter().chain(self.in_use(kind).map(Certificate::lifetime));
        // A bootstrap request in a live node's name is an impostor's, and rightly denied.
        let is_anothers = it.state == RequestDenied && !it.is_from_its_node && !self.needs_client;
        (!is_anothers && !lifetimes.any(|since| it.created < since.issued()))
            .then(|| rejected(it, kind))
    }

    /// Finds a kubelet that asks again whenever it is issued a certificate.
    pub fn repeats(&self, kind: Kind) -> Option<Finding> {
        let since =
            self.cluster.log.repeats(self.name, kind, self.in_use(kind), self.cluster.now)?;
        let message = format!(
            "its kubelet does not keep what it is issued: it has had {REPEATS} like {kind} \
             certificates since {}",
            time(since)
        );
        let stem = if kind == Client { "kubelet-client" } else { "kubelet-server" };
        let remedy = format!(
            "It cannot store them, or takes them for expired: check its disk and its clock. If \
             {stem}-current.pem is no symbolic link, as after a copy, run `cd /var/lib/kubelet/pki && \
             mv {stem}-current.pem {stem}-copy.pem && ln -s {stem}-copy.pem {stem}-current.pem`."
        );
        Some(Finding::new(KubeletKeepsAsking, message, remedy))
    }
}

impl ClusterView<'_> {
    /// One finding for requests that are held or refused, however often the node has asked.
    pub(super) fn objection(&self, alike: &[RequestVerdict]) -> Option<Finding> {
        let (pending @ (newest, verdict), (oldest, _)) = (*alike.first()?, alike.last()?);
        let reasons = self.reasons(pending);
        let (reason, more) = reasons.split_first()?;
        let (kind, name, why) = (newest.kind, escaped(&newest.name), &reason.message);
        let (age, number) = (duration(self.age(oldest.created)), alike.len());
        let code = match reason.code {
            Code::NoHost if number > 1 => UnknownHostRetrying,
            Code::NodeLockedOut => NodeLockedOut,
            _ if verdict.outcome == Outcome::Refuse => RequestRefused,
            _ => RequestHeld,
        };
        let why = match self.observed.is_stock {
            true => &format!(
                "nobody has approved its request, and node-approver would {} it: {why}",
                verdict.outcome
            ),
            false => why,
        };
        let message = match (code, number) {
            (UnknownHostRetrying, _) => {
                format!("it has asked to join {number} times in {age}, but {why}")
            }
            (_, 1) => format!("{why} ({kind} request {name}, {age} old)"),
            _ => format!("{why} ({number} {kind} requests in {age}, the last {name})"),
        };
        let more = (!more.is_empty() && self.instead(pending).is_none()).then(|| {
            let (name, more) = (shell_word(&newest.name), count(more.len(), "more reason"));
            format!("`node-approver explain {name}` shows {more}.")
        });
        let finding = Finding::new(code, message, self.remedy(pending).and(more));
        Some(Finding { reason: Some(reason.code), ..finding })
    }
}

pub(super) fn rejected(rejection: &Rejection, kind: Kind) -> Finding {
    let Rejection { name, created, state, condition, count, .. } = rejection;
    let request = format!("{} of {}", escaped(name), time(*created));
    let which = match count {
        1 => format!("the {kind} request {request}"),
        _ => format!("the last of {count} {kind} requests, {request},"),
    };
    let remedy = match state {
        RequestRedacted => {
            "Run `node-approver explain` on the cluster, or on a dump that keeps spec.request, which \
             holds no secret."
        }
        RequestFailed => {
            "Mend what that message names. Kubernetes' own signer takes only a kubelet's subject, \
             names and usages; another signer has its own log."
        }
        _ if condition.reason == "NodeCSRDeny" => {
            "node-approver denied it. `kubectl get csr -o yaml` shows its whole message, with the remedy."
        }
        _ => "Mend what that message names, or stop that approver: a denial is final.",
    };
    let delete = format!("`kubectl delete csr {}`", shell_word(name));
    let (what, retry) = match (state, Request::is_reused(name)) {
        (RequestRedacted, _) => ("is pending, and its content is redacted", None),
        (RequestFailed, is_reused) => ("was approved, and then marked Failed", Some(is_reused)),
        (_, is_reused) => ("was denied", Some(is_reused)),
    };
    let retry = retry.map(|is_reused| match is_reused {
        true => {
            format!("Its kubelet would come back to this request, so run {delete}, and restart it.")
        }
        false => "The kubelet asks again within a minute.".to_owned(),
    });
    let message = format!("{which} {what}{}", describe_condition(condition));
    Finding::new(*state, message, Remedy::from(remedy).and(retry))
}
