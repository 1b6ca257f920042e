//! Findings about requests: one for each node and kind, however often it has asked.

use node_approver_core::model::{HostState, Kind};
use node_approver_core::reason::Reason;
use node_approver_core::request::Request;
use node_approver_core::verdict::Outcome;
use node_approver_types::certificate::{BACKDATING, Certificate};
use node_approver_types::name::NodeName;
use node_approver_types::text::{count, duration, escaped, shell_word, time};

use super::control_plane::APPROVER_TIMEOUT;
use super::finding::FindingCode::*;
use super::request_index::supersedes;
use super::{ClusterView, Finding, RequestVerdict, Stage};
use crate::forecast::Forecast;
use crate::request_log::{REPEATS, Rejected, Rejection, describe_condition};
use crate::wording::Explain;

impl ClusterView<'_> {
    /// Leaves out the rejected requests of existing Nodes, which [`super::Health`] reports.
    pub(super) fn request_findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for group in self.requests.groups() {
            let with = |outcome| {
                Vec::from_iter(group.iter().filter(|it| it.1.outcome == outcome).copied())
            };
            findings.extend(self.objection(&with(Outcome::Hold)));
            findings.extend(self.objection(&with(Outcome::Refuse)));
            findings.extend(self.unapproved(&with(Outcome::Ignore)));
        }
        for (node, kind) in self.log.rejections.nodes() {
            if node.is_none_or(|node| self.engine.facts().node(node).is_none()) {
                findings.extend(self.rejection(node, kind, None));
            }
        }
        findings.extend(self.engine.unregistered().filter_map(|(node, _)| self.not_joining(node)));
        findings
    }

    /// Why a node that has its client certificate has no Node. That is only a problem if its host
    /// still waits for one; otherwise the node may have joined and been removed.
    fn not_joining(&self, node: &NodeName) -> Option<Finding> {
        self.repeats(node, Kind::Client, None).or_else(|| {
            let host = self.host_of(node)?;
            let is_awaited = host.state == HostState::Live && host.link.is_none();
            (is_awaited && self.requests.is_late_to_register(node, self.now))
                .then(|| Stage::Unregistered.node_missing(node, self))
        })
    }

    /// Finds a kubelet that asks again whenever it is issued a certificate.
    pub(super) fn repeats(
        &self,
        node: &NodeName,
        kind: Kind,
        in_use: Option<&Certificate>,
    ) -> Option<Finding> {
        let in_use = in_use.filter(|it| it.node().as_ref() == Some(node));
        let since = self.log.issuances.repeats(node, kind, in_use, self.now)?;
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
        Some(Finding::new(KubeletKeepsAsking, message, remedy).about(node))
    }

    fn objection(&self, alike: &[RequestVerdict]) -> Option<Finding> {
        let (pending @ (newest, verdict), (oldest, _)) = (*alike.first()?, alike.last()?);
        let reason = verdict.reasons.first()?;
        let age = duration(self.now.duration_since(oldest.created));
        let (kind, name, node) = (newest.kind, escaped(&newest.name), newest.node.clone());
        let requests = match alike.len() {
            1 => format!("{kind} request {name}, {age} old"),
            number => format!("{number} {kind} requests in {age}, the last {name}"),
        };
        if let Some(published) =
            self.published_reason(pending).filter(|_| self.is_inconclusive(verdict))
        {
            let message = format!("the approver says {} ({requests})", published.reason);
            let finding = Finding::new(RequestHeld, message, published.remedy);
            return Some(Finding { reason: Some(published.code), node, ..finding });
        }
        let why = reason.message();
        let code = match reason {
            Reason::NoHost { .. } if alike.len() > 1 => UnknownHostRetrying,
            Reason::NodeLockedOut { .. } => NodeLockedOut,
            _ if verdict.outcome == Outcome::Refuse => RequestRefused,
            _ => RequestHeld,
        };
        let message = match code {
            UnknownHostRetrying => {
                format!("it has asked to join {} times in {age}, but {why}", alike.len())
            }
            _ => format!("{why} ({requests})"),
        };
        let mut remedy = self.remedy(pending);
        if let more @ 1.. = verdict.reasons.len() - 1 {
            let (name, more) = (shell_word(&newest.name), count(more, "more reason"));
            remedy += &format!(" `node-approver explain {name}` shows {more}.");
        }
        Some(Finding { code, reason: Some(reason.code()), node, message, remedy })
    }

    /// Client requests that are kube-controller-manager's to approve.
    fn unapproved(&self, alike: &[RequestVerdict]) -> Option<Finding> {
        let renewal = alike.iter().find(|(request, _)| request.is_from_its_node());
        let client = &self.engine.config().client;
        let join = || alike.iter().find(|(request, _)| request.is_from_a_bootstrapper(client));
        let (request, _) = renewal.or_else(join)?;
        let (name, facts) = (request.node.as_ref()?, self.engine.facts());
        let waited = self.now.duration_since(request.created);
        // The kubelet gives up on a request after a while, and a later one may have been granted.
        let client = facts.node(name).and_then(|node| facts.record(node)?.client);
        if waited <= APPROVER_TIMEOUT
            || client.is_some_and(|client| supersedes(client, request))
            || (renewal.is_some() && facts.node(name).is_none())
            || self.requests.is_unregistered(name)
        {
            return None;
        }
        let (code, what, group, role) = match renewal {
            Some(_) => (RenewalNotApproved, "the renewal", "system:nodes", "selfnodeclient"),
            None => (JoinNotApproved, "the request", "system:bootstrappers", "nodeclient"),
        };
        let message = format!(
            "{what} {} of its client certificate has waited {} for kube-controller-manager",
            escaped(&request.name),
            duration(waited)
        );
        let remedy = format!(
            "Check that kube-controller-manager runs its csrapproving controller, and that the group \
             {group} is bound to the ClusterRole \
             system:certificates.k8s.io:certificatesigningrequests:{role}."
        );
        Some(Finding::new(code, message, remedy).about(name))
    }

    /// Finds that the node's last request was denied, has failed or is redacted, unless the node
    /// has had a certificate since.
    pub(super) fn rejection(
        &self,
        name: Option<&NodeName>,
        kind: Kind,
        in_use: Option<&Certificate>,
    ) -> Option<Finding> {
        let Rejection { name: request, created, state, condition, count, is_from_its_node } =
            self.log.rejections.get(name, kind)?;
        let facts = self.engine.facts();
        if let Some(node) = name.and_then(|name| facts.node(name)) {
            let in_use = in_use.filter(|it| it.node().is_some()).map(Certificate::lifetime);
            let mut lifetimes = facts.lifetime(node, kind).into_iter().chain(in_use);
            let is_superseded =
                lifetimes.any(|it| created.duration_since(it.not_before) < BACKDATING);
            // A bootstrap request in a live node's name is an impostor's, and rightly denied.
            let is_anothers =
                *state == Rejected::Denied && !is_from_its_node && !self.is_silent(node);
            if is_superseded || is_anothers {
                return None;
            }
        }
        let retry = match (state, Request::is_reused(request)) {
            (Rejected::Redacted, _) | (Rejected::Failed, false) => String::new(),
            (_, true) => format!(
                " Its kubelet would come back to this very request, so run `kubectl delete csr {}`, \
                 and restart it.",
                shell_word(request)
            ),
            (Rejected::Denied, false) => " The kubelet asks again within a minute.".to_owned(),
        };
        let request = format!("{} of {}", escaped(request), time(*created));
        let which = match count {
            1 => format!("the {kind} request {request}"),
            _ => format!("the last of {count} {kind} requests, {request},"),
        };
        let details = describe_condition(condition);
        let (code, what, remedy) = match state {
            Rejected::Denied => {
                let remedy = if condition.reason == "NodeCSRDeny" {
                    "node-approver denied it. The rest of its message \
                     has the remedy: `kubectl get csr -o yaml` shows it."
                } else {
                    "Mend what that message names, or stop that approver: a denial is final, \
                     whatever others would decide."
                };
                (RequestDenied, format!("was denied{details}"), remedy)
            }
            Rejected::Failed => {
                let remedy = "The signer takes only a kubelet's subject, names and usages. Mend the program that \
                              asked, and find out who approved it.";
                (RequestFailed, format!("was approved, and then marked Failed{details}"), remedy)
            }
            Rejected::Redacted => {
                let what = match condition.message.as_str() {
                    "" => "is pending, and its content is redacted".to_owned(),
                    text => format!("is pending and redacted; the approver says \"{text}\""),
                };
                let remedy = "Run `node-approver explain` on the cluster, or on a dump that keeps spec.request, which \
                              holds no secret.";
                (RequestRedacted, what, remedy)
            }
        };
        let finding = Finding::new(code, format!("{which} {what}"), format!("{remedy}{retry}"));
        Some(Finding { node: name.cloned(), ..finding })
    }

    /// `None` if the node has a held or refused request, whose finding says the same.
    pub(super) fn renewal_finding(&self, forecast: &Forecast) -> Option<Finding> {
        let Forecast { request, verdict, .. } = forecast;
        let node = request.node.as_ref().filter(|_| forecast.would_wait())?;
        let latest = self.requests.latest(node, Kind::Serving);
        if latest.is_some_and(|(_, verdict)| verdict.outcome.is_objection()) {
            return None;
        }
        let outcome = if verdict.outcome == Outcome::Refuse { "refused" } else { "held" };
        let reasons = Vec::from_iter(verdict.reasons.iter().take(2).map(Reason::message));
        let message =
            format!("its next serving request would be {outcome}: {}", reasons.join("; "));
        let finding = Finding::new(RenewalWouldWait, message, self.remedy((request, verdict)));
        Some(Finding { reason: verdict.reasons.first().map(Reason::code), ..finding.about(node) })
    }
}
