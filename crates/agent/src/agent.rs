//! The agent's loop.
//!
//! Each step starts from what is on the disk and in the cluster, and each change that it makes is
//! atomic. So the agent may be killed at any point.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use node_approver_api::{Api, ApiError, Backoff};
use node_approver_program::arguments::{Global, node_argument};
use node_approver_program::exit::{ExitStatus, sentence};
use node_approver_program::logging;
use node_approver_proof::{Prover, last_certificate};
use node_approver_types::name::NodeName;
use node_approver_types::text::time;
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tracing::{Level, info};

use crate::arguments::{AgentArgs, AgentCommand};
use crate::bootstrap::Bootstrap;
use crate::install::{self, Removal};
use crate::keys;
use crate::next_key::NextKey;
use crate::request::{Progress, Request};
use crate::store::{PemCertificate, Store};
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
        bootstrap: Bootstrap::beside(&arguments.kubelet_kubeconfig),
        global,
        arguments,
        api: None,
        warnings: Warnings::default(),
    };
    agent.check_files()?;
    let Ok(ended) = timeout(limit, agent.watch()).await else {
        let last = agent.warnings.last().unwrap_or("nothing has answered");
        tracing::error!("timed out without a valid certificate: {last}");
        return Ok(ExitStatus::NeedsAttention);
    };
    ended.map(|()| ExitStatus::AllWell)
}

struct Agent {
    global: Global,
    arguments: AgentArgs,
    store: Store,
    bootstrap: Bootstrap,
    api: Option<Api>,
    warnings: Warnings,
}

enum Step {
    Valid(Timestamp),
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
        let mut removal = Removal::default();
        loop {
            let pause = match self.step().await {
                Ok(Step::Valid(until)) => {
                    if reported.replace(until) != Some(until) {
                        info!("the kubelet's client certificate is valid until {}", time(until));
                    }
                    if self.arguments.once {
                        return Ok(());
                    }
                    let left = removal.leave_if_unwanted(&self.arguments).await;
                    self.tolerate(left)?;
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

    async fn step(&mut self) -> Result<Step> {
        let folder = self.store.open()?;
        if folder.as_ref().is_some_and(|folder| folder.try_lock().is_err()) {
            return Ok(Step::Waiting("another agent is at work here".into(), IDLE_PAUSE / 3));
        }
        let (current, next_key) = (self.store.current()?, self.store.next_key()?);
        let is_installed =
            |next_key: &NextKey| current.as_ref().is_some_and(|it| it.key == next_key.id);
        if let Some(valid) = current.as_ref().filter(|current| current.is_valid()) {
            if let Some(next_key) = &next_key {
                if is_installed(next_key) {
                    self.restart_kubelet().await?;
                }
                self.store.remove_next_key()?;
            }
            self.bootstrap.remove_placeholder()?;
            return Ok(Step::Valid(valid.certificate.not_after));
        }
        self.tolerate(self.bootstrap.let_kubelet_start())?;
        let next_key = next_key.filter(|next_key| !is_installed(next_key));
        self.ask(current, next_key).await
    }

    async fn ask(
        &mut self,
        last: Option<PemCertificate>,
        next_key: Option<NextKey>,
    ) -> Result<Step> {
        let node = self.node_name(last.as_ref())?;
        let (provers, host_keys) = self.provers(last.as_ref()).await?;
        let api = self.connect().await?;
        let now = api.time().await?;
        if let Some(last) = last.filter(|last| now < last.certificate.not_after) {
            let expiry = time(last.certificate.not_after);
            let why = format!(
                "this host's clock is ahead: by the API server's, the certificate lasts until {expiry}"
            );
            return Ok(Step::Waiting(why, IDLE_PAUSE));
        }
        let next_key = match next_key.filter(|next_key| next_key.node == node) {
            Some(next_key) => next_key,
            None => self.store.save(NextKey::generate(node)?)?,
        };
        let endpoints = &self.arguments.endpoints;
        let request = Request { api: &api, key: &next_key, host_keys: &host_keys, now, endpoints };
        match request.advance(provers, &mut self.arguments.keys).await? {
            Progress::Sent => {}
            Progress::Waiting(why, pause) => return Ok(Step::Waiting(why, pause)),
            Progress::Expired => self.store.remove_next_key()?,
            // The kubelet may have got one by itself meanwhile.
            Progress::Issued(_) if self.store.current()?.is_some_and(|it| it.is_valid()) => {}
            Progress::Issued(certificate) => {
                let file = self.store.install(&certificate, &next_key, now)?;
                info!("installed {}", file.display());
            }
        }
        Ok(Step::Advanced)
    }

    fn node_name(&self, last: Option<&PemCertificate>) -> Result<NodeName> {
        let named = self.arguments.node_name.clone();
        named.or_else(|| last?.certificate.node()).map(Ok).unwrap_or_else(|| {
            node_argument(rustix::system::uname().nodename().to_string_lossy().trim())
                .context("this host's name is no node's name; pass --node-name")
        })
    }

    /// Every proof that this host can make, since only the approver knows which one it accepts.
    /// Also returns the public host keys, as text.
    async fn provers(&mut self, last: Option<&PemCertificate>) -> Result<(Vec<Prover>, String)> {
        let (mut provers, mut host_keys) = (Vec::new(), String::new());
        let mut loaded = Vec::new();
        for source in &mut self.arguments.keys {
            loaded.push(source.load(&self.arguments.endpoints).await);
        }
        for result in loaded {
            if let Some((prover, public_key)) = self.tolerate(result)? {
                provers.extend(prover);
                host_keys += &public_key;
            }
        }
        let path = self.store.current_path();
        match last.map(|last| last_certificate::prover(&last.pem)) {
            Some(Ok(prover)) => provers.push(prover),
            Some(Err(error)) => {
                self.warnings.log(&format!("cannot use {}: {error}", path.display()))
            }
            None => {}
        }
        ensure!(
            !provers.is_empty() || !host_keys.is_empty(),
            "there is nothing to prove this node with: {} has no certificate with its key, and no \
             --key names a host key that can be used",
            path.display()
        );
        Ok((provers, host_keys))
    }

    async fn connect(&mut self) -> Result<Api> {
        if let Some(api) = &self.api {
            return Ok(api.clone());
        }
        let path = self.global.kubeconfig.clone().map_or_else(|| self.bootstrap.find(), Ok)?;
        let api =
            Global { kubeconfig: Some(path.clone()), ..self.global.clone() }.connect().await?;
        ensure!(
            !api.ca().is_empty(),
            "the kubeconfig {} has no certificate-authority, by which a proof names its cluster",
            path.display()
        );
        Ok(self.api.insert(api).clone())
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

    /// Under `--once` an error ends the agent, since someone is there to fix it. Otherwise it is
    /// logged, and the agent goes on with what it has.
    fn tolerate<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if !self.arguments.once => {
                self.warnings.log(&sentence(&error));
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}
