//! Says what to write when: approvals at once, everything else behind them and at a steady pace.
//!
//! It does no I/O and reads no clock. Nor does it decide: an approval's text comes from the engine,
//! or there is none.

mod attempts;
mod audit;
mod background;
mod queue;
mod replies;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use aws_lc_rs::rand;
use jiff::{SignedDuration, Timestamp};
use node_approver_core::{
    APPROVAL_REASON, CsrId, Decision, Engine, Kind, Outcome, PendingCsr, Request,
};
use node_approver_explain::{DENIAL_REASON, approval_message};
use node_approver_proof::{CHALLENGE_REASON, DRILL_REASON};
use node_approver_types::Fingerprint;

use self::attempts::Attempts;
use self::audit::Audit;
use self::background::Background;
use self::queue::{FairQueue, Lane};
use crate::report::{DecisionEvent, Operation, Report};
use crate::timing::{Now, RateLimit};
use crate::writes::{Job, Write, WriteMode, render};

/// Most holds end by themselves within this time, and need no explaining.
const REASON_DELAY: SignedDuration = SignedDuration::from_secs(2);
const DRILL_NOTED: &str = "node-approver: the drill is noted; no drill yields a certificate";

/// Requests by their node or requester, the newest first.
type CsrQueue = FairQueue<Box<str>, (Timestamp, CsrId)>;

pub struct Scheduler {
    /// The caller takes these, sends them, and hands each result to [`Self::complete`].
    pub writes: Vec<Write>,
    /// The caller takes these.
    pub reports: Vec<Report>,
    /// Why approvals fail, while they do.
    pub approval_failure: Option<String>,
    pub now: Now,
    mode: WriteMode,
    attempts: Attempts,
    queues: BTreeMap<Lane, CsrQueue>,
    /// The requests whose reasons are not due yet, with the time at which they will be.
    delayed_reasons: BTreeSet<(Instant, CsrId)>,
    reason_pace: RateLimit,
    background: Background,
    pub audit: Audit,
}

impl Scheduler {
    pub fn new(mode: WriteMode, now: Now) -> Self {
        Self {
            writes: Vec::new(),
            reports: Vec::new(),
            approval_failure: None,
            now,
            mode,
            attempts: Attempts::new(now.instant),
            queues: BTreeMap::new(),
            delayed_reasons: BTreeSet::new(),
            reason_pace: RateLimit::new(10, 50, now.instant),
            background: Background::new(mode, now.instant),
            audit: Audit::default(),
        }
    }

    /// Sets the time. Returns true if this replica has just become the leader.
    pub fn advance(&mut self, engine: &Engine, now: Now) -> bool {
        let is_new_leader = !std::mem::replace(&mut self.now, now).may_write && now.may_write;
        if is_new_leader {
            // Lets it replace the annotations of its predecessor, which may be out of date.
            self.attempts.by_id.values_mut().for_each(|attempt| attempt.last_annotation = None);
            engine.pending.iter().for_each(|pending| self.enqueue(engine, pending.id));
        }
        is_new_leader
    }

    /// Reports a new verdict, and queues whatever it calls for.
    pub fn note(&mut self, engine: &Engine, Decision { id, changed }: Decision) {
        let news = engine.pending.get(id).filter(|it| changed && it.request.drill.is_none());
        if let Some(pending @ PendingCsr { request, verdict: Some(verdict), .. }) = news {
            match verdict.outcome {
                Outcome::Ignore => {}
                Outcome::Approve if self.mode != WriteMode::DryRun => self.hasten(id, request),
                _ => self.reports.extend(DecisionEvent::of(pending).map(Report::Decided)),
            }
        }
        self.enqueue(engine, id);
    }

    /// Starts the writes that may start now.
    pub fn dispatch(&mut self, engine: &mut Engine) {
        let now = self.now.instant;
        while let Some(id) = self.attempts.take_due(now).or_else(|| self.take_due_reason()) {
            self.enqueue(engine, id);
        }
        let [client, serving] = Kind::BOTH.map(Lane::Approvals);
        for lane in [client, serving, Lane::UrgentDenials, Lane::Reasons] {
            while (lane != Lane::Reasons || self.reasons_ready_at().is_some_and(|at| at <= now))
                && let Some((flow, (_, id))) = self.queue(lane).start()
            {
                if self.start(engine, lane, id).is_none() {
                    self.queue(lane).finish(flow);
                } else if lane == Lane::Reasons {
                    self.reason_pace.take(now);
                    self.background.last_turn = now;
                } else if let Lane::Approvals(_) = lane {
                    self.background.last_approval = now;
                }
            }
        }
        self.background.dispatch(engine, self.now, &mut self.writes);
    }

    /// When [`Self::dispatch`] will have something to do even if nothing happens until then.
    pub fn next_at(&self, engine: &Engine) -> Option<Instant> {
        let delayed = self.delayed_reasons.first().map(|(at, _)| *at);
        let background = self.background.next_at(engine).filter(|_| self.now.may_write);
        let times = [self.attempts.next_retry_at(), delayed, self.reasons_ready_at(), background];
        times.into_iter().flatten().min()
    }

    /// Before a shutdown: starts on the records and Events that are left, whatever the pace.
    pub fn flush(&mut self, engine: &mut Engine) {
        self.background.flush(engine, self.now, &mut self.writes);
    }

    /// Forgets the requests that are no longer pending.
    pub fn tidy(&mut self, engine: &Engine) {
        let is_pending = |id| engine.pending.get(id).is_some();
        self.attempts.retain(is_pending);
        self.delayed_reasons.retain(|(_, id)| is_pending(*id));
        self.queues.values_mut().for_each(|queue| queue.retain(|(_, id)| is_pending(*id)));
        self.audit.reported.shrink_to_fit();
    }

