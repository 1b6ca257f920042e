//! `agent`: runs beside the kubelet, and gets it a client certificate when it has no valid one.
//!
//! Each step starts from what is on the disk and in the cluster, and changes either at most
//! atomically. So it may be killed anywhere.

mod arguments;
mod bootstrap;
mod draft;
mod keys;
mod request;
mod store;
mod tpm;

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use node_approver_api::{Api, ApiError, Backoff, Connection};
use node_approver_proof::Prover;
use node_approver_types::name::NodeName;
use node_approver_types::text::{escaped, time};
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tracing::{Level, info, warn};

pub use self::arguments::AgentArgs;
use self::arguments::AgentCommand;
use self::bootstrap::Bootstrap;
use self::draft::Draft;
use self::request::{Asker, Standing};
use self::store::{Current, Store};
use crate::cli::{Global, node_argument};
use crate::commands::Status;
use crate::logging;
use node_approver_program::exit::sentence;

/// A timer set for the expiry would miss a suspended machine and a clock that is corrected.
const IDLE_PAUSE: Duration = Duration::from_secs(2);
const REPEAT_AFTER: Duration = Duration::from_mins(5);
const RESTART_DEADLINE: Duration = Duration::from_mins(5);

pub async fn run(global: Global, mut arguments: AgentArgs) -> Result<Status> {
    if let Some(AgentCommand::Keys) = arguments.command {
        return keys::print(arguments.keys).await;
    }
    logging::start(arguments.log_format, Level::INFO)?;
    arguments.once |= arguments.timeout.is_some();
    let limit = arguments.timeout.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
    let mut agent = Agent {
        store: Store::new(&arguments.cert_dir),
        bootstrap: Bootstrap::beside(&arguments.kubelet_kubeconfig),
        global,
        arguments,
        api: None,
        said: Vec::new(),
    };
    agent.check_files()?;
    let Ok(ended) = timeout(limit, agent.watch()).await else {
        let last = agent.said.last().map_or("nothing has answered", |(text, _)| text);
        tracing::error!("timed out without a valid certificate: {last}");
        return Ok(Status::NeedsAttention);
    };
    ended.map(|()| Status::AllWell)
}

struct Agent {
    global: Global,
    arguments: AgentArgs,
    store: Store,
    bootstrap: Bootstrap,
    api: Option<Api>,
    /// What is in the log of late, so that a long wait does not fill it.
    said: Vec<(String, Instant)>,
}

enum Step {
    Valid(Timestamp),
    /// The next step can follow at once.
    Advanced,
    Waiting(String, Duration),
}

impl Agent {
    /// A mistyped path should show at the set-up, and not first after the outage.
    fn check_files(&mut self) -> Result<()> {
        let keys = self.arguments.keys.iter().map(|key| key.path().to_owned());
        for path in Vec::from_iter(keys.chain(self.global.kubeconfig.clone())) {
            let found = path.metadata().with_context(|| format!("cannot use {}", path.display()));
            self.tolerate(found)?;
        }
        Ok(())
    }

    async fn watch(&mut self) -> Result<()> {
        let (mut backoff, mut reported) = (Backoff::default(), None);
        loop {
            let pause = match self.step().await {
                Ok(Step::Valid(until)) => {
                    if reported.replace(until) != Some(until) {
                        info!("the kubelet's client certificate is valid until {}", time(until));
                    }
                    if self.arguments.once {
                        return Ok(());
                    }
                    (self.api, backoff) = (None, Backoff::default());
                    IDLE_PAUSE
                }
                Ok(Step::Advanced) => Duration::ZERO,
                Ok(Step::Waiting(why, pause)) => {
                    self.say(why);
                    pause
                }
                Err(error) => match error.downcast_ref::<ApiError>() {
                    // Even a refusal may pass: a starting server has not loaded its roles.
                    Some(cause) => {
                        self.say(sentence(&error));
                        backoff.pause_after(cause)
                    }
                    None => self.tolerate::<()>(Err(error)).map(|_| IDLE_PAUSE)?,
                },
            };
            sleep(pause).await;
        }
    }

