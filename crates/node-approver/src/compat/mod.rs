//! The command lines of the programs that node-approver can stand in for.
//!
//! Each is translated into process options and a configuration in our own format. Nothing past
//! this module knows under which name the program was started.

mod flags;
mod go_regex;
pub mod kubelet_csr_approver;
mod listen;
pub mod machine_approver;

use std::path::PathBuf;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use node_approver_cluster::api::Connection;
use tracing::Level;

pub use flags::UsageError;
pub(crate) use flags::go_duration;
pub use listen::ListenAddress;

use self::machine_approver::Defaults;
use crate::config::{self, Config, ConfigError};

#[derive(Debug)]
pub enum Invocation {
    /// `--help` or `--version`: print this and succeed.
    Print(String),
    Run(Box<Translation>),
}

#[derive(Debug)]
pub struct Translation {
    pub options: ProcessOptions,
    pub config: ConfigSource,
}

/// What is no part of the configuration file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProcessOptions {
    /// The cluster with the requests, the Nodes and the Lease.
    pub workload: Connection,
    /// Holds the Lease and the records.
    pub namespace: Namespace,
    /// Health and metrics are served on each. There may be none.
    pub listen: Vec<ListenAddress>,
    pub leader_election: Option<LeaderElection>,
    pub report_cluster_operator: bool,
    pub release_version: Option<String>,
    pub log_level: Level,
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Namespace {
    Named(String),
    /// The pod's, or this one outside a pod.
    PodsOr(&'static str),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeaderElection {
    pub lease_name: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

/// Makes the configuration, from flags and perhaps a file.
#[derive(Debug, Clone)]
pub struct ConfigSource(Source);

#[derive(Debug, Clone)]
enum Source {
    Flags(String),
    MachineApproverFile(PathBuf, Defaults),
}

impl ConfigSource {
    pub fn load(&self) -> Result<Config, ConfigError> {
        match &self.0 {
            Source::Flags(text) => Config::parse(text.as_bytes(), "the translated flags"),
            Source::MachineApproverFile(path, defaults) => defaults.load(path),
        }
    }

    /// As [`config::watch()`]. Without a file the stream stays silent.
    pub fn watch(&self, current: &Config) -> BoxStream<'static, Result<Config, ConfigError>> {
        match self.0.clone() {
            Source::Flags(_) => stream::pending().boxed(),
            Source::MachineApproverFile(path, defaults) => {
                config::watch(path, current, move |path| defaults.load(path)).boxed()
            }
        }
    }
}

/// The document as YAML, under a comment that says where it comes from.
fn configuration_text(program: &str, document: &serde_json::Value) -> String {
    // JSON is YAML too.
    let body = serde_saphyr::to_string(document).unwrap_or_else(|_| document.to_string());
    format!("# Translated from the flags of {program}.\n{body}")
}

#[cfg(test)]
impl Invocation {
    fn translation(self) -> Translation {
        match self {
            Self::Run(translation) => *translation,
            Self::Print(text) => panic!("it only prints: {text}"),
        }
    }
}
