//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand};
use node_approver_cluster::api::Connection;
use tracing::Level;

use crate::compat::{ListenAddress, go_duration};
use crate::logging::LogFormat;

pub const DEFAULT_NAMESPACE: &str = "node-approver";
pub const DEFAULT_LEASE: &str = "node-approver";

/// Approves kubelets' client and serving certificate requests.
#[derive(Debug, Parser)]
#[command(
    name = "node-approver",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  node-approver doctor                 Is every node able to join and to serve?
  node-approver explain                Why does a request wait?
  node-approver run --dry-run          What would be approved?

Exit status: 0 all is well, 1 something is held, found or timed out, 2 it could not run."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster and configuration")]
pub struct Global {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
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
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run the controller
    #[command(after_help = "\
Examples:
  node-approver run --dry-run                    Log what would be approved, and write nothing
  node-approver run --config config.yaml --listen :9292")]
    Run(RunArgs),
    /// Draft, check or describe the configuration file
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Print a shell's completion script
    #[command(after_help = "\
Example:
  node-approver completions bash > /etc/bash_completion.d/node-approver")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
pub struct RunArgs {
    /// Where to serve health and metrics; :PORT is every interface
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9292")]
    pub listen: ListenAddress,
    /// Decide and log, but write nothing and take no Lease
    #[arg(long)]
    pub dry_run: bool,
    /// Write only while holding a Lease, so that replicas can stand by
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1)]
    #[arg(default_value = "true", default_missing_value = "true")]
    pub leader_elect: bool,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = DEFAULT_LEASE)]
    pub leader_elect_resource_name: String,
    /// How long a standby waits for a silent leader
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = duration)]
    pub leader_elect_lease_duration: Duration,
    /// How long a leader keeps writing while it cannot renew
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub leader_elect_renew_deadline: Duration,
    /// The time between attempts to renew or acquire
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    pub leader_elect_retry_period: Duration,
    /// The form of the log, on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// One of error, warn, info, debug and trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: Level,
}

#[derive(Debug, Subcommand)]
pub enum ConfigCommand {
    /// Print a file under which the cluster's present nodes get their serving certificates
    #[command(after_help = "Example:\n  node-approver config init > config.yaml")]
    Init,
    /// Check a file, without a cluster
    #[command(after_help = "Example:\n  node-approver config check config.yaml")]
    Check {
        /// The file, or - for standard input [default: that of --config]
        file: Option<PathBuf>,
    },
    /// Print the file's JSON Schema, for editors
    #[command(after_help = "Example:\n  node-approver config schema > node-approver.schema.json")]
    Schema,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    go_duration(text).ok_or("write a time like 30s, 10m or 1h30m")
}
