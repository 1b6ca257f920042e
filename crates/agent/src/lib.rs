//! The agent runs as root beside the kubelet, and gets it a client certificate when it has no
//! valid one. Both `node-approver-agent` and `node-approver agent` call [`run`].

mod agent;
mod control_plane;
mod drill;
mod install;
mod keys;
mod kubelet;
mod process;
mod request;
mod store;
mod token;
mod tpm;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use node_approver_program::logging::LogFormat;
use node_approver_program::{Global, duration, node_argument};
use node_approver_types::NodeName;

pub use self::agent::run;
use self::keys::Keys;

/// Gets the kubelet a client certificate, with a proof of who asks.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    mut_arg("kubeconfig", |it| it.help("The credential to ask with [default: the kubelet's bootstrap kubeconfig]")),
    // `node-approver agent` accepts these two and ignores them, so the same flags work here.
    mut_arg("config", |it| it.hide(true)),
    mut_arg("namespace", |it| it.hide(true)),
    mut_subcommands(|it| it.after_help(None)),
    after_help = "\
Examples:
  node-approver-agent --kubeconfig agent.kubeconfig      Keep watching, as a unit does
  node-approver-agent --key tpm:/dev/tpmrm0 --timeout 5m
  node-approver-agent keys

Exit status: 0 all is well, 1 it timed out, 2 it could not run."
)]
pub struct Cli {
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub global: Global,
}

// A host's own flags follow the chart's, and win.
#[derive(Debug, Args)]
#[command(args_override_self = true)]
pub struct AgentArgs {
    #[command(subcommand)]
    pub(crate) command: Option<AgentCommand>,
    /// The node's name [default: that in its last certificate, else the kubelet's]
    #[arg(long, value_name = "NAME", value_parser = node_argument)]
    pub(crate) node_name: Option<NodeName>,
    /// Where the kubelet keeps its certificates
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet/pki")]
    pub(crate) cert_dir: PathBuf,
    /// The kubelet's own kubeconfig. Its bootstrap kubeconfig is sought beside it
    #[arg(long, value_name = "FILE", default_value = "/etc/kubernetes/kubelet.conf")]
    pub(crate) kubelet_kubeconfig: PathBuf,
    #[command(flatten)]
    pub(crate) keys: Keys,
    /// What sh runs once a new certificate is in place
    #[arg(long, value_name = "COMMAND", default_value = "systemctl restart kubelet")]
    pub(crate) restart_command: String,
    /// Exit once a valid certificate is in place
    #[arg(long)]
    pub(crate) once: bool,
    /// As --once, and give up after this long; 0 is without end
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub(crate) timeout: Option<Duration>,
    /// Remove this agent once the chart's release in this namespace no longer installs it
    #[arg(long, value_name = "NAMESPACE")]
    pub(crate) installed_from: Option<String>,
    /// The form of the log, on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
}

#[derive(Debug, Subcommand)]
pub(crate) enum AgentCommand {
    /// Print this host's public keys, as the configuration takes them
    #[command(after_help = "\
Examples:
  node-approver agent keys                        Its SSH host keys and its TPM's key
  node-approver agent keys --key tpm:/dev/tpmrm0")]
    Keys,
    /// Install or upgrade the agent on this host, as a systemd unit
    #[command(after_help = "\
Example:
  node-approver agent install --kubeconfig agent.kubeconfig -- --key tpm:/dev/tpmrm0")]
    Install {
        /// Run in the chart's DaemonSet, and keep the node's agent current
        #[arg(long)]
        from_pod: bool,
        /// The installed agent's flags
        #[arg(last = true)]
        flags: Vec<String>,
    },
}
