//! The writes that give way to approvals: records, DeclaredHosts' statuses, and Events on Nodes.

use std::collections::VecDeque;
use std::iter::from_fn;
use std::time::{Duration, Instant};

use node_approver_api::{Backoff, Failure};
use node_approver_core::{Declaration, Engine, Object, Source, Update};
use serde_json::Value;

use crate::report::{Operation, Report};
use crate::timing::{Now, RateLimit};
use crate::writes::{Sent, Write, WriteMode, WriteResult};

/// Other writes wait until approvals have paused for this long.
const LULL: Duration = Duration::from_millis(50);
/// Records wait longer, or a busy API server's stall would pass for the end of a burst.
const RECORD_LULL: Duration = Duration::from_millis(500);
/// One write gets through this often even if approvals never pause.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(1);
/// A missing permission is tried again this seldom in the end.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const BURST: u32 = 50;
const RECORDS_AT_ONCE: usize = 4;
/// Past this many the oldest are dropped. The audit log has them all.
const MOST_NODE_EVENTS: usize = 5_000;

const WITHOUT_EVENTS: &str = "there will be no Events, only the annotation";
const WITHOUT_RECORDS: &str = "history is kept in memory only, and ends with a restart";
const WITHOUT_STATUSES: &str = "no DeclaredHost can join, and their statuses are out of date";

pub struct Background {
    mode: WriteMode,
    pub last_approval: Instant,
    /// When a reason or an Event on a Node was last sent.
    pub last_turn: Instant,
    pub events: OptionalWrites,
    /// As text, which is far smaller than a tree of values.
    node_events: VecDeque<String>,
    records: OptionalWrites,
    records_running: usize,
    last_record: Instant,
    statuses: OptionalWrites,
    is_status_running: bool,
    outdated_statuses: Vec<Declaration>,
    /// Something has happened that may have made further statuses out of date.
    must_check_statuses: bool,
}

impl Background {
    pub fn new(mode: WriteMode, now: Instant) -> Self {
        Self {
            mode,
            last_approval: now,
            last_turn: now,
            events: OptionalWrites::new(WITHOUT_EVENTS, now),
            node_events: VecDeque::new(),
            records: OptionalWrites::new(WITHOUT_RECORDS, now),
            records_running: 0,
            last_record: now,
            statuses: OptionalWrites::new(WITHOUT_STATUSES, now),
            is_status_running: false,
            outdated_statuses: Vec::new(),
            must_check_statuses: false,
        }
    }

    /// Call it before the engine has the update.
    pub fn note(&mut self, engine: &Engine, update: &Update) {
        self.must_check_statuses |= match update {
            Update::Put(_, _, Object::Node(node)) => {
                engine.facts().node(&node.name).is_none_or(|known| known.uid != node.uid)
            }
            Update::Listed(Source::Nodes) => true,
            _ => *update.source() == Source::DeclaredHosts,
        };
    }

    pub fn push_node_event(&mut self, event: Option<Value>) {
        self.node_events.extend(event.as_ref().map(Value::to_string));
        if self.node_events.len() > MOST_NODE_EVENTS {
            self.node_events.pop_front();
        }
    }

    pub fn dispatch(&mut self, engine: &mut Engine, now: Now, writes: &mut Vec<Write>) {
        let is_due = |at: Option<Instant>| now.may_write && at.is_some_and(|at| at <= now.instant);
        writes.extend(from_fn(|| self.start_record(engine, now, self.next_record_at())));
        if is_due(self.next_status_at()) {
            self.statuses.pace.take(now.instant);
            if self.outdated_statuses.is_empty() {
                self.outdated_statuses = engine.query(now.time).outdated_declarations();
                self.must_check_statuses = false;
            }
            self.is_status_running = !self.outdated_statuses.is_empty();
            writes.extend(self.outdated_statuses.pop().map(Write::HostStatus));
        }
        while is_due(self.next_node_event_at()) {
            self.events.pace.take(now.instant);
            self.last_turn = now.instant;
            writes.extend(self.node_events.pop_front().map(Write::Event));
        }
    }

    pub fn next_at(&self, engine: &Engine) -> Option<Instant> {
        let record = self.can_save_record(engine).then(|| self.next_record_at());
        [record, self.next_status_at(), self.next_node_event_at()].into_iter().flatten().min()
    }

    pub fn flush(&mut self, engine: &mut Engine, now: Now, writes: &mut Vec<Write>) {
        if now.may_write && self.events.resumes_at <= now.instant {
            let count = self.node_events.len().min(BURST as usize);
            writes.extend(self.node_events.drain(..count).map(Write::Event));
        }
        writes.extend(from_fn(|| self.start_record(engine, now, self.records.resumes_at)));
    }

