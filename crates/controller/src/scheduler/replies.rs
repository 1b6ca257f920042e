//! What follows from the outcome of a write.

use std::sync::Arc;

use jiff::Timestamp;
use node_approver_api::Failure;
use node_approver_core::{Csr, CsrId, CsrState, Engine, Object, Source, Update};
use node_approver_types::Fingerprint;

use super::Scheduler;
use super::queue::Lane;
use crate::report::{DecisionEvent, Operation, Report};
use crate::writes::{Job, Reply, Write, WriteMode, WriteResult, render};

const APPROVAL_FAILED: &str = "It would be approved, but the attempt failed and is being repeated";

impl Scheduler {
    /// Hands the engine an update, which may show an approval whose reply never came.
    pub fn apply(&mut self, engine: &mut Engine, update: Update, now: Timestamp) {
        self.background.note(engine, &update);
        self.audit.note(&update);
        if let Update::Put(_, name, Object::Request(csr)) = &update {
            if let Some(pending) = engine.pending.named(name).filter(|it| it.uid == csr.uid) {
                if let CsrState::Approved { message, .. } = &csr.state {
                    self.attempts.see_approval(pending.id, message);
                }
                self.report_unanswered(engine, pending.id);
            }
            // A standby reports nothing. It lists afresh when it comes to lead, and catches up then.
            if self.now.may_write || self.mode == WriteMode::DryRun {
                self.report_audit(engine, csr, now);
            } else {
                self.audit.events(engine, csr, now);
            }
        }
        engine.apply(update, now);
    }

    pub fn complete(&mut self, engine: &mut Engine, result: WriteResult) {
        let WriteResult::Request { job, reply } = result else {
            return self.reports.extend(self.background.finish(engine, result, self.now));
        };
        let Job { id, operation, decision, version, .. } = job;
        let DecisionEvent { request, verdict, uid } = &*decision;
        let (attempt, now) = (self.attempts.get_mut(id), self.now.instant);
        let Some(lane) = attempt.running.take() else { return };
        if let Some(reserved) = attempt.reserved_flow.take() {
            self.queue(Lane::Approvals(request.kind)).finish(reserved);
        }
        self.queue(lane).finish(lane.flow(request));
        // If the watch has brought another version meanwhile, the reply must not replace it.
        let is_latest = engine.pending.get(id).is_some_and(|it| it.resource_version == version);
        // The watch may never show this write, if we stop or the request is deleted in an outage.
        if let (Reply::Written(csr), Some(_)) = (&reply, engine.pending.get(id)) {
            self.report_audit(engine, csr, self.now.time);
        }
        let name = &request.name;
        let put = |csr| Update::Put(Source::Requests, name.clone(), Object::Request(csr));
        let (is_drill_end, mut news) = (verdict.drill.is_some(), None);
        match reply {
            // The roles of the programs that we replace cannot close a drill. It is noted all the same.
            Reply::Failed(error)
                if is_drill_end && matches!(error.kind, Failure::Forbidden | Failure::Invalid) =>
            {
                self.attempts.succeeded(id, Some(version));
            }
            Reply::Written(csr) if lane == Lane::Reasons && !is_drill_end => {
                let is_unchanged = csr.resource_version == version;
                self.attempts.succeeded(id, Some(version).filter(|_| !is_unchanged));
                let ours = render::annotation(request, verdict, uid, engine);
                self.attempts.get_mut(id).last_annotation = Some(Fingerprint::of(ours.as_bytes()));
                // An admission webhook may have dropped the annotation.
                let is_missing = csr.published_reason.is_none() || is_unchanged;
                self.attempts.get_mut(id).annotated(now, is_missing.then_some(decision.clone()));
                self.post_event(&decision, render::one_line(request, verdict, engine));
                news = (operation == Operation::Annotate).then(|| put(csr));
            }
            Reply::Written(csr) => {
                self.attempts.succeeded(id, Some(version));
                if operation == Operation::Approve {
                    self.approval_failure = None;
                    self.report_approval(engine, decision.clone());
                    // The approval claims its names. That must hold even if the watch breaks now.
                    news = Some(put(csr));
                }
            }
            Reply::Conflict(csr) => {
                self.attempts.retry_later(id, None, now);
                news = Some(csr.map_or(Update::Remove(Source::Requests, name.clone()), put));
            }
            Reply::Withheld(why) => {
                let node = request.node.as_ref().map(|node| node.as_str());
                tracing::debug!(node, "not approving, since {why}");
                self.attempts.retry_later(id, None, now);
            }
            Reply::Failed(error) if error.kind == Failure::Invalid && lane == Lane::Reasons => {
                // The requester can fill the annotations so that ours does not fit. We then write
                // once without ours, to remove a forged one. If that fails too, an Event must do.
                if std::mem::replace(&mut self.attempts.get_mut(id).rejects_annotation, true) {
                    self.attempts.get_mut(id).annotated(now, Some(decision.clone()));
                    self.post_event(&decision, render::one_line(request, verdict, engine));
                    self.reports.push(Report::WriteFailed(operation, error));
                }
            }
            Reply::Failed(error) => {
                self.attempts.retry_later(id, Some(&error), now);
                if operation == Operation::Approve {
                    self.approval_failure = Some(error.to_string());
                    // No verdict shows this, though it can last: a management cluster may be down.
                    if engine.pending.get(id).is_some_and(|it| self.reason_due_at(it).is_none())
                        && !self.attempts.get(id).has_failure_event
                        && self.reason_pace.take(now)
                        && self.post_event(&decision, format!("{APPROVAL_FAILED}: {error}"))
                    {
                        self.attempts.get_mut(id).has_failure_event = true;
                    }
                }
                self.reports.push(Report::WriteFailed(operation, error));
            }
        }
        self.report_unanswered(engine, id);
        if let Some(update) = news.filter(|_| is_latest) {
            self.apply(engine, update, self.now.time);
        }
        self.enqueue(engine, id);
    }

    /// Reports an approval of our own. A join or a recovery also gets an Event on the Node.
    fn report_approval(&mut self, engine: &Engine, decision: Arc<DecisionEvent>) {
        let event = render::admission_event(&decision, engine.operator(), self.now.time);
        self.background.push_node_event(event);
        self.reports.push(Report::Decided(decision));
    }

    fn report_audit(&mut self, engine: &Engine, csr: &Csr, now: Timestamp) {
        for event in self.audit.events(engine, csr, now) {
            if event.is_bypass() && self.mode == WriteMode::All {
                self.background.push_node_event(render::bypass_event(&event));
            }
            self.reports.push(Report::Audited(event.into()));
        }
    }

    fn report_unanswered(&mut self, engine: &Engine, id: CsrId) {
        if let Some(decision) = self.attempts.take_unanswered(id) {
            self.report_approval(engine, decision);
        }
    }

    /// A write of its own, so that a slow Event does not hold up the request's approval.
    fn post_event(&mut self, decision: &DecisionEvent, message: String) -> bool {
        let is_possible = self.mode == WriteMode::All
            && self.now.may_write
            && self.background.events.resumes_at <= self.now.instant;
        if is_possible {
            let event = render::event(decision, message, self.now.time);
            self.writes.push(Write::Event(event.to_string()));
        }
        is_possible
    }
}
