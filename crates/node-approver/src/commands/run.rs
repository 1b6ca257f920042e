//! `run`, under our own name or another program's, and `fleet`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::{ArgAction, Args};
use node_approver_api::Api;
use node_approver_controller::LeaseSettings;
use node_approver_core::ObjectKey;
use node_approver_program::logging::{self, LogFormat};
use node_approver_program::{Global, duration, terminal};
use tracing::Level;

use crate::compat::{Help, Translation};
use crate::config::{Loaded, follow};
use crate::run::{
    AuditLog, DEFAULT_LEASE, DEFAULT_NAMESPACE, ListenAddress, Process, ProcessOptions,
    cluster_name, fleet,
};

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  node-approver run --dry-run                    Log what would be approved, and write nothing
  node-approver run --config config.yaml --listen :9292")]
pub struct RunArgs {
    #[command(flatten)]
    controller: ControllerArgs,
    /// The cluster's name in metrics and the audit log [default: none]
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    cluster_name: Option<ObjectKey>,
    /// Stand in for the chart's pods: take their ConfigMap, and lead only while none of them runs
    #[arg(long, value_name = "CONFIGMAP", conflicts_with = "config")]
    fallback: Option<String>,
}

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  node-approver fleet --selector approver=fleet      Cluster API's Clusters with this label
  node-approver fleet --kubeconfig-dir clusters --config default.yaml")]
pub struct FleetArgs {
    #[command(flatten)]
    clusters: fleet::FleetOptions,
    #[command(flatten)]
    controller: ControllerArgs,
}

#[derive(Debug, Args)]
struct ControllerArgs {
    /// Where to serve health and metrics; :PORT is every interface
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9292")]
    listen: ListenAddress,
    /// Decide and log, but write nothing and take no Lease
    #[arg(long)]
    dry_run: bool,
    /// Write only while holding a Lease, so that replicas can stand by
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1)]
    #[arg(default_value = "true", default_missing_value = "true")]
    leader_elect: bool,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = DEFAULT_LEASE)]
    leader_elect_resource_name: String,
    /// How long a standby waits for a silent leader
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = duration)]
    leader_elect_lease_duration: Duration,
    /// How long a leader keeps writing while it cannot renew
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    leader_elect_renew_deadline: Duration,
    /// The time between attempts to renew or acquire
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    leader_elect_retry_period: Duration,
    /// Append a JSON line for each approval, denial and node certificate; - is standard output
    #[arg(long, value_name = "PATH")]
    audit_log: Option<PathBuf>,
    /// The form of the log, on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// One of error, warn, info, debug and trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

pub async fn run(global: Global, arguments: RunArgs) -> Result<()> {
    let RunArgs { cluster_name: cluster, controller, fallback } = arguments;
    let (config, reloads) = follow(global.config.clone(), Loaded::load)?;
    let process = start(global, controller, Api::pod_namespace())?;
    crate::run::run(Process { cluster, fallback, ..process }, config, reloads).await
}

pub async fn fleet(global: Global, FleetArgs { clusters, controller }: FleetArgs) -> Result<()> {
    let is_managed = clusters.kubeconfig_dir.is_none();
    let load = move |path: &Path| fleet::load_default(path, is_managed);
    let (default, reloads) = follow(global.config.clone(), load)?;
    let origin = global.config.clone().unwrap_or_default();
    // The pod's namespace means nothing in the other clusters.
    let process = start(global, controller, None)?;
    fleet::run(Process { is_fleet: true, ..process }, clusters, origin, default, reloads).await
}

pub async fn stand_in(translation: Result<Translation>) -> Result<()> {
    if let Some(Help(text)) = translation.as_ref().err().and_then(|it| it.downcast_ref()) {
        return terminal::print(text);
    }
    let Translation { options, log_level, config, reloads } = translation?;
    logging::start(LogFormat::Text, log_level)?;
    crate::run::run(Process { options, ..Process::default() }, config, reloads).await
}

/// `namespace` applies without `--namespace`.
fn start(global: Global, arguments: ControllerArgs, namespace: Option<String>) -> Result<Process> {
    logging::start(arguments.log_format, arguments.log_level)?;
    let namespace = global.namespace.clone().or(namespace).unwrap_or(DEFAULT_NAMESPACE.into());
    let options = ProcessOptions {
        workload: global.connection(),
        overrides: global.overrides(),
        listen: vec![arguments.listen],
        leader_election: arguments.leader_elect.then_some(LeaseSettings {
            namespace: namespace.clone(),
            name: arguments.leader_elect_resource_name,
            lease_duration: arguments.leader_elect_lease_duration,
            renew_deadline: arguments.leader_elect_renew_deadline,
            retry_period: arguments.leader_elect_retry_period,
        }),
        namespace,
        dry_run: arguments.dry_run,
        ..ProcessOptions::default()
    };
    let audit = arguments.audit_log.map(AuditLog::open).transpose()?;
    Ok(Process { options, audit, ..Process::default() })
}
