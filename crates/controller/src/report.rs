//! What the controller did, as data for the metrics and the audit log, and as lines in a log that
//! no flood can drown.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use node_approver_api::ApiError;
use node_approver_core::{
    Code, Engine, Object, Outcome, PendingCsr, Provides, Request, Source, SourceStatus, Update,
    Verdict, codes,
};
use node_approver_explain::{AuditEvent, describe, explained, grounds, record_error};
use node_approver_types::{NodeName, clipped, escaped};

use crate::timing::RateLimit;

const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

codes! {
    /// What is written.
    Operation {
        Approve = "approve",
        Deny = "deny",
        Annotate = "annotate",
        Event = "event",
        Record = "record",
    }
}

#[derive(Debug)]
pub enum Report {
    /// An approval was written, or would have been in a dry run. Or a request was held or refused,
    /// or is so for another reason than before.
    Decided(Arc<DecisionEvent>),
    /// The API server shows a request as approved, denied or issued, whoever did it.
    Audited(Box<AuditEvent>),
    WriteFailed(Operation, ApiError),
    /// This many pending requests were dropped from memory, to be read again later.
    SetAside(usize),
    /// In a dry run: our verdict, beside what became of the request.
    Compared {
        ours: Arc<DecisionEvent>,
        fate: String,
        comparison: Comparison,
    },
}

codes! {
    /// How we would have decided, beside another approver.
    Comparison {
        Same = "same",
        Stricter = "stricter",
        Laxer = "laxer",
    }
}

/// One verdict on one request.
#[derive(Debug, Clone)]
pub struct DecisionEvent {
    pub request: Request,
    pub uid: Box<str>,
    pub verdict: Verdict,
}

impl DecisionEvent {
    pub(crate) fn of(pending: &PendingCsr) -> Option<Arc<Self>> {
        let (request, uid) = (pending.request.clone(), pending.uid.clone());
        Some(Arc::new(Self { request, uid, verdict: pending.verdict.clone()? }))
    }

    /// How long the request has waited. Its creation time is cut to the second, so the time at
    /// which we received it is used if that is close.
    pub fn waited(&self, now: Timestamp) -> SignedDuration {
        let Request { created, received, .. } = self.request;
        let was_seen_late = received.duration_since(created).as_secs() >= 2;
        now.duration_since(if was_seen_late { created } else { received })
    }
}

pub struct Log {
    is_dry_run: bool,
    objections: RateLimit,
    unlogged: usize,
    /// When each operation's failure was last logged. `None` is for requests set aside.
    complaints: HashMap<Option<Operation>, Instant>,
}

impl Log {
    pub fn new(is_dry_run: bool) -> Self {
        let objections = RateLimit::new(20, 500, Instant::now());
        Self { is_dry_run, objections, unlogged: 0, complaints: HashMap::new() }
    }

    pub fn render(&mut self, report: &Report, engine: &Engine) {
        match report {
            Report::Decided(event) => self.decision(event, engine),
            Report::Compared { ours, fate, comparison } => {
                let DecisionEvent { request, verdict, .. } = &**ours;
                let (node, reason) = (request.node.as_ref(), verdict.reasons.first());
                tracing::info!(
                    csr = %clipped(&request.name),
                    node = node.map(NodeName::as_str),
                    kind = %request.kind,
                    comparison = %comparison.as_str(),
                    code = reason.map(|reason| display(reason.code())),
                    remedy = explained(engine, (request, verdict)).next().map(|it| it.remedy),
                    "it was {fate}; node-approver would {} it: {}",
                    verdict.outcome,
                    reason.map_or_else(|| grounds(verdict), describe),
                );
            }
            Report::Audited(event) if event.is_bypass() && self.objections.take(Instant::now()) => {
                let csr = clipped(&event.request);
                tracing::warn!(%csr, node = event.node, kind = %event.kind, "{}", event.describe_bypass());
            }
            Report::Audited(event) => self.unlogged += usize::from(event.is_bypass()),
            Report::WriteFailed(operation, cause) if self.may_complain(Some(*operation)) => {
                tracing::warn!(operation = operation.as_str(), "a write failed: {cause}");
            }
            Report::SetAside(count) if self.may_complain(None) => tracing::warn!(
                "the pending requests exceed their memory limit, so {count} of the busiest \
                 requesters' are set aside and read again later; `node-approver explain` shows all"
            ),
            Report::WriteFailed(..) | Report::SetAside(_) => {}
        }
    }

