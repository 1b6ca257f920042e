//! The agent's loop.
//!
//! Each step starts from what is on the disk and in the cluster, and each change that it makes is
//! atomic. So the agent may be killed at any point.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use node_approver_api::{ApiError, Backoff};
use node_approver_program::{ExitStatus, Global, logging, sentence};
use node_approver_types::{Stamp, time};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tracing::{Level, info};

use crate::AgentCommand::{Install, Keys};
use crate::control_plane::Clock;
use crate::drill::{Rest, Schedule, report_trouble};
use crate::install::{self, leave_if_unwanted};
use crate::kubelet::Kubelet;
use crate::request::{Agent, Progress};
use crate::store::{NextKey, Pair, Store};
use crate::{AgentArgs, process};

/// The agent polls, since a timer set for the expiry would miss a suspend or a corrected clock.
const IDLE_PAUSE: Duration = Duration::from_secs(2);
const RESTART_DEADLINE: Duration = Duration::from_mins(5);

pub async fn run(global: Global, mut arguments: AgentArgs) -> Result<ExitStatus> {
    match arguments.command.take() {
        Some(Keys) => arguments.keys.print().await?,
        Some(Install { from_pod, flags }) => install::run(global, from_pod, flags).await?,
        None => return serve(global, arguments).await,
    }
    Ok(ExitStatus::AllWell)
}

