//! Where one source's updates go. It turns failures into source states, and logs each once.

use std::time::{Duration, Instant};

use node_approver_api::{Api, ApiError, Backoff, Failure};
use node_approver_core::model::{Object, Provides, Source, Update};
use tokio::sync::mpsc;

use crate::objects::DecodeError;

/// A missing permission is tried again this often in the end.
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
const GUESS_RETRY: Duration = Duration::from_mins(10);
/// Trouble that returns within this time is the same trouble.
const EPISODE: Duration = Duration::from_secs(90);
/// An expired version or a 429 is routine, unless it comes this often in a row.
const ROUTINE_FAILURES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Follow,
    /// Stops at the first outcome, and leaves the telling to the command.
    Once,
}

/// Nobody wants more of this source.
pub(super) struct Stopped;
pub(super) type Flow<T = ()> = Result<T, Stopped>;

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    Unknown,
    Healthy,
    Absent,
    Skipped(String),
    Failing(String),
}

pub(super) struct Sink {
    source: Source,
    tag: usize,
    sender: mpsc::Sender<(usize, Update)>,
    mode: Mode,
    quiet: bool,
    state: State,
    /// The kind of trouble last logged, and when it last showed.
    logged: Option<(std::mem::Discriminant<State>, Instant)>,
    owes_all_clear: bool,
    undecodable_logged: Option<Instant>,
    routine_failures: u32,
    denied: Option<Instant>,
    quick: Backoff,
    slow: Backoff,
}

impl Sink {
    pub(super) fn new(
        source: Source,
        tag: usize,
        sender: mpsc::Sender<(usize, Update)>,
        mode: Mode,
    ) -> Self {
        Self {
            source,
            tag,
            sender,
            mode,
            quiet: mode == Mode::Once,
            state: State::Unknown,
            logged: None,
            owes_all_clear: false,
            undecodable_logged: None,
            routine_failures: 0,
            denied: None,
            quick: Backoff::default(),
            slow: Backoff::between(Duration::from_secs(1), SLOWEST_RETRY),
        }
    }

    /// A sink for one part of this source, which logs nothing.
    pub(super) fn part(&self, tag: usize, sender: mpsc::Sender<(usize, Update)>) -> Self {
        Self { quiet: true, ..Self::new(self.source(), tag, sender, self.mode) }
    }

    /// For a place that we only guess at: a denial there is the usual case, and seldom ends.
    pub(super) fn for_a_guess(self) -> Self {
        Self { slow: Backoff::between(GUESS_RETRY, GUESS_RETRY), ..self }
    }

    pub(super) fn source(&self) -> Source {
        self.source.clone()
    }

    pub(super) async fn send(&self, update: Update) -> Flow {
        self.sender.send((self.tag, update)).await.map_err(|_| Stopped)
    }

    /// Waits until every update has been read.
    pub(super) async fn drained(&self) -> Flow {
        self.sender.reserve_many(self.sender.max_capacity()).await.map(drop).map_err(|_| Stopped)
    }

    pub(super) async fn listed(&mut self) -> Flow {
        self.routine_failures = 0;
        self.enter(State::Healthy, Update::Listed(self.source())).await
    }

    pub(super) async fn resumed(&mut self) -> Flow {
        if self.state == State::Healthy {
            return Ok(());
        }
        self.enter(State::Healthy, Update::Recovered(self.source())).await
    }

    /// A complete list of one object.
    pub(super) async fn only(&mut self, object: Object) -> Flow {
        self.list([("", object)]).await
    }

    pub(super) async fn list<const N: usize>(&mut self, objects: [(&str, Object); N]) -> Flow {
        self.send(Update::Listing(self.source())).await?;
        for (key, object) in objects {
            self.send(Update::Put(self.source(), key.into(), object)).await?;
        }
        self.listed().await
    }

    pub(super) async fn absent(&mut self) -> Flow {
        self.change(State::Absent, Update::Absent(self.source())).await
    }

    pub(super) async fn skipped(&mut self, why: String) -> Flow {
        self.change(State::Skipped(why.clone()), Update::Skipped(self.source(), why)).await
    }

    pub(super) async fn failing(&mut self, why: String) -> Flow {
        self.change(State::Failing(why.clone()), Update::Failing(self.source(), why)).await
    }

