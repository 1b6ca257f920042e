//! The links that both certificates have: the request is approved, and the certificate issued.

use node_approver_core::facts::SIGNER_TIMEOUT;
use node_approver_core::model::Kind;
use node_approver_core::reason::{Code, Reason};
use node_approver_core::request::Request;
use node_approver_core::verdict::Outcome;
use node_approver_types::certificate::Certificate;
use node_approver_types::text::{count, duration, escaped, shell_word, time};

use super::chain::NodeView;
use super::cluster::{is_anothers, is_lockout};
use super::control_plane::APPROVER_TIMEOUT;
use super::finding::FindingCode::*;
use super::{ClusterView, Finding, Link, RequestVerdict, State};
use crate::request_log::{REPEATS, Rejected, Rejection, describe_condition};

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
        let mut all = cluster.pending(name, kind).iter().copied();
        match kind {
            Kind::Client if !self.needs_client => all.find(|(it, _)| it.is_from_its_node()),
            Kind::Client => (cluster.latest(name, kind))
                .filter(|(_, it)| !matches!(it.reasons.first(), Some(Reason::NodeExists { .. })))
                .or_else(|| {
                    cluster.by_sender.get(name.as_str()).copied().filter(|_| self.is_silent)
                }),
            // A kubelet may ask under another identity, as on EKS or if it is a virtual one.
            Kind::Serving => cluster.latest(name, kind).or_else(|| {
                let listed = self.node?.addresses.iter().filter(|it| it.as_ip().is_some());
                all.find(|(request, verdict)| {
                    let names = request.names.iter().flatten().filter(|it| it.as_ip().is_some());
                    is_anothers(verdict)
                        && names.clone().count() == listed.clone().count().max(1)
                        && names.into_iter().all(|name| listed.clone().any(|it| it == name))
                })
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
        match state {
            _ if if kind == Kind::Client { self.needs_client } else { self.needs_serving() } => {
                state
            }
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
        let link = if kind == Kind::Client { Link::ClientApproved } else { Link::ServingApproved };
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
                let command = match kind == Kind::Client && self.node.is_some() {
                    true => format!("`node-approver recover {name}`"),
                    false => format!("`node-approver wait --approve {name}`"),
                };
                let remedy =
                    format!("If this stays, see that the approver works, or run {command}.");
                Finding { effect_of: Some(code), ..Finding::new(code, waits, remedy) }
            }
            Outcome::Ignore => return self.left_to_kubernetes(request),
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

    fn left_to_kubernetes(&self, request: &Request) -> State {
        let (cluster, is_renewal) = (self.cluster, request.is_from_its_node());
        let is_join = request.is_from_a_bootstrapper(&cluster.engine.config().client);
        // The kubelet gives up on a request after a while, and a later one may have been granted.
        if self.has_had_since(Kind::Client, request.created) || !(is_renewal || is_join) {
            return self.has_certificate(Kind::Client);
        }
        let (code, group, role) = match is_renewal {
            true => (RenewalNotApproved, "system:nodes", "selfnodeclient"),
            false => (JoinNotApproved, "system:bootstrappers", "nodeclient"),
        };
        let (name, waited) = (escaped(&request.name), cluster.age(request.created));
        let is_late = waited > APPROVER_TIMEOUT && (self.node.is_some() || !is_renewal);
        let message = match is_late {
            true => format!(
                "its client request {name} has waited {} for kube-controller-manager",
                duration(waited)
            ),
            false => "client request waits for approval by kube-controller-manager".to_owned(),
        };
        let remedy = cluster.controller_manager_hint().and([format!(
            "Check that kube-controller-manager runs its csrapproving controller, and that the group \
             {group} is bound to the ClusterRole system:certificates.k8s.io:certificatesigningrequests:{role}."
        )]);
        State::pending(Finding::new(code, message, remedy), is_late)
    }

    pub fn issued(&self, kind: Kind) -> State {
        let Some(approved) = self.cluster.unissued.get(&(self.name, kind)) else {
            return if self.is_asking(kind) {
                self.unless_working(kind, State::NotReached)
            } else {
                self.has_certificate(kind)
            };
        };
        let message = format!("{kind} request is approved and waits for the signer");
        let mut finding =
            Finding::new(ApprovedNotIssued, message, self.cluster.signer_remedy().clone());
        // A Node that is down for it has a finding of its own, beside the cluster's.
        finding.effect_of =
            Some(ApprovedNotIssued).filter(|_| !(kind == Kind::Client && self.is_silent));
        self.unless_working(
            kind,
            State::pending(finding, self.cluster.age(*approved) >= SIGNER_TIMEOUT),
        )
    }

    /// For the links that have held if the node has a certificate.
    pub fn has_certificate(&self, kind: Kind) -> State {
        match kind {
            _ if self.has_valid(kind) => State::Holds,
            Kind::Client => {
                State::holds_if(self.node.map_or_else(|| self.has_joined(), |_| !self.needs_client))
            }
            Kind::Serving if self.needs_serving() => self.unseen(),
            Kind::Serving => State::Holds,
        }
    }

    fn in_use(&self, kind: Kind) -> Option<&Certificate> {
        let presented = self.probe.presented().map(|it| &it.certificate);
        presented.filter(|it| kind == Kind::Serving && it.node().as_ref() == Some(self.name))
    }

    /// Its last request was denied, has failed or is redacted, and it has had no certificate since.
    fn rejection(&self, kind: Kind) -> Option<Finding> {
        let it = self.cluster.log.rejections.get(&(Some(self.name.clone()), kind))?;
        let mut lifetimes =
            self.last(kind).into_iter().chain(self.in_use(kind).map(Certificate::lifetime));
        // A bootstrap request in a live node's name is an impostor's, and rightly denied.
        let is_anothers =
            it.state == Rejected::Denied && !it.is_from_its_node && !self.needs_client;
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
        let stem = if kind == Kind::Client { "kubelet-client" } else { "kubelet-server" };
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
        let message = match (code, number) {
            (UnknownHostRetrying, _) => {
                format!("it has asked to join {number} times in {age}, but {why}")
            }
            (_, 1) => format!("{why} ({kind} request {name}, {age} old)"),
            _ => format!("{why} ({number} {kind} requests in {age}, the last {name})"),
        };
        let more = (!more.is_empty()).then(|| {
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
    let details = describe_condition(condition);
    let (code, what, remedy) = match (state, condition.message.as_str()) {
        (Rejected::Denied, _) if condition.reason == "NodeCSRDeny" => (
            RequestDenied,
            format!("was denied{details}"),
            "node-approver denied it. The rest of its message has the remedy: `kubectl get csr -o yaml` shows it.",
        ),
        (Rejected::Denied, _) => (
            RequestDenied,
            format!("was denied{details}"),
            "Mend what that message names, or stop that approver: a denial is final, whatever \
             others would decide.",
        ),
        (Rejected::Failed, _) => (
            RequestFailed,
            format!("was approved, and then marked Failed{details}"),
            "Mend what that message names. Kubernetes' own signer rejects any subject, names and \
             usages but a kubelet's; another signer has its own log.",
        ),
        (Rejected::Redacted, text) => (
            RequestRedacted,
            match text {
                "" => "is pending, and its content is redacted".to_owned(),
                _ => format!("is pending and redacted; the approver says \"{text}\""),
            },
            "Run `node-approver explain` on the cluster, or on a dump that keeps spec.request, \
             which holds no secret.",
        ),
    };
    let retry = match (state, Request::is_reused(name)) {
        (Rejected::Redacted, _) => String::new(),
        (_, false) => " The kubelet asks again within a minute.".to_owned(),
        (_, true) => format!(
            " Its kubelet would come back to this very request, so run `kubectl delete csr {}`, and restart it.",
            shell_word(name)
        ),
    };
    Finding::new(code, format!("{which} {what}"), format!("{remedy}{retry}"))
}