    fn queue(&mut self, lane: Lane) -> &mut CsrQueue {
        self.queues.entry(lane).or_insert_with(|| match lane {
            // One at a time for a node: only its newest client request has a kubelet waiting.
            Lane::Approvals(Kind::Client) => CsrQueue::new(32, 1),
            Lane::Approvals(Kind::Serving) => CsrQueue::new(32, 8),
            Lane::UrgentDenials => CsrQueue::new(16, 8),
            Lane::Reasons => CsrQueue::new(4, 4),
        })
    }

    /// A new approval need not wait out the pause that an earlier verdict earned. But if the
    /// request's reason is being written, it must wait for that write. It keeps a seat in the queue
    /// meanwhile, so that the node's older requests do not overtake it.
    fn hasten(&mut self, id: CsrId, request: &Request) {
        let Some(attempt) = self.attempts.by_id.get_mut(&id) else { return };
        attempt.retry_at = None;
        let lane = Lane::Approvals(request.kind);
        if attempt.running == Some(Lane::Reasons)
            && attempt.reserved_flow.replace(lane.flow(request)).is_none()
        {
            self.queue(lane).reserve(lane.flow(request));
        }
    }

    fn enqueue(&mut self, engine: &Engine, id: CsrId) {
        let Some(pending @ PendingCsr { request, .. }) = engine.pending.get(id) else { return };
        match self.operation_for(engine, pending).zip(Lane::of(pending)) {
            Some((Operation::Annotate, _)) if let Some(at) = self.reason_due_at(pending) => {
                self.delayed_reasons.insert((at, id));
            }
            Some((_, lane)) => self.queue(lane).push(lane.flow(request), (request.created, id)),
            None => {}
        }
    }

    fn take_due_reason(&mut self) -> Option<CsrId> {
        self.delayed_reasons.first().filter(|(at, _)| *at <= self.now.instant)?;
        self.delayed_reasons.pop_first().map(|(_, id)| id)
    }

    fn reasons_ready_at(&self) -> Option<Instant> {
        let is_ready = self.queues.get(&Lane::Reasons)?.is_ready();
        is_ready.then(|| self.reason_pace.ready_at().max(self.background.turn_at()))
    }

    /// When the request's reason may be written. `None` if it may be now.
    fn reason_due_at(&self, pending: &PendingCsr) -> Option<Instant> {
        let waited = self.now.time.duration_since(pending.request.received);
        let left = REASON_DELAY.saturating_sub(waited).min(REASON_DELAY);
        let first = self.now.instant + Duration::try_from(left).unwrap_or_default();
        let next = self.attempts.get(pending.id).next_annotation_at;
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
            _ if engine.pending.is_due(pending.id) => None,
            it if it == Outcome::Ignore || verdict.is_urgent_denial() => Some(Operation::Deny),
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
        let last = self.attempts.get(pending.id).last_annotation;
        match pending.published_reason.as_deref() {
            Some(theirs) if last == Some(Fingerprint::of(ours.as_bytes())) => {
                render::says_node_is_unknown(theirs) && !render::says_node_is_unknown(ours)
            }
            published => published != Some(ours),
        }
    }

    /// Starts the write that the request calls for. `None` if by now there is none in this lane.
    fn start(&mut self, engine: &mut Engine, lane: Lane, id: CsrId) -> Option<()> {
        let pending = engine.pending.get(id).filter(|it| Lane::of(it) == Some(lane))?;
        let (operation, mut approval) = (self.operation_for(engine, pending)?, None);
        if operation == Operation::Approve {
            // It may have waited in the queue, and a rival may have claimed a name meanwhile.
            let (decision, granted) = engine.approve(id, self.now.time);
            if granted.is_none() && decision.changed {
                self.note(engine, decision);
            }
            approval = Some(granted?);
        }
        let pending = engine.pending.get(id)?;
        let (decision, attempt) = (DecisionEvent::of(pending)?, self.attempts.get_mut(id));
        let DecisionEvent { request, verdict, uid } = &*decision;
        let is_drill_end = verdict.drill.is_some();
        let condition = if let Some(approval) = &approval {
            let message = approval_message(verdict, &approval.grounds);
            attempt.sent_approvals.insert(message.clone(), decision.clone());
            Some(render::condition("Approved", APPROVAL_REASON, &message))
        } else if let Some(tpm) = verdict.tpm_to_challenge() {
            let secret = rand::generate(&rand::SystemRandom::new()).ok()?.expose();
            let message = request.proofs.challenge(tpm, &secret)?.message();
            Some(render::condition("Denied", CHALLENGE_REASON, &message))
        } else if is_drill_end {
            // Kubernetes deletes a denied request within the hour, and nobody can approve it.
            Some(render::condition("Denied", DRILL_REASON, DRILL_NOTED))
        } else {
            let message =
                (operation == Operation::Deny).then(|| render::one_line(request, verdict, engine));
            message.map(|message| render::condition("Denied", DENIAL_REASON, &message))
        };
        let annotation = (lane == Lane::Reasons && !is_drill_end && !attempt.rejects_annotation)
            .then(|| render::annotation(request, verdict, uid, engine));
        let body = render::request(&pending.envelope, annotation, condition)?;
        attempt.running = Some(lane);
        let (deadline, version) = (attempt.timeout.deadline(), pending.resource_version.clone());
        let used_windows = approval.map(|it| it.used_windows).unwrap_or_default();
        let job = Job { id, operation, decision, deadline, used_windows, version };
        self.writes.push(Write::Request { job, body });
        if is_drill_end {
            engine.note_drill(id, self.now.time);
        }
        Some(())
    }
}
