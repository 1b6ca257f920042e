//! One contender: reads the Lease, waits out a live holder, acquires, renews and releases.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use node_approver_api::{Api, ApiError, Failure, Resource, unless};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, sleep_until};

use super::record::{Lease, Rank};
use super::{Leadership, LeaseSettings};

const COMPLAIN_EVERY: Duration = Duration::from_secs(30);
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

/// A running candidacy. Dropping it resigns too, without waiting.
pub struct Election {
    /// Changes with every renewal, and when leadership is won or lost.
    pub leadership: watch::Receiver<Leadership>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Election {
    /// The settings must have passed their check.
    pub fn start(shared: &Api, settings: LeaseSettings, rank: Rank) -> Self {
        let (publish, leadership) = watch::channel(Leadership::default());
        let (stop, stopped) = oneshot::channel();
        // A renewal must not wait its turn behind approvals.
        let api = shared.within_budget(shared.budget());
        // Unique to this candidacy, so that a restarted pod does not take its old Lease for its own.
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let identity = format!("{host}_{:032x}{rank}", fastrand::u128(..));
        let (seen, until, may_update, complained) = Default::default();
        let mut candidate =
            Candidate { api, settings, identity, publish, seen, until, may_update, complained };
        let campaign = async move {
            tokio::select! {
                _ = stopped => {}
                () = candidate.campaign() => {}
            }
            candidate.resign().await;
        };
        Self { leadership, stop, task: shared.spawn(campaign) }
    }

    /// For running without leader election: leads until it resigns, and touches no Lease.
    pub fn unopposed() -> Self {
        let until = Some(Instant::now() + Duration::from_hours(100 * 365 * 24));
        let (publish, leadership) = watch::channel(Leadership { until, ..Leadership::default() });
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let _ = stopped.await;
            publish.send_replace(Leadership::default());
        });
        Self { leadership, stop, task }
    }

    /// Frees the Lease for a standby. Finish your own writes first.
    pub async fn resign(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

struct Candidate {
    api: Api,
    settings: LeaseSettings,
    /// It ends in our rank.
    identity: String,
    publish: watch::Sender<Leadership>,
    /// The Lease, and when it runs out. That is measured from when we saw its spec change, on our
    /// own clock: another host's timestamps are never compared with it.
    seen: Option<(Lease, Instant)>,
    until: Option<Instant>,
    may_update: bool,
    complained: Option<(Instant, Failure)>,
}

impl Candidate {
    async fn campaign(&mut self) {
        sleep(Rank::of(&self.identity).delay(self.settings.retry_period * 3 / 2)).await;
        loop {
            let started = Instant::now();
            let outcome = self.attempt().await;
            self.until = self.until.filter(|until| Instant::now() < *until);
            self.report(outcome);
            // A standby looks a little more often than the retry period, so that a clean stop
            // hands over within one, and wakes just as a silent holder's time runs out.
            let share = if self.until.is_some() { 1.0 } else { 0.6 + 0.3 * fastrand::f64() };
            let next = started + self.settings.retry_period.mul_f64(share);
            let next = self.until.or(self.rival_until()).map_or(next, |end| end.min(next));
            sleep_until(next.into()).await;
        }
    }

    async fn resign(&mut self) {
        self.publish.send_replace(Leadership::default());
        if self.rival_until().is_some() {
            return;
        }
        // A write that the stop interrupted may land between our read and our own write.
        let outcome = match self.release().await {
            Err(error) if error.kind == Failure::Conflict => self.release().await,
            outcome => outcome,
        };
        if let (Err(error), Some(_)) = (outcome, self.until) {
            tracing::warn!("cannot release the Lease, so a standby must wait it out: {error}");
        }
    }

    async fn release(&self) -> Result<(), ApiError> {
        let lease = self.read(RELEASE_DEADLINE).await?;
        if let Some(lease) = lease.filter(|lease| lease.holder() == Some(&self.identity)) {
            let released = lease.released(Timestamp::now()).to_json();
            self.api.put(&self.path(), released, RELEASE_DEADLINE).await?;
            tracing::info!(lease = self.label(), "released the Lease");
        }
        Ok(())
    }

    async fn attempt(&mut self) -> Result<(), ApiError> {
        if let (Some(_), Some((lease, _))) = (self.until, &self.seen)
            && !self.gives_way()
        {
            let renewed = self.write(lease.clone()).await;
            if unless(&[Failure::Conflict, Failure::NotFound], renewed)?.is_some() {
                return Ok(());
            }
        }
        let stored = self.read(self.deadline()).await?.inspect(|it| self.observe(it.clone()));
        let lease = stored.unwrap_or_else(|| Lease::new(&self.settings.name));
        // A rival counts even if its Lease was deleted, since it may not have noticed yet.
        if self.rival_until().is_some() {
            self.until = None;
            self.check_update_allowed(&lease).await?;
            return self.ask_for(lease).await;
        }
        if self.gives_way() {
            return Ok(());
        }
        unless(&[Failure::Conflict, Failure::AlreadyExists], self.write(lease).await).map(drop)
    }

    async fn read(&self, deadline: Duration) -> Result<Option<Lease>, ApiError> {
        let json = self.api.get_optional(&self.path(), deadline).await?;
        json.map(|json| self.api.parse(&json)).transpose()
    }

    async fn write(&mut self, lease: Lease) -> Result<(), ApiError> {
        // Others start counting when they see the write, which is never before we send it.
        let sent = Instant::now();
        let LeaseSettings { namespace, lease_duration, renew_deadline, .. } = &self.settings;
        let lease = lease.held(&self.identity, *lease_duration, Timestamp::now());
        let body = lease.to_json();
        let stored = if lease.is_stored() {
            self.api.put(&self.path(), body, self.deadline()).await?
        } else {
            self.api.post(&Resource::LEASES.path(Some(namespace)), body, self.deadline()).await?
        };
        self.until = Some(sent + *renew_deadline);
        self.observe(self.api.parse(&stored)?);
        Ok(())
    }

    /// Asks the holder to give way, if we outrank it and whoever has asked before.
    async fn ask_for(&self, lease: Lease) -> Result<(), ApiError> {
        let is_outranked = |rival| Rank::of(&self.identity).outranks(Rank::of(rival));
        if lease.holder().is_some_and(is_outranked) && lease.asker().is_none_or(is_outranked) {
            let wanted = lease.wanted_by(&self.identity).to_json();
            let asked = self.api.put(&self.path(), wanted, self.deadline()).await;
            unless(&[Failure::Conflict], asked)?;
        }
        Ok(())
    }

    /// A holder that is asked lets the Lease run out, which gives its last writes time to end. All
    /// whom the asker outranks then wait as long again.
    fn gives_way(&self) -> bool {
        self.seen.as_ref().is_some_and(|(lease, end)| {
            lease.asker().is_some_and(|asker| Rank::of(asker).outranks(Rank::of(&self.identity)))
                && Instant::now() < *end + self.settings.lease_duration
        })
    }

    /// A standby that could never take over should say so now, not when the leader dies.
    async fn check_update_allowed(&mut self, lease: &Lease) -> Result<(), ApiError> {
        if !self.may_update && lease.is_stored() {
            let path = format!("{}?dryRun=All", self.path());
            let tried = self.api.put(&path, lease.to_json(), self.deadline()).await;
            unless(&[Failure::Conflict], tried)?;
            self.may_update = true;
        }
        Ok(())
    }

    fn observe(&mut self, lease: Lease) {
        let previous = self.seen.take();
        if let Some(holder) = lease.holder()
            && holder != self.identity
            && previous.as_ref().and_then(|(seen, _)| seen.holder()) != Some(holder)
        {
            tracing::info!(lease = self.label(), leader = holder, "standing by");
        }
        let mut wait = lease.duration();
        if previous.is_none() && lease.is_left_over(&self.identity, Timestamp::now()) {
            // The holder may be alive after all, if the clock has jumped. It would renew by then.
            wait = wait.min(self.settings.retry_period * 3 / 2);
        }
        let unchanged = previous.filter(|(seen, _)| seen.spec == lease.spec);
        self.seen = Some((lease, unchanged.map_or(Instant::now() + wait, |(_, until)| until)));
    }

    /// When another holder's time runs out, if it has not yet.
    fn rival_until(&self) -> Option<Instant> {
        let (lease, until) = self.seen.as_ref()?;
        lease.holder().filter(|holder| *holder != self.identity)?;
        Some(*until).filter(|until| Instant::now() < *until)
    }

    /// Leaves a leader time for a second try, on a fresh connection, before it must stop.
    fn deadline(&self) -> Duration {
        let whole = self.settings.renew_deadline;
        let left = self.until.and_then(|until| until.checked_duration_since(Instant::now()));
        left.map_or(whole, |left| left.min(whole / 2))
    }

    fn report(&mut self, outcome: Result<(), ApiError>) {
        let before = self.publish.borrow().clone();
        let problem = match outcome {
            Ok(()) => {
                self.complained = None;
                None
            }
            Err(error) => self.complain(&error).or(before.problem),
        };
        match (before.until, self.until) {
            (None, Some(_)) => {
                tracing::info!(lease = self.label(), identity = self.identity, "leading");
            }
            (Some(_), None) => tracing::warn!(lease = self.label(), "no longer leading"),
            _ => {}
        }
        let (lease, rival_until) = (Some(self.settings.name.clone()), self.rival_until());
        let (until, gives_way) = (self.until, self.gives_way());
        let now = Leadership { until, problem, lease, rival_until, gives_way };
        self.publish.send_if_modified(|old| std::mem::replace(old, now.clone()) != now);
    }

    /// Logs a failure now and then, and returns it if someone has to act on it.
    fn complain(&mut self, error: &ApiError) -> Option<String> {
        let (lease, namespace) = (self.label(), &self.settings.namespace);
        let problem = match error.kind {
            _ if error.is_transient() => None,
            Failure::NotFound => Some(format!(
                "cannot create the Lease {lease}: the namespace {namespace} does not exist; \
                 create it, choose another, or run with --leader-elect=false"
            )),
            Failure::Forbidden => Some(format!(
                "cannot hold the Lease {lease}: {error}; grant get, create and update on leases \
                 in the namespace {namespace}, or run with --leader-elect=false"
            )),
            _ => Some(format!("cannot hold the Lease {lease}: {error}")),
        };
        let repeated =
            |(at, kind): (Instant, _)| kind == error.kind && at.elapsed() < COMPLAIN_EVERY;
        if !self.complained.is_some_and(repeated) {
            self.complained = Some((Instant::now(), error.kind));
            match &problem {
                Some(problem) => tracing::error!("{problem}"),
                None => tracing::warn!("cannot reach the Lease {lease}: {error}"),
            }
        }
        problem
    }

    fn path(&self) -> String {
        Resource::LEASES.object(Some(&self.settings.namespace), &self.settings.name)
    }

    fn label(&self) -> String {
        format!("{}/{}", self.settings.namespace, self.settings.name)
    }
}
