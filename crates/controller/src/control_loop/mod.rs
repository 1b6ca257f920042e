//! The loop: updates and answers go into the engine, and its verdicts come out as writes.
//!
//! One task owns all state, so there is no lock, and no decision waits for I/O.

mod dry_run;
pub mod receipt;
mod relist;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::FutureExt;
use jiff::Timestamp;
use node_approver_api::Api;
use node_approver_core::quarantine::checksum;
use node_approver_core::{Code, Engine, Lookup, Outcome, Source, SourceStatus, Update, Verdict};
use node_approver_explain::{CertificateId, RequestLog, source_problem};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};

use self::dry_run::DryRun;
use self::receipt::Receipts;
use self::relist::Relist;
use crate::dns::Resolver;
use crate::lease::Leadership;
use crate::lookups::{Lookups, Sweep};
use crate::report::{Log, Report, log_trouble};
use crate::scheduler::Scheduler;
use crate::sources::{ManagementCluster, Sources};
use crate::timing::Now;
use crate::writes::{Sender, WriteMode, WriteResult};

const TIDY_INTERVAL: Duration = Duration::from_secs(30);
/// How long a shutdown waits for writes under way and for records yet to be saved.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// Deciding pauses after this many, so that a flood of requests holds up no write, Lease or probe.
/// A limit by time could fall between two requests of a node, and let the older be approved first.
const DECISIONS_AT_ONCE: usize = 512;

pub struct Controller {
    engine: Engine,
    sources: Sources,
    relist: Relist,
    lookups: Lookups,
    scheduler: Scheduler,
    sender: Sender,
    sending: JoinSet<WriteResult>,
    receipts: Receipts,
    sweep: Option<Sweep>,
    /// Only in a dry run.
    dry_run: Option<DryRun>,
    /// Empty unless a command runs it.
    pub request_log: RequestLog,
    log: Log,
    /// What it has done. Take them after every step.
    pub reports: Vec<Report>,
    mode: WriteMode,
    tidy_at: Instant,
    most_bytes: usize,
}

impl Controller {
    /// `namespace` is our own, where the records are.
    pub fn start(
        api: Api,
        management: Option<ManagementCluster>,
        namespace: &str,
        engine: Engine,
        mode: WriteMode,
        leadership: watch::Receiver<Leadership>,
    ) -> Self {
        let mut sources = Sources::new(api.clone(), management, namespace);
        sources.configure(engine.config());
        let now = now(mode, &leadership);
        let sender = Sender { reader: sources.reader.clone(), leadership };
        Self {
            most_bytes: api.budget().room_for_objects(),
            relist: Relist::new(api.clone()),
            lookups: Lookups::new(api, &engine.config().dns),
            scheduler: Scheduler::new(mode, now),
            receipts: Receipts::start(sender.clone()),
            sender,
            sending: JoinSet::new(),
            sweep: (mode != WriteMode::ApprovalsOnly).then(Sweep::default),
            dry_run: (mode == WriteMode::DryRun).then(DryRun::default),
            request_log: RequestLog::default(),
            log: Log::new(mode == WriteMode::DryRun),
            reports: Vec::new(),
            engine,
            sources,
            mode,
            tidy_at: now.instant + TIDY_INTERVAL,
        }
    }

