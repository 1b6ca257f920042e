//! Turns verdicts into writes: approvals at once, everything else behind them and at a steady pace.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use node_approver_core::docket::{Case, CaseId, Docket};
use node_approver_core::model::{Kind, Object, Source, Update};
use node_approver_core::name::NodeName;
use node_approver_core::request::Request;
use node_approver_core::verdict::{Outcome, Verdict};
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::attempts::Attempts;
use super::journal::Journal;
use super::notice_schedule::{NoticeSchedule, due_at};
use super::optional::OptionalWrite;
use super::queue::CaseQueue;
use super::record_writer::RecordWriter;
use super::writes::{self, Operation, RequestWrite, WriteResult};
use super::{Duties, notice};
use crate::api::{ApiError, Failure};
use crate::lease::Leadership;
use crate::sources::{ReadError, Reader};

/// Other writes wait until approvals have paused for this long...
const LULL: Duration = Duration::from_millis(50);
/// ...but one gets through this often even if they never do.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(1);

pub(super) enum Done {
    Request { job: Box<Job>, result: WriteResult },
    Event(Result<(), ApiError>),
    Record { node: NodeName, result: Result<(), ApiError> },
}

/// What a write on a request was meant to do.
pub(super) struct Job {
    id: CaseId,
    operation: Operation,
    lane: Box<str>,
    version: Box<str>,
    request: Request,
    grounds: String,
    /// To post once the write has succeeded.
    event: Option<Value>,
}

pub(super) struct Writer {
    reader: Reader,
    duties: Duties,
    leadership: watch::Receiver<Leadership>,
    attempts: Attempts,
    /// Apart, since a client approval may hang on a management cluster that serving ones never ask.
    client_approvals: CaseQueue,
    serving_approvals: CaseQueue,
    notices: NoticeSchedule,
    events: OptionalWrite,
    records: RecordWriter,
    last_approval: Instant,
    last_background: Instant,
    /// Why approvals fail, while they do.
    pub approval_failure: Option<String>,
    pub running: JoinSet<Done>,
}

impl Writer {
    pub fn new(
        reader: Reader,
        namespace: String,
        duties: Duties,
        leadership: watch::Receiver<Leadership>,
    ) -> Self {
        Self {
            records: RecordWriter::new(reader.api().clone(), namespace),
            reader,
            duties,
            leadership,
            attempts: Attempts::new(),
            // One at a time for a node: only its newest client request has a kubelet waiting.
            client_approvals: CaseQueue::new(32, 1),
            serving_approvals: CaseQueue::new(32, 8),
            notices: NoticeSchedule::new(),
            events: OptionalWrite::new("there will be no Events, only the annotation"),
            last_approval: Instant::now(),
            last_background: Instant::now(),
            approval_failure: None,
            running: JoinSet::new(),
        }
    }

    pub fn may_write(&self) -> bool {
        self.duties != Duties::DryRun && self.leadership.borrow().may_write()
    }

    /// Queues whatever the case's verdict calls for.
    pub fn consider(&mut self, docket: &Docket, id: CaseId, verdict_changed: bool) {
        let Some(case) = docket.case(id).filter(|_| self.may_write()) else { return };
        if verdict_changed && case.verdict.as_ref().is_some_and(|v| v.outcome == Outcome::Approve) {
            self.attempts.hurry(id);
            self.reserve_behind_notice(case);
        }
        let request = &case.request;
        match (self.operation_for(docket, case), &request.node) {
            (None, _) | (Some(Operation::Approve), None) => {}
            (Some(Operation::Approve), Some(node)) => {
                self.approvals(request.kind).push(node.as_str().into(), (request.created, id));
            }
            (Some(Operation::Deny), _) => self.notices.push(case),
            (Some(_), _) => self.notices.push_when_due(case, self.attempts.noticed_at(id)),
        }
    }

    /// Starts the writes that may start now.
    pub fn dispatch(&mut self, docket: &mut Docket, journal: &mut Journal) {
        let now = Instant::now();
        while let Some(id) = self.attempts.take_due(now).or_else(|| self.notices.take_due(now)) {
            self.consider(docket, id, false);
        }
        for kind in Kind::BOTH {
            while let Some((lane, (_, id))) = self.approvals(kind).start() {
                if !self.start_approval(docket, journal, id, &lane) {
                    self.approvals(kind).finish(lane);
                }
            }
        }
        while self.notices_ready_at().is_some_and(|at| at <= now)
            && let Some((lane, id)) = self.notices.next()
        {
            if self.start_request_write(docket, id, &lane, |op| op != Operation::Approve) {
                self.notices.started(id, now);
                self.last_background = now;
            } else {
                self.notices.skip(lane);
            }
        }
        while self.records_ready_at(docket).is_some_and(|at| at <= now) && self.start_record(docket)
        {
            self.last_background = now;
        }
    }

