//! Where one source's updates go. It turns failures into source states, and logs each once.

use std::time::{Duration, Instant};

use node_approver_api::{ApiError, Backoff, Failure};
use node_approver_core::facts::SourceStatus;
use node_approver_core::model::{Object, Source, Update};
use tokio::sync::mpsc;

use crate::objects::DecodeError;
use crate::objects::messages::SharedMessages;

/// Sources wait when this many updates are unread, which bounds memory during a long list.
pub(super) const BACKLOG: usize = 128;
/// A missing permission is tried again this often in the end.
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// A failure that returns within this time counts as the same one, and is not logged again.
const EPISODE: Duration = Duration::from_secs(90);
/// An expired version or a 429 is routine, unless it comes this often in a row.
const ROUTINE_FAILURES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Follow,
    /// Stops after the first list or failure, and logs nothing: the command reports it.
    Once,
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
    /// Where a command keeps what Nodes and hosts say in words.
    pub messages: Option<SharedMessages>,
    status: SourceStatus,
    /// The kind of trouble last logged, and when it last showed.
    logged: Option<(std::mem::Discriminant<SourceStatus>, Instant)>,
    must_log_recovery: bool,
    undecodable_logged: Option<Instant>,
    routine_failures: u32,
    /// The pauses in an outage, and those while the source is skipped.
    quick: Backoff,
    slow: Backoff,
}

pub(super) fn when_denied() -> Backoff {
    Backoff::between(Duration::from_secs(1), SLOWEST_RETRY)
}

impl Sink {
    pub fn new(source: Source, tag: usize, sender: Sender, mode: Mode) -> Self {
        Self {
            source,
            tag,
            sender,
            mode,
            messages: None,
            status: SourceStatus::Starting,
            logged: None,
            must_log_recovery: false,
            undecodable_logged: None,
            routine_failures: 0,
            quick: Backoff::default(),
            slow: when_denied(),
        }
    }

    pub fn source(&self) -> Source {
        self.source.clone()
    }

    pub async fn send(&self, update: Update) -> SinkResult {
        self.sender.send((self.tag, update)).await.map_err(|_| Stopped)
    }

    /// Waits until every update has been read.
    pub async fn drained(&self) -> SinkResult {
        self.sender.reserve_many(self.sender.max_capacity()).await.map(drop).map_err(|_| Stopped)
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
        if self.status == status {
            self.log(&status);
            return Ok(());
        }
        let update = match &status {
            SourceStatus::Current => Update::Recovered(self.source()),
            SourceStatus::Absent => Update::Absent(self.source()),
            SourceStatus::Skipped(why) => Update::Skipped(self.source(), why.clone()),
            SourceStatus::Failing(why) => Update::Failing(self.source(), why.clone()),
            SourceStatus::Starting | SourceStatus::Unreachable => return Ok(()),
        };
        self.enter(status, update).await
    }

    pub async fn failed(&mut self, error: &ApiError) -> SinkResult {
        let is_skipped = matches!(self.status, SourceStatus::Skipped(_));
        let why = error.to_string();
        match error.kind {
            // An outage changes nothing for a source that we may not read anyway.
            _ if error.is_transient() && is_skipped => return Ok(()),
            Failure::Gone | Failure::Throttled { .. } => {
                self.routine_failures = self.routine_failures.saturating_add(1);
                if self.routine_failures < ROUTINE_FAILURES {
                    if self.status != SourceStatus::Current {
                        return Ok(());
                    }
                    // It is not worth a line in the log, but the source is out of date all the same.
                    self.status = SourceStatus::Failing(why.clone());
                    return self.send(Update::Failing(self.source(), why)).await;
                }
            }
            Failure::Forbidden if !Source::ESSENTIAL.contains(&self.source) => {
                return self.set(SourceStatus::Skipped(why)).await;
            }
            _ => {}
        }
        self.set(SourceStatus::Failing(why)).await
    }

    /// Waits before another attempt: briefly in an outage, long when somebody has to act first.
    pub async fn pause(&mut self) {
        let pause = match self.status {
            SourceStatus::Skipped(_) => self.slow.pause(),
            _ => self.quick.pause(),
        };
        tokio::time::sleep(pause).await;
    }

    /// Logs even for a command, whose findings would otherwise miss the object without a word.
    pub fn undecodable(&mut self, name: &str, error: &DecodeError) {
        if self.undecodable_logged.is_none_or(|at| at.elapsed() > SLOWEST_RETRY) {
            self.undecodable_logged = Some(Instant::now());
            tracing::warn!(source = %self.source, "{name} does not decode: {error}");
        }
    }

    async fn enter(&mut self, status: SourceStatus, update: Update) -> SinkResult {
        self.log(&status);
        if matches!(status, SourceStatus::Current | SourceStatus::Absent) {
            self.quick.reset();
            self.slow.reset();
        }
        self.status = status;
        self.send(update).await?;
        if self.mode == Mode::Once { Err(Stopped) } else { Ok(()) }
    }

    fn log(&mut self, status: &SourceStatus) {
        if self.mode == Mode::Once {
            return;
        }
        let source = &self.source;
        let kind = std::mem::discriminant(status);
        let mut is_news = || {
            let last = self.logged.replace((kind, Instant::now()));
            last.is_none_or(|(logged, at)| logged != kind || at.elapsed() > EPISODE)
        };
        match status {
            // The control loop logs this, since only the engine knows what a denial leads to.
            SourceStatus::Skipped(_) if is_news() => self.must_log_recovery = true,
            SourceStatus::Failing(why) if is_news() => {
                self.must_log_recovery = true;
                tracing::warn!(%source, "out of date: {why}");
            }
            SourceStatus::Current | SourceStatus::Absent
                if std::mem::take(&mut self.must_log_recovery) =>
            {
                tracing::info!(%source, "up to date again");
            }
            _ => {}
        }
        if let Source::Inventory(inventory) = source {
            let version = inventory.version.as_deref().map(|v| format!(" at version {v}"));
            match (&self.status, status) {
                (SourceStatus::Absent, SourceStatus::Current) => {
                    tracing::info!(%source, "the API has appeared")
                }
                (SourceStatus::Starting | SourceStatus::Current, SourceStatus::Absent) => {
                    tracing::info!(
                        %source,
                        "the API is not installed{}; it is picked up if it appears",
                        version.unwrap_or_default()
                    )
                }
                _ => {}
            }
        }
    }
}