    /// Changes the engine's configuration or what the operator has said, and adjusts the sources.
    pub fn update(&mut self, change: impl FnOnce(&mut Engine)) {
        change(&mut self.engine);
        self.sources.configure(self.engine.config());
        self.lookups.resolver = Resolver::new(&self.engine.config().dns);
        self.act();
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The certificates whose requests exist. `None` while requests are being listed.
    pub fn certificates(&self) -> Option<HashSet<CertificateId>> {
        self.scheduler.audit.certificates()
    }

    /// Makes a look-up that no verdict has asked for. Its answer goes into the engine.
    pub fn look_up(&mut self, lookup: Lookup) {
        self.lookups.start(lookup, self.engine.facts());
    }

    pub fn is_looking_up(&self, lookup: &Lookup) -> bool {
        self.lookups.under_way.contains_key(lookup)
    }

    pub fn is_leading(&self) -> bool {
        now(self.mode, &self.sender.leadership).may_write
    }

    /// Whether it can decide: the essential sources are listed, and the others have had a try.
    pub fn is_ready(&self) -> bool {
        let facts = self.engine.facts();
        Source::ESSENTIAL.iter().all(|source| facts.is_listed(source))
            && facts.sources.values().all(|state| state.status != SourceStatus::Starting)
    }

    /// Whether it must be stopped. No fact may be dropped, since that could let a request pass.
    pub fn is_over_budget(&self) -> bool {
        self.engine.bytes() > self.most_bytes
    }

    /// What keeps it from approving anything just now.
    pub fn trouble(&self) -> Option<String> {
        let sources = &self.engine.facts().sources;
        let unreadable = Source::ESSENTIAL.iter().find_map(|source| {
            Some(format!("cannot read {source}: {}", source_problem(sources.get(source)?)?))
        });
        let is_waiting =
            || self.engine.pending.verdicts().any(|(_, v)| v.outcome == Outcome::Approve);
        let failure = self.scheduler.approval_failure.as_ref().filter(|_| is_waiting());
        unreadable.or_else(|| failure.map(|cause| format!("cannot approve: {cause}")))
    }

    /// Waits for something to happen, and acts on it. Dropping the future loses nothing.
    pub async fn step(&mut self) {
        let wake_at = self.next_timer();
        let wants_relist = self.engine.pending.wants_relist() && self.is_ready();
        tokio::select! {
            Some(update) = self.sources.next() => self.apply(Some(update)),
            Some(Ok(result)) = self.sending.join_next() => self.complete(result),
            Some(()) = self.relist.step(&mut self.engine, wants_relist) => {}
            Some(answer) = self.lookups.next() => {
                if !self.dry_run.as_ref().is_some_and(|it| it.must_ignore(&answer)) {
                    self.engine.answer(answer, Timestamp::now());
                }
            }
            Ok(()) = self.sender.leadership.changed() => {}
            () = sleep_until(wake_at.into()) => {}
        }
        self.act();
    }

    /// Sees the writes under way through, and saves the records that are left.
    pub async fn stop(&mut self) {
        let drain = async {
            loop {
                self.apply(None);
                self.scheduler.flush(&mut self.engine);
                self.send();
                let Some(Ok(result)) = self.sending.join_next().await else { return };
                self.complete(result);
            }
        };
        let _ = timeout(SHUTDOWN_GRACE, drain).await;
    }

    fn read_clock(&mut self) {
        if self.scheduler.advance(&self.engine, now(self.mode, &self.sender.leadership)) {
            // The last leader's approvals claim names, but our watches may not have brought them
            // or their Nodes yet. So a new leader lists both again before it approves. It also
            // lists the quarantines, since `quarantine` waits only for the leader to see them.
            for source in Source::ESSENTIAL.into_iter().chain([Source::Quarantines]) {
                self.sources.restart(&source, self.engine.config());
                self.engine.apply(Update::Listing(source), Timestamp::now());
            }
        }
    }

    fn apply(&mut self, mut next: Option<Update>) {
        for _ in 0..=self.sources.receiver.len() {
            let waiting = || (!self.is_over_budget()).then(|| self.sources.try_next())?;
            let Some(update) = next.take().or_else(waiting) else { break };
            log_trouble(&update, &self.engine);
            if self.mode == WriteMode::ApprovalsOnly {
                self.request_log.apply(&update);
            }
            let dry_run = self.dry_run.as_mut();
            if let Some(withheld) = dry_run.and_then(|it| it.withheld(&self.engine, &update)) {
                withheld.push(update);
                continue;
            }
            let is_quarantine = *update.source() == Source::Quarantines;
            self.scheduler.apply(&mut self.engine, update, Timestamp::now());
            if is_quarantine && self.mode == WriteMode::All {
                self.receipts.note(checksum(self.engine.facts().quarantines()));
            }
        }
    }

    fn complete(&mut self, result: WriteResult) {
        self.read_clock();
        self.scheduler.complete(&mut self.engine, result);
    }

    fn send(&mut self) {
        for write in self.scheduler.writes.drain(..) {
            let under_way = self.receipts.writes.subscribe();
            let sending = self.sender.clone().send(write).inspect(|_| drop(under_way));
            self.sending.spawn(self.sender.reader.api().budget().meter(sending));
        }
        if let Some(dry_run) = &mut self.dry_run {
            let Scheduler { reports, now, .. } = &self.scheduler;
            reports.iter().for_each(|report| dry_run.note(&self.engine, report, *now));
            dry_run.conclude(&mut self.engine, &mut self.scheduler);
        }
        self.scheduler.reports.iter().for_each(|report| self.log.render(report, &self.engine));
        self.reports.append(&mut self.scheduler.reports);
    }

    fn act(&mut self) {
        let now = Instant::now();
        // A command reads the verdicts between steps, so it needs them all.
        let mut left =
            if self.mode == WriteMode::ApprovalsOnly { usize::MAX } else { DECISIONS_AT_ONCE };
        self.read_clock();
        self.decide(&mut left);
        self.scheduler.dispatch(&mut self.engine);
        // An approval's claim may have changed other verdicts.
        while self.decide(&mut left) {
            self.scheduler.dispatch(&mut self.engine);
        }
        self.make_room();
        self.send();
        let swept = self.sweep.as_mut().and_then(|sweep| sweep.next(&self.engine, now));
        for lookup in self.engine.take_lookups().into_iter().chain(swept.map(Lookup::Handshake)) {
            self.lookups.start(lookup, self.engine.facts());
        }
        if self.tidy_at <= now {
            self.tidy_at = now + TIDY_INTERVAL;
            self.engine.tidy(Timestamp::now());
            self.forget_closed_requests();
            self.log.sum_up();
            self.sources.poll_fast(self.engine.pending.verdicts().any(|(_, v)| lacks_evidence(v)));
        }
    }

    fn make_room(&mut self) {
        if self.mode != WriteMode::ApprovalsOnly
            && let count @ 1.. = self.engine.make_room(self.most_bytes)
        {
            self.forget_closed_requests();
            self.lookups.drop_queries_unless(|lookup| self.engine.pending.awaits(lookup));
            self.scheduler.reports.push(Report::SetAside(count));
        }
    }

    fn forget_closed_requests(&mut self) {
        self.scheduler.tidy(&self.engine);
        self.dry_run.iter_mut().for_each(|it| it.tidy(&self.engine));
    }

    /// Brings verdicts up to date until it is time to pause. Says whether any was looked at.
    fn decide(&mut self, left: &mut usize) -> bool {
        let mut any = false;
        // The engine decides new requests first, and fewer arrive at once than are decided here.
        // So none is set aside before it has a verdict.
        while *left > 0
            && let Some(decision) = self.engine.decide_next(self.scheduler.now.time)
        {
            (any, *left) = (true, *left - 1);
            let verdict = self.engine.pending.get(decision.id).and_then(|it| it.verdict.as_ref());
            if decision.changed && verdict.is_some_and(lacks_evidence) {
                self.sources.poll_fast(true);
            }
            self.scheduler.note(&self.engine, decision);
        }
        any
    }

    fn next_timer(&self) -> Instant {
        let verdict = self.engine.pending.next_timer().map(|at| {
            let left = Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default();
            Instant::now() + left.min(TIDY_INTERVAL)
        });
        let sweep = self.sweep.as_ref().and_then(|sweep| sweep.next_at);
        let dry_run = self.dry_run.as_ref().and_then(DryRun::next_at);
        let times = [verdict, sweep, dry_run, self.scheduler.next_at(&self.engine)];
        times.into_iter().flatten().fold(self.tidy_at, Instant::min)
    }
}

fn now(mode: WriteMode, leadership: &watch::Receiver<Leadership>) -> Now {
    let may_write = mode != WriteMode::DryRun && leadership.borrow().may_write();
    Now { instant: Instant::now(), time: Timestamp::now(), may_write }
}

/// Whether a request is held for facts that a newly installed API could supply.
fn lacks_evidence(verdict: &Verdict) -> bool {
    verdict.outcome == Outcome::Hold
        && verdict.reasons.iter().any(|reason| reason.code() != Code::SourceUnknown)
}
