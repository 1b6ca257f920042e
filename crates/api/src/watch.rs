//! List, then watch, for ever.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use hyper::body::Incoming as Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::codec::{AnyDelimiterCodec, Decoder};

use crate::budget::Buffer;
use crate::client::Result;
use crate::framing::{LARGE_OBJECT, LARGEST_OBJECT};
use crate::list::Envelope;
use crate::path::escaped;
use crate::{Api, ApiError, Backoff, Collection, Failure, List, Timeout};

/// The server ends each watch after this long. If it does not, the connection is dead.
const WATCH_SECONDS: u64 = 30;
/// One watch on each server, the canary, ends sooner. If its connection is dead, all reconnect.
const CANARY_SECONDS: u64 = 8;
const GRACE: Duration = Duration::from_secs(3);
/// A watch that ends sooner than this has not shown that the server is well.
const HEALTHY_AFTER: Duration = Duration::from_secs(1);
/// After so many failures in a row we list again: the server may have been restored from a
/// backup, and a watch from a version it has not reached would stay silent.
const FAILURES_BEFORE_RELIST: u32 = 3;
const SILENT: &str = "another connection to it has fallen silent";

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
    denied: Backoff,
    timeout: Timeout,
    not_before: Option<Instant>,
    /// Watches that failed since the last healthy one.
    failures: u32,
    failed: bool,
}

enum State {
    MustList,
    /// `first` is read ahead, so that a list that cannot start is never announced.
    Listing {
        list: Box<List>,
        first: Option<Bytes>,
    },
    Disconnected,
    Watching {
        body: Body,
        buffer: BytesMut,
        charged: Buffer,
        lines: AnyDelimiterCodec,
        opened: Instant,
        canary: Option<OwnedMutexGuard<()>>,
        reconnect: watch::Receiver<()>,
    },
}

fn seconds(is_canary: bool) -> u64 {
    if is_canary { CANARY_SECONDS } else { WATCH_SECONDS }
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Watcher {
    pub fn new(api: Api, collection: Collection) -> Self {
        Self {
            api,
            collection,
            state: State::MustList,
            version: String::new(),
            backoff: Backoff::default(),
            denied: Backoff::default(),
            timeout: Timeout::default(),
            not_before: None,
            failures: 0,
            failed: false,
        }
    }

    /// Sets the pauses for while it is forbidden.
    pub fn when_denied(self, denied: Backoff) -> Self {
        Self { denied, ..self }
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
                    self.back_off(&error);
                    self.failed = true;
                    return Event::Failed(error);
                }
            }
        }
    }

    /// For a collection of one object: what `decode` makes of it, at first, at each change and after
    /// each failure. `None` while there is no such object.
    pub fn follow<T: Clone + Send + 'static>(
        self,
        decode: impl Fn(&[u8]) -> T + Send + 'static,
    ) -> BoxStream<'static, Result<Option<T>>> {
        Box::pin(stream::unfold((self, decode, None), async |(mut watcher, decode, mut last)| {
            let reading = loop {
                let event = watcher.next().await;
                match &event {
                    Event::ListStarted | Event::Deleted(_) => last = None,
                    Event::Listed(json) | Event::Applied(json) => last = Some(decode(json)),
                    Event::Failed(error) => break Err(error.clone()),
                    Event::ListEnded | Event::Resumed => {}
                }
                if !matches!(event, Event::ListStarted | Event::Listed(_)) {
                    break Ok(last.clone());
                }
            };
            Some((reading, (watcher, decode, last)))
        }))
    }

    fn back_off(&mut self, error: &ApiError) {
        match self.state {
            // A watch that times out had a dead connection, so the deadline need not grow.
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
        self.state = if resumable { State::Disconnected } else { State::MustList };
        let pace =
            if error.kind == Failure::Forbidden { &mut self.denied } else { &mut self.backoff };
        self.not_before = Some(Instant::now() + pace.pause_after(error));
    }

    /// Resets the backoff if the watch lasted long enough to count as healthy, and says whether it
    /// did. A list that succeeds between failing watches resets nothing.
    fn note_lifetime(&mut self, opened: Instant) -> bool {
        let is_healthy = opened.elapsed() >= HEALTHY_AFTER;
        if is_healthy {
            self.backoff.reset();
            self.denied.reset();
            self.failures = 0;
            self.timeout = Timeout::default();
        }
        is_healthy
    }

    async fn step(&mut self) -> Result<Option<Event>> {
        match &mut self.state {
            State::MustList => {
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
                let canary = self.api.canary.clone().try_lock_owned().ok();
                let reconnect = self.api.reconnect.subscribe();
                let path = self.collection.with_query(format_args!(
                    "watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
                    seconds(canary.is_some()),
                    escaped(&self.version)
                ));
                let body = self.api.stream(&path, self.timeout.deadline()).await?;
                let lines =
                    AnyDelimiterCodec::new_with_max_length(vec![b'\n'], vec![], LARGEST_OBJECT);
                let (buffer, opened) = (BytesMut::new(), Instant::now());
                let charged = self.api.budget().buffer();
                self.state =
                    State::Watching { body, buffer, charged, lines, opened, canary, reconnect };
                Ok(None)
            }
            State::Watching { body, buffer, charged, lines, opened, canary, reconnect } => {
                charged.resize(buffer.len()).await.map_err(|e| self.api.malformed(e))?;
                if let Some(line) = lines.decode(buffer).map_err(|e| self.api.malformed(e))? {
                    // Moving the rest out frees the buffer together with the line.
                    if buffer.len() < line.len() {
                        *buffer = BytesMut::from(&**buffer);
                    }
                    return self.read(&line);
                }
                let deadline = Duration::from_secs(seconds(canary.is_some())) + GRACE;
                let opened = *opened;
                let chunk = tokio::select! {
                    chunk = self.api.within(opened, deadline, self.api.chunk(body)) => chunk,
                    _ = reconnect.changed() => {
                        Err(ApiError::new(Failure::Unreachable, &self.api.server(), SILENT))
                    }
                    // Not sooner: what we have missed, or the news that it is gone, is yet to come.
                    () = sleep_until(opened + HEALTHY_AFTER), if self.failed => {
                        self.failed = false;
                        return Ok(Some(Event::Resumed));
                    }
                };
                if chunk.as_ref().is_err_and(|error| error.kind == Failure::TimedOut) {
                    self.api.reconnect.send_replace(());
                }
                match chunk? {
                    Some(chunk) => {
                        if buffer.len() > LARGE_OBJECT {
                            buffer.reserve(LARGEST_OBJECT.saturating_sub(buffer.len()));
                        }
                        buffer.extend_from_slice(&chunk);
                    }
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

    fn read(&mut self, line: &Bytes) -> Result<Option<Event>> {
        let Line { kind, object } = self.api.parse(line)?;
        let object = object.get().as_bytes();
        if kind == "ERROR" {
            return Err(ApiError::from_status(&self.api.server(), 500, None, object));
        }
        let Envelope { metadata } = self.api.parse(object)?;
        self.version = metadata.resource_version;
        Ok(match kind {
            "ADDED" | "MODIFIED" => Some(Event::Applied(line.slice_ref(object))),
            "DELETED" => Some(Event::Deleted(line.slice_ref(object))),
            _ => None,
        })
    }
}
