//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{ArgAction, ArgGroup, Args, Parser, Subcommand, ValueEnum};
use jiff::Timestamp;
use node_approver_agent::AgentArgs;
use node_approver_core::model::Key;
use node_approver_core::reason::Code;
use node_approver_explain::diagnose::FindingCode;
pub use node_approver_program::arguments::{Global, duration, node_argument};
use node_approver_types::name::{Name, NameError, NodeName};
use tracing::Level;

use crate::config::closest;
use crate::logging::LogFormat;
use crate::run::ListenAddress;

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
  node-approver nodes                  Will every node's next renewal pass?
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

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run the controller
    #[command(after_help = "\
Examples:
  node-approver run --dry-run                    Log what would be approved, and write nothing
  node-approver run --config config.yaml --listen :9292")]
    Run(RunArgs),
    /// Run a controller for each of many clusters, from outside them
    #[command(after_help = "\
Examples:
  node-approver fleet --selector approver=fleet      Cluster API's Clusters with this label
  node-approver fleet --kubeconfig-dir clusters --config default.yaml")]
    Fleet(FleetArgs),
    /// Say of each pending request why it waits, and what would fix it
    #[command(after_help = "\
Examples:
  node-approver explain                              Every pending request
  node-approver explain node/worker-1                One node's requests
  node-approver explain csr-8x2kq --config new.yaml  Would this file approve it?
  node-approver explain --from must-gather.tar.gz")]
    Explain(ExplainArgs),
    /// Check the whole chain from request to working kubelet, for every node
    #[command(after_help = "\
Examples:
  node-approver doctor
  node-approver doctor worker-1 worker-2 -o json
  node-approver doctor --fail-on error --ignore approver-bypassed
  kubectl get csr,nodes,machines -A -o yaml | node-approver doctor --from -")]
    Doctor(DoctorArgs),
    /// List each node's certificates, whether it serves, and the verdict on its next renewal
    #[command(after_help = "\
Examples:
  node-approver nodes
  node-approver nodes worker-1 -o json
  node-approver nodes --from must-gather.tar.gz")]
    Nodes(NodesArgs),
    /// Block until nodes have both certificates and really serve
    #[command(after_help = "\
Examples:
  node-approver wait --all --timeout 30m
  node-approver wait --count 6
  node-approver wait --approve worker-7=192.0.2.17   Also let it join, with this address")]
    Wait(WaitArgs),
    /// Bring back nodes whose certificates have expired
    #[command(after_help = "\
Examples:
  node-approver recover --dry-run                    Show who is locked out, and the evidence
  node-approver recover                              Ask, approve, and wait until they serve
  node-approver recover --yes sno=sno,192.0.2.10     Also confirm these names for the node")]
    Recover(RecoverArgs),
    /// On a node: get the kubelet a client certificate, with a proof of who asks
    #[command(after_help = "\
Here --kubeconfig is the credential to ask with, by default the kubelet's bootstrap kubeconfig.

Examples:
  node-approver agent --kubeconfig agent.kubeconfig      Keep watching, as a unit does
  node-approver agent --key tpm:/dev/tpmrm0 --timeout 5m
  node-approver agent keys")]
    Agent(AgentArgs),
    /// Add, list, reopen or remove declared hosts
    #[command(subcommand)]
    Hosts(HostsCommand),
    /// Approve nothing in a node's name, and have Kubernetes refuse its renewals
    #[command(after_help = "\
Examples:
  node-approver quarantine worker-3 --reason 'incident 4711'
  node-approver quarantine                           Who is in quarantine?
  node-approver quarantine --lift worker-3           Once it is reinstalled")]
    Quarantine(QuarantineArgs),
    /// Draft, check, compare or describe the configuration file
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
    #[command(flatten)]
    pub controller: ControllerArgs,
    /// The cluster's name in metrics and the audit log [default: none]
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    pub cluster_name: Option<Key>,
}

#[derive(Debug, Args)]
pub struct FleetArgs {
    #[command(flatten)]
    pub clusters: FleetOptions,
    #[command(flatten)]
    pub controller: ControllerArgs,
}

