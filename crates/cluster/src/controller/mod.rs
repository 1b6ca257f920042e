//! The loop: updates and answers go into the docket, and its verdicts come out as writes.
//!
//! One task owns all state, so there is no lock, and no decision waits for I/O.

mod attempts;
mod journal;
mod notice;
mod notice_schedule;
mod optional;
mod pace;
mod queue;
mod record_writer;
mod sweep;
mod writer;
mod writes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use node_approver_core::docket::{Case, CaseId, Decision, Docket};
use node_approver_core::facts::Condition;
use node_approver_core::model::{Lookup, Object, Source, Update};
use node_approver_core::reason::Code;
use node_approver_core::settings::Settings;
use node_approver_core::text::escaped;
use node_approver_core::verdict::{Outcome, Verdict};
use tokio::sync::watch;
use tokio::time::{sleep_until, timeout};

pub use self::journal::Happening;
pub use self::writes::Operation;
use self::{journal::Journal, sweep::Sweep, writer::Writer};
use crate::api::Api;
use crate::lease::Leadership;
use crate::lookups::Lookups;
use crate::sources::Sources;

const TIDY_INTERVAL: Duration = Duration::from_secs(30);
/// How long a shutdown waits for writes under way and for records yet to be saved.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// Deciding pauses this often, so that no pile of requests holds up writes, the Lease or probes.
const DECIDING_SLICE: Duration = Duration::from_millis(10);

/// Which writes a controller makes while it leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duties {
    All,
    /// For a command that lends a hand: no notices, no records and no sweep.
    ApprovalsOnly,
    /// None. It logs what it would approve.
    DryRun,
}

pub struct Controller {
    docket: Docket,
    sources: Sources,
    lookups: Lookups,
    writer: Writer,
    sweep: Option<Sweep>,
    journal: Journal,
    duties: Duties,
    leadership: watch::Receiver<Leadership>,
    was_leading: bool,
    tidy_at: Instant,
}

impl Controller {
    /// `namespace` is our own, where the records are.
    pub fn start(
        api: Api,
        namespace: &str,
        docket: Docket,
        duties: Duties,
        leadership: watch::Receiver<Leadership>,
    ) -> Self {
        let sources = Sources::watch(api, namespace, docket.settings());
        Self {
            lookups: Lookups::new(sources.reader(), &docket.settings().dns),
            writer: Writer::new(sources.reader(), namespace.to_owned(), duties, leadership.clone()),
            sweep: (duties != Duties::ApprovalsOnly).then(Sweep::new),
            journal: Journal::new(),
            docket,
            sources,
            duties,
            leadership,
            was_leading: false,
            tidy_at: Instant::now() + TIDY_INTERVAL,
        }
    }

    pub fn configure(&mut self, settings: Arc<Settings>) {
        self.sources.reconfigure(&settings);
        self.lookups.set_dns(&settings.dns);
        self.docket.configure(settings);
        self.act();
    }

    pub fn docket(&self) -> &Docket {
        &self.docket
    }

    /// Makes a look-up that no verdict has asked for. Its answer goes into the docket.
    pub fn look_up(&mut self, lookup: Lookup) {
        self.lookups.start(lookup, self.docket.facts());
    }

    pub fn is_looking_up(&self, lookup: &Lookup) -> bool {
        self.lookups.is_under_way(lookup)
    }

    pub fn is_leading(&self) -> bool {
        self.writer.may_write()
    }

    /// Whether it can decide: the essential sources are listed, and the others have had a try.
    pub fn is_ready(&self) -> bool {
        let facts = self.docket.facts();
        Source::ESSENTIAL.iter().all(|source| facts.is_listed(source))
            && facts.sources().values().all(|state| state.condition != Condition::Starting)
    }

    /// What keeps it from approving anything just now.
    pub fn trouble(&self) -> Option<String> {
        let sources = self.docket.facts().sources();
        let unreadable = Source::ESSENTIAL.iter().find_map(|source| {
            Some(format!("cannot read {source}: {}", sources.get(source)?.problem()?))
        });
        let is_waiting = || self.docket.verdicts().any(|(_, v)| v.outcome == Outcome::Approve);
        let failure = self.writer.approval_failure.as_ref().filter(|_| is_waiting());
        unreadable.or_else(|| failure.map(|cause| format!("cannot approve: {cause}")))
    }

    /// What it has done since the last call. Call it after every step.
    pub fn happenings(&mut self) -> impl Iterator<Item = Happening> + use<> {
        std::mem::take(&mut self.journal.happenings).into_iter()
    }

