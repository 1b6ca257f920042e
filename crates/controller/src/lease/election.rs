use std::time::{Duration, Instant};

use node_approver_api::Api;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::candidate::Candidate;
use super::{Leadership, LeaseSettings, Rank};

/// A running candidacy. Dropping it resigns too, without waiting.
pub struct Election {
    leadership: watch::Receiver<Leadership>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Election {
    /// The settings must have passed their check.
    pub fn start(api: &Api, settings: LeaseSettings, rank: Rank) -> Self {
        let (publish, leadership) = watch::channel(Leadership::default());
        let (stop, stopped) = oneshot::channel();
        let mut candidate = Candidate::new(api, settings, rank, publish);
        let campaign = async move {
            tokio::select! {
                _ = stopped => {}
                () = candidate.campaign() => {}
            }
            candidate.resign().await;
        };
        Self { leadership, stop, task: api.spawn(campaign) }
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

    pub fn has_rival(&self) -> bool {
        self.leadership.borrow().has_rival()
    }

    /// Frees the Lease for a standby. Finish your own writes first.
    pub async fn resign(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}