    fn may_complain(&mut self, about: Option<Operation>) -> bool {
        let is_time =
            self.complaints.get(&about).is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL);
        self.complaints.extend(is_time.then(|| (about, Instant::now())));
        is_time
    }

    pub fn sum_up(&mut self) {
        if let count @ 1.. = std::mem::take(&mut self.unlogged) {
            tracing::warn!(
                "{count} more objections were not logged; `node-approver explain` shows all"
            );
        }
    }

    fn decision(&mut self, event: &DecisionEvent, engine: &Engine) {
        let DecisionEvent { request, verdict, .. } = event;
        let (csr, node) = (clipped(&request.name), request.node.as_ref().map(NodeName::as_str));
        let (kind, outcome) = (request.kind, verdict.outcome);
        match verdict.reasons.first() {
            // Approvals are the audit trail, so none goes unlogged.
            None => tracing::info!(
                %csr, node, %kind, verdict = %outcome,
                "{}: {}", if self.is_dry_run { "would approve" } else { "approved" }, grounds(verdict),
            ),
            // After each start, all requests are held until the first lists are in. A source that
            // fails logs that itself.
            Some(reason) if reason.code() == Code::SourceUnknown => {}
            Some(reason) if self.objections.take(Instant::now()) => tracing::warn!(
                %csr, node, %kind, verdict = %outcome, code = %reason.code(),
                remedy = explained(engine, (request, verdict)).next().map(|it| it.remedy),
                "{}: {}", if outcome == Outcome::Refuse { "refused" } else { "held" }, describe(reason),
            ),
            Some(_) => self.unlogged += 1,
        }
    }
}

/// Logs a record that is damaged, and what follows from a source that may not be read.
pub fn log_trouble(update: &Update, engine: &Engine) {
    match update {
        Update::Put(_, name, Object::Record(stored)) if let Err(error) = &stored.content => {
            let (name, error) = (escaped(name), record_error(error));
            tracing::warn!("the record {name} is not trusted, since {error}");
        }
        Update::Status(source, SourceStatus::Skipped(why))
            if engine.facts().skippable.covers(source) =>
        {
            tracing::warn!(%source, "{}: {why}", loss(source));
        }
        Update::Status(source, SourceStatus::Skipped(why)) => {
            tracing::error!(%source, "{} until this right is granted: {why}", wait(source));
        }
        _ => {}
    }
}

/// What the operator loses while a source is skipped.
fn loss(source: &Source) -> &'static str {
    match source.provides() {
        Provides::Records => "stored history is not read",
        Provides::Quarantines => "new quarantines are not obeyed",
        Provides::Hosts => "new hosts are not seen",
        _ if *source == Source::HostSubnets => "HostSubnets are read one by one instead of watched",
        Provides::Egress => "egress assignments are not seen",
        Provides::ServiceRanges => {
            "service addresses are protected only as far as other sources show them"
        }
        Provides::ApiServerNames => "the names on the API server's certificate are not known",
        Provides::KubeletCa => "the kubelet CA is not followed",
        Provides::Tokens => "no Machine with bindTokens can join",
        Provides::ClientCa => "only a recorded key can prove a last certificate",
        Provides::Gate => "renewals are left to Kubernetes",
        Provides::Requests | Provides::Nodes => "nothing can be decided",
    }
}

/// What waits for a source that may not be read, and is not skipped.
fn wait(source: &Source) -> &'static str {
    match source.provides() {
        Provides::Hosts => "joins and recoveries wait",
        Provides::Records => "joins, recoveries and serving requests may wait",
        Provides::Tokens => "joins may wait",
        Provides::ServiceRanges => "serving requests with IP addresses may wait",
        _ => "every approval waits",
    }
}
