//! Logs each warning only once in five minutes, so that a long wait does not fill the log.

use std::time::{Duration, Instant};

use node_approver_types::text::escaped;

const REPEAT_AFTER: Duration = Duration::from_mins(5);

/// Each text with the time when it was logged. The last one is the one that occurred last.
#[derive(Default)]
pub(crate) struct Warnings(Vec<(String, Instant)>);

impl Warnings {
    pub fn log(&mut self, text: &str) {
        let text = escaped(text);
        self.0.retain(|(_, logged_at)| logged_at.elapsed() < REPEAT_AFTER);
        let earlier = self.0.extract_if(.., |(logged, _)| *logged == text).next();
        if earlier.is_none() {
            tracing::warn!("{text}");
        }
        self.0.push(earlier.unwrap_or((text, Instant::now())));
    }

    pub fn last(&self) -> Option<&str> {
        self.0.last().map(|(text, _)| text.as_str())
    }
}
