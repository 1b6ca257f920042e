//! The log, on standard error.

use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const MOST_WAITING_BYTES: usize = 1 << 20;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

static QUEUE: Queue = Queue::new();

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Sends our own log to standard error. The libraries' logs repeat what we say with more context.
pub fn start(format: LogFormat, level: Level) -> io::Result<()> {
    std::thread::Builder::new().spawn(|| QUEUE.empty_into(io::stderr()))?;
    let ours = Targets::new().with_target("node_approver", level);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| &QUEUE).with_target(false);
    let registry = tracing_subscriber::registry().with(ours);
    let _ = match format {
        LogFormat::Text => registry.with(lines).try_init(),
        LogFormat::Json => {
            registry.with(lines.json().flatten_event(true).with_span_list(false)).try_init()
        }
    };
    Ok(())
}

pub fn lost_lines() -> u64 {
    QUEUE.lock().lost
}

/// Gives the last lines a moment to be written.
pub fn flush() {
    let is_busy = |state: &mut State| state.is_writing || !state.waiting.is_empty();
    drop(QUEUE.changed.wait_timeout_while(QUEUE.lock(), SHUTDOWN_GRACE, is_busy));
}

/// For a command: warnings only, without the time.
pub fn start_for_command() {
    let ours = Targets::new().with_target("node_approver_controller::sources", Level::WARN);
    let ours = ours.with_target("node_approver_api::oidc", Level::WARN);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let _ = tracing_subscriber::registry()
        .with(ours)
        .with(lines.with_target(false).without_time())
        .try_init();
}

/// Lines on their way to a thread of their own, so that an unread pipe stops no approval.
struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    waiting: Vec<u8>,
    is_writing: bool,
    lost: u64,
}

impl Queue {
    const fn new() -> Self {
        let state = State { waiting: Vec::new(), is_writing: false, lost: 0 };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn empty_into(&self, mut output: impl Write) {
        while let Ok(mut state) = self.changed.wait_while(self.lock(), |it| it.waiting.is_empty()) {
            let lines = std::mem::take(&mut state.waiting);
            state.is_writing = true;
            drop(state);
            // One by one, so that none is torn by another writer of the pipe.
            let lines = lines.split_inclusive(|byte| *byte == b'\n');
            let lost = lines.filter(|line| output.write_all(line).is_err()).count();
            let mut state = self.lock();
            (state.is_writing, state.lost) = (false, state.lost + lost as u64);
            self.changed.notify_all();
        }
    }
}

/// It is handed one whole line at a time.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.lock();
        if state.waiting.len() < MOST_WAITING_BYTES {
            state.waiting.extend(line);
        } else {
            state.lost += 1;
        }
        self.changed.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn lines_past_the_limit_are_dropped_and_counted() {
    let queue = Queue::new();
    (0..1030).for_each(|_| (&queue).write_all(&[b'x'; 1024]).unwrap());
    let state = queue.lock();
    assert_eq!((state.waiting.len(), state.lost), (MOST_WAITING_BYTES, 6));
}
