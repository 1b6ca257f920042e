//! Logs each warning only once in five minutes, so that a long wait does not fill the log.

use std::time::{Duration, Instant};

use anyhow::Result;
use node_approver_program::exit::sentence;
use node_approver_types::text::escaped;

const REPEAT_AFTER: Duration = Duration::from_mins(5);

pub(crate) struct Warnings {
    /// Under `--once` an error ends the agent, since someone is there to fix it.
    pub is_strict: bool,
    /// Each text with the time when it was logged. The last one is the one that occurred last.
    pub recent: Vec<(String, Instant)>,
}

impl Warnings {
    pub fn log(&mut self, text: &str) {
        let text = escaped(text);
        self.recent.retain(|(_, logged_at)| logged_at.elapsed() < REPEAT_AFTER);
        let earlier = self.recent.extract_if(.., |(logged, _)| *logged == text).next();
        if earlier.is_none() {
            tracing::warn!("{text}");
        }
        self.recent.push(earlier.unwrap_or((text, Instant::now())));
    }

    /// Unless it is strict, logs an error, so that the agent goes on with what it has.
    pub fn tolerate<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if !self.is_strict => {
                self.log(&sentence(&error));
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}
