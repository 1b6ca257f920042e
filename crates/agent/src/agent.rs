//! The agent's loop.
//!
//! Each step starts from what is on the disk and in the cluster, and each change that it makes is
//! atomic. So the agent may be killed at any point.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use node_approver_api::{ApiError, Backoff};
use node_approver_program::arguments::Global;
use node_approver_program::exit::{ExitStatus, sentence};
use node_approver_program::logging;
use node_approver_types::text::time;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tracing::{Level, info};

use crate::arguments::{AgentArgs, AgentCommand};
use crate::asker::Agent;
use crate::clock::Clock;
use crate::control_plane::ControlPlane;
use crate::drill::{Schedule, report_trouble};
use crate::install::{self, Removal};
use crate::keys;
use crate::kubelet::Kubelet;
use crate::next_key::NextKey;
use crate::pair::Pair;
use crate::request::Progress;
use crate::rest::{Files, Rest};
use crate::store::Store;
use crate::warnings::Warnings;

/// The agent polls, since a timer set for the expiry would miss a suspend or a corrected clock.
const IDLE_PAUSE: Duration = Duration::from_secs(2);
const RESTART_DEADLINE: Duration = Duration::from_mins(5);

pub async fn run(global: Global, mut arguments: AgentArgs) -> Result<ExitStatus> {
    match arguments.command.take() {
        Some(AgentCommand::Keys) => return keys::print(arguments.keys, &arguments.endpoints).await,
        Some(AgentCommand::Install(install)) => return install::run(global, install).await,
        None => {}
    }
    logging::start(arguments.log_format, Level::INFO)?;
    arguments.once |= arguments.timeout.is_some();
    let limit = arguments.timeout.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
    let mut agent = Agent {
        store: Store(arguments.cert_dir.clone()),
        global,
        arguments,
        api: None,
        clock: Clock::start(),
        warnings: Warnings::default(),
    };
    agent.check_files()?;
    if !agent.arguments.once {
        let mut stop = signal(SignalKind::terminate())?;
        tokio::select! {
            ended = agent.watch() => ended?,
            _ = stop.recv() => drop(report_trouble(&agent, "it has been stopped").await),
        }
        return Ok(ExitStatus::AllWell);
    }
    let Ok(ended) = timeout(limit, agent.watch()).await else {
        let last = agent.warnings.last().unwrap_or("nothing has answered");
        tracing::error!("timed out without a valid certificate: {last}");
        return Ok(ExitStatus::NeedsAttention);
    };
    ended.map(|()| ExitStatus::AllWell)
}

enum Step {
    Valid(Box<Pair>),
    /// The next step can follow at once.
    Advanced,
    Waiting(String, Duration),
}

impl Agent {
    /// Reports a mistyped path at the start. Otherwise it would show only during an outage.
    fn check_files(&mut self) -> Result<()> {
        let keys = self.arguments.keys.iter().filter_map(|key| Some(key.path()?.to_owned()));
        for path in Vec::from_iter(keys.chain(self.global.kubeconfig.clone())) {
            let found = path.metadata().with_context(|| format!("cannot use {}", path.display()));
            self.tolerate(found)?;
        }
        Ok(())
    }

    async fn watch(&mut self) -> Result<()> {
        let (mut backoff, mut reported) = (Backoff::default(), None);
        let (mut removal, mut drills) = (Removal::default(), Schedule::default());
        if let Some(rest) = Rest::resume().filter(|_| !self.arguments.once) {
            reported = Some(rest.reported);
            while !rest.is_over() {
                let left = removal.leave_if_unwanted(&self.arguments).await;
                self.tolerate(left)?;
                sleep(IDLE_PAUSE).await;
            }
        }
        loop {
            // Before they are read, so that no change goes unseen.
            let files = Files::watch(self.files());
            let pause = match self.step().await {
                Ok(Step::Valid(current)) => {
                    let until = current.certificate.not_after;
                    if reported.replace(until) != Some(until) {
                        info!("the kubelet's client certificate is valid until {}", time(until));
                    }
                    if self.arguments.once {
                        return Ok(());
                    }
                    let left = removal.leave_if_unwanted(&self.arguments).await;
                    self.tolerate(left)?;
                    if let Some(pause) = drills.run_if_due(self, &current).await
                        && let Some(end) = self.end_of_rest(pause, until)
                    {
                        let failed = Rest { reported: until, until: end, files }.begin().await;
                        self.tolerate(failed)?;
                    }
                    (self.api, backoff) = (None, Backoff::default());
                    IDLE_PAUSE
                }
                Ok(Step::Advanced) => Duration::ZERO,
                Ok(Step::Waiting(why, pause)) => {
                    self.warnings.log(&why);
                    pause
                }
                Err(error) => match error.downcast_ref::<ApiError>() {
                    // Even "forbidden" is retried: a starting server has not loaded its roles yet.
                    Some(cause) => {
                        self.warnings.log(&sentence(&error));
                        backoff.pause_after(cause)
                    }
                    None => self.tolerate::<()>(Err(error)).map(|_| IDLE_PAUSE)?,
                },
            };
            sleep(pause).await;
        }
    }

    /// The files that a step or a drill goes by.
    fn files(&self) -> Vec<PathBuf> {
        let kubeconfig = Kubelet::read(&self.arguments).kubeconfig;
        let control_plane = ControlPlane::beside(&kubeconfig).map(|it| it.files());
        let keys = self.arguments.keys.iter().filter_map(|key| Some(key.path()?.to_owned()));
        let own = [self.store.current_path(), kubeconfig].into_iter().chain(self.credential().ok());
        own.chain(keys).chain(control_plane.into_iter().flatten()).collect()
    }

