//! Which write a request's verdict calls for, and what that write holds.

use std::time::{Duration, Instant};

use aws_lc_rs::rand;
use jiff::SignedDuration;
use node_approver_core::engine::{CsrId, Decision, Engine, PendingCsr};
use node_approver_core::model::APPROVAL_REASON;
use node_approver_core::verdict::{Outcome, Verdict};
use node_approver_explain::approval_message;
use node_approver_proof::{CHALLENGE_REASON, DRILL_REASON};

use super::Scheduler;
use crate::report::{DecisionEvent, Operation, Report};
use crate::timing::Now;
use crate::writes::{Job, Write, WriteMode, render};

/// Most holds end by themselves within this time, and need no explaining.
const REASON_DELAY: SignedDuration = SignedDuration::from_secs(2);
const DRILL_NOTED: &str = "node-approver: the drill is noted; no drill yields a certificate";

impl Scheduler {
    /// Sets the time. Returns true if this replica has just become the leader.
    pub fn advance(&mut self, engine: &Engine, now: Now) -> bool {
        let is_new_leader = !std::mem::replace(&mut self.now, now).may_write && now.may_write;
        if is_new_leader {
            self.attempts.forget_annotations();
            engine.pending().iter().for_each(|pending| self.enqueue(engine, pending.id));
        }
        is_new_leader
    }

    /// Reports a new verdict, and queues whatever it calls for.
    pub fn note(&mut self, engine: &Engine, Decision { id, changed }: Decision) {
        if let Some(pending) =
            engine.pending().get(id).filter(|it| changed && it.request.drill.is_none())
        {
            let outcome = pending.verdict.as_ref().map_or(Outcome::Ignore, |it| it.outcome);
            let is_approval = outcome == Outcome::Approve;
            if outcome.is_objection() || (is_approval && self.mode == WriteMode::DryRun) {
                self.reports.extend(DecisionEvent::of(pending).map(Report::Decided));
            } else if is_approval {
                // A new verdict need not wait out the pause that an earlier one earned.
                self.attempts.end_pause(id);
                self.reserve_behind_reason(pending);
            }
        }
        self.enqueue(engine, id);
    }

    /// If a request's reason is being written, its approval must wait for that write. It keeps a
    /// seat in the queue meanwhile, so that the node's older requests do not overtake it.
    fn reserve_behind_reason(&mut self, PendingCsr { id, request, .. }: &PendingCsr) {
        if let Some(node) = &request.node
            && self.attempts.get(*id).is_writing_reason
            && self.attempts.get_mut(*id).reserved_flow.replace(node.as_str().into()).is_none()
        {
            self.approvals(request.kind).reserve(node.as_str().into());
        }
    }

    pub(super) fn enqueue(&mut self, engine: &Engine, id: CsrId) {
        let Some(pending @ PendingCsr { request, .. }) = engine.pending().get(id) else { return };
        let item = (request.created, id);
        match (self.operation_for(engine, pending), &request.node) {
            (None, _) | (Some(Operation::Approve), None) => {}
            (Some(Operation::Approve), Some(node)) => {
                self.approvals(request.kind).push(node.as_str().into(), item);
            }
            (Some(Operation::Deny), node) if is_urgent(pending) => {
                let flow = node.as_ref().map_or(&*request.username, |node| node.as_str());
                self.urgent_denials.push(flow.into(), item);
            }
            (Some(Operation::Annotate), _) if let Some(at) = self.reason_due_at(pending) => {
                self.delayed_reasons.insert((at, id));
            }
            (Some(_), _) => self.reasons.push((*request.username).into(), item),
        }
    }

    /// When the request's reason may be written. `None` if it may be now.
    pub(super) fn reason_due_at(&self, pending: &PendingCsr) -> Option<Instant> {
        let waited = self.now.time.duration_since(pending.request.received);
        let left = REASON_DELAY.saturating_sub(waited).min(REASON_DELAY);
        let first = self.now.instant + Duration::try_from(left).unwrap_or_default();
        let next = self.attempts.get(pending.id).next_annotation_at();
        next.max(Some(first)).filter(|at| *at > self.now.instant)
    }

    fn operation_for(&self, engine: &Engine, pending: &PendingCsr) -> Option<Operation> {
        let (request, verdict) = (&pending.request, pending.verdict.as_ref()?);
        let (config, attempt) = (engine.config(), self.attempts.get(pending.id));
        let may_be_denied =
            request.is_from_a_node() || request.is_from_a_bootstrapper(&config.client);
        match verdict.outcome {
            _ if !self.now.may_write || !attempt.may_start(&pending.resource_version) => None,
            Outcome::Approve => Some(Operation::Approve),
            Outcome::Ignore if verdict.drill.is_none() => None,
            _ if !engine.operator().covers(request) => None,
            _ if self.mode != WriteMode::All && verdict.tpm_to_challenge().is_none() => None,
            // Its verdict is out of date. Only an approval is decided afresh before it is written.
            _ if engine.pending().is_due(pending.id) => None,
            _ if is_urgent(pending) => Some(Operation::Deny),
            Outcome::Ignore => Some(Operation::Deny),
            _ if attempt.only_in_event.as_ref().is_some_and(|it| it.verdict == *verdict) => None,
            Outcome::Refuse if config.deny && may_be_denied => Some(Operation::Deny),
            _ => {
                let ours = render::annotation(request, verdict, &pending.uid, engine);
                self.should_annotate(pending, &ours).then_some(Operation::Annotate)
            }
        }
    }

