//! One cluster's controller, with its election, its configuration and its metrics.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use node_approver_api::Api;
use node_approver_controller::status::Status;
use node_approver_controller::{Controller, Election, ManagementCluster, Rank, Report, WriteMode};
use node_approver_core::{Engine, ObjectKey, Skippable};
use tokio::sync::watch;
use tokio::time::sleep_until;

use super::audit::ClusterAudit;
use super::door::Door;
use super::http::{self, Calls, EndpointCall};
use super::metrics::{Counters, Page};
use super::options::ProcessOptions;
use super::renewals::Renewals;
use super::{Process, signals};
use crate::config::{ConfigError, Loaded, Reloads, follow_config_map};

const TROUBLE_CHECK_INTERVAL: Duration = Duration::from_secs(15);
/// Longer than an API server's restart, so that an upgrade never shows as Degraded.
const PERSISTENT: Duration = Duration::from_mins(5);

pub(super) struct Manager {
    process: Arc<Process>,
    cluster: Option<ObjectKey>,
    controller: Controller,
    election: Election,
    audit: Option<Arc<ClusterAudit>>,
    door: Door,
    counters: Counters,
    renewals: Renewals,
    status: watch::Sender<Status>,
    lasting_trouble: watch::Sender<Option<String>>,
    config_sha256: String,
}

/// Serves one cluster until SIGTERM or SIGINT.
pub async fn run(process: Process, config: Loaded, reloads: Reloads) -> Result<()> {
    let (process, mut stop) = (Arc::new(process), pin!(signals()?));
    process.check()?;
    // Liveness must answer before anything that could wait for the API server.
    let caller = http::listen(&process.options.listen).await?;
    let calls = http::take_calls(&caller);
    let api = process.connect().await?;
    if let Some(listener) = process.options.listen_securely.clone() {
        http::listen_securely(listener, &api, caller.clone()).await?;
    }
    let namespace = &process.options.namespace;
    let ((config, reloads), calls) = match &process.fallback {
        None => ((config, reloads), calls),
        Some(name) => {
            drop(calls);
            tokio::select! {
                first = follow_config_map(api.clone(), namespace, name) => (first, http::take_calls(&caller)),
                () = &mut stop => return Ok(()),
            }
        }
    };
    let (cluster, now) = (process.cluster.clone(), Timestamp::now());
    let rank = if process.fallback.is_some() { Rank::Fallback } else { Rank::Ordinary };
    let election = process.contend(&api, rank);
    let manager = Manager::start(&api, None, &process, cluster, election, config, now);
    manager.serve(reloads, calls, stop).await;
    process.close().await;
    Ok(())
}

impl Manager {
    /// Boxed, or each future that it moves through would have room for it.
    pub fn start(
        api: &Api,
        management: Option<ManagementCluster>,
        process: &Arc<Process>,
        cluster: Option<ObjectKey>,
        election: Election,
        config: Loaded,
        started: Timestamp,
    ) -> Box<Self> {
        let options @ &ProcessOptions { ref namespace, dry_run, .. } = &process.options;
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(version, server = api.server(), namespace, dry_run, "starting");
        let (leadership, config_sha256) = (election.leadership.clone(), config.sha256());
        let lease = options.leader_election.as_ref().map(|lease| lease.name.clone());
        let status = Status { started, lease, config: Some(config.text), config_error: None };
        let (status, statuses) = watch::channel(status);
        let (lasting_trouble, troubles) = watch::channel(None);
        if !dry_run {
            let namespace = namespace.clone();
            api.spawn(Status::publish(api.clone(), namespace, statuses, leadership.clone()));
        }
        if let Some(operator) = options.cluster_operator.clone().filter(|_| !dry_run) {
            tokio::spawn(operator.report(api.clone(), leadership.clone(), troubles));
        }
        let audit = process.audit.as_ref().map(|it| it.for_cluster(api, options, &leadership));
        let door = Door::start(api, namespace.clone());
        let mode = if dry_run { WriteMode::DryRun } else { WriteMode::All };
        let mut engine = Engine::start(config.config, started);
        if options.is_drop_in {
            engine.set_skippable(Skippable::UnderDropIn);
        }
        let controller =
            Controller::start(api.clone(), management, namespace, engine, mode, leadership);
        Box::new(Self {
            process: process.clone(),
            counters: Counters::new(),
            cluster,
            controller,
            election,
            audit,
            door,
            renewals: Renewals::default(),
            status,
            lasting_trouble,
            config_sha256,
        })
    }

    /// Runs until the first lists are in.
    pub async fn catch_up(&mut self) {
        while !self.controller.is_ready() && !self.controller.is_over_budget() {
            self.controller.step().await;
            self.report();
        }
    }

