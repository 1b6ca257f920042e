//! The writes that give way to approvals: records, DeclaredHosts' statuses, and Events on Nodes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use node_approver_api::{ApiError, Failure};
use node_approver_core::engine::Engine;
use node_approver_core::model::{Declaration, Object, Source, Update};
use node_approver_types::name::NodeName;
use serde_json::Value;

use super::optional::{BURST, OptionalWrites};
use crate::timing::Now;
use crate::writes::{Write, WriteMode};

/// Other writes wait until approvals have paused for this long.
const LULL: Duration = Duration::from_millis(50);
/// Records wait longer, or a busy API server's stall would pass for the end of a burst.
const RECORD_LULL: Duration = Duration::from_millis(500);
/// One write gets through this often even if approvals never pause.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(1);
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
        while is_due(self.can_save_record(engine).then(|| self.next_record_at()))
            && let Some(write) = self.start_record(engine, now.instant)
        {
            writes.push(write);
        }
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

    pub fn next_at(&self, engine: &Engine, now: Now) -> Option<Instant> {
        let record = self.can_save_record(engine).then(|| self.next_record_at());
        let times = [record, self.next_status_at(), self.next_node_event_at()];
        times.into_iter().flatten().min().filter(|_| now.may_write)
    }

    pub fn flush(&mut self, engine: &mut Engine, now: Now, writes: &mut Vec<Write>) {
        if now.may_write && self.events.resumes_at <= now.instant {
            let count = self.node_events.len().min(BURST as usize);
            writes.extend(self.node_events.drain(..count).map(Write::Event));
        }
        while now.may_write
            && self.can_save_record(engine)
            && self.records.resumes_at <= now.instant
            && let Some(write) = self.start_record(engine, now.instant)
        {
            writes.push(write);
        }
    }

    /// Returns the error if it is a fault.
    pub fn finish_record(
        &mut self,
        engine: &mut Engine,
        node: NodeName,
        result: Result<(), ApiError>,
        now: Instant,
    ) -> Option<ApiError> {
        self.records_running = self.records_running.saturating_sub(1);
        match result.as_ref().map_err(|error| error.kind) {
            Ok(()) | Err(Failure::Invalid) => {}
            // The watch will bring the stored record, and the engine then asks for another write.
            Err(Failure::Conflict) => return None,
            Err(_) => engine.save_again(node),
        }
        self.records.note(result, now)
    }

    /// Returns the error if it is a fault.
    pub fn finish_status(
        &mut self,
        result: Result<(), ApiError>,
        now: Instant,
    ) -> Option<ApiError> {
        self.is_status_running = false;
        // A status that the server rejects would be rejected again, in a loop without a pause.
        self.must_check_statuses |= result.as_ref().is_err_and(|it| it.kind != Failure::Invalid);
        self.statuses.note(result, now)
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

    fn start_record(&mut self, engine: &mut Engine, now: Instant) -> Option<Write> {
        let unsaved = engine.next_unsaved_record()?;
        self.records_running += 1;
        self.last_record = now;
        self.records.pace.take(now);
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

#[test]
fn a_status_that_is_rejected_waits_for_a_change() {
    for (kind, is_retried) in [(Failure::Invalid, false), (Failure::Status(500), true)] {
        let mut background = Background::new(WriteMode::All, Instant::now());
        background.finish_status(Err(ApiError::new(kind, "server", "cause")), Instant::now());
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