    /// Takes the result of one of these writes. Returns a report if it is a fault.
    pub fn finish(&mut self, engine: &mut Engine, ended: WriteResult, now: Now) -> Option<Report> {
        match ended {
            WriteResult::Request { .. } => None,
            WriteResult::Event(result) => self.events.note(Operation::Event, result, now.instant),
            WriteResult::HostStatus(result) => {
                self.is_status_running = false;
                // A rejected status would be rejected again, in a loop without a pause.
                let is_retried = result.as_ref().is_err_and(|it| it.kind != Failure::Invalid);
                self.must_check_statuses |= is_retried;
                self.statuses.note(Operation::Record, result, now.instant)
            }
            WriteResult::Record { node, result } => {
                self.records_running = self.records_running.saturating_sub(1);
                match result.as_ref().map_err(|error| error.kind) {
                    Ok(()) | Err(Failure::Invalid) => {}
                    // The watch will bring the stored record, and the engine then asks again.
                    Err(Failure::Conflict) => return None,
                    Err(_) => engine.save_again(node),
                }
                self.records.note(Operation::Record, result, now.instant)
            }
        }
    }

    /// When approvals next let a reason, a status or an Event through.
    pub fn turn_at(&self) -> Instant {
        (self.last_approval + LULL).min(self.last_turn + LONGEST_DEFERRAL)
    }

    fn can_save_record(&self, engine: &Engine) -> bool {
        self.mode == WriteMode::All
            && self.records_running < RECORDS_AT_ONCE
            && engine.facts().has_unsaved_records()
            && engine.config().history.enabled
            // Until the records are listed, we could overwrite one of a newer format.
            && engine.facts().is_listed(&Source::Records)
    }

    fn start_record(&mut self, engine: &mut Engine, now: Now, due: Instant) -> Option<Write> {
        let may_start = now.may_write && due <= now.instant && self.can_save_record(engine);
        let unsaved = may_start.then(|| engine.next_unsaved_record())??;
        self.records_running += 1;
        self.last_record = now.instant;
        self.records.pace.take(now.instant);
        Some(Write::Record(unsaved))
    }

    fn next_record_at(&self) -> Instant {
        let turn = (self.last_approval + RECORD_LULL).min(self.last_record + LONGEST_DEFERRAL);
        turn.max(self.records.ready_at())
    }

    fn next_status_at(&self) -> Option<Instant> {
        let has_work = self.must_check_statuses || !self.outdated_statuses.is_empty();
        (self.mode == WriteMode::All && has_work && !self.is_status_running)
            .then(|| self.turn_at().max(self.statuses.ready_at()))
    }

    fn next_node_event_at(&self) -> Option<Instant> {
        (!self.node_events.is_empty()).then(|| self.turn_at().max(self.events.ready_at()))
    }
}

/// The pace and the health of one kind of these writes. When one fails, all of its kind pause.
pub struct OptionalWrites {
    /// What the operator loses without them.
    loss: &'static str,
    is_denied: bool,
    backoff: Backoff,
    pub resumes_at: Instant,
    pace: RateLimit,
}

impl OptionalWrites {
    fn new(loss: &'static str, now: Instant) -> Self {
        let (backoff, pace) = (Backoff::up_to(LONGEST_PAUSE), RateLimit::new(20, BURST, now));
        Self { loss, is_denied: false, backoff, resumes_at: now, pace }
    }

    fn ready_at(&self) -> Instant {
        self.pace.ready_at().max(self.resumes_at)
    }

    /// Returns a report if it is a fault. A missing permission or namespace may be the operator's
    /// choice, so it is only logged, once.
    fn note(&mut self, operation: Operation, result: Sent, now: Instant) -> Option<Report> {
        let Err(error) = result else {
            self.is_denied = false;
            self.backoff.reset();
            return None;
        };
        // No pause for a rejected object: the next may be fine, and a requester could provoke this.
        if error.kind != Failure::Invalid {
            self.resumes_at = now + self.backoff.pause_after(&error);
        }
        if !matches!(error.kind, Failure::Forbidden | Failure::NotFound) {
            return Some(Report::WriteFailed(operation, error));
        }
        if !std::mem::replace(&mut self.is_denied, true) {
            tracing::warn!("{}: {error}", self.loss);
        }
        None
    }
}

#[test]
fn a_status_that_is_rejected_waits_for_a_change() {
    for (kind, is_retried) in [(Failure::Invalid, false), (Failure::Status(500), true)] {
        let now = Now { instant: Instant::now(), time: Default::default(), may_write: true };
        let mut background = Background::new(WriteMode::All, now.instant);
        let failed =
            WriteResult::HostStatus(Err(node_approver_api::ApiError::new(kind, "server", "cause")));
        background.finish(&mut Engine::start(Default::default(), now.time), failed, now);
        assert_eq!(background.next_status_at().is_some(), is_retried, "{kind:?}");
    }
}

#[test]
fn records_wait_out_a_burst_but_not_an_endless_one() {
    let start = Instant::now();
    let at = |milliseconds| start + Duration::from_millis(milliseconds);
    let mut background = Background::new(WriteMode::All, start);
    background.last_record = at(5000);
    for (last_approval, ready) in [(5100, 5600), (5900, 6000)] {
        background.last_approval = at(last_approval);
        assert_eq!(background.next_record_at(), at(ready));
    }
}