    /// When [`Self::dispatch`] will have something to do though nothing happens.
    pub fn next_at(&self, docket: &Docket) -> Option<Instant> {
        let times = [
            self.attempts.next_retry_at(),
            self.notices.next_due_at(),
            self.notices_ready_at(),
            self.records_ready_at(docket),
        ];
        times.into_iter().flatten().min()
    }

    /// Before a shutdown: starts saving the records that are left, without regard to the pace.
    pub fn flush_records(&mut self, docket: &mut Docket) {
        while self.may_save_records(docket) && self.records.has_room() && self.start_record(docket)
        {
        }
    }

    pub fn tidy(&mut self, docket: &Docket) {
        self.attempts.forget_unless(|id| docket.case(id).is_some());
    }

    pub fn complete(&mut self, done: Done, docket: &mut Docket, journal: &mut Journal) {
        match done {
            Done::Request { job, result } => {
                self.complete_request_write(*job, result, docket, journal);
            }
            Done::Event(result) => {
                if let Some(error) = self.events.note(result) {
                    journal.failed(Operation::Event, &error.into());
                }
            }
            Done::Record { node, result } => {
                if let Some(error) = self.records.finish(node, result, docket) {
                    journal.failed(Operation::Record, &error.into());
                }
            }
        }
    }

    fn operation_for(&self, docket: &Docket, case: &Case) -> Option<Operation> {
        let (request, verdict) = (&case.request, case.verdict.as_ref()?);
        let policy = &docket.settings().policy;
        let is_in_scope = (policy.confirmations.only_nodes.as_ref())
            .is_none_or(|only| request.node.as_ref().is_some_and(|node| only.contains(node)));
        if !is_in_scope || !self.attempts.may_start(case) {
            return None;
        }
        let may_be_denied =
            request.is_from_a_node() || request.is_from_a_bootstrapper(&policy.client);
        match verdict.outcome {
            Outcome::Approve => Some(Operation::Approve),
            Outcome::Ignore => None,
            // An approval is decided afresh before it is written. All else waits for its turn.
            _ if docket.is_due(case.id) => None,
            _ if self.duties != Duties::All || self.attempts.has_given_up_notices(case.id) => None,
            Outcome::Refuse if policy.deny && may_be_denied => Some(Operation::Deny),
            _ => is_news(case, verdict).then_some(Operation::Annotate),
        }
    }

    /// An approval waits for the notice under way. The node's older requests must not overtake it.
    fn reserve_behind_notice(&mut self, case: &Case) {
        if let Some(node) = &case.request.node
            && self.notices.queue_approval_behind(case.id, node.as_str())
        {
            self.approvals(case.request.kind).reserve(node.as_str().into());
        }
    }

    fn approvals(&mut self, kind: Kind) -> &mut CaseQueue {
        match kind {
            Kind::Client => &mut self.client_approvals,
            Kind::Serving => &mut self.serving_approvals,
        }
    }

    fn background_ready_at(&self) -> Instant {
        (self.last_approval + LULL).min(self.last_background + LONGEST_DEFERRAL)
    }

    fn notices_ready_at(&self) -> Option<Instant> {
        Some(self.notices.ready_at()?.max(self.background_ready_at()))
    }

    fn records_ready_at(&self, docket: &Docket) -> Option<Instant> {
        let ready_at = self.records.ready_at().filter(|_| self.may_save_records(docket))?;
        Some(ready_at.max(self.background_ready_at()))
    }

    fn may_save_records(&self, docket: &Docket) -> bool {
        self.duties == Duties::All && RecordWriter::has_work(docket) && self.may_write()
    }

    fn start_approval(
        &mut self,
        docket: &mut Docket,
        journal: &mut Journal,
        id: CaseId,
        lane: &str,
    ) -> bool {
        if !self.may_write() || docket.case(id).is_none_or(|case| !self.attempts.may_start(case)) {
            return false;
        }
        // The request may have waited in the queue, and a rival may have claimed a name meanwhile.
        let decision = docket.claim(id, Timestamp::now());
        if self.start_request_write(docket, id, lane, |operation| operation == Operation::Approve) {
            self.last_approval = Instant::now();
            return true;
        }
        if let Some(Case { request, verdict: Some(verdict), .. }) =
            docket.case(id).filter(|_| decision.changed)
        {
            journal.objected(request, verdict);
        }
        self.consider(docket, id, decision.changed);
        false
    }

