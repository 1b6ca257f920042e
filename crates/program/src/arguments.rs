//! The flags that every command takes, and parsers for the values of others.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use node_approver_api::{Api, ConnectError, Connection, Overrides};
use node_approver_types::{NameError, NodeName};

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