async fn serve(global: Global, mut arguments: AgentArgs) -> Result<ExitStatus> {
    logging::start(arguments.log_format, Level::INFO)?;
    arguments.once |= arguments.timeout.is_some();
    let limit = arguments.timeout.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
    let paths = Vec::from_iter(arguments.keys.paths().chain(global.kubeconfig.clone()));
    let (store, clock) = (Store(arguments.cert_dir.clone()), Clock::start());
    let mut agent = Agent { global, arguments, store, api: None, clock, warnings: Vec::new() };
    // A mistyped path would otherwise show only during an outage.
    for path in paths {
        agent
            .tolerate(path.metadata().with_context(|| format!("cannot use {}", path.display())))?;
    }
    if !agent.arguments.once {
        let mut stop = signal(SignalKind::terminate())?;
        tokio::select! {
            ended = agent.watch() => ended?,
            _ = stop.recv() => drop(report_trouble(&agent.arguments, "it has been stopped").await),
        }
        return Ok(ExitStatus::AllWell);
    }
    let Ok(ended) = timeout(limit, agent.watch()).await else {
        let last = agent.warnings.last().map_or("nothing has answered", |(text, _)| text);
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
    async fn watch(&mut self) -> Result<()> {
        let (mut backoff, mut reported) = (Backoff::default(), None);
        let (mut last_asked, mut drills) = (None, Schedule::new(Vec::new()));
        if let Some(rest) = Rest::resume().filter(|_| !self.arguments.once) {
            reported = Some(rest.reported);
            while !rest.is_over() {
                self.tolerate(leave_if_unwanted(&self.arguments, &mut last_asked).await)?;
                sleep(IDLE_PAUSE).await;
            }
        }
        loop {
            let kubelet = Kubelet::read(&self.arguments);
            let files = self.files(&kubelet);
            if files != drills.files {
                drills = Schedule::new(files);
            }
            let pause = match self.step(&kubelet).await {
                Ok(Step::Valid(current)) => {
                    let until = current.certificate.not_after;
                    if reported.replace(until) != Some(until) {
                        info!("the kubelet's client certificate is valid until {}", time(until));
                    }
                    if self.arguments.once {
                        return Ok(());
                    }
                    self.tolerate(leave_if_unwanted(&self.arguments, &mut last_asked).await)?;
                    drills.run_if_due(self, &kubelet, &current).await;
                    (self.api, backoff) = (None, Backoff::default());
                    IDLE_PAUSE
                }
                Ok(Step::Advanced) => Duration::ZERO,
                Ok(Step::Waiting(why, pause)) => {
                    self.warn(&why);
                    pause
                }
                Err(error) => match error.downcast_ref::<ApiError>() {
                    // Even "forbidden" is retried: a starting server has not loaded its roles yet.
                    Some(cause) => {
                        self.warn(&sentence(&error));
                        backoff.pause_after(cause)
                    }
                    None => self.tolerate::<()>(Err(error)).map(|_| IDLE_PAUSE)?,
                },
            };
            sleep(pause).await;
        }
    }

    /// The files that a step or a drill goes by.
    fn files(&self, kubelet: &Kubelet) -> Vec<Stamp> {
        let own = [self.store.current_path(), kubelet.kubeconfig.clone()].into_iter();
        let all = own.chain(self.credential(kubelet)).chain(self.arguments.keys.paths());
        all.chain(kubelet.control_plane.files()).map(Stamp::of).collect()
    }

    async fn step(&mut self, kubelet: &Kubelet) -> Result<Step> {
        let folder = self.store.open()?;
        if folder.as_ref().is_some_and(|folder| folder.try_lock().is_err()) {
            return Ok(Step::Waiting("another agent is at work here".into(), IDLE_PAUSE / 3));
        }
        let mut current = self.store.current(&kubelet.kubeconfig)?;
        let next_key = self.store.next_key()?;
        let (control_plane, due) = (&kubelet.control_plane, kubelet.control_plane.due());
        // Without a certificate the machine has yet to join, and that is for the approver to decide.
        let replaceable = current.as_ref().filter(|it| control_plane.can_replace(it));
        if !due.is_empty() || replaceable.is_some() {
            let time = async { self.connect(kubelet).await.ok()?.time().await.ok() };
            let api_server = timeout(IDLE_PAUSE, time).await.ok().flatten();
            let past = current.as_ref().map_or(Timestamp::MIN, |it| it.certificate.not_before);
            if let Some(doubt) = self.clock.doubt(past, api_server).await {
                let why = format!("nothing is renewed by this host's clock: {doubt}");
                return Ok(Step::Waiting(why, IDLE_PAUSE));
            }
            self.tolerate(control_plane.renew(due).await)?;
            if let Some(node) = replaceable.and_then(|last| last.certificate.node())
                && let Some((key, pem)) = self.tolerate(control_plane.issue(&node).await)?
            {
                self.store.save(key)?;
                return self.store.install(&pem).map(|()| Step::Advanced);
            }
        }
        let installed = current.as_ref().map(|it| it.key);
        if let Some(valid) = current.take_if(|it| it.is_valid()) {
            self.tolerate(kubelet.use_store(&self.store))?;
            if let Some(next_key) = next_key {
                if installed == Some(next_key.id) {
                    self.restart_kubelet().await?;
                }
                self.store.remove_next_key()?;
            }
            return kubelet.remove_placeholder().map(|()| Step::Valid(valid.into()));
        }
        // The kubelet is about to overwrite its kubeconfig, and so any key that is only there.
        if let Some(last) = current.as_ref().filter(|_| !self.store.current_path().exists()) {
            self.store.install(&last.pem)?;
        }
        self.tolerate(kubelet.let_start())?;
        self.ask(kubelet, current, next_key.filter(|it| installed != Some(it.id))).await
    }

    async fn ask(
        &mut self,
        kubelet: &Kubelet,
        last: Option<Pair>,
        next_key: Option<NextKey>,
    ) -> Result<Step> {
        let node = kubelet.node(last.as_ref())?;
        let last = last.filter(|it| it.private_key().is_some());
        let request = self.request(kubelet, last.as_ref()).await?;
        if let Some(last) = last.filter(|it| request.now < it.certificate.not_after) {
            let (why, until) = ("this host's clock is ahead", time(last.certificate.not_after));
            let why = format!("{why}: by the API server's, the certificate lasts until {until}");
            return Ok(Step::Waiting(why, IDLE_PAUSE));
        }
        let next_key = match next_key.filter(|next_key| next_key.node == node) {
            Some(next_key) => next_key,
            None => self.store.save(NextKey::generate(node)?)?,
        };
        match request.advance(&next_key, &mut self.arguments.keys).await? {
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

    async fn restart_kubelet(&self) -> Result<()> {
        let command = &self.arguments.restart_command;
        let ended = process::run(Command::new("sh").args(["-c", command]), RESTART_DEADLINE).await;
        ended.context(format!("the certificate is in place, but `{command}` has failed"))?;
        info!("restarted the kubelet");
        Ok(())
    }
}
