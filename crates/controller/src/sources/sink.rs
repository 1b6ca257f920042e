//! Where one source's objects and failures go. It turns them into updates, and logs each failure
//! once.

use std::time::{Duration, Instant};

use node_approver_api::{ApiError, Backoff, Failure};
use node_approver_core::{Object, ObjectKey, Source, SourceStatus, Update};
use node_approver_types::escaped;
use tokio::sync::mpsc;

use crate::objects::messages::SharedMessages;
use crate::objects::{self, inventory};

/// Sources wait when this many updates are unread, which bounds memory during a long list.
pub(super) const BACKLOG: usize = 128;
/// The queue of updates is bounded by count and not by size. So a larger object than this waits
/// until the queue is empty.
const LARGE_OBJECT: usize = 24 << 10;
/// A missing permission is tried again this often in the end.
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// A failure that returns within this time counts as the same one, and is not logged again.
const EPISODE: Duration = Duration::from_secs(90);
/// An expired version or a 429 is routine, unless it comes this often in a row.
const ROUTINE_FAILURES: u32 = 3;

#[derive(Clone)]
pub(super) enum Mode {
    Follow,
    /// Follows the Machines of all of a fleet's clusters, with keys that name each one's cluster.
    Fleet,
    /// Stops after the first list or failure, and logs nothing: the command reports it. The command
    /// keeps what Nodes and hosts say in words.
    Once(SharedMessages),
}

/// Nobody reads this source's updates any more.
pub(super) struct Stopped;
pub(super) type SinkResult<T = ()> = Result<T, Stopped>;
/// Each update goes with the tag of its sink.
type Sender = mpsc::Sender<(usize, Update)>;

pub(super) struct Sink {
    source: Source,
    tag: usize,
    sender: Sender,
    mode: Mode,
    status: SourceStatus,
    last_failure: Option<Instant>,
    must_log_recovery: bool,
    undecodable_logged: Option<Instant>,
    routine_failures: u32,
}

pub(super) fn when_denied() -> Backoff {
    Backoff::between(Duration::from_secs(1), SLOWEST_RETRY)
}

impl Sink {
    pub fn new(source: &Source, tag: usize, sender: Sender, mode: Mode) -> Self {
        Self {
            source: source.clone(),
            tag,
            sender,
            mode,
            status: SourceStatus::Starting,
            last_failure: None,
            must_log_recovery: false,
            undecodable_logged: None,
            routine_failures: 0,
        }
    }

    pub fn source(&self) -> Source {
        self.source.clone()
    }

    pub async fn send(&self, update: Update) -> SinkResult {
        self.sender.send((self.tag, update)).await.map_err(|_| Stopped)
    }

    pub async fn put(&mut self, json: &[u8], may_be_known: bool) -> SinkResult {
        if json.len() > LARGE_OBJECT {
            drop(self.sender.reserve_many(BACKLOG).await.map_err(|_| Stopped)?);
        }
        let source = self.source();
        if let Mode::Once(messages) = &self.mode {
            messages.note(&source, json);
        }
        let object = objects::decode(&source, json).unwrap_or_else(|error| {
            // Even for a command, whose findings would otherwise miss the object without a word.
            if self.undecodable_logged.is_none_or(|at| at.elapsed() > SLOWEST_RETRY) {
                self.undecodable_logged = Some(Instant::now());
                let name = escaped(&objects::key(json, true).unwrap_or_default());
                tracing::warn!(%source, "{name} does not decode: {error}");
            }
            objects::stand_in(&source, json, &error)
        });
        match object.and_then(|object| Some((self.key(json, Some(&object))?, object))) {
            Some((key, object)) => self.send(Update::Put(source, key, object)).await,
            None if may_be_known => self.remove(json).await,
            None => Ok(()),
        }
    }

    pub async fn remove(&self, json: &[u8]) -> SinkResult {
        let Some(key) = self.key(json, None) else { return Ok(()) };
        self.send(Update::Remove(self.source(), key)).await
    }

