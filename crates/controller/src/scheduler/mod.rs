//! Says what to write when: approvals at once, everything else behind them and at a steady pace.
//!
//! It does no I/O and reads no clock. Nor does it decide: an approval's text comes from the engine,
//! or there is none.

mod attempts;
pub mod audit;
mod background;
mod optional;
mod queue;
mod replies;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Instant;

use node_approver_core::engine::{CsrId, Engine};
use node_approver_core::model::Kind;

use self::attempts::Attempts;
use self::audit::Audit;
use self::background::Background;
use self::queue::CsrQueue;
use crate::report::Report;
use crate::timing::{Now, RateLimit};
use crate::writes::{Write, WriteMode};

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
    /// Client approvals have a queue of their own, because one may hang on a management cluster.
    client_approvals: CsrQueue,
    serving_approvals: CsrQueue,
    /// So have TPM challenges and the denials of renewals, which cannot wait behind other reasons.
    urgent_denials: CsrQueue,
    /// The annotations and denials that tell requesters why they are not approved.
    reasons: CsrQueue,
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
            // One at a time for a node: only its newest client request has a kubelet waiting.
            client_approvals: CsrQueue::new(32, 1),
            serving_approvals: CsrQueue::new(32, 8),
            urgent_denials: CsrQueue::new(16, 8),
            reasons: CsrQueue::new(4, 4),
            delayed_reasons: BTreeSet::new(),
            reason_pace: RateLimit::new(10, 50, now.instant),
            background: Background::new(mode, now.instant),
            audit: Audit::default(),
        }
    }

    /// Starts the writes that may start now.
    pub fn dispatch(&mut self, engine: &mut Engine) {
        let now = self.now.instant;
        while let Some(id) = self.attempts.take_due(now).or_else(|| self.take_due_reason()) {
            self.enqueue(engine, id);
        }
        for kind in Kind::BOTH {
            while let Some((flow, (_, id))) = self.approvals(kind).start() {
                match self.start_approval(engine, id, &flow) {
                    Some(()) => self.background.last_approval = now,
                    None => self.approvals(kind).finish(flow),
                }
            }
        }
        while let Some((flow, (_, id))) = self.urgent_denials.start() {
            if self.start_urgent_denial(engine, id, &flow).is_none() {
                self.urgent_denials.finish(flow);
            }
        }
        while self.reasons_ready_at().is_some_and(|at| at <= now)
            && let Some((flow, (_, id))) = self.reasons.start()
        {
            if self.start_reason(engine, id, &flow).is_some() {
                self.reason_pace.take(now);
                self.background.last_turn = now;
            } else {
                self.reasons.finish(flow);
            }
        }
        self.background.dispatch(engine, self.now, &mut self.writes);
    }

    /// When [`Self::dispatch`] will have something to do even if nothing happens until then.
    pub fn next_at(&self, engine: &Engine) -> Option<Instant> {
        let times = [
            self.attempts.next_retry_at(),
            self.delayed_reasons.first().map(|(at, _)| *at),
            self.reasons_ready_at(),
            self.background.next_at(engine, self.now),
        ];
        times.into_iter().flatten().min()
    }

    /// Before a shutdown: starts on the records and Events that are left, whatever the pace.
    pub fn flush(&mut self, engine: &mut Engine) {
        self.background.flush(engine, self.now, &mut self.writes);
    }

    /// Forgets the requests that are no longer pending.
    pub fn tidy(&mut self, engine: &Engine) {
        let is_pending = |id| engine.pending().get(id).is_some();
        self.attempts.retain(is_pending);
        self.delayed_reasons.retain(|(_, id)| is_pending(*id));
        let Self { client_approvals, serving_approvals, urgent_denials, reasons, .. } = self;
        for queue in [client_approvals, serving_approvals, urgent_denials, reasons] {
            queue.retain(|(_, id)| is_pending(*id));
        }
        self.audit.shrink_to_fit();
    }

    fn approvals(&mut self, kind: Kind) -> &mut CsrQueue {
        match kind {
            Kind::Client => &mut self.client_approvals,
            Kind::Serving => &mut self.serving_approvals,
        }
    }

    fn take_due_reason(&mut self) -> Option<CsrId> {
        self.delayed_reasons.first().filter(|(at, _)| *at <= self.now.instant)?;
        self.delayed_reasons.pop_first().map(|(_, id)| id)
    }

    fn reasons_ready_at(&self) -> Option<Instant> {
        self.reasons.is_ready().then(|| self.reason_pace.ready_at().max(self.background.turn_at()))
    }
}