#[derive(Debug, Args)]
pub struct FleetOptions {
    /// Serve only the Cluster API Clusters with these labels
    #[arg(long, value_name = "SELECTOR", default_value = "", hide_default_value = true)]
    pub selector: String,
    /// Serve only the Clusters in this namespace
    #[arg(long, value_name = "NAME")]
    pub cluster_namespace: Option<String>,
    /// What follows a Cluster's name in that of its kubeconfig's Secret
    #[arg(long, value_name = "TEXT", default_value = "-kubeconfig", allow_hyphen_values = true)]
    pub secret_suffix: String,
    /// Serve the clusters whose kubeconfigs are in this folder, instead of Cluster API's
    #[arg(long, value_name = "DIR")]
    #[arg(conflicts_with_all = ["selector", "cluster_namespace", "secret_suffix"])]
    pub kubeconfig_dir: Option<PathBuf>,
    /// A folder of files in place of --config: NAMESPACE_NAME.yaml for a Cluster, else NAME.yaml
    #[arg(long, value_name = "DIR")]
    pub config_dir: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct ControllerArgs {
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
    /// Append a JSON line for each approval, denial and node certificate; - is standard output
    #[arg(long, value_name = "PATH")]
    pub audit_log: Option<PathBuf>,
    /// The form of the log, on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// One of error, warn, info, debug and trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: Level,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Debug, Args)]
pub struct ReportArgs {
    /// Read a dump instead of a cluster: a file, folder or archive, or - for standard input
    #[arg(long, value_name = "PATH")]
    pub from: Vec<PathBuf>,
    /// The time to judge a dump at, such as 2027-01-15T08:00:00Z [default: its newest event]
    #[arg(long, value_name = "TIME", requires = "from")]
    pub at: Option<Timestamp>,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

#[derive(Debug, Args)]
pub struct ExplainArgs {
    /// A request's name, or node/NAME [default: every pending request]
    #[arg(value_name = "CSR | node/NAME")]
    pub subject: Option<String>,
    #[command(flatten)]
    pub report: ReportArgs,
}

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// Only these nodes, and what concerns the whole cluster [default: all]
    #[arg(value_name = "NODE", value_parser = node_argument)]
    pub nodes: Vec<NodeName>,
    /// Exit with 1 only for findings that are at least this severe
    #[arg(long, value_name = "SEVERITY", default_value = "warning")]
    pub fail_on: FailOn,
    /// Leave out findings with this code, or this reason; may be repeated
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = code)]
    pub ignore: Vec<&'static str>,
    /// One line for each of the kubeconfig's contexts, the worst first
    #[arg(long, conflicts_with_all = ["nodes", "from"])]
    pub all_contexts: bool,
    #[command(flatten)]
    pub report: ReportArgs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum FailOn {
    Warning,
    Error,
}

#[derive(Debug, Args)]
pub struct NodesArgs {
    /// Only these nodes [default: all]
    #[arg(value_name = "NODE", value_parser = node_argument)]
    pub nodes: Vec<NodeName>,
    /// Do not look at the kubelets: faster, but whether they serve stays unknown
    #[arg(long)]
    pub no_handshakes: bool,
    /// One line for each of the kubeconfig's contexts, the worst first
    #[arg(long, conflicts_with_all = ["nodes", "from"])]
    pub all_contexts: bool,
    #[command(flatten)]
    pub report: ReportArgs,
}

#[derive(Debug, Args)]
pub struct DiffArgs {
    /// The new file, or - for standard input. It is compared with --config, else the approver's
    pub file: PathBuf,
    #[command(flatten)]
    pub report: ReportArgs,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("whom").args(["nodes", "all", "count"]).required(true))]
pub struct WaitArgs {
    /// The nodes to wait for. With --approve, each is a declared host with these addresses
    #[arg(value_name = "NODE[=ADDRESS,...]")]
    pub nodes: Vec<NodeWithNames>,
    /// Wait for every Node, and every node that is being admitted
    #[arg(long)]
    pub all: bool,
    /// Wait until this many nodes serve
    #[arg(long, value_name = "N")]
    pub count: Option<NonZeroUsize>,
    /// Decide and approve for these nodes meanwhile
    #[arg(long)]
    pub approve: bool,
    #[command(flatten)]
    pub follow: FollowArgs,
}

#[derive(Debug, Args)]
pub struct RecoverArgs {
    /// The nodes to recover, each with the names that you vouch for [default: all locked out]
    #[arg(value_name = "NODE[=NAME,...]")]
    pub nodes: Vec<NodeWithNames>,
    /// Do not ask. This alone confirms no name that lacks a witness
    #[arg(short, long)]
    pub yes: bool,
    /// Show the nodes and the evidence, and approve nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Read a dump instead of a cluster, which makes it a dry run
    #[arg(long, value_name = "PATH", conflicts_with = "yes")]
    pub from: Vec<PathBuf>,
    /// The time to judge a dump at [default: its newest event]
    #[arg(long, value_name = "TIME", requires = "from")]
    pub at: Option<Timestamp>,
    #[command(flatten)]
    pub follow: FollowArgs,
}

