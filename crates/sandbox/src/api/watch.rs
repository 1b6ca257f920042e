//! A watch as a blocking iterator.

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use super::transport::within;
use crate::wait::PATIENCE;

/// Yields events, `{"type": …, "object": …}`, until the server ends the watch.
/// After 90 s of silence it yields an error, and may be read on.
pub struct Watch {
    body: Incoming,
    unread: Vec<u8>,
}

impl Watch {
    pub(super) fn new(body: Incoming) -> Self {
        Self { body, unread: Vec::new() }
    }

    fn event(&mut self) -> Result<Option<Value>> {
        loop {
            let mut rest = self.unread.as_slice();
            let length = std::io::BufRead::skip_until(&mut rest, b'\n')?;
            if let Some(line) = self.unread.get(..length).filter(|line| line.ends_with(b"\n")) {
                let event = serde_json::from_slice(line);
                self.unread.drain(..length);
                return Ok(Some(event?));
            }
            let frame = within(PATIENCE, async { Ok(self.body.frame().await.transpose()?) })?;
            let Some(frame) = frame else { return Ok(None) };
            self.unread.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}

impl Iterator for Watch {
    type Item = Result<Value>;

    fn next(&mut self) -> Option<Self::Item> {
        self.event().transpose()
    }
}
