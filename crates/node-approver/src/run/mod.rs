//! The controller as a process: its configuration file, election, endpoints and shutdown.

mod audit;
mod http;
mod metrics;
mod options;
mod review;
mod tls;
mod trouble;

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;
use node_approver_cluster::api::Api;
use node_approver_cluster::cluster_operator::ClusterOperator;
use node_approver_cluster::controller::{Controller, Report, WriteMode};
use node_approver_cluster::lease::{Election, Leadership, LeaseSettings};
use node_approver_cluster::status::Status;
use node_approver_core::engine::Engine;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};

pub use self::audit::AuditLog;
use self::http::Question;
use self::metrics::Metrics;
pub use self::options::{LeaderElection, ListenAddress, Namespace, ProcessOptions, SecureListener};
pub use self::tls::{CERTIFICATE_FILE, TlsProfile};
use self::trouble::Persistence;
use crate::config::{ConfigError, Loaded};

const TROUBLE_CHECK_INTERVAL: Duration = Duration::from_secs(15);

/// Each new reading of the configuration.
pub type Reloads = BoxStream<'static, Result<Loaded, ConfigError>>;

struct Process {
    controller: Controller,
    leadership: watch::Receiver<Leadership>,
    metrics: Metrics,
    status: watch::Sender<Status>,
    config_error: watch::Sender<Option<String>>,
    config_sha256: String,
    audit: Option<AuditLog>,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(
    options: ProcessOptions,
    config: Loaded,
    mut reloads: Reloads,
    audit: Option<AuditLog>,
) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Liveness must answer before anything that could wait for the API server.
    let (asker, mut questions) = mpsc::channel(16);
    for address in &options.listen {
        http::listen(*address, asker.clone()).await?;
    }
    let api = Api::connect_with(&options.workload, options.overrides.clone()).await?;
    if let Some(listener) = options.listen_securely.clone() {
        http::listen_securely(listener, &api, asker.clone()).await?;
    }
    let namespace = match &options.namespace {
        Namespace::Named(name) => name.clone(),
        Namespace::PodsOr(fallback) => {
            Api::pod_namespace().unwrap_or_else(|| (*fallback).to_owned())
        }
    };
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        server = api.server(),
        namespace,
        dry_run = options.dry_run,
        "starting"
    );
    let election = elect(&api, &namespace, &options)?;
    let (trouble, troubles) = watch::channel(None);
    let mut process = Process::start(&api, &namespace, &options, config, election.leadership());
    process.audit = audit;
    if options.report_cluster_operator && !options.dry_run {
        let operator = ClusterOperator { release_version: options.release_version, namespace };
        tokio::spawn(operator.report(api, election.leadership(), troubles));
    }

    let mut persistence = Persistence::default();
    let mut trouble_checks = tokio::time::interval(TROUBLE_CHECK_INTERVAL);
    loop {
        tokio::select! {
            () = process.controller.step() => {}
            Some(reading) = reloads.next() => process.reload(reading),
            Some(question) = questions.recv() => process.answer(question),
            _ = trouble_checks.tick() => {
                let lasting = persistence.filter(process.trouble(), Instant::now());
                trouble.send_if_modified(|known| std::mem::replace(known, lasting.clone()) != lasting);
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
        process.report();
    }
    tracing::info!("stopping");
    drop(questions);
    process.controller.drain().await;
    process.report();
    election.resign().await;
    if let Some(audit) = process.audit {
        audit.close().await;
    }
    Ok(())
}

/// A dry run leaves the Lease alone, so that it can stand beside the approver it is compared with.
fn elect(api: &Api, namespace: &str, options: &ProcessOptions) -> Result<Election> {
    let Some(wanted) = options.leader_election.as_ref().filter(|_| !options.dry_run) else {
        return Ok(Election::unopposed());
    };
    let settings = LeaseSettings {
        namespace: namespace.to_owned(),
        name: wanted.lease_name.clone(),
        lease_duration: wanted.lease_duration,
        renew_deadline: wanted.renew_deadline,
        retry_period: wanted.retry_period,
    };
    Ok(Election::start(api.clone(), settings)?)
}

impl Process {
    fn start(
        api: &Api,
        namespace: &str,
        options: &ProcessOptions,
        config: Loaded,
        leadership: watch::Receiver<Leadership>,
    ) -> Self {
        let (started, config_sha256) = (Timestamp::now(), config.sha256());
        let lease = options.leader_election.as_ref().map(|election| election.lease_name.clone());
        let (status, statuses) =
            watch::channel(Status { started, lease, config: Some(config.text) });
        let config_error = watch::Sender::new(None);
        let mode = if options.dry_run { WriteMode::DryRun } else { WriteMode::All };
        if mode == WriteMode::All {
            tokio::spawn(Status::publish_with(
                api.clone(),
                namespace.to_owned(),
                statuses,
                config_error.subscribe(),
                leadership.clone(),
            ));
        }
        let engine = Engine::start(config.configuration, started);
        let controller =
            Controller::start(api.clone(), namespace, engine, mode, leadership.clone());
        Self {
            controller,
            leadership,
            metrics: Metrics::new(),
            status,
            config_error,
            config_sha256,
            audit: None,
        }
    }

    fn report(&mut self) {
        for report in self.controller.reports() {
            self.metrics.count(&report);
            if let (Report::Audited(event), Some(audit)) = (&report, &self.audit) {
                audit.write(event, &self.config_sha256);
            }
        }
    }

    fn reload(&mut self, reading: Result<Loaded, ConfigError>) {
        match reading {
            Ok(loaded) => {
                self.config_sha256 = loaded.sha256();
                let Loaded { configuration, text } = loaded;
                tracing::info!("the configuration is reloaded");
                self.config_error.send_replace(None);
                self.controller.update(|engine| engine.reconfigure(configuration));
                self.status.send_modify(|status| status.config = Some(text));
            }
            Err(error) => {
                tracing::error!("the last good configuration stays in force: {error}");
                self.config_error.send_replace(Some(error.to_string()));
                self.status.send_modify(|_| {});
            }
        }
    }

    fn answer(&self, question: Question) {
        match question {
            Question::Ready(reply) => drop(reply.send(self.readiness())),
            Question::Metrics(reply) => {
                let (is_valid, audit) = (self.config_error.borrow().is_none(), self.audit.as_ref());
                drop(reply.send(self.metrics.render(&self.controller, is_valid, audit)));
            }
        }
    }

    fn readiness(&self) -> Result<(), String> {
        if let Some(problem) = &self.leadership.borrow().problem {
            return Err(problem.clone());
        }
        let waiting =
            || self.controller.trouble().unwrap_or_else(|| "the first lists are not in".into());
        self.controller.is_ready().then_some(()).ok_or_else(waiting)
    }

    fn trouble(&self) -> Option<String> {
        let invalid = |error: &String| format!("the configuration is invalid: {error}");
        self.controller.trouble().or_else(|| self.config_error.borrow().as_ref().map(invalid))
    }
}
