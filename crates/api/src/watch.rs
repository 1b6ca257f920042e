//! List, then watch, for ever.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::Method;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::codec::{AnyDelimiterCodec, Decoder};

use super::{
    Api, ApiError, Backoff, Collection, Failure, List, Timeout, framing::LARGEST_OBJECT,
    path::escaped,
};

/// The server ends each watch after this long, which is how a silent connection shows itself.
const WATCH_SECONDS: u64 = 30;
/// The same for one watch on each server, the sentinel. When it falls silent, all connect anew.
const SENTINEL_SECONDS: u64 = 8;
const GRACE: Duration = Duration::from_secs(3);
/// A watch that ends sooner than this has not shown that the server is well.
const STEADY: Duration = Duration::from_secs(1);
/// After so many failures in a row we list again: the server may have been restored from a
/// backup, and a watch from a version it has not reached would stay silent.
const FAILURES_BEFORE_RELIST: u32 = 3;

/// What a [`Watcher`] saw. Objects are JSON in a shared buffer: copy what you keep.
#[derive(Debug)]
pub enum Event {
    /// A list begins. Forget any list that began and did not end.
    ListStarted,
    Listed(Bytes),
    /// Whatever was not listed since `ListStarted` no longer exists.
    ListEnded,
    Applied(Bytes),
    Deleted(Bytes),
    /// We are out of date until `ListEnded` or `Resumed`. The next call pauses and tries again.
    Failed(ApiError),
    /// The watch carries on where it failed.
    Resumed,
}

pub struct Watcher {
    api: Api,
    collection: Collection,
    state: State,
    version: String,
    backoff: Backoff,
    timeout: Timeout,
    not_before: Option<Instant>,
    /// Watches that failed since the last steady one.
    failures: u32,
    failed: bool,
}

enum State {
    Unlisted,
    /// `first` is read ahead, so that a list that cannot start is never announced.
    Listing {
        list: Box<List>,
        first: Option<Bytes>,
    },
    Disconnected,
    Watching {
        body: Body,
        buffer: BytesMut,
        lines: AnyDelimiterCodec,
        opened: Instant,
        sentinel: Option<OwnedMutexGuard<()>>,
        alarm: watch::Receiver<()>,
    },
}

/// What the watches on one server share.
#[derive(Default)]
pub(super) struct Sentry {
    post: Arc<Mutex<()>>,
    alarm: watch::Sender<()>,
}

