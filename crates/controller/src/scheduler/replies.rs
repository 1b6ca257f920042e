//! What follows from the outcome of a write.

use jiff::Timestamp;
use node_approver_api::Failure;
use node_approver_core::engine::{CsrId, Engine};
use node_approver_core::model::{Object, Source, Update};
use node_approver_types::name::NodeName;

use super::Scheduler;
use crate::report::{DecisionEvent, Operation, Report};
use crate::sources::ReadError;
use crate::writes::{Job, Reply, Write, WriteMode, WriteResult, render};

const APPROVAL_FAILED: &str = "It would be approved, but the attempt failed and is being repeated";

impl Scheduler {
    /// Hands the engine an update, which may show an approval whose reply never came.
    pub fn apply(&mut self, engine: &mut Engine, update: Update, now: Timestamp) {
        if let Update::Put(_, name, Object::Request(csr)) = &update
            && let Some(pending) = engine.pending().named(name).filter(|it| it.uid == csr.uid)
        {
            self.attempts.observe(pending.id, &csr.state);
            self.report_unanswered(engine, pending.id);
        }
        self.statuses.note(engine, &update);
        self.audit(engine, &update, now);
        engine.apply(update, now);
    }

    pub fn complete(&mut self, engine: &mut Engine, done: WriteResult) {
        let now = self.now.instant;
        let (operation, fault) = match done {
            WriteResult::Request { job, reply } => {
                return self.complete_request(engine, job, reply);
            }
            WriteResult::Event(result) => (Operation::Event, self.events.note(result, now)),
            WriteResult::HostStatus(result) => {
                (Operation::Record, self.statuses.finish(result, now))
            }
            WriteResult::Record { node, result } => {
                (Operation::Record, self.records.finish(node, result, engine, now))
            }
        };
        self.reports.extend(fault.map(|error| failure(operation, &error.into())));
    }

    fn complete_request(&mut self, engine: &mut Engine, job: Job, reply: Reply) {
        let Job { id, operation, decision, lane, version, .. } = job;
        let (is_approval, now) = (operation == Operation::Approve, self.now.instant);
        let is_challenge = decision.verdict.tpm_to_challenge().is_some();
        if is_challenge {
            self.challenges.finish(lane);
        } else if let Some(lane) =
            if is_approval { Some(lane) } else { self.reasons.finish(id, lane) }
        {
            self.approvals(decision.request.kind).finish(lane);
        }
        self.attempts.end(id);
        // What the watch has brought meanwhile is newer than what we hold in hand.
        let is_latest = engine.pending().get(id).is_some_and(|it| it.resource_version == version);
        let name = decision.request.name.clone();
        let put = |csr| Update::Put(Source::Requests, name.clone(), Object::Request(csr));
        let DecisionEvent { request, verdict, uid, .. } = &*decision;
        let mut news = None;
        // The watch may never bring this, if we stop or the request is deleted in an outage.
        if let Reply::Written(csr) = &reply
            && engine.pending().get(id).is_some()
        {
            self.audit_request(engine, csr, self.now.time);
        }
        match reply {
            Reply::Written(csr) if is_approval => {
                self.attempts.succeeded(id, Some(version));
                self.approval_failure = None;
                self.report_approval(engine, decision);
                // Its claim must last even if the watch breaks just now.
                news = Some(put(csr));
            }
            Reply::Written(_) if is_challenge => self.attempts.succeeded(id, Some(version)),
            Reply::Written(csr) => {
                let is_unchanged = csr.resource_version == version;
                self.attempts.succeeded(id, Some(version).filter(|_| !is_unchanged));
                self.attempts.said(id, &render::annotation(request, verdict, uid, engine));
                // An admission webhook may have dropped the annotation.
                let is_missing = csr.published_reason.is_none() || is_unchanged;
                self.attempts.annotated(id, now, is_missing.then_some(decision.clone()));
                self.post_event(&decision, render::one_line(request, verdict, engine));
                news = (operation == Operation::Annotate).then(|| put(csr));
            }
            Reply::Conflict(csr) => {
                self.attempts.retry_later(id, None, now);
                news = Some(csr.map_or(Update::Remove(Source::Requests, name.clone()), put));
            }
            Reply::Withheld(why) => {
                let node = decision.request.node.as_ref().map(NodeName::as_str);
                tracing::debug!(node, "not approving, since {why}");
                self.attempts.retry_later(id, None, now);
            }
            Reply::Failed(ReadError::Api(error))
                if error.kind == Failure::Invalid && !is_approval && !is_challenge =>
            {
                // The requester can fill the annotations so that ours never fits. The next write
                // then goes without, which also removes a false one. The Event goes out in any case.
                if !self.attempts.note_no_room(id) {
                    self.attempts.annotated(id, now, Some(decision.clone()));
                    self.post_event(&decision, render::one_line(request, verdict, engine));
                    self.reports.push(failure(operation, &error.into()));
                }
            }
            Reply::Failed(error) => {
                self.reports.push(failure(operation, &error));
                let api_error = if let ReadError::Api(error) = &error { Some(error) } else { None };
                self.attempts.retry_later(id, api_error, now);
                if is_approval {
                    self.approval_failure = Some(error.to_string());
                    // A join can wait on a management cluster that is down, and no verdict says so.
                    if engine.pending().get(id).is_some_and(|it| self.reason_due_at(it).is_none())
                        && !self.attempts.has_told_of_failure(id)
                        && self.reasons.pace.take(now)
                        && self.post_event(&decision, format!("{APPROVAL_FAILED}: {error}"))
                    {
                        self.attempts.told_of_failure(id);
                    }
                }
            }
        }
        self.report_unanswered(engine, id);
        if let Some(update) = news.filter(|_| is_latest) {
            self.apply(engine, update, self.now.time);
        }
        self.queue(engine, id);
    }

    fn report_unanswered(&mut self, engine: &Engine, id: CsrId) {
        if let Some(decision) = self.attempts.take_unanswered(id) {
            self.report_approval(engine, decision);
        }
    }

    /// Apart from the annotation, so that a slow Event does not hold up the request's approval.
    fn post_event(&mut self, decision: &DecisionEvent, message: String) -> bool {
        let is_possible = self.mode == WriteMode::All
            && self.now.may_write
            && self.events.resumes_at <= self.now.instant;
        if is_possible {
            let event = render::event(decision, message, self.now.time);
            self.writes.push(Write::Event(event.to_string()));
        }
        is_possible
    }
}

fn failure(operation: Operation, cause: &ReadError) -> Report {
    let is_forbidden = matches!(cause, ReadError::Api(error) if error.kind == Failure::Forbidden);
    Report::WriteFailed { operation, cause: cause.to_string(), is_forbidden }
}
