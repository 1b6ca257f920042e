//! `run`, under our own name or another program's.

use anyhow::Result;
use futures::{StreamExt, stream};

use super::Status;
use crate::cli::{DEFAULT_NAMESPACE, Global, RunArgs};
use crate::compat::Invocation;
use crate::config::{self, Config, Loaded};
use crate::logging::{self, LogFormat};
use crate::run::{AuditLog, LeaderElection, Namespace, ProcessOptions};
use crate::terminal;

pub async fn run(global: Global, arguments: RunArgs) -> Result<Status> {
    logging::start(arguments.log_format, arguments.log_level);
    let options = ProcessOptions {
        workload: global.connection(),
        overrides: global.overrides(),
        namespace: global.namespace.map_or(Namespace::PodsOr(DEFAULT_NAMESPACE), Namespace::Named),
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
    let (config, reloads) = match global.config {
        None => (Config::default().into(), stream::pending().boxed()),
        Some(path) => {
            let config = Loaded::load(&path)?;
            let reloads = config::follow(path, config.text.clone(), Loaded::load).boxed();
            (config, reloads)
        }
    };
    let audit = arguments.audit_log.map(AuditLog::open).transpose()?;
    crate::run::run(options, config, reloads, audit).await?;
    Ok(Status::AllWell)
}

pub async fn stand_in(invocation: Invocation) -> Result<Status> {
    match invocation {
        Invocation::Print(text) => terminal::print(&text)?,
        Invocation::Run(translation) => {
            logging::start(LogFormat::Text, translation.options.log_level);
            let config = translation.config.load()?;
            let reloads = translation.config.watch(&config);
            crate::run::run(translation.options, config, reloads, None).await?;
        }
    }
    Ok(Status::AllWell)
}