    pub(super) async fn failed(&mut self, api: &Api, error: &ApiError) -> Flow {
        match error.kind {
            // An outage changes nothing for a source that we may not read anyway.
            _ if error.is_transient()
                && self.denied.is_some()
                && matches!(self.state, State::Skipped(_)) =>
            {
                return Ok(());
            }
            Failure::Gone | Failure::Throttled { .. } => {
                self.routine_failures = self.routine_failures.saturating_add(1);
                if self.routine_failures < ROUTINE_FAILURES {
                    return Ok(());
                }
            }
            Failure::Forbidden => {
                // A server that is starting denies everything, so only a second denial counts.
                let last = self.denied.replace(Instant::now());
                let is_known = matches!(self.state, State::Skipped(_));
                if !is_known && last.is_none_or(|at| at.elapsed() > EPISODE) {
                    self.slow.reset();
                    api.let_start().await;
                    return Ok(());
                }
                if !Source::ESSENTIAL.contains(&self.source) {
                    return self.skipped(error.to_string()).await;
                }
            }
            _ => {}
        }
        self.failing(error.to_string()).await
    }

    /// Waits before another attempt: briefly in an outage, long when somebody has to act first.
    pub(super) async fn pause(&mut self) {
        let pause = match self.state {
            State::Skipped(_) => self.slow.pause(),
            _ => self.quick.pause(),
        };
        tokio::time::sleep(pause).await;
    }

    /// Logs even for a command, whose findings would otherwise miss the object without a word.
    pub(super) fn undecodable(&mut self, name: &str, error: &DecodeError) {
        if self.undecodable_logged.is_none_or(|at| at.elapsed() > SLOWEST_RETRY) {
            self.undecodable_logged = Some(Instant::now());
            tracing::warn!(source = %self.source, "ignoring {name}, which does not decode: {error}");
        }
    }

    async fn change(&mut self, state: State, update: Update) -> Flow {
        if self.state == state {
            self.log(&state);
            return Ok(());
        }
        self.enter(state, update).await
    }

    async fn enter(&mut self, state: State, update: Update) -> Flow {
        self.log(&state);
        if matches!(state, State::Healthy | State::Absent) {
            self.quick.reset();
        }
        self.state = state;
        self.send(update).await?;
        if self.mode == Mode::Once { Err(Stopped) } else { Ok(()) }
    }

    fn log(&mut self, state: &State) {
        if self.quiet {
            return;
        }
        let source = &self.source;
        let kind = std::mem::discriminant(state);
        let mut is_news = || {
            let last = self.logged.replace((kind, Instant::now()));
            last.is_none_or(|(logged, at)| logged != kind || at.elapsed() > EPISODE)
        };
        match state {
            State::Skipped(why) if is_news() => {
                self.owes_all_clear = true;
                tracing::warn!(%source, "{}: {why}", loss(source));
            }
            State::Failing(why) if is_news() => {
                self.owes_all_clear = true;
                tracing::warn!(%source, "out of date: {why}");
            }
            State::Healthy | State::Absent if std::mem::take(&mut self.owes_all_clear) => {
                tracing::info!(%source, "up to date again");
            }
            _ => {}
        }
        if let Source::Inventory(inventory) = source {
            let version = inventory.version.as_deref().map(|v| format!(" at version {v}"));
            match (&self.state, state) {
                (State::Absent, State::Healthy) => tracing::info!(%source, "the API has appeared"),
                (State::Unknown | State::Healthy, State::Absent) => tracing::info!(
                    %source,
                    "the API is not installed{}; it is picked up if it appears",
                    version.unwrap_or_default()
                ),
                _ => {}
            }
        }
    }
}

/// What the operator loses while a source is skipped.
fn loss(source: &Source) -> &'static str {
    match source.provides() {
        Provides::Records => "stored history is not read",
        Provides::Quarantines => "new quarantines are not obeyed",
        Provides::Hosts => "new hosts in this inventory are not seen",
        _ if *source == Source::HostSubnets => "HostSubnets are read one by one instead of watched",
        Provides::Egress => "egress assignments are not seen",
        Provides::ServiceRanges => {
            "service addresses are protected only as far as other sources show them"
        }
        Provides::ApiServerNames => "the names on the API server's certificate are not known",
        Provides::KubeletCa => "the kubelet CA is not followed",
        Provides::Tokens => "no Machine with bindTokens can join",
        Provides::ClientCa => "only a recorded key can prove a last certificate",
        Provides::Requests | Provides::Nodes => "nothing can be decided",
    }
}
