//! Says what to write when: approvals at once, everything else behind them and at a steady pace.
//!
//! It does no I/O and reads no clock. Nor does it decide: an approval's text comes from the engine,
//! or there is none.

mod attempts;
mod audit;
mod declarations;
mod node_events;
mod optional;
mod queue;
mod reasons;
mod records;
mod replies;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::rand;
use jiff::Timestamp;
use node_approver_core::engine::{CsrId, Decision, Engine, PendingCsr};
use node_approver_core::model::{APPROVAL_REASON, Declaration, Kind};
use node_approver_core::verdict::Outcome;
use node_approver_explain::approval_message;
use node_approver_proof::CHALLENGE_REASON;

use self::attempts::Attempts;
use self::audit::Reported;
use self::declarations::StatusSchedule;
use self::node_events::NodeEvents;
use self::optional::OptionalWrite;
use self::queue::CsrQueue;
use self::reasons::ReasonSchedule;
use self::records::RecordSchedule;
use crate::report::{DecisionEvent, Operation, Report};
use crate::writes::{Job, Write, WriteMode, render};

/// Other writes wait until approvals have paused for this long...
const LULL: Duration = Duration::from_millis(50);
/// ...but one gets through this often even if they never do.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(super) struct Now {
    pub instant: Instant,
    pub time: Timestamp,
    pub may_write: bool,
}

pub(super) struct Scheduler {
    /// For the caller to take, and to bring back as [`WriteResult`].
    pub writes: Vec<Write>,
    /// For the caller to take.
    pub reports: Vec<Report>,
    /// Why approvals fail, while they do.
    pub approval_failure: Option<String>,
    mode: WriteMode,
    pub now: Now,
    attempts: Attempts,
    /// Apart, since a client approval may hang on a management cluster that serving ones never ask.
    client_approvals: CsrQueue,
    serving_approvals: CsrQueue,
    /// Apart too, since anyone who knows a TPM's public key can ask for one.
    challenges: CsrQueue,
    reasons: ReasonSchedule,
    events: OptionalWrite,
    node_events: NodeEvents,
    records: RecordSchedule,
    statuses: StatusSchedule,
    reported: Reported,
    last_approval: Instant,
    last_background: Instant,
}

impl Scheduler {
    pub fn new(mode: WriteMode, now: Now) -> Self {
        Self {
            writes: Vec::new(),
            reports: Vec::new(),
            approval_failure: None,
            mode,
            now,
            attempts: Attempts::new(now.instant),
            // One at a time for a node: only its newest client request has a kubelet waiting.
            client_approvals: CsrQueue::new(32, 1),
            serving_approvals: CsrQueue::new(32, 8),
            challenges: CsrQueue::new(16, 8),
            reasons: ReasonSchedule::new(now.instant),
            events: OptionalWrite::new("there will be no Events, only the annotation", now.instant),
            node_events: NodeEvents::new(now.instant),
            records: RecordSchedule::new(now.instant),
            statuses: StatusSchedule::new(now.instant),
            reported: Reported::default(),
            last_approval: now.instant,
            last_background: now.instant,
        }
    }

    /// Says whether we have only now come to lead.
    pub fn advance(&mut self, engine: &Engine, now: Now) -> bool {
        let is_new_leader = !std::mem::replace(&mut self.now, now).may_write && now.may_write;
        if is_new_leader {
            self.attempts.forget_what_was_said();
            engine.pending().iter().for_each(|pending| self.queue(engine, pending.id));
        }
        is_new_leader
    }

