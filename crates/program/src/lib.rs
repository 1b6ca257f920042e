//! How both programs run, from their common flags to their exit status, with the log and the
//! terminal.

pub mod logging;
pub mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use node_approver_api::{Api, ConnectError, Connection, Overrides};
use node_approver_types::{NameError, NodeName};

const COULD_NOT_RUN: u8 = 2;

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Cluster and configuration")]
pub struct Global {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// A group of that user; may be repeated
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    pub as_group: Vec<String>,
    /// How long to wait for one answer of the API server [default: 0, a limit for each kind]
    #[arg(long, global = true, value_name = "TIME", value_parser = seconds_or_duration)]
    pub request_timeout: Option<Duration>,
    /// The configuration file [default: none for `run`, else what the running approver has]
    #[arg(long, global = true, value_name = "FILE", env = "NODE_APPROVER_CONFIG")]
    pub config: Option<PathBuf>,
    /// Where the records and the Lease are [default: the pod's, else node-approver]
    #[arg(short, long, global = true, value_name = "NAME", env = "NODE_APPROVER_NAMESPACE")]
    pub namespace: Option<String>,
}

impl Global {
    pub fn connection(&self) -> Connection {
        Connection { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() }
    }

    pub fn overrides(&self) -> Overrides {
        Overrides {
            user: self.as_user.clone(),
            groups: self.as_group.clone(),
            request_timeout: self.request_timeout.filter(|timeout| !timeout.is_zero()),
        }
    }

    pub async fn connect(&self) -> Result<Api, ConnectError> {
        Api::connect(self.connection(), self.overrides()).await
    }
}

/// A node's name, also in capitals, with a final dot, or after kubectl's `node/`.
pub fn node_argument(text: &str) -> Result<NodeName, NameError> {
    let bare = text.strip_prefix("node/").or(text.strip_prefix("nodes/")).unwrap_or(text);
    bare.trim_end_matches('.').to_ascii_lowercase().parse()
}

/// kubectl reads a bare number as seconds.
fn seconds_or_duration(text: &str) -> Result<Duration, &'static str> {
    duration(text).or_else(|_| duration(&format!("{text}s")))
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    node_approver_types::unsigned_duration(text).ok_or("write a time like 30s, 1h30m or 1d")
}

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
