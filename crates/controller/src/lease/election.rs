use std::time::{Duration, Instant};

use node_approver_api::Api;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::candidate::Candidate;
use super::{BadTimings, Leadership, LeaseSettings};

/// A running candidacy. Dropping it resigns too, without waiting.
pub struct Election {
    leadership: watch::Receiver<Leadership>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Election {
    /// A fallback gives way to any contender that is not one too.
    pub fn start(api: Api, settings: LeaseSettings, is_fallback: bool) -> Result<Self, BadTimings> {
        settings.check()?;
        let (publish, leadership) = watch::channel(Leadership::default());
        let (stop, stopped) = oneshot::channel();
        let mut candidate = Candidate::new(api, settings, is_fallback, publish);
        let campaign = async move {
            tokio::select! {
                _ = stopped => {}
                () = candidate.campaign() => {}
            }
            candidate.resign().await;
        };
        Ok(Self { leadership, stop, task: tokio::spawn(campaign.in_current_span()) })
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

    /// Changes with every renewal, and when leadership is won or lost.
    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.leadership.clone()
    }

    /// Whether another holds the Lease, and renews it.
    pub fn has_rival(&self) -> bool {
        self.leadership.borrow().rival_until.is_some_and(|until| Instant::now() < until)
    }

    /// Frees the Lease for a standby. Finish your own writes first.
    pub async fn resign(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}
