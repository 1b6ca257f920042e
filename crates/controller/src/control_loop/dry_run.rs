//! In a dry run: compares our verdicts with what another approver makes of the same requests.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use node_approver_core::{Answer, CsrId, CsrState, Engine, Kind, Object, Outcome, Source, Update};
use node_approver_types::{BACKDATING, clipped};

use crate::report::{Comparison, DecisionEvent, Report};
use crate::scheduler::Scheduler;
use crate::timing::Now;

/// How long we keep deciding after the other approver has, as it may be quicker than our watches.
const CATCHING_UP: Duration = Duration::from_secs(5);
/// A request that is still pending by then is one that the other approver leaves.
const LEFT_PENDING: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct DryRun {
    requests: HashMap<CsrId, Watched>,
    timers: BTreeSet<(Instant, CsrId)>,
}

#[derive(Default)]
struct Watched {
    ours: Option<Arc<DecisionEvent>>,
    /// Whether it was approved, and in words what became of it.
    theirs: Option<(bool, String)>,
    /// The updates kept from the engine until the comparison, so that the request stays pending
    /// there and its certificate does not count as evidence for itself.
    withheld: Vec<Update>,
    is_reported: bool,
}

impl Watched {
    fn we_would(&self, outcome: Outcome) -> bool {
        self.ours.as_ref().is_some_and(|ours| ours.verdict.outcome == outcome)
    }

    fn compare(&self) -> Option<Report> {
        let (was_approved, fate) = self.theirs.clone().unwrap_or((false, "left pending".into()));
        let comparison = match (self.we_would(Outcome::Approve), was_approved) {
            (true, false) => Comparison::Laxer,
            (false, true) => Comparison::Stricter,
            _ => Comparison::Same,
        };
        Some(Report::Compared { ours: self.ours.clone()?, fate, comparison })
    }
}

impl DryRun {
    pub fn note(&mut self, engine: &Engine, report: &Report, now: Now) {
        let Report::Decided(event) = report else { return };
        let Some(pending) = engine.pending.named(&event.request.name) else { return };
        let watched = self.requests.entry(pending.id).or_default();
        let (is_settled, is_approval) =
            (watched.theirs.is_some(), event.verdict.reasons.is_empty());
        // The other's approval lets the Node in. An objection to that Node is not a fair comparison.
        let is_hindsight = is_settled && event.request.kind == Kind::Client && !is_approval;
        if watched.we_would(Outcome::Approve) || (is_hindsight && watched.ours.is_some()) {
            return;
        }
        watched.ours = Some(event.clone());
        if is_approval {
            let wait = if is_settled { Duration::ZERO } else { LEFT_PENDING };
            self.timers.insert((now.instant + wait, pending.id));
        }
    }

    /// Where to keep an update from the engine, if it settles a request that is yet to be compared.
    pub fn withheld(&mut self, engine: &Engine, update: &Update) -> Option<&mut Vec<Update>> {
        let (Update::Put(_, name, _) | Update::Remove(_, name)) = update else { return None };
        let name = Some(name).filter(|_| *update.source() == Source::Requests)?;
        let pending = engine.pending.named(name)?;
        let watched = self.requests.entry(pending.id).or_default();
        if watched.theirs.is_none() {
            let Update::Put(_, _, Object::Request(csr)) = update else { return None };
            watched.theirs = Some(match &csr.state {
                _ if csr.uid != pending.uid => return None,
                CsrState::Approved { reason, .. } => {
                    (true, format!("approved ({})", clipped(reason)))
                }
                CsrState::Denied(_) => (false, "denied".into()),
                _ => return None,
            });
            let is_final = watched.we_would(Outcome::Approve) || watched.we_would(Outcome::Refuse);
            let wait = if is_final { Duration::ZERO } else { CATCHING_UP };
            self.timers.insert((Instant::now() + wait, pending.id));
        }
        Some(&mut watched.withheld)
    }

    /// Whether a handshake shows a certificate that may come from an approval yet to be compared.
    pub fn must_ignore(&self, answer: &Answer) -> bool {
        let Answer::Handshake { node, certificate: Ok(seen), .. } = answer else { return false };
        let settled = self.requests.values().filter(|watched| watched.theirs.is_some());
        settled.filter_map(|watched| Some(&watched.ours.as_ref()?.request)).any(|request| {
            request.node.as_ref() == Some(node)
                && request.created.duration_since(seen.not_before) <= BACKDATING
        })
    }

    pub fn next_at(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Compares the requests whose time has come, and passes on what was withheld of them.
    pub fn conclude(&mut self, engine: &mut Engine, scheduler: &mut Scheduler) {
        while self.next_at().is_some_and(|at| at <= scheduler.now.instant)
            && let Some((_, id)) = self.timers.pop_first()
        {
            let Some(watched) = self.requests.get_mut(&id) else { continue };
            // A name's look-up that is under way is no verdict yet, and `dns.timeout` ends it.
            let why = engine.pending.get(id).and_then(|it| Some(&it.verdict.as_ref()?.reasons));
            if why.into_iter().flatten().any(|it| it.is_provisional() && it.name().is_some()) {
                self.timers.insert((scheduler.now.instant + CATCHING_UP, id));
                continue;
            }
            let is_deleted = watched.theirs.is_none() && engine.pending.get(id).is_none();
            if !is_deleted && !std::mem::replace(&mut watched.is_reported, true) {
                scheduler.reports.extend(watched.compare());
            }
            if watched.theirs.is_some() {
                let withheld = self.requests.remove(&id).into_iter().flat_map(|it| it.withheld);
                withheld.for_each(|update| scheduler.apply(engine, update, scheduler.now.time));
            }
        }
    }

    pub fn tidy(&mut self, engine: &Engine) {
        self.requests.retain(|id, it| it.theirs.is_some() || engine.pending.get(*id).is_some());
    }
}
