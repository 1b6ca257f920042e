//! The controller as a program: its endpoints, signals and shutdown, for one cluster or a fleet.

mod audit;
pub mod fleet;
mod http;
mod metrics;
mod options;
mod process;
mod review;
mod scrape;
mod tls;
mod trouble;

use std::sync::Arc;

use anyhow::Result;
use futures::stream::BoxStream;
use jiff::Timestamp;
use node_approver_api::Api;
use node_approver_core::model::Key;
use tokio::signal::unix::{SignalKind, signal};

pub use self::audit::AuditLog;
pub use self::options::{LeaderElection, ListenAddress, Namespace, ProcessOptions, SecureListener};
use self::process::Process;
pub use self::tls::{CERTIFICATE_FILE, TlsProfile};
use crate::config::{ConfigError, Loaded};

/// Each new reading of the configuration.
pub type Reloads = BoxStream<'static, Result<Loaded, ConfigError>>;

/// What the controllers of one program have in common.
pub struct Shared {
    pub options: ProcessOptions,
    pub audit: Option<AuditLog>,
    /// The name of its one cluster, for metrics and the audit log. A fleet has none.
    pub cluster: Option<Key>,
    pub is_fleet: bool,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(shared: Shared, config: Loaded, reloads: Reloads) -> Result<()> {
    let (shared, stop) = (Arc::new(shared), signals()?);
    let options = &shared.options;
    // Liveness must answer before anything that could wait for the API server.
    let (asker, mut questions) = http::listen(&options.listen).await?;
    let api = Api::connect(options.workload.clone(), options.overrides.clone()).await?;
    if let Some(listener) = options.listen_securely.clone() {
        http::listen_securely(listener, &api, asker).await?;
    }
    let process =
        Process::start(api, None, &shared, shared.cluster.clone(), config, Timestamp::now())?;
    process.serve(reloads, &mut questions, stop).await;
    close(shared).await;
    Ok(())
}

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

async fn close(shared: Arc<Shared>) {
    if let Some(audit) = Arc::into_inner(shared).and_then(|shared| shared.audit) {
        audit.close().await;
    }
}
