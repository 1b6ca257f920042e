//! What the approver's program and the agent's share: common flags, the log, the terminal and
//! exit statuses.

mod arguments;
pub mod logging;
pub mod terminal;

use std::process::ExitCode;

use anyhow::Result;

pub use arguments::{Global, duration, node_argument};

const COULD_NOT_RUN: u8 = 2;

/// How a command that could run has ended. The numbers are exit statuses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExitStatus {
    AllWell = 0,
    /// Something is held, found or timed out.
    NeedsAttention = 1,
}

impl ExitStatus {
    pub fn well_if(is_well: bool) -> Self {
        if is_well { Self::AllWell } else { Self::NeedsAttention }
    }
}

/// Runs `work` to its end, flushes the log, and prints the error if there is one.
pub fn exit_after(work: impl Future<Output = Result<ExitStatus>>) -> ExitCode {
    let outcome = block_on(work);
    logging::flush();
    match outcome {
        Ok(status) => ExitCode::from(status as u8),
        Err(error) => {
            terminal::note(&format!("error: {}", sentence(&error)));
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

/// One thread is plenty: a decision takes microseconds, and all else is waiting.
fn block_on(work: impl Future<Output = Result<ExitStatus>>) -> Result<ExitStatus> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(work);
    // A name look-up or a file read that hangs must not keep the process alive.
    runtime.shutdown_background();
    status
}

/// An error and its causes on one line. A cause that a message already quotes is not repeated.
pub fn sentence(error: &anyhow::Error) -> String {
    error.chain().map(ToString::to_string).fold(String::new(), |text, cause| match text.as_str() {
        "" => cause,
        _ if text.contains(&cause) => text,
        _ => format!("{text}: {cause}"),
    })
}
