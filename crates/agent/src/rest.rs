//! The agent's rest, in which it only watches a few files and the time.
//!
//! Code that has run stays resident, and that is nearly all of the agent's memory. So it executes
//! itself anew before it rests, and passes on in its environment what should wake it.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use node_approver_program::logging;
use node_approver_types::stamp::Stamp;

const VARIABLE: &str = "NODE_APPROVER_AGENT_REST";

pub(crate) struct Rest {
    /// The expiry of the kubelet's certificate, which has been logged.
    pub reported: Timestamp,
    pub until: Timestamp,
    pub files: Vec<Stamp>,
}

impl Rest {
    /// Returns only if it fails.
    pub async fn begin(self) -> Result<()> {
        let files = self.files.iter().map(|it| format!("\n{}\n{}", it.hash, it.path.display()));
        let times = format!("{}\n{}", self.reported.as_second(), self.until.as_second());
        let mut agent = Command::new(std::env::current_exe()?);
        let mut arguments = std::env::args_os();
        agent.arg0(arguments.next().unwrap_or_default()).args(arguments);
        agent.env(VARIABLE, times + &String::from_iter(files));
        logging::flush();
        // A signal that has come meanwhile would be lost otherwise.
        tokio::time::sleep(Duration::from_millis(1)).await;
        Err(agent.exec()).context("cannot free the agent's memory")
    }

    pub fn resume() -> Option<Self> {
        let text = std::env::var(VARIABLE).ok()?;
        let mut lines = text.lines();
        let mut time = || Timestamp::from_second(lines.next()?.parse().ok()?).ok();
        let (reported, until) = (time()?, time()?);
        let file = || Some(Stamp { hash: lines.next()?.parse().ok()?, path: lines.next()?.into() });
        Some(Self { reported, until, files: std::iter::from_fn(file).collect() })
    }

    /// If its end lies more than a day ahead, the clock has been set back.
    pub fn is_over(&self) -> bool {
        let left = self.until.duration_since(Timestamp::now());
        left.is_negative() || left.as_hours() > 24 || self.files.iter().any(Stamp::is_stale)
    }
}
