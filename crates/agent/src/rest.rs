//! The agent's rest, in which it only watches a few files and the time.
//!
//! Code that has run stays resident, and that is nearly all of the agent's memory. So it executes
//! itself anew before it rests, and passes on in its environment what should wake it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use node_approver_program::logging;

const VARIABLE: &str = "NODE_APPROVER_AGENT_REST";

/// Some files, as they were at one time.
pub(crate) struct Files(Vec<PathBuf>, u64);

pub(crate) struct Rest {
    /// The expiry of the kubelet's certificate, which has been logged.
    pub reported: Timestamp,
    pub until: Timestamp,
    pub files: Files,
}

impl Files {
    pub fn watch(paths: Vec<PathBuf>) -> Self {
        let mut hasher = DefaultHasher::new();
        for file in paths.iter().map(|path| path.metadata().ok()) {
            file.map(|it| (it.ino(), it.ctime(), it.ctime_nsec(), it.len())).hash(&mut hasher);
        }
        Self(paths, hasher.finish())
    }
}

impl Rest {
    /// Returns only if it fails.
    pub async fn begin(self) -> Result<()> {
        let Self { reported, until, files: Files(paths, hash) } = self;
        let paths = String::from_iter(paths.iter().map(|it| format!("\n{}", it.display())));
        let (mut agent, mut arguments) =
            (Command::new(std::env::current_exe()?), std::env::args_os());
        agent.arg0(arguments.next().unwrap_or_default()).args(arguments);
        agent.env(
            VARIABLE,
            format!("{}\n{}\n{hash}{paths}", reported.as_second(), until.as_second()),
        );
        logging::flush();
        // A signal that has come meanwhile would be lost otherwise.
        tokio::time::sleep(Duration::from_millis(1)).await;
        Err(agent.exec()).context("cannot free the agent's memory")
    }

    pub fn resume() -> Option<Self> {
        let text = std::env::var(VARIABLE).ok()?;
        let mut lines = text.lines();
        let mut time = || Timestamp::from_second(lines.next()?.parse().ok()?).ok();
        let (reported, until, hash) = (time()?, time()?, lines.next()?.parse().ok()?);
        Some(Self { reported, until, files: Files(lines.map(Into::into).collect(), hash) })
    }

    /// If its end lies more than a day ahead, the clock has been set back.
    pub fn is_over(&self) -> bool {
        let (Files(paths, hash), left) = (&self.files, self.until.duration_since(Timestamp::now()));
        left.is_negative() || left.as_hours() > 24 || Files::watch(paths.clone()).1 != *hash
    }
}
