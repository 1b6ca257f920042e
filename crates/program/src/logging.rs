//! The log on standard error, and the queue that keeps it from holding up an approval.

use std::io::{self, Write};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use tokio::sync::watch;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, registry};

const MOST_WAITING_BYTES: usize = 1 << 20;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

static QUEUE: OnceLock<LineQueue> = OnceLock::new();

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Starts the log of a long-running process. It leaves out the libraries' lines, since ours say
/// the same with more context.
pub fn start(format: LogFormat, level: Level) -> io::Result<()> {
    let queue = LineQueue::start(MOST_WAITING_BYTES, |it: &Vec<u8>| io::stderr().write_all(it))?;
    let queue = QUEUE.get_or_init(|| queue);
    let ours = registry().with(Targets::new().with_target("node_approver", level));
    let lines = fmt::layer().with_writer(move || queue).with_target(false);
    let _ = match format {
        LogFormat::Text => ours.with(lines).try_init(),
        LogFormat::Json => {
            ours.with(lines.json().flatten_event(true).with_span_list(false)).try_init()
        }
    };
    Ok(())
}

pub fn lost_lines() -> u64 {
    QUEUE.get().map_or(0, |queue| queue.counts().lost_lines)
}

/// Gives the last lines a moment to be written.
pub fn flush() {
    QUEUE.get().map(LineQueue::flush);
}

/// Starts the log of a short command: a few warnings, without the time.
pub fn start_for_command() {
    let ours = Targets::new().with_target("node_approver_controller::sources", Level::WARN);
    let ours = ours.with_target("node_approver_api::oidc", Level::WARN);
    let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let _ = registry().with(ours).with(lines.with_target(false).without_time()).try_init();
}

/// The subscriber hands over one whole line with each call.
impl Write for &LineQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A bounded queue of lines that a thread of its own writes out, so that a slow disk or an unread
/// pipe cannot hold up an approval. The log and the audit log each have one.
pub struct LineQueue<Line = Vec<u8>> {
    lines: mpsc::Sender<Line>,
    most_waiting_bytes: usize,
    counts: watch::Sender<Counts>,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Counts {
    /// Dropped because the queue was full, or refused by the output.
    pub lost_lines: u64,
    pub waiting_bytes: usize,
}

impl<Line: AsRef<[u8]> + Send + 'static> LineQueue<Line> {
    /// Starts the thread, which calls `write` once for each line.
    pub fn start(
        most_waiting_bytes: usize,
        mut write: impl FnMut(&Line) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (lines, waiting) = mpsc::channel::<Line>();
        let counts = watch::Sender::default();
        let queue = Self { lines, most_waiting_bytes, counts: counts.clone() };
        std::thread::Builder::new().spawn(move || {
            for line in waiting {
                let is_lost = write(&line).is_err();
                counts.send_modify(|counts| {
                    counts.lost_lines += u64::from(is_lost);
                    counts.waiting_bytes -= line.as_ref().len();
                });
            }
        })?;
        Ok(queue)
    }

    /// Never blocks. Returns false if the queue is full and the line is dropped.
    pub fn push(&self, line: Line) -> bool {
        let (length, mut is_queued) = (line.as_ref().len(), false);
        self.counts.send_modify(|it| {
            is_queued = it.waiting_bytes < self.most_waiting_bytes && self.lines.send(line).is_ok();
            if is_queued { it.waiting_bytes += length } else { it.lost_lines += 1 }
        });
        is_queued
    }

    pub fn counts(&self) -> Counts {
        *self.counts.borrow()
    }

    /// Gives the waiting lines a moment to be written. Returns false if some still wait.
    pub fn flush(&self) -> bool {
        let began = Instant::now();
        while self.counts().waiting_bytes > 0 && began.elapsed() < SHUTDOWN_GRACE {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.counts().waiting_bytes == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_past_the_limit_are_dropped_and_counted_while_the_output_is_stuck() {
        let (output, reader) = mpsc::sync_channel(0);
        let write = move |line: &Vec<u8>| output.send(line[0]).map_err(io::Error::other);
        let queue = LineQueue::start(4096, write).unwrap();
        let queued = Vec::from_iter((0..6).map(|number| queue.push(vec![number; 1024])));
        assert_eq!(queued, [true, true, true, true, false, false]);
        assert!(!queue.flush());
        assert_eq!((queue.counts().waiting_bytes, queue.counts().lost_lines), (4096, 2));

        assert_eq!(Vec::from_iter(reader.iter().take(3)), [0, 1, 2]);
        drop(reader);
        assert!(queue.flush());
        assert_eq!((queue.counts().waiting_bytes, queue.counts().lost_lines), (0, 3));
    }
}