    async fn step(&mut self) -> Result<Step> {
        let turn: Option<File> = self.store.open()?;
        if turn.as_ref().is_some_and(|folder| folder.try_lock().is_err()) {
            return Ok(Step::Waiting("another agent is at work here".into(), IDLE_PAUSE / 3));
        }
        let (current, draft) = (self.store.current()?, self.store.draft()?);
        let is_installed = |draft: &Draft| current.as_ref().is_some_and(|it| it.key == draft.key);
        if let Some(valid) = current.as_ref().filter(|current| current.is_valid()) {
            if let Some(draft) = &draft {
                if is_installed(draft) {
                    self.restart_kubelet().await?;
                }
                self.store.drop_draft()?;
            }
            self.bootstrap.remove_placeholder()?;
            return Ok(Step::Valid(valid.certificate.not_after));
        }
        self.tolerate(self.bootstrap.let_kubelet_start())?;
        let draft = draft.filter(|draft| !is_installed(draft));
        self.ask(current, draft).await
    }

    async fn ask(&mut self, last: Option<Current>, draft: Option<Draft>) -> Result<Step> {
        let node = self.node_name(last.as_ref())?;
        let (provers, public_keys) = self.provers(last.as_ref()).await?;
        let api = self.connect().await?;
        let now = api.time().await?;
        if let Some(last) = last.filter(|last| now < last.certificate.not_after) {
            let expiry = time(last.certificate.not_after);
            let why = format!(
                "this host's clock is ahead: by the API server's, the certificate lasts until {expiry}"
            );
            return Ok(Step::Waiting(why, IDLE_PAUSE));
        }
        let draft = match draft.filter(|draft| draft.node == node) {
            Some(draft) => draft,
            None => self.store.keep(Draft::new(node)?)?,
        };
        let asker = Asker { api: &api, draft: &draft, public_keys: &public_keys, now };
        match asker.advance(&provers, &self.arguments.keys).await? {
            Standing::Sent => {}
            Standing::Waiting(why, pause) => return Ok(Step::Waiting(why, pause)),
            Standing::Stale => self.store.drop_draft()?,
            // The kubelet may have got one by itself meanwhile.
            Standing::Issued(_) if self.store.current()?.is_some_and(|it| it.is_valid()) => {}
            Standing::Issued(certificate) => {
                let file = self.store.install(&certificate, &draft, now)?;
                info!("installed {}", file.display());
            }
        }
        Ok(Step::Advanced)
    }

    fn node_name(&self, last: Option<&Current>) -> Result<NodeName> {
        let named = self.arguments.node_name.clone();
        named.or_else(|| last?.certificate.node()).map(Ok).unwrap_or_else(|| {
            node_argument(rustix::system::uname().nodename().to_string_lossy().trim())
                .context("this host's name is no node's name; pass --node-name")
        })
    }

    /// All that can be had, since only the approver knows which counts. Also the host keys, as text.
    async fn provers(&mut self, last: Option<&Current>) -> Result<(Vec<Prover>, String)> {
        let (mut loaded, mut public_keys) = (Vec::new(), String::new());
        for key in &mut self.arguments.keys {
            loaded.push(key.load().await.map(|(prover, public)| {
                public_keys += &public;
                prover
            }));
        }
        let path = self.store.current_path();
        let mut provers = Vec::new();
        for prover in loaded {
            provers.extend(self.tolerate(prover)?);
        }
        match last.map(|last| node_approver_proof::last_certificate::prover(&last.pem)) {
            Some(Ok(prover)) => provers.push(prover),
            Some(Err(error)) => self.say(format!("cannot use {}: {error}", path.display())),
            None => {}
        }
        ensure!(
            !provers.is_empty(),
            "there is nothing to prove this node with: {} has no certificate with its key, and no \
             --key names a host key that can be used",
            path.display()
        );
        Ok((provers, public_keys))
    }

    async fn connect(&mut self) -> Result<Api> {
        if let Some(api) = &self.api {
            return Ok(api.clone());
        }
        let path = self.global.kubeconfig.clone().map_or_else(|| self.bootstrap.find(), Ok)?;
        let connection = Connection { kubeconfig: Some(path.clone()), ..self.global.connection() };
        let api = Api::connect(connection, self.global.overrides()).await?;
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

    /// With `--once` someone is there to mend it. A unit goes on with what it has.
    fn tolerate<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if !self.arguments.once => {
                self.say(sentence(&error));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn say(&mut self, text: String) {
        let text = escaped(&text);
        self.said.retain(|(_, at)| at.elapsed() < REPEAT_AFTER);
        let earlier = self.said.extract_if(.., |(said, _)| *said == text).next();
        if earlier.is_none() {
            warn!("{text}");
        }
        self.said.push(earlier.unwrap_or((text, Instant::now())));
    }
}