    pub async fn listed(&mut self) -> SinkResult {
        self.routine_failures = 0;
        self.enter(SourceStatus::Current, Update::Listed(self.source())).await
    }

    pub async fn list<const N: usize>(&mut self, objects: [(&str, Object); N]) -> SinkResult {
        self.send(Update::Listing(self.source())).await?;
        for (key, object) in objects {
            self.send(Update::Put(self.source(), key.into(), object)).await?;
        }
        self.listed().await
    }

    /// Passes a change of status on. Becoming current in this way means that a watch has resumed.
    pub async fn set(&mut self, status: SourceStatus) -> SinkResult {
        if self.status == status || status == SourceStatus::Starting {
            self.log(&status);
            return Ok(());
        }
        self.enter(status.clone(), Update::Status(self.source(), status)).await
    }

    pub async fn failed(&mut self, error: &ApiError) -> SinkResult {
        // An outage changes nothing for a source that we may not read anyway.
        if error.is_transient() && matches!(self.status, SourceStatus::Skipped(_)) {
            return Ok(());
        }
        let is_routine = matches!(error.kind, Failure::Gone | Failure::Throttled { .. });
        self.routine_failures = self.routine_failures.saturating_add(is_routine.into());
        if error.kind == Failure::Forbidden && !Source::ESSENTIAL.contains(&self.source) {
            return self.set(SourceStatus::Skipped(error.to_string())).await;
        } else if !is_routine || self.routine_failures >= ROUTINE_FAILURES {
            return self.set(SourceStatus::Failing(error.to_string())).await;
        } else if self.status == SourceStatus::Current {
            // It is not worth a line in the log, but the source is out of date all the same.
            self.status = SourceStatus::Failing(error.to_string());
            return self.send(Update::Status(self.source(), self.status.clone())).await;
        }
        Ok(())
    }

    /// `decoded` spares the numerous kinds a second pass over their JSON.
    fn key(&self, json: &[u8], decoded: Option<&Object>) -> Option<ObjectKey> {
        match decoded {
            _ if matches!(self.mode, Mode::Fleet) => inventory::fleet_key(json).ok(),
            Some(Object::Request(csr)) => Some(csr.name.clone()),
            Some(Object::Node(node)) => Some(node.name.as_str().into()),
            Some(Object::Host(host)) => Some(match &host.namespace {
                Some(namespace) => format!("{namespace}/{}", host.name).into(),
                None => host.name.clone(),
            }),
            _ => objects::key(json, objects::spans_namespaces(&self.source)).ok(),
        }
    }

    async fn enter(&mut self, status: SourceStatus, update: Update) -> SinkResult {
        self.log(&status);
        self.status = status;
        self.send(update).await?;
        if matches!(self.mode, Mode::Once(_)) { Err(Stopped) } else { Ok(()) }
    }

    fn log(&mut self, status: &SourceStatus) {
        if matches!(self.mode, Mode::Once(_)) {
            return;
        }
        let source = &self.source;
        let mut is_news =
            || self.last_failure.replace(Instant::now()).is_none_or(|at| at.elapsed() > EPISODE);
        match status {
            // The control loop logs this, since only the engine knows what a denial leads to.
            SourceStatus::Skipped(_) => self.must_log_recovery = true,
            SourceStatus::Failing(why) if is_news() => {
                self.must_log_recovery = true;
                tracing::warn!(%source, "out of date: {why}");
            }
            SourceStatus::Current | SourceStatus::Absent if self.must_log_recovery => {
                self.must_log_recovery = false;
                tracing::info!(%source, "up to date again");
            }
            _ => {}
        }
        let Source::Inventory(scope) = source else { return };
        let is_missed = matches!(self.status, SourceStatus::Starting | SourceStatus::Current);
        if self.status == SourceStatus::Absent && *status == SourceStatus::Current {
            tracing::info!(%source, "the API has appeared");
        } else if is_missed && *status == SourceStatus::Absent {
            let at = String::from_iter(scope.version.iter().map(|v| format!(" at version {v}")));
            tracing::info!(%source, "the API is not installed{at}; it is picked up if it appears");
        }
    }
}
