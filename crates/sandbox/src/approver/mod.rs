//! The binary under test, as a process.

mod command;
mod metrics;

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub use self::command::{ApproverCommand, Output};
pub use self::metrics::Metrics;
use crate::api::transport::Transport;
use crate::files::replace;
use crate::port::Port;
use crate::process::Process;

const CONFIG_FILE: &str = "config.yaml";

/// A running approver. It dereferences to its [`Process`], for the log, signals and exit status.
pub struct Approver {
    process: Process,
    dir: TempDir,
    port: Port,
}

impl Approver {
    pub fn command(binary: impl AsRef<Path>) -> ApproverCommand {
        ApproverCommand::new(binary.as_ref())
    }

    /// What `{listen}` stood for.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn config_file(&self) -> PathBuf {
        self.dir.path().join(CONFIG_FILE)
    }

    /// Replaces the file given through [`ApproverCommand::config`].
    pub fn set_config(&self, contents: impl AsRef<[u8]>) -> Result<()> {
        replace(&self.config_file(), contents)
    }

    /// The status and body of an HTTP GET.
    pub fn get(&self, path: &str) -> Result<(u16, String)> {
        let request = http::Request::get(path).body(Default::default())?;
        let (status, body) =
            Transport::new(self.address()).exchange(request, Duration::from_secs(20))?;
        Ok((status, String::from_utf8_lossy(&body).into_owned()))
    }

    pub fn wait_ready(&self) -> Result<()> {
        self.wait_until("readiness", || matches!(self.get("/readyz"), Ok((200, _))).then_some(()))
    }

    pub fn metrics(&self) -> Result<Metrics> {
        let (status, body) = self.get("/metrics")?;
        ensure!(status == 200, "/metrics answered {status}");
        Ok(Metrics(body))
    }

    /// The value of a [selector](Metrics::get), or 0 if it matches nothing.
    pub fn metric(&self, selector: &str) -> Result<f64> {
        Ok(self.metrics()?.get(selector).unwrap_or(0.0))
    }

    /// Waits until [`Self::metric`] satisfies `accept`.
    pub fn wait_metric(&self, selector: &str, accept: impl Fn(f64) -> bool) -> Result<f64> {
        let mut last = None;
        let result = self.wait_until(selector, || {
            last = self.metric(selector).ok();
            last.filter(|&value| accept(value))
        });
        result.with_context(|| format!("the metric was last {last:?}"))
    }
}

impl Deref for Approver {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