    fn start_request_write(
        &mut self,
        docket: &Docket,
        id: CaseId,
        lane: &str,
        is_meant: fn(Operation) -> bool,
    ) -> bool {
        let Some(case @ Case { verdict: Some(verdict), .. }) = docket.case(id) else {
            return false;
        };
        let Some(operation) =
            self.operation_for(docket, case).filter(|op| is_meant(*op) && self.may_write())
        else {
            return false;
        };
        let Some(write) = RequestWrite::new(operation, case, verdict) else { return false };
        let wants_event = operation != Operation::Approve && !self.events.is_paused();
        let job = Job {
            id,
            operation,
            lane: lane.into(),
            version: case.resource_version.clone(),
            request: case.request.clone(),
            grounds: verdict.grounds(),
            event: wants_event
                .then(|| writes::event(case, verdict.outcome, notice::one_line(verdict))),
        };
        let (reader, leadership) = (self.reader.clone(), self.leadership.clone());
        let deadline = self.attempts.start(id);
        self.running.spawn(async move {
            let result = write.send(reader, leadership, deadline).await;
            Done::Request { job: Box::new(job), result }
        });
        true
    }

    /// Apart from its annotation, so that a slow Event does not hold up the request's approval.
    fn start_event(&mut self, event: Value) {
        let api = self.reader.api().clone();
        self.running.spawn(async move { Done::Event(writes::post_event(&api, event).await) });
    }

    /// A join can wait on a management cluster that is down, and no verdict would say so.
    fn tell_of_failed_approval(&mut self, case: &Case, error: &ReadError) {
        let is_due = self.duties == Duties::All
            && due_at(case, self.attempts.noticed_at(case.id)).is_none()
            && !self.attempts.has_told_of_failure(case.id);
        let is_possible = self.may_write() && !self.events.is_paused();
        if is_due && is_possible && self.notices.pace.take(Instant::now()) {
            self.attempts.told_of_failure(case.id);
            self.start_event(writes::event(case, Outcome::Hold, notice::approval_failed(error)));
        }
    }

    fn start_record(&mut self, docket: &mut Docket) -> bool {
        let Some(save) = self.records.start(docket) else { return false };
        self.running.spawn(async move {
            let (node, result) = save.await;
            Done::Record { node, result }
        });
        true
    }

    fn complete_request_write(
        &mut self,
        job: Job,
        result: WriteResult,
        docket: &mut Docket,
        journal: &mut Journal,
    ) {
        let Job { id, operation, lane, version, request, grounds, event } = job;
        let is_approval = operation == Operation::Approve;
        let approval_lane = if is_approval { Some(lane) } else { self.notices.finish(id, lane) };
        if let Some(lane) = approval_lane {
            self.approvals(request.kind).finish(lane);
        }
        // What the watch has brought meanwhile is newer than what we hold in hand.
        let is_latest = docket.case(id).is_some_and(|case| case.resource_version == version);
        let mut catch_up = |csr: Option<Box<_>>| {
            let update = match csr {
                Some(csr) => {
                    Update::Put(Source::Requests, request.name.clone(), Object::Request(csr))
                }
                None => Update::Remove(Source::Requests, request.name.clone()),
            };
            if is_latest {
                docket.apply(update, Timestamp::now());
            }
        };
        match result {
            WriteResult::Written(csr) => {
                self.attempts.succeeded();
                if let Some(event) = event.filter(|_| self.may_write()) {
                    self.start_event(event);
                }
                if operation == Operation::Annotate {
                    self.attempts.noticed(id, version, &csr.resource_version);
                    catch_up(Some(csr));
                } else {
                    self.attempts.spend(id, version);
                }
                if is_approval {
                    self.approval_failure = None;
                    journal.approved(&request, grounds, false);
                }
            }
            WriteResult::Overtaken(csr) => {
                self.attempts.retry_later(id, None);
                catch_up(csr);
            }
            WriteResult::Withheld(why) => {
                tracing::debug!(
                    node = request.node.as_ref().map(NodeName::as_str),
                    "not approving, since {why}"
                );
                self.attempts.retry_later(id, None);
            }
            WriteResult::Failed(error) => {
                journal.failed(operation, &error);
                if is_approval {
                    self.approval_failure = Some(error.to_string());
                    docket.case(id).inspect(|case| self.tell_of_failed_approval(case, &error));
                }
                match &error {
                    // The requester can fill the annotations so that ours never fits.
                    ReadError::Api(error) if error.kind == Failure::Invalid && !is_approval => {
                        self.attempts.give_up_notices(id);
                    }
                    ReadError::Api(error) => self.attempts.retry_later(id, Some(error)),
                    ReadError::Connect(_) => self.attempts.retry_later(id, None),
                }
            }
        }
        self.consider(docket, id, false);
    }
}

fn is_news(case: &Case, verdict: &Verdict) -> bool {
    case.published_reason.as_deref() != Some(&notice::annotation(verdict))
}
