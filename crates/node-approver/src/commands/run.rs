//! `run`, under our own name or another program's, and `fleet`.

use std::path::Path;

use anyhow::Result;
use futures::{StreamExt, stream};

use super::Status;
use crate::cli::{ControllerArgs, DEFAULT_NAMESPACE, FleetArgs, Global, RunArgs};
use crate::compat::Invocation;
use crate::config::{self, ConfigError, Loaded};
use crate::logging::{self, LogFormat};
use crate::run::{AuditLog, LeaderElection, Namespace, ProcessOptions, Reloads, Shared, fleet};
use crate::terminal;

pub async fn run(global: Global, RunArgs { cluster_name, controller }: RunArgs) -> Result<Status> {
    let (config, reloads) = follow(&global, Loaded::load)?;
    let shared = start(global, controller, Namespace::PodsOr(DEFAULT_NAMESPACE))?;
    crate::run::run(Shared { cluster: cluster_name, ..shared }, config, reloads).await?;
    Ok(Status::AllWell)
}

pub async fn fleet(
    global: Global,
    FleetArgs { clusters, controller }: FleetArgs,
) -> Result<Status> {
    let is_managed = clusters.kubeconfig_dir.is_none();
    let (default, reloads) = follow(&global, move |path| fleet::load_default(path, is_managed))?;
    let origin = global.config.clone().unwrap_or_default();
    // The pod's namespace means nothing in the other clusters.
    let shared = start(global, controller, Namespace::Named(DEFAULT_NAMESPACE.into()))?;
    fleet::run(Shared { is_fleet: true, ..shared }, clusters, origin, default, reloads).await?;
    Ok(Status::AllWell)
}

pub async fn stand_in(invocation: Invocation) -> Result<Status> {
    match invocation {
        Invocation::Print(text) => terminal::print(&text)?,
        Invocation::Run(translation) => {
            logging::start(LogFormat::Text, translation.options.log_level)?;
            let config = translation.config.load()?;
            let reloads = translation.config.watch(&config);
            let options = translation.options;
            let shared = Shared { options, audit: None, cluster: None, is_fleet: false };
            crate::run::run(shared, config, reloads).await?;
        }
    }
    Ok(Status::AllWell)
}

fn follow(
    global: &Global,
    load: impl Fn(&Path) -> Result<Loaded, ConfigError> + Send + 'static,
) -> Result<(Loaded, Reloads)> {
    let Some(path) = &global.config else {
        return Ok((Loaded::default(), stream::pending().boxed()));
    };
    let config = load(path)?;
    let reloads = config::watch(path.clone(), config.text.clone(), load).boxed();
    Ok((config, reloads))
}

fn start(global: Global, arguments: ControllerArgs, namespace: Namespace) -> Result<Shared> {
    logging::start(arguments.log_format, arguments.log_level)?;
    let options = ProcessOptions {
        workload: global.connection(),
        overrides: global.overrides(),
        namespace: global.namespace.map_or(namespace, Namespace::Named),
        listen: vec![arguments.listen],
        listen_securely: None,
        leader_election: arguments.leader_elect.then_some(LeaderElection {
            lease_name: arguments.leader_elect_resource_name,
            lease_duration: arguments.leader_elect_lease_duration,
            renew_deadline: arguments.leader_elect_renew_deadline,
            retry_period: arguments.leader_elect_retry_period,
        }),
        report_cluster_operator: false,
        release_version: None,
        log_level: arguments.log_level,
        dry_run: arguments.dry_run,
    };
    let audit = arguments.audit_log.map(AuditLog::open).transpose()?;
    Ok(Shared { options, audit, cluster: None, is_fleet: false })
}
