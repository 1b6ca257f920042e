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
use tracing::Instrument;

use self::plan::Plan;
use self::sink::{Mode, Sink};
pub use management::ManagementCluster;
pub(crate) use reader::read;
pub use reader::{ReadError, Reader};

/// Sources wait when this many updates are unread, which bounds memory during a long list.
const BACKLOG: usize = 128;

/// The running sources. Dropping this stops them.
pub struct Sources {
    reader: Reader,
    namespace: String,
    is_fast: watch::Sender<bool>,
    /// By the number that tags their updates. A restarted source gets a new one, so what its
    /// predecessor left in the queue is dropped.
    running: HashMap<usize, Running>,
    started: usize,

    /// `None` once no more sources will start, so that the queue ends with the last of them.
    sender: Option<mpsc::Sender<(usize, Update)>>,
    receiver: mpsc::Receiver<(usize, Update)>,
}

struct Running {
    plan: Plan,
    task: JoinHandle<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Sources {
    /// Lists and then follows every source. `namespace` is our own, where the records are.
    pub fn watch(
        api: Api,
        management: Option<ManagementCluster>,
        namespace: &str,
        config: &Config,
    ) -> Self {
        let mut sources = Self::idle(api, management, namespace);
        sources.reconfigure(config);
        sources
    }

    /// Lists every source once and logs nothing. Each ends with one `Listed`, `Absent`, `Skipped`
    /// or `Failing`; then [`Self::next`] returns `None`.
    pub fn list_once(api: Api, namespace: &str, config: &Config) -> Self {
        let mut sources = Self::idle(api, None, namespace);
        sources.run(config, Mode::Once);
        sources.sender = None;
        sources
    }

    /// Starts, restarts and stops only the sources that changed. A stopped one says nothing more.
    pub fn reconfigure(&mut self, config: &Config) {
        self.run(config, Mode::Follow);
    }

    /// Lists a source afresh. What it had sent and we have not read is dropped.
    pub(crate) fn restart(&mut self, source: &Source, config: &Config) {
        self.running.retain(|_, running| running.plan.source() != *source);
        self.reconfigure(config);
    }

    /// While set, APIs that are not installed are looked for every 2 s instead of every 30 s.
    pub fn poll_fast(&self, is_fast: bool) {
        self.is_fast.send_if_modified(|old| std::mem::replace(old, is_fast) != is_fast);
    }

    pub fn reader(&self) -> Reader {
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
        loop {
            let (tag, update) = self.receiver.try_recv().ok()?;
            if self.running.contains_key(&tag) {
                return Some(update);
            }
        }
    }

    fn idle(api: Api, management: Option<ManagementCluster>, namespace: &str) -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let (is_fast, fast_poll) = watch::channel(false);
        Self {
            reader: Reader::new(api, management, fast_poll),
            namespace: namespace.to_owned(),
            is_fast,
            running: HashMap::new(),
            started: 0,

            sender: Some(sender),
            receiver,
        }
    }

    fn run(&mut self, config: &Config, mode: Mode) {
        let Some(sender) = &self.sender else { return };
        let plans = Plan::all(config, &self.namespace);
        self.running.retain(|_, running| plans.contains(&running.plan));
        for plan in plans {
            if self.running.values().all(|running| running.plan != plan) {
                self.started += 1;
                let sink = Sink::new(plan.source(), self.started, sender.clone(), mode);
                let task = tokio::spawn(plan.clone().run(self.reader(), sink).in_current_span());
                self.running.insert(self.started, Running { plan, task });
            }
        }
    }
}
