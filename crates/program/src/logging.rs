//! The log, on standard error.

use std::io::{self, Write};
use std::sync::OnceLock;

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::queue::LineQueue;

const MOST_WAITING_BYTES: usize = 1 << 20;

static QUEUE: OnceLock<LineQueue> = OnceLock::new();

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Starts the log of a long-running process. It leaves out the libraries' lines, since ours say
/// the same with more context.
pub fn start(format: LogFormat, level: Level) -> io::Result<()> {
    let queue =
        LineQueue::start(MOST_WAITING_BYTES, |line: &Vec<u8>| io::stderr().write_all(line))?;
    let queue = QUEUE.get_or_init(|| queue);
    let ours = Targets::new().with_target("node_approver", level);
    let lines = tracing_subscriber::fmt::layer().with_writer(move || queue).with_target(false);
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
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let _ = tracing_subscriber::registry()
        .with(ours)
        .with(lines.with_target(false).without_time())
        .try_init();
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
