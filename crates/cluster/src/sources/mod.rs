//! Keeps every source that the settings imply flowing to the core as [`Update`]s.

mod api_server;
mod feed;
mod kubelet_ca;
mod management;
mod plan;
mod reader;
mod sink;

use std::{collections::HashMap, sync::Arc};

#[doc(hidden)]
pub use management::Management;
use node_approver_core::{
    model::{Object, Source, Update},
    settings::{Configuration, Settings},
};
pub(crate) use reader::read;
pub use reader::{ReadError, Reader};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};
use tracing::Instrument;

use self::{
    plan::Plan,
    sink::{Mode, Sink},
};
use crate::api::Api;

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
    /// Whoever starts from [`Settings`] expects one object of the API server: its names.
    has_server_ca: bool,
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
    pub fn watch(api: Api, namespace: &str, settings: &Settings) -> Self {
        let sources = Self::watch_all(api, namespace, &Arc::new(settings.clone()).into());
        Self { has_server_ca: false, ..sources }
    }

    /// As [`Self::watch`], with the sources that [`Settings`] cannot name.
    pub(crate) fn watch_all(api: Api, namespace: &str, config: &Configuration) -> Self {
        let mut sources = Self::idle(api, namespace);
        sources.follow(config);
        sources
    }

    /// Lists every source once and logs nothing. Each ends with one `Listed`, `Absent`, `Skipped`
    /// or `Failing`; then [`Self::next`] returns `None`.
    pub fn list_once(api: Api, namespace: &str, settings: &Settings) -> Self {
        let sources = Self::list_all_once(api, namespace, &Arc::new(settings.clone()).into());
        Self { has_server_ca: false, ..sources }
    }

    pub(crate) fn list_all_once(api: Api, namespace: &str, config: &Configuration) -> Self {
        let mut sources = Self::idle(api, namespace);
        sources.run(config, Mode::Once);
        sources.sender = None;
        sources
    }

    /// Starts, restarts and stops only the sources that changed. A stopped one says nothing more.
    pub fn reconfigure(&mut self, settings: &Settings) {
        self.follow(&Arc::new(settings.clone()).into());
    }

    pub(crate) fn follow(&mut self, config: &Configuration) {
        self.run(config, Mode::Follow);
    }

    /// Lists a source afresh. What it had sent and we have not read is dropped.
    pub(crate) fn restart(&mut self, source: &Source, config: &Configuration) {
        self.running.retain(|_, running| running.plan.source() != *source);
        self.follow(config);
    }

    /// While set, APIs that are not installed are looked for every 2 s instead of every 30 s.
    #[doc(hidden)]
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
            if self.is_wanted(tag, &update) {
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
            if self.is_wanted(tag, &update) {
                return Some(update);
            }
        }
    }

    fn is_wanted(&self, tag: usize, update: &Update) -> bool {
        self.running.contains_key(&tag)
            && (self.has_server_ca || !matches!(update, Update::Put(_, _, Object::ApiServerCa(_))))
    }

    fn idle(api: Api, namespace: &str) -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let (is_fast, fast_poll) = watch::channel(false);
        Self {
            reader: Reader::new(api, fast_poll),
            namespace: namespace.to_owned(),
            is_fast,
            running: HashMap::new(),
            started: 0,
            has_server_ca: true,
            sender: Some(sender),
            receiver,
        }
    }

    fn run(&mut self, config: &Configuration, mode: Mode) {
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
