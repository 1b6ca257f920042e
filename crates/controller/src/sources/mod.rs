//! Keeps every source that the configuration implies flowing to the core as [`Update`]s.

mod api_server;
mod kubelet_ca;
mod management;
mod reader;
mod sink;

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::{FutureExt, RemoteHandle};
use node_approver_api::Api;
use node_approver_core::{Config, KubeletCa, Source, SourceStatus, Update};
use tokio::sync::mpsc;

use self::management::prefix_of;
use self::sink::{BACKLOG, Mode, Sink};
use crate::objects::messages::SharedMessages;
pub use management::ManagementCluster;
pub(crate) use reader::{Reader, read};

/// The running sources. Dropping this stops them.
pub struct Sources {
    pub(crate) reader: Arc<Reader>,
    management: Option<ManagementCluster>,
    /// By the number that tags their updates. A restarted source gets a new one, so what its
    /// predecessor left in the queue is dropped. A task ends with its handle.
    running: HashMap<usize, (Plan, RemoteHandle<()>)>,
    started: usize,
    /// `None` once no more sources will start, so that the queue ends with the last of them.
    sender: Option<mpsc::Sender<(usize, Update)>>,
    pub(crate) receiver: mpsc::Receiver<(usize, Update)>,
}

impl Sources {
    /// Nothing runs until [`Self::configure`]. `namespace` is our own, where the records are.
    pub fn new(api: Api, management: Option<ManagementCluster>, namespace: &str) -> Self {
        let reader = Reader::new(api, management.as_ref().map(|it| it.discovery()), namespace);
        let (running, (sender, receiver)) = (HashMap::new(), mpsc::channel(BACKLOG));
        Self { reader, management, running, started: 0, sender: Some(sender), receiver }
    }

    /// Lists every source once and logs nothing. Each ends with one `Listed`, `Absent`, `Skipped`
    /// or `Failing`; then [`Self::next`] returns `None`.
    pub fn list_once(api: Api, namespace: &str, config: &Config, messages: SharedMessages) -> Self {
        let mut sources = Self::new(api, None, namespace);
        sources.run(config, &Mode::Once(messages));
        sources.sender = None;
        sources
    }

    /// Follows the sources that `config` implies. Only those that it changes are started or stopped.
    pub fn configure(&mut self, config: &Config) {
        self.run(config, &Mode::Follow);
    }

    /// Lists a source afresh. What it had sent and we have not read is dropped.
    pub(crate) fn restart(&mut self, source: &Source, config: &Config) {
        self.running.retain(|_, (plan, _)| plan.source != *source);
        self.configure(config);
    }

    /// While set, APIs that are not installed are looked for every 2 s instead of every 30 s.
    pub fn poll_fast(&self, is_fast: bool) {
        self.reader.is_fast.send_if_modified(|old| std::mem::replace(old, is_fast) != is_fast);
    }

    /// Waits for an update. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Update> {
        loop {
            let (tag, update) = self.receiver.recv().await?;
            if self.running.contains_key(&tag) {
                return Some(update);
            }
        }
    }

    /// An update that is already waiting.
    pub fn try_next(&mut self) -> Option<Update> {
        let mut waiting = std::iter::from_fn(|| self.receiver.try_recv().ok());
        waiting.find(|(tag, _)| self.running.contains_key(tag)).map(|(_, update)| update)
    }

    fn run(&mut self, config: &Config, mode: &Mode) {
        let Some(sender) = &self.sender else { return };
        let sources = Source::ALWAYS.iter().cloned().chain(config.sources());
        let plans = Vec::from_iter(sources.map(|source| Plan::of(source, config)));
        self.running.retain(|_, (plan, _)| plans.contains(plan));
        for plan in plans {
            if self.running.values().all(|(running, _)| *running != plan) {
                self.started += 1;
                let sink = Sink::new(&plan.source, self.started, sender.clone(), mode.clone());
                let run = plan.clone().run(self.reader.clone(), self.management.clone(), sink);
                let (task, handle) = self.reader.api().budget().meter(run).remote_handle();
                tokio::spawn(task);
                self.running.insert(self.started, (plan, handle));
            }
        }
    }
}

/// A source with all the settings it depends on: it restarts when its plan changes.
#[derive(Clone, PartialEq)]
struct Plan {
    source: Source,
    is_disabled: bool,
    kubelet_ca: Option<KubeletCa>,
}

impl Plan {
    fn of(source: Source, config: &Config) -> Self {
        let is_disabled = source == Source::Records && !config.history.enabled;
        let kubelet_ca = config.kubelet_ca.clone().filter(|_| source == Source::KubeletCa);
        Self { source, is_disabled, kubelet_ca }
    }

    async fn run(self, reader: Arc<Reader>, management: Option<ManagementCluster>, mut sink: Sink) {
        let sink = &mut sink;
        let _stopped = match (&self.source, management) {
            _ if self.is_disabled => sink.set(SourceStatus::Absent).await,
            (Source::ApiServer, _) => api_server::follow(reader.api(), sink).await,
            (Source::KubeletCa, _) => {
                kubelet_ca::follow(&reader, sink, self.kubelet_ca.as_ref()).await
            }
            (Source::Inventory(scope), Some(management)) if let Some(prefix) = prefix_of(scope) => {
                management.follow(prefix, sink).await
            }
            _ => reader.follow(sink).await,
        };
    }
}
