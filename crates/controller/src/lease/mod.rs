//! Leader election by client-go's Lease protocol, so that we can contend with Go programs.

mod candidate;
mod record;

use std::time::{Duration, Instant};

use node_approver_api::Api;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tracing::Instrument;

use self::candidate::Candidate;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseSettings {
    pub namespace: String,
    pub name: String,
    /// How long others wait for a silent leader.
    pub lease_duration: Duration,
    /// How long a leader keeps writing without a successful renewal.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "leader election needs retry period ({:?}) < renew deadline ({:?}) < lease duration ({:?}), \
     all above zero and under a day",
    .0.retry_period, .0.renew_deadline, .0.lease_duration
)]
pub struct BadTimings(LeaseSettings);

impl LeaseSettings {
    pub fn check(&self) -> Result<(), BadTimings> {
        let (zero, day) = (Duration::ZERO, Duration::from_hours(24));
        let order = [zero, self.retry_period, self.renew_deadline, self.lease_duration, day];
        if order.is_sorted_by(|a, b| a < b) { Ok(()) } else { Err(BadTimings(self.clone())) }
    }
}

/// Where this process stands in the election.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    /// We may write until then; `None` on standby.
    pub until: Option<Instant>,
    /// Why we cannot take part, when retrying will not cure it.
    pub problem: Option<String>,
}

impl Leadership {
    /// Ask before each write. A process that was paused may wake with `until` in the past.
    pub fn may_write(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() < until)
    }
}

/// A running candidacy. Dropping it resigns too, without waiting.
pub struct Election {
    leadership: watch::Receiver<Leadership>,
    rival_until: watch::Receiver<Option<Instant>>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Election {
    pub fn start(api: Api, settings: LeaseSettings) -> Result<Self, BadTimings> {
        settings.check()?;
        let (publish, leadership) = watch::channel(Leadership::default());
        let (stop, stopped) = oneshot::channel();
        let mut candidate = Candidate::new(api, settings, identity(), publish);
        let rival_until = candidate.publish_rival.subscribe();
        let campaign = async move {
            tokio::select! {
                _ = stopped => {}
                () = candidate.campaign() => {}
            }
            candidate.resign().await;
        };
        Ok(Self { leadership, rival_until, stop, task: tokio::spawn(campaign.in_current_span()) })
    }

    /// For running without leader election: leads until it resigns, and touches no Lease.
    pub fn unopposed() -> Self {
        let until = Some(Instant::now() + Duration::from_hours(100 * 365 * 24));
        let (publish, leadership) = watch::channel(Leadership { until, problem: None });
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let _ = stopped.await;
            publish.send_replace(Leadership::default());
        });
        Self { leadership, rival_until: watch::channel(None).1, stop, task }
    }

    /// Changes with every renewal, and when leadership is won or lost.
    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.leadership.clone()
    }

    /// Whether another holds the Lease, and renews it.
    pub fn has_rival(&self) -> bool {
        self.rival_until.borrow().is_some_and(|until| Instant::now() < until)
    }

    /// Frees the Lease for a standby. Finish your own writes first.
    pub async fn resign(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

/// Unique to this process, so that a restarted pod does not mistake its old Lease for its own.
fn identity() -> String {
    let host = rustix::system::uname();
    format!("{}_{:032x}", host.nodename().to_string_lossy(), fastrand::u128(..))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timings_must_let_a_leader_stop_before_another_starts() {
        for (timings, valid) in [
            ([15, 10, 2], true),
            ([137, 107, 26], true),
            ([10, 10, 2], false),
            ([15, 2, 2], false),
            ([15, 10, 0], false),
            ([u64::MAX, 10, 2], false),
        ] {
            let [lease_duration, renew_deadline, retry_period] = timings.map(Duration::from_secs);
            let (namespace, name) = Default::default();
            let settings =
                LeaseSettings { namespace, name, lease_duration, renew_deadline, retry_period };
            assert_eq!(settings.check().is_ok(), valid, "{timings:?}");
        }
    }
}