    /// Waits for something to happen, and acts on it. Dropping the future loses nothing.
    pub async fn step(&mut self) {
        let wake_at = self.next_timer();
        tokio::select! {
            Some(update) = self.sources.next() => {
                self.apply(update);
                // Sources cannot run meanwhile, so this ends with their short queue.
                while let Some(update) = self.sources.try_next() {
                    self.apply(update);
                }
            }
            Some(Ok(done)) = self.writer.running.join_next() => {
                self.writer.complete(done, &mut self.docket, &mut self.journal);
            }
            Some(answer) = self.lookups.next() => self.docket.answer(answer, Timestamp::now()),
            Ok(()) = self.leadership.changed() => {}
            () = sleep_until(wake_at.into()) => {}
        }
        self.act();
    }

    /// Sees the writes under way through, and saves the records that are left.
    pub async fn stop(mut self) {
        let drain = async {
            loop {
                while let Some(update) = self.sources.try_next() {
                    self.apply(update);
                }
                self.writer.flush_records(&mut self.docket);
                let Some(Ok(done)) = self.writer.running.join_next().await else { return };
                self.writer.complete(done, &mut self.docket, &mut self.journal);
            }
        };
        let _ = timeout(SHUTDOWN_GRACE, drain).await;
    }

    fn apply(&mut self, update: Update) {
        if let Update::Put(_, name, Object::Record(stored)) = &update
            && let Err(error) = &stored.content
        {
            tracing::warn!("the record {} is not trusted, since {error}", escaped(name));
        }
        self.docket.apply(update, Timestamp::now());
    }

    fn act(&mut self) {
        let now = Instant::now();
        // A command reads the verdicts between steps, so it needs them all.
        let pause_at = (self.duties != Duties::ApprovalsOnly).then_some(now + DECIDING_SLICE);
        self.decide(pause_at);
        if self.is_leading() && !self.was_leading {
            let pending: Vec<CaseId> = self.docket.cases().map(|case| case.id).collect();
            pending.into_iter().for_each(|id| self.writer.consider(&self.docket, id, false));
        }
        self.writer.dispatch(&mut self.docket, &mut self.journal);
        // An approval's claim may have changed other verdicts.
        while self.decide(pause_at) {
            self.writer.dispatch(&mut self.docket, &mut self.journal);
        }
        // Only now: whatever was dropped because the Lease ran out meanwhile must be taken up again.
        self.was_leading = self.is_leading();
        let swept = self.sweep.as_mut().and_then(|sweep| sweep.next(&self.docket, now));
        for lookup in self.docket.take_lookups().into_iter().chain(swept.map(Lookup::Handshake)) {
            self.lookups.start(lookup, self.docket.facts());
        }
        if self.tidy_at <= now {
            self.tidy_at = now + TIDY_INTERVAL;
            self.docket.tidy(Timestamp::now());
            self.writer.tidy(&self.docket);
            self.journal.sum_up();
            self.sources.set_hurry(self.docket.verdicts().any(|(_, v)| lacks_evidence(v)));
        }
    }

    /// Brings verdicts up to date until it is time to pause. Says whether any was looked at.
    fn decide(&mut self, pause_at: Option<Instant>) -> bool {
        let now = Timestamp::now();
        let mut any = false;
        while pause_at.is_none_or(|at| Instant::now() < at)
            && let Some(Decision { id, changed }) = self.docket.decide_next(now)
        {
            any = true;
            if let Some(Case { request, verdict: Some(verdict), .. }) = self.docket.case(id)
                && changed
            {
                match verdict.outcome {
                    Outcome::Approve if self.duties == Duties::DryRun => {
                        self.journal.approved(request, verdict.grounds(), true);
                    }
                    _ => self.journal.objected(request, verdict),
                }
                if lacks_evidence(verdict) {
                    self.sources.set_hurry(true);
                }
            }
            self.writer.consider(&self.docket, id, changed);
        }
        any
    }

    fn next_timer(&self) -> Instant {
        if self.docket.has_due() {
            return Instant::now();
        }
        let verdict = self.docket.next_timer().map(|at| {
            let left = Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default();
            Instant::now() + left.min(TIDY_INTERVAL)
        });
        let sweep = self.sweep.as_ref().and_then(Sweep::next_at);
        [verdict, sweep, self.writer.next_at(&self.docket)]
            .into_iter()
            .flatten()
            .fold(self.tidy_at, Instant::min)
    }
}

/// What such a request waits for may be in an API that has only just been installed.
fn lacks_evidence(verdict: &Verdict) -> bool {
    verdict.outcome == Outcome::Hold
        && verdict.reasons.iter().any(|reason| reason.code() != Code::SourceUnknown)
}