    /// Another approver, with other Machines, may annotate the same request. So that the two do not
    /// overwrite each other for ever, we repeat a reason only if we know the node and it does not.
    fn should_annotate(&self, pending: &PendingCsr, ours: &str) -> bool {
        match pending.published_reason.as_deref() {
            Some(theirs) if self.attempts.was_last_annotation(pending.id, ours) => {
                render::says_node_is_unknown(theirs) && !render::says_node_is_unknown(ours)
            }
            published => published != Some(ours),
        }
    }

    pub(super) fn start_approval(
        &mut self,
        engine: &mut Engine,
        id: CsrId,
        flow: &str,
    ) -> Option<()> {
        let operation = self.operation_for(engine, engine.pending().get(id)?);
        let operation = operation.filter(|it| *it == Operation::Approve)?;
        // The request may have waited in the queue, and a rival may have claimed a name meanwhile.
        let (decision, approval) = engine.approve(id, self.now.time);
        if approval.is_none() && decision.changed {
            self.note(engine, decision);
        }
        let (pending, approval) = (engine.pending().get(id)?, approval?);
        let message = approval_message(pending.verdict.as_ref()?, &approval.grounds);
        let approved = render::condition("Approved", APPROVAL_REASON, &message);
        let body = render::request(&pending.envelope, None, Some(approved))?;
        let job =
            Job { used_windows: approval.used_windows, ..self.job(pending, operation, flow)? };
        self.attempts.get_mut(id).sent_approvals.insert(message, job.decision.clone());
        self.writes.push(Write::Request { job, body });
        Some(())
    }

    pub(super) fn start_urgent_denial(
        &mut self,
        engine: &Engine,
        id: CsrId,
        flow: &str,
    ) -> Option<()> {
        let pending = engine.pending().get(id).filter(|pending| is_urgent(pending))?;
        self.operation_for(engine, pending)?;
        let (request, verdict) = (&pending.request, pending.verdict.as_ref()?);
        let denied = match verdict.tpm_to_challenge() {
            Some(tpm) => {
                let secret = rand::generate(&rand::SystemRandom::new()).ok()?.expose();
                let message = request.proofs.challenge(tpm, &secret)?.message();
                render::condition("Denied", CHALLENGE_REASON, &message)
            }
            None => {
                self.attempts.get_mut(id).has_sent_denial = true;
                render::denial(request, verdict, engine)
            }
        };
        let body = render::request(&pending.envelope, None, Some(denied))?;
        let job = self.job(pending, Operation::Deny, flow)?;
        self.writes.push(Write::Request { job, body });
        Some(())
    }

    pub(super) fn start_reason(
        &mut self,
        engine: &mut Engine,
        id: CsrId,
        flow: &str,
    ) -> Option<()> {
        let pending = engine.pending().get(id).filter(|pending| !is_urgent(pending))?;
        let verdict = pending.verdict.as_ref().filter(|it| it.outcome != Outcome::Approve)?;
        let (request, operation) = (&pending.request, self.operation_for(engine, pending)?);
        // Kubernetes deletes a denied request within the hour, and nobody can approve it.
        if verdict.drill.is_some() {
            let denied = render::condition("Denied", DRILL_REASON, DRILL_NOTED);
            let body = render::request(&pending.envelope, None, Some(denied))?;
            let job = self.job(pending, operation, flow)?;
            self.writes.push(Write::Request { job, body });
            engine.note_drill(id, self.now.time);
            return Some(());
        }
        let annotation = (!self.attempts.get(id).rejects_annotation)
            .then(|| render::annotation(request, verdict, &pending.uid, engine));
        let denied =
            (operation == Operation::Deny).then(|| render::denial(request, verdict, engine));
        self.attempts.get_mut(id).has_sent_denial |= denied.is_some();
        let body = render::request(&pending.envelope, annotation, denied)?;
        let job = self.job(pending, operation, flow)?;
        self.attempts.get_mut(id).is_writing_reason = true;
        self.writes.push(Write::Request { job, body });
        Some(())
    }

    /// Marks the request as being written, so the job must be sent.
    fn job(&mut self, pending: &PendingCsr, operation: Operation, flow: &str) -> Option<Job> {
        let (id, decision) = (pending.id, DecisionEvent::of(pending)?);
        let attempt = self.attempts.get_mut(id);
        attempt.is_running = true;
        let (deadline, version) = (attempt.timeout.deadline(), pending.resource_version.clone());
        let (flow, used_windows) = (flow.into(), Vec::new());
        Some(Job { id, operation, decision, deadline, used_windows, flow, version })
    }
}

fn is_urgent(pending: &PendingCsr) -> bool {
    pending.verdict.as_ref().is_some_and(Verdict::is_urgent_denial)
}