    /// Runs until `stop`, or until the cluster is over its budget, and says whether it is.
    pub async fn serve(
        mut self: Box<Self>,
        reloads: impl Stream<Item = Result<Loaded, ConfigError>>,
        mut calls: Calls,
        stop: impl Future<Output = ()>,
    ) -> bool {
        let (mut reloads, mut stop) = (pin!(reloads.fuse()), pin!(stop));
        let mut persistence = Persistence::default();
        let mut trouble_checks = tokio::time::interval(TROUBLE_CHECK_INTERVAL);
        while !self.controller.is_over_budget() {
            let forecast_at = self.renewals.next_at(self.controller.engine());
            tokio::select! {
                () = self.controller.step() => {}
                Some(reading) = reloads.next() => self.reload(reading),
                Some(call) = calls.recv() => match call {
                    EndpointCall::Ready(reply) => drop(reply.send(self.readiness())),
                    EndpointCall::Metrics(reply) => drop(reply.send(self.scrape())),
                },
                () = sleep_until(forecast_at) => self.renewals.advance(self.controller.engine()),
                _ = trouble_checks.tick() => {
                    if let Some(audit) = &self.audit && let Some(existing) = self.controller.certificates() {
                        audit.retain(&existing);
                    }
                    let lasting = persistence.filter(self.trouble(), Instant::now());
                    self.lasting_trouble
                        .send_if_modified(|known| std::mem::replace(known, lasting.clone()) != lasting);
                }
                () = &mut stop => break,
            }
            self.report();
            self.door.update(&self.controller, self.process.options.dry_run);
        }
        tracing::info!("stopping");
        let is_over_budget = self.controller.is_over_budget();
        drop(calls);
        self.controller.stop().await;
        self.report();
        if let Some(audit) = self.audit {
            audit.close().await;
        }
        self.election.resign().await;
        is_over_budget
    }

    fn report(&mut self) {
        for report in std::mem::take(&mut self.controller.reports) {
            self.counters.count(&report);
            if let (Report::Audited(event), Some(audit)) = (&report, &self.audit) {
                audit.write(event, self.cluster.as_deref(), &self.config_sha256);
            }
        }
    }

    fn reload(&mut self, reading: Result<Loaded, ConfigError>) {
        match reading {
            Ok(loaded) => {
                self.config_sha256 = loaded.sha256();
                let Loaded { config, text } = loaded;
                tracing::info!("the configuration is reloaded");
                self.controller.update(|engine| engine.reconfigure(config));
                self.status.send_modify(|it| (it.config, it.config_error) = (Some(text), None));
            }
            Err(error) => {
                tracing::error!("the last good configuration stays in force: {error}");
                self.status.send_modify(|it| it.config_error = Some(error.to_string()));
            }
        }
    }

    fn scrape(&self) -> String {
        let (cluster, engine) = (self.cluster.as_deref(), self.controller.engine());
        let leads = self.controller.is_leading();
        let has_rival = self.election.leadership.borrow().has_rival();
        // Stricter than /readyz, which an outage of the API server must not fail.
        let is_ready = self.readiness().is_ok() && self.controller.trouble().is_none();
        let is_valid = self.status.borrow().config_error.is_none();
        let mut page = Page::of(cluster).replica(leads, has_rival, is_valid).ready(is_ready);
        if !self.process.is_fleet {
            page = page.logs(&self.process);
        }
        let page = page.warnings(self.renewals.would_wait, *self.door.is_open.borrow());
        page.counters(&self.counters).engine(engine).text()
    }

    fn readiness(&self) -> Result<(), String> {
        if let Some(problem) = &self.election.leadership.borrow().problem {
            return Err(problem.clone());
        }
        let waiting =
            || self.controller.trouble().unwrap_or_else(|| "the first lists are not in".into());
        self.controller.is_ready().then_some(()).ok_or_else(waiting)
    }

    fn trouble(&self) -> Option<String> {
        let invalid = |error: &String| format!("the configuration is invalid: {error}");
        self.controller
            .trouble()
            .or_else(|| self.status.borrow().config_error.as_ref().map(invalid))
    }
}

/// Tells trouble that lasts from trouble that passes, for the ClusterOperator.
#[derive(Default)]
struct Persistence {
    since: Option<Instant>,
}

impl Persistence {
    /// `trouble`, once there has been some without a break for long enough.
    fn filter(&mut self, trouble: Option<String>, now: Instant) -> Option<String> {
        self.since = trouble.as_ref().map(|_| self.since.unwrap_or(now));
        trouble.filter(|_| self.since.is_some_and(|since| now.duration_since(since) >= PERSISTENT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unbroken_trouble_counts() {
        let (mut persistence, start) = (Persistence::default(), Instant::now());
        let timeline =
            [(0, true), (4, true), (5, false), (6, true), (10, true), (11, true), (12, false)];
        let reported = timeline.into_iter().filter(|(minute, is_troubled)| {
            let trouble = is_troubled.then(String::new);
            persistence.filter(trouble, start + Duration::from_mins(*minute)).is_some()
        });
        assert_eq!(reported.collect::<Vec<_>>(), [(11, true)]);
    }
}