    /// The next drill, or else the next expiry. `None` if there is work left.
    fn end_of_rest(&self, pause: Duration, expiry: Timestamp) -> Option<Timestamp> {
        let (kubeconfig, now) = (Kubelet::read(&self.arguments).kubeconfig, Timestamp::now());
        let control_plane = ControlPlane::beside(&kubeconfig);
        let pairs = control_plane
            .iter()
            .flat_map(ControlPlane::pairs)
            .chain(Pair::in_kubeconfig(&kubeconfig));
        let expiries = pairs.map(|it| it.certificate.not_after).filter(|at| *at >= now);
        let end = expiries.chain([expiry, now.checked_add(pause).ok()?]).min();
        end.filter(|_| control_plane.as_ref().is_none_or(|it| it.due().is_empty()))
    }

    async fn step(&mut self) -> Result<Step> {
        let folder = self.store.open()?;
        if folder.as_ref().is_some_and(|folder| folder.try_lock().is_err()) {
            return Ok(Step::Waiting("another agent is at work here".into(), IDLE_PAUSE / 3));
        }
        let kubelet = Kubelet::read(&self.arguments);
        let (current, next_key) =
            (self.store.current(&kubelet.kubeconfig)?, self.store.next_key()?);
        let control_plane = ControlPlane::beside(&kubelet.kubeconfig);
        let due = control_plane.as_ref().map(ControlPlane::due).unwrap_or_default();
        // Without a certificate the machine has yet to join, and that is for the approver to decide.
        let replaceable = current.as_ref().filter(|it| {
            control_plane.as_ref().is_some_and(|plane| !it.is_valid() && plane.can_replace(it))
        });
        if let Some(control_plane) =
            control_plane.filter(|_| !due.is_empty() || replaceable.is_some())
        {
            if let Some(doubt) = self.doubt_clock(current.as_ref()).await {
                return Ok(Step::Waiting(
                    format!("nothing is renewed by this host's clock: {doubt}"),
                    IDLE_PAUSE,
                ));
            }
            let renewed = control_plane.renew(due).await;
            self.tolerate(renewed)?;
            if let Some(node) = replaceable.and_then(|last| last.certificate.node()) {
                let issued = control_plane.issue(&node).await;
                if let Some((key, pem)) = self.tolerate(issued)? {
                    self.store.save(key)?;
                    return self.store.install(&pem).map(|()| Step::Advanced);
                }
            }
        }
        let installed = current.as_ref().map(|it| it.key);
        match current {
            Some(current) if current.is_valid() => {
                self.tolerate(kubelet.use_store(&self.store))?;
                if let Some(next_key) = next_key {
                    if installed == Some(next_key.id) {
                        self.restart_kubelet().await?;
                    }
                    self.store.remove_next_key()?;
                }
                kubelet.remove_placeholder().map(|()| Step::Valid(current.into()))
            }
            last => {
                // The kubelet is about to overwrite its kubeconfig, and so any key that is only there.
                if let Some(last) = last.as_ref().filter(|_| !self.store.current_path().exists()) {
                    self.store.install(&last.pem)?;
                }
                self.tolerate(kubelet.let_start())?;
                self.ask(&kubelet, last, next_key.filter(|it| installed != Some(it.id))).await
            }
        }
    }

    async fn ask(
        &mut self,
        kubelet: &Kubelet,
        last: Option<Pair>,
        next_key: Option<NextKey>,
    ) -> Result<Step> {
        let node = self.node_name(last.as_ref())?;
        let last = last.filter(|it| it.private_key().is_some());
        let asker = self.asker(last.as_ref()).await?;
        if let Some(expiry) = last.map(|it| it.certificate.not_after).filter(|at| asker.now < *at) {
            let why = format!(
                "this host's clock is ahead: by the API server's, the certificate lasts until {}",
                time(expiry)
            );
            return Ok(Step::Waiting(why, IDLE_PAUSE));
        }
        let next_key = match next_key.filter(|next_key| next_key.node == node) {
            Some(next_key) => next_key,
            None => self.store.save(NextKey::generate(node)?)?,
        };
        match self.advance(asker, &next_key, None).await? {
            Progress::Sent => {}
            Progress::Waiting(why, pause) => return Ok(Step::Waiting(why, pause)),
            Progress::Expired | Progress::Noted => self.store.remove_next_key()?,
            // The kubelet may have got one by itself meanwhile.
            Progress::Issued(_)
                if self.store.current(&kubelet.kubeconfig)?.is_some_and(|it| it.is_valid()) => {}
            Progress::Issued(pem) => self.store.install(&pem)?,
        }
        Ok(Step::Advanced)
    }

    async fn doubt_clock(&mut self, current: Option<&Pair>) -> Option<&'static str> {
        let api_server =
            timeout(IDLE_PAUSE, async { self.connect().await.ok()?.time().await.ok() });
        let api_server = api_server.await.ok().flatten();
        self.clock
            .doubt(current.map_or(Timestamp::MIN, |it| it.certificate.not_before), api_server)
            .await
    }

    async fn restart_kubelet(&self) -> Result<()> {
        let command = &self.arguments.restart_command;
        let mut shell = Command::new("sh");
        let status =
            timeout(RESTART_DEADLINE, shell.args(["-c", command]).kill_on_drop(true).status());
        let failure = || format!("the certificate is in place, but `{command}` has failed");
        let status = status.await.with_context(failure)?.with_context(failure)?;
        ensure!(status.success(), "{} ({status})", failure());
        info!("restarted the kubelet");
        Ok(())
    }
}