#[derive(Debug, Subcommand)]
pub enum HostsCommand {
    /// Declare a host, and let one machine join as it
    #[command(after_help = "\
Examples:
  node-approver hosts add rack1-03 192.0.2.13 --token   Also print the command that joins it
  node-approver hosts add rack1-04 192.0.2.14 --key ssh_host_ed25519_key.pub")]
    Add(AddHostArgs),
    /// Show each declared host, and whether a machine may join as it
    #[command(after_help = "Example:\n  node-approver hosts list")]
    List {
        /// The form of the result
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    /// Let one more machine join under a host's name
    #[command(after_help = "Example:\n  node-approver hosts reopen rack1-03 --token")]
    Reopen {
        /// The host's name
        #[arg(value_parser = node_argument)]
        name: NodeName,
        #[command(flatten)]
        window: WindowArgs,
    },
    /// Delete a host, and the token that was made for it
    #[command(after_help = "Example:\n  node-approver hosts remove rack1-03")]
    Remove {
        /// The host's name
        #[arg(value_parser = node_argument)]
        name: NodeName,
    },
}

#[derive(Debug, Args)]
pub struct AddHostArgs {
    /// The name of its Node
    #[arg(value_parser = node_argument)]
    pub name: NodeName,
    /// The other DNS names and the IP addresses that its serving certificate may have
    #[arg(value_name = "ADDRESS", value_delimiter = ',')]
    pub addresses: Vec<Name>,
    /// Public keys, one of which it must prove; - is standard input. May be repeated
    #[arg(long, value_name = "FILE")]
    pub key: Vec<PathBuf>,
    #[command(flatten)]
    pub window: WindowArgs,
}

#[derive(Debug, Args)]
pub struct WindowArgs {
    /// How long a machine may take to join
    #[arg(long, value_name = "TIME", default_value = "2h", value_parser = duration)]
    pub join_for: Duration,
    /// Make a bootstrap token that serves this host alone, and print the join command
    #[arg(long)]
    pub token: bool,
}

#[derive(Debug, Args)]
pub struct QuarantineArgs {
    /// The node's name [default: list those in quarantine]
    #[arg(value_parser = node_argument)]
    pub node: Option<NodeName>,
    /// Why, for those who come after you
    #[arg(long, value_name = "TEXT", requires = "node", conflicts_with = "lift")]
    pub reason: Option<String>,
    /// End it. The node's history and keys stay void
    #[arg(long, requires = "node")]
    pub lift: bool,
}

#[derive(Debug, Args)]
pub struct FollowArgs {
    /// How long to wait for the nodes to serve; 0 is without end
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = duration)]
    pub timeout: Duration,
    /// The form of the result. With json, all else goes to standard error
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

/// `NODE` or `NODE=NAME,NAME`, with or without kubectl's `node/` before it.
#[derive(Debug, Clone)]
pub struct NodeWithNames {
    pub node: NodeName,
    pub names: Vec<Name>,
}

impl FromStr for NodeWithNames {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (node, names) = text.split_once('=').map_or((text, None), |(n, rest)| (n, Some(rest)));
        let names =
            names.into_iter().flat_map(|names| names.split(',')).map(|name| name.trim().parse());
        Ok(Self { node: node_argument(node)?, names: names.collect::<Result<_, _>>()? })
    }
}

#[derive(Debug, Subcommand)]
pub enum ConfigCommand {
    /// Print a file under which the cluster's present nodes get their serving certificates
    #[command(after_help = "\
Examples:
  node-approver config init > config.yaml
  node-approver config init --hosts > config.yaml
  node-approver config init --helm > values.yaml")]
    Init {
        /// Print values for the Helm chart, with the file under `config`
        #[arg(long)]
        helm: bool,
        /// Declare each of today's nodes as a host, in place of rules
        #[arg(long)]
        hosts: bool,
    },
    /// Check a file, without a cluster
    #[command(after_help = "Example:\n  node-approver config check config.yaml")]
    Check {
        /// The file, or - for standard input [default: that of --config]
        file: Option<PathBuf>,
    },
    /// Show whose pending request or next renewal a file would decide otherwise
    #[command(after_help = "\
Example:
  node-approver config diff new.yaml    Exits with 1 if a node would lose its approval")]
    Diff(DiffArgs),
    /// Print the configuration that the running approver has, with its defaults
    #[command(after_help = "Example:\n  node-approver config show")]
    Show,
    /// Print the file's JSON Schema, for editors
    #[command(after_help = "Example:\n  node-approver config schema > node-approver.schema.json")]
    Schema,
}

/// A finding's or a reason's. A misspelt one would silently ignore nothing.
fn code(text: &str) -> Result<&'static str, String> {
    let findings = FindingCode::ALL.iter().map(|code| code.as_str());
    let codes = Vec::from_iter(findings.chain(Code::ALL.iter().map(|code| code.as_str())));
    codes.iter().copied().find(|code| *code == text.trim()).ok_or_else(|| {
        let hint = closest(text, codes).map(|code| format!("; did you mean {code}?"));
        format!("no finding or reason has this code{}", hint.unwrap_or_default())
    })
}

/// It goes into metrics' labels as it is.
pub fn cluster_name(text: &str) -> Result<Key, &'static str> {
    let is_plain = text.chars().all(|it| it.is_alphanumeric() || "-_./@:+ ()".contains(it));
    (is_plain && !text.is_empty()).then(|| text.into()).ok_or("use letters, digits and - _ . /")
}
