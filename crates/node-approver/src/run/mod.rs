//! The controller as a program: its endpoints, signals and shutdown, for one cluster or a fleet.

mod audit;
mod door;
pub mod fleet;
mod http;
mod manager;
mod metrics;
mod options;
mod renewals;
mod review;
mod tls;

use anyhow::{Error, Result};
use node_approver_api::{Api, ConnectError};
use node_approver_controller::{Election, LeaseSettings, Rank};
use node_approver_core::ObjectKey;
use tokio::signal::unix::{SignalKind, signal};

pub use self::audit::AuditLog;
pub use self::manager::run;
pub use self::options::{
    DEFAULT_LEASE, DEFAULT_NAMESPACE, ListenAddress, ProcessOptions, SecureListener, cluster_name,
};
pub use self::tls::{CERTIFICATE_FILE, TlsProfile};

/// What a process has once, however many clusters it serves.
#[derive(Default)]
pub struct Process {
    pub options: ProcessOptions,
    pub audit: Option<AuditLog>,
    /// The name of its one cluster, for metrics and the audit log. A fleet has none.
    pub cluster: Option<ObjectKey>,
    pub is_fleet: bool,
    /// The ConfigMap of the release whose pods it stands in for.
    pub fallback: Option<String>,
}

impl Process {
    async fn connect(&self) -> Result<Api, ConnectError> {
        Api::connect(self.options.workload.clone(), self.options.overrides.clone()).await
    }

    fn check(&self) -> Result<()> {
        self.options.leader_election.iter().try_for_each(LeaseSettings::check).map_err(Error::msg)
    }

    /// A dry run leaves the Lease alone, so that it can stand beside the approver it is compared with.
    fn contend(&self, api: &Api, rank: Rank) -> Election {
        match self.options.leader_election.clone().filter(|_| !self.options.dry_run) {
            Some(settings) => Election::start(api, settings, rank),
            None => Election::unopposed(),
        }
    }

    /// Flushes the audit log. Call it once the controllers have stopped.
    async fn close(&self) {
        if let Some(audit) = &self.audit {
            audit.close().await;
        }
    }
}

/// The future ends at SIGTERM or SIGINT.
fn signals() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