fn seconds(is_sentinel: bool) -> u64 {
    if is_sentinel { SENTINEL_SECONDS } else { WATCH_SECONDS }
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Versioned {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

impl Watcher {
    pub fn new(api: Api, collection: Collection) -> Self {
        Self {
            api,
            collection,
            state: State::Unlisted,
            version: String::new(),
            backoff: Backoff::default(),
            timeout: Timeout::default(),
            not_before: None,
            failures: 0,
            failed: false,
        }
    }

    /// Waits for the next event. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Event {
        loop {
            if let Some(instant) = self.not_before {
                sleep_until(instant).await;
                self.not_before = None;
            }
            match self.step().await {
                Ok(Some(event)) => return event,
                Ok(None) => {}
                Err(error) => {
                    self.retreat(&error);
                    self.failed = true;
                    return Event::Failed(error);
                }
            }
        }
    }

    fn retreat(&mut self, error: &ApiError) {
        match self.state {
            // A watch that fell silent was a dead connection, not a slow server.
            State::Watching { opened, .. } => {
                self.note_lifetime(opened);
            }
            _ => self.timeout.note(error),
        }
        let watching = matches!(self.state, State::Watching { .. } | State::Disconnected);
        // Listing again would only add to an overloaded server's work.
        self.failures += u32::from(!matches!(error.kind, Failure::Throttled { .. }));
        let resumable = watching
            && error.is_transient()
            && error.kind != Failure::Malformed
            && self.failures < FAILURES_BEFORE_RELIST;
        self.state = if resumable { State::Disconnected } else { State::Unlisted };
        self.not_before = Some(Instant::now() + self.backoff.pause_after(error));
    }

    /// Only a steady watch resets the pauses; lists that succeed between failing watches do not.
    fn note_lifetime(&mut self, opened: Instant) -> bool {
        let steady = opened.elapsed() >= STEADY;
        if steady {
            self.backoff.reset();
            self.failures = 0;
            self.timeout = Timeout::default();
        }
        steady
    }

    async fn step(&mut self) -> Result<Option<Event>, ApiError> {
        match &mut self.state {
            State::Unlisted => {
                let mut list = self.api.list(self.collection.clone(), self.timeout.deadline());
                let first = list.next().await?;
                self.state = State::Listing { list: Box::new(list), first };
                Ok(Some(Event::ListStarted))
            }
            State::Listing { list, first } => {
                if let Some(item) = first.take() {
                    return Ok(Some(Event::Listed(item)));
                }
                if let Some(item) = list.next().await? {
                    return Ok(Some(Event::Listed(item)));
                }
                self.version = list.resource_version();
                (self.state, self.failed, self.failures) = (State::Disconnected, false, 0);
                Ok(Some(Event::ListEnded))
            }
            State::Disconnected => {
                let Sentry { post, alarm } = self.api.sentry();
                let (sentinel, alarm) = (post.clone().try_lock_owned().ok(), alarm.subscribe());
                let path = self.collection.with_query(format_args!(
                    "watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
                    seconds(sentinel.is_some()),
                    escaped(&self.version)
                ));
                let request = self.api.open(Method::GET, &path, Bytes::new());
                let body =
                    self.api.within(Instant::now(), self.timeout.deadline(), request).await?;
                let lines =
                    AnyDelimiterCodec::new_with_max_length(vec![b'\n'], vec![], LARGEST_OBJECT);
                self.state = State::Watching {
                    body,
                    buffer: BytesMut::new(),
                    lines,
                    opened: Instant::now(),
                    sentinel,
                    alarm,
                };
                Ok(std::mem::take(&mut self.failed).then_some(Event::Resumed))
            }
            State::Watching { body, buffer, lines, opened, sentinel, alarm } => {
                if let Some(line) = lines.decode(buffer).map_err(|e| self.api.malformed(e))? {
                    return self.read(&line);
                }
                let deadline = Duration::from_secs(seconds(sentinel.is_some())) + GRACE;
                let opened = *opened;
                let chunk = tokio::select! {
                    chunk = self.api.within(opened, deadline, self.api.chunk(body)) => chunk,
                    _ = alarm.changed() => Ok(None),
                };
                if chunk.as_ref().is_err_and(|error| error.kind == Failure::TimedOut) {
                    self.api.sentry().alarm.send_replace(());
                }
                match chunk? {
                    Some(chunk) => buffer.extend_from_slice(&chunk),
                    None => {
                        self.state = State::Disconnected;
                        if !self.note_lifetime(opened) {
                            self.not_before = Some(Instant::now() + self.backoff.pause());
                        }
                    }
                }
                Ok(None)
            }
        }
    }

    fn read(&mut self, line: &Bytes) -> Result<Option<Event>, ApiError> {
        let Line { kind, object } =
            serde_json::from_slice(line).map_err(|e| self.api.malformed(e))?;
        let object = object.get().as_bytes();
        if kind == "ERROR" {
            return Err(ApiError::from_status(&self.api.server(), 500, None, object));
        }
        let Versioned { metadata } =
            serde_json::from_slice(object).map_err(|e| self.api.malformed(e))?;
        self.version = metadata.resource_version;
        Ok(match kind {
            "ADDED" | "MODIFIED" => Some(Event::Applied(line.slice_ref(object))),
            "DELETED" => Some(Event::Deleted(line.slice_ref(object))),
            _ => None,
        })
    }
}
