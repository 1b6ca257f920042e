//! Keeps every source that the configuration implies flowing to the core as [`Update`]s.

mod api_server;
mod kubelet_ca;
mod management;
mod plan;
mod reader;
mod reflector;
mod sink;

use std::collections::HashMap;

use node_approver_api::Api;
use node_approver_core::config::Config;
use node_approver_core::model::{Source, Update};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use self::plan::Plan;
use self::sink::{BACKLOG, Mode, Sink, SinkResult};
use crate::objects::messages::SharedMessages;
pub use management::ManagementCluster;
pub(crate) use reader::{ReadError, Reader, read};

/// The running sources. Dropping this stops them.
pub struct Sources {
    reader: Reader,
    management: Option<ManagementCluster>,
    namespace: String,
    is_fast: watch::Sender<bool>,
    /// By the number that tags their updates. A restarted source gets a new one, so what its
    /// predecessor left in the queue is dropped.
    running: HashMap<usize, Running>,
    started: usize,
    messages: Option<SharedMessages>,
    /// `None` once no more sources will start, so that the queue ends with the last of them.
    sender: Option<mpsc::Sender<(usize, Update)>>,
    receiver: mpsc::Receiver<(usize, Update)>,
}

struct Running {
    plan: Plan,
    task: JoinHandle<SinkResult>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Sources {
    /// Nothing runs until [`Self::configure`]. `namespace` is our own, where the records are.
    pub fn new(api: Api, management: Option<ManagementCluster>, namespace: &str) -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let (is_fast, fast_poll) = watch::channel(false);
        let discovery = management.as_ref().map(|it| it.discovery().clone());
        let (reader, namespace) = (Reader::new(api, discovery, fast_poll), namespace.to_owned());
        let (running, started, sender) = (HashMap::new(), 0, Some(sender));
        Self {
            reader,
            management,
            namespace,
            is_fast,
            running,
            started,
            messages: None,
            sender,
            receiver,
        }
    }

    /// Lists every source once and logs nothing. Each ends with one `Listed`, `Absent`, `Skipped`
    /// or `Failing`; then [`Self::next`] returns `None`.
    pub fn list_once(
        api: Api,
        namespace: &str,
        config: &Config,
        messages: Option<SharedMessages>,
    ) -> Self {
        let mut sources = Self { messages, ..Self::new(api, None, namespace) };
        sources.run(config, Mode::Once);
        sources.sender = None;
        sources
    }

    /// Follows the sources that `config` implies. Only those that it changes are started or stopped.
    pub fn configure(&mut self, config: &Config) {
        self.run(config, Mode::Follow);
    }

    /// Lists a source afresh. What it had sent and we have not read is dropped.
    pub(crate) fn restart(&mut self, source: &Source, config: &Config) {
        self.running.retain(|_, running| running.plan.source != *source);
        self.configure(config);
    }

    /// While set, APIs that are not installed are looked for every 2 s instead of every 30 s.
    pub fn poll_fast(&self, is_fast: bool) {
        self.is_fast.send_if_modified(|old| std::mem::replace(old, is_fast) != is_fast);
    }

    pub(crate) fn reader(&self) -> Reader {
        self.reader.clone()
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

    pub(crate) fn waiting(&self) -> usize {
        self.receiver.len()
    }

    /// An update that is already waiting.
    pub fn try_next(&mut self) -> Option<Update> {
        let mut waiting = std::iter::from_fn(|| self.receiver.try_recv().ok());
        waiting.find(|(tag, _)| self.running.contains_key(tag)).map(|(_, update)| update)
    }

    fn run(&mut self, config: &Config, mode: Mode) {
        let Some(sender) = &self.sender else { return };
        let plans = Plan::all(config);
        self.running.retain(|_, running| plans.contains(&running.plan));
        for plan in plans {
            if self.running.values().all(|running| running.plan != plan) {
                self.started += 1;
                let mut sink = Sink::new(plan.source.clone(), self.started, sender.clone(), mode);
                sink.messages = self.messages.clone();
                let (management, namespace) = (self.management.clone(), self.namespace.clone());
                let run = plan.clone().run(self.reader(), management, namespace, sink);
                let task = self.reader.api().spawn(run);
                self.running.insert(self.started, Running { plan, task });
            }
        }
    }
}