    /// Reports a new verdict, and queues whatever it calls for.
    pub fn note(&mut self, engine: &Engine, Decision { id, changed }: Decision) {
        if let Some(pending) = engine.pending().get(id).filter(|_| changed) {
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
        self.queue(engine, id);
    }

    /// Starts the writes that may start now.
    pub fn dispatch(&mut self, engine: &mut Engine) {
        let now = self.now.instant;
        while let Some(id) = self.attempts.take_due(now).or_else(|| self.reasons.take_due(now)) {
            self.queue(engine, id);
        }
        for kind in Kind::BOTH {
            while let Some((lane, (_, id))) = self.approvals(kind).start() {
                match self.start_approval(engine, id, &lane) {
                    Some(()) => self.last_approval = now,
                    None => self.approvals(kind).finish(lane),
                }
            }
        }
        while let Some((lane, (_, id))) = self.challenges.start() {
            if self.start_challenge(engine, id, &lane).is_none() {
                self.challenges.finish(lane);
            }
        }
        while self.reasons_ready_at().is_some_and(|at| at <= now)
            && let Some((lane, id)) = self.reasons.next()
        {
            if self.start_reason(engine, id, &lane).is_some() {
                self.reasons.started(id, now);
                self.last_background = now;
            } else {
                self.reasons.skip(lane);
            }
        }
        while self.records_ready_at(engine).is_some_and(|at| at <= now) && self.start_record(engine)
        {
        }
        if self.statuses_ready_at().is_some_and(|at| at <= now) {
            self.writes
                .extend(self.statuses.next(engine, now, self.now.time).map(Write::HostStatus));
        }
        while self.node_events_ready_at().is_some_and(|at| at <= now) {
            self.writes.extend(self.node_events.next(now).map(Write::Event));
            self.last_background = now;
        }
    }

    /// When [`Self::dispatch`] will have something to do though nothing happens.
    pub fn next_at(&self, engine: &Engine) -> Option<Instant> {
        let times = [
            self.attempts.next_retry_at(),
            self.reasons.next_due_at(),
            self.reasons_ready_at(),
            self.records_ready_at(engine),
            self.node_events_ready_at(),
            self.statuses_ready_at(),
        ];
        times.into_iter().flatten().min()
    }

    /// Before a shutdown: starts on the records and Events that are left, without regard to the pace.
    pub fn flush(&mut self, engine: &mut Engine) {
        if self.now.may_write && self.events.resumes_at <= self.now.instant {
            self.writes.extend(self.node_events.flush().map(Write::Event));
        }
        while self.may_save_records(engine)
            && self.records.has_room(self.now.instant)
            && self.start_record(engine)
        {}
    }

    pub fn tidy(&mut self, engine: &Engine) {
        let is_pending = |id| engine.pending().get(id).is_some();
        self.attempts.forget_unless(is_pending);
        self.reasons.forget_unless(is_pending);
        for queue in [&mut self.client_approvals, &mut self.serving_approvals, &mut self.challenges]
        {
            queue.retain(|(_, id)| is_pending(*id));
        }
        self.reported.shrink_to_fit();
    }

    fn queue(&mut self, engine: &Engine, id: CsrId) {
        let Some(pending @ PendingCsr { request, .. }) = engine.pending().get(id) else { return };
        match (self.operation_for(engine, pending), &request.node) {
            (None, _) | (Some(Operation::Approve), None) => {}
            (Some(Operation::Approve), Some(node)) => {
                self.approvals(request.kind).push(node.as_str().into(), (request.created, id));
            }
            (Some(Operation::Deny), Some(node)) if is_to_be_challenged(pending) => {
                self.challenges.push(node.as_str().into(), (request.created, id));
            }
            (Some(Operation::Deny), _) => self.reasons.push(pending, None),
            (Some(_), _) => self.reasons.push(pending, self.reason_due_at(pending)),
        }
    }

    fn operation_for(&self, engine: &Engine, pending: &PendingCsr) -> Option<Operation> {
        let (request, verdict) = (&pending.request, pending.verdict.as_ref()?);
        let policy = &engine.config();
        let may_be_denied =
            request.is_from_a_node() || request.is_from_a_bootstrapper(&policy.client);
        match verdict.outcome {
            _ if !self.now.may_write || !self.attempts.may_start(pending) => None,
            Outcome::Approve => Some(Operation::Approve),
            Outcome::Ignore => None,
            _ if !engine.operator().covers(request) => None,
            _ if self.mode != WriteMode::All && !is_to_be_challenged(pending) => None,
            // An approval is decided afresh before it is written. All else waits for its turn.
            _ if engine.pending().is_due(pending.id) => None,
            _ if is_to_be_challenged(pending) => Some(Operation::Deny),
            _ if self.attempts.has_told_by_event(pending.id, verdict) => None,
            Outcome::Refuse if policy.deny && may_be_denied => Some(Operation::Deny),
            _ => {
                let ours = render::annotation(request, verdict, &pending.uid, engine);
                self.is_news(pending, &ours).then_some(Operation::Annotate)
            }
        }
    }

    /// Another approver may lead beside us, with other Machines. So each says a thing once, and
    /// again only over the word of one that does not know the node.
    fn is_news(&self, pending: &PendingCsr, ours: &str) -> bool {
        match pending.published_reason.as_deref() {
            Some(theirs) if self.attempts.has_said(pending.id, ours) => {
                render::is_uninformed(theirs) && !render::is_uninformed(ours)
            }
            published => published != Some(ours),
        }
    }

    /// An approval waits for the write under way. The node's older requests must not overtake it.
    fn reserve_behind_reason(&mut self, pending: &PendingCsr) {
        if let Some(node) = &pending.request.node
            && self.reasons.queue_approval_behind(pending.id, node.as_str())
        {
            self.approvals(pending.request.kind).reserve(node.as_str().into());
        }
    }

    fn approvals(&mut self, kind: Kind) -> &mut CsrQueue {
        match kind {
            Kind::Client => &mut self.client_approvals,
            Kind::Serving => &mut self.serving_approvals,
        }
    }

    fn reason_due_at(&self, pending: &PendingCsr) -> Option<Instant> {
        reasons::due_at(pending, self.attempts.may_annotate_at(pending.id), self.now)
    }

    fn background_ready_at(&self) -> Instant {
        (self.last_approval + LULL).min(self.last_background + LONGEST_DEFERRAL)
    }

    fn reasons_ready_at(&self) -> Option<Instant> {
        Some(self.reasons.ready_at()?.max(self.background_ready_at()))
    }

    fn records_ready_at(&self, engine: &Engine) -> Option<Instant> {
        self.records.ready_at(self.last_approval).filter(|_| self.may_save_records(engine))
    }

    fn node_events_ready_at(&self) -> Option<Instant> {
        let ready_at = self.node_events.ready_at().filter(|_| self.now.may_write)?;
        Some(ready_at.max(self.events.resumes_at).max(self.background_ready_at()))
    }

    fn statuses_ready_at(&self) -> Option<Instant> {
        let may_write = self.mode == WriteMode::All && self.now.may_write;
        Some(self.statuses.ready_at().filter(|_| may_write)?.max(self.background_ready_at()))
    }

    fn may_save_records(&self, engine: &Engine) -> bool {
        self.mode == WriteMode::All && self.now.may_write && records::has_work(engine)
    }

    fn start_approval(&mut self, engine: &mut Engine, id: CsrId, lane: &str) -> Option<()> {
        self.operation_for(engine, engine.pending().get(id)?)
            .filter(|it| *it == Operation::Approve)?;
        // The request may have waited in the queue, and a rival may have claimed a name meanwhile.
        let (decision, approval) = engine.approve(id, self.now.time);
        if approval.is_none() && decision.changed {
            self.note(engine, decision);
        }
        let (pending, approval) = (engine.pending().get(id)?, approval?);
        let message = approval_message(pending.verdict.as_ref()?, &approval.grounds);
        let approved = render::condition("Approved", APPROVAL_REASON, &message);
        let body = render::request(&pending.envelope, None, Some(approved))?;
        let decision =
            self.start(pending, Operation::Approve, lane, body, approval.used_windows)?;
        self.attempts.approval_sent(id, message, decision);
        Some(())
    }

    fn start_challenge(&mut self, engine: &Engine, id: CsrId, lane: &str) -> Option<()> {
        let pending = engine.pending().get(id)?;
        self.operation_for(engine, pending)?;
        let secret = rand::generate(&rand::SystemRandom::new()).ok()?.expose();
        let message = pending
            .request
            .proofs
            .challenge(pending.verdict.as_ref()?.tpm_to_challenge()?, &secret)?
            .message();
        let denied = render::condition("Denied", CHALLENGE_REASON, &message);
        let body = render::request(&pending.envelope, None, Some(denied))?;
        self.start(pending, Operation::Deny, lane, body, Vec::new()).map(drop)
    }

    fn start_reason(&mut self, engine: &Engine, id: CsrId, lane: &str) -> Option<()> {
        let pending = engine.pending().get(id).filter(|pending| !is_to_be_challenged(pending))?;
        let verdict = pending.verdict.as_ref().filter(|verdict| verdict.outcome.is_objection())?;
        let operation = self.operation_for(engine, pending)?;
        let request = &pending.request;
        let annotation = render::annotation(request, verdict, &pending.uid, engine);
        let annotation = Some(&*annotation).filter(|_| self.attempts.has_room(id));
        let denied = (operation == Operation::Deny).then(|| {
            render::condition(
                "Denied",
                render::DENIAL_REASON,
                &render::one_line(request, verdict, engine),
            )
        });
        self.attempts.note_denial(id, denied.is_some());
        let body = render::request(&pending.envelope, annotation, denied)?;
        self.start(pending, operation, lane, body, Vec::new()).map(drop)
    }

    fn start(
        &mut self,
        pending: &PendingCsr,
        operation: Operation,
        lane: &str,
        body: String,
        used_windows: Vec<Declaration>,
    ) -> Option<Arc<DecisionEvent>> {
        let (id, decision) = (pending.id, DecisionEvent::of(pending)?);
        let (deadline, version) = (self.attempts.start(id), pending.resource_version.clone());

        let job = Job {
            decision: decision.clone(),
            deadline,
            used_windows,
            id,
            operation,
            lane: lane.into(),
            version,
        };
        self.writes.push(Write::Request { job, body });
        Some(decision)
    }

    fn start_record(&mut self, engine: &mut Engine) -> bool {
        let Some(unsaved) = engine.next_unsaved_record() else { return false };
        self.records.started(self.now.instant);
        self.writes.push(Write::Record(unsaved));
        true
    }
}

fn is_to_be_challenged(pending: &PendingCsr) -> bool {
    pending.verdict.as_ref().is_some_and(|verdict| verdict.tpm_to_challenge().is_some())
}
