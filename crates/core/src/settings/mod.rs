//! The configuration, checked and in canonical form.

mod policy;
mod rule;

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

pub use policy::{
    ClientPolicy, Confirmations, HistoryPolicy, OPENSHIFT_BOOTSTRAPPER, Policy, RecoveryPolicy,
    Requester, ServingPolicy, Unmatched,
};
pub use rule::{IpsFrom, NameTemplate, NodePattern, Rule, TemplateError};

use crate::model::{Host, HostApi, Source};
use crate::proof::Enrolment;

/// The whole configuration. [`Settings`] and its parts can be written as literals, so they cannot
/// gain fields: every further key has its place here.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct Configuration {
    pub settings: Arc<Settings>,
    /// `serving.nodeRanges`: these are the nodes', although a service range covers them.
    pub node_ranges: Vec<IpNet>,
    /// `client.pausedBecause`: every bootstrap request is held, with this explanation.
    pub joins_paused: Option<Arc<str>>,
    /// `dns.search`: names are also sought in the hosts file and under the search domains.
    pub dns_search: bool,
    /// `remedies: kubelet-csr-approver`.
    pub remedies_in_flags: bool,
    /// Never from a file: the approver's inventories that a command has no way to. They stay unknown.
    pub unseen: Vec<Arc<Inventory>>,
    /// `keys` and `requester` under `hosts`, by the host's name.
    pub enrolments: HashMap<Arc<str>, Arc<Enrolment>>,
    /// Those of the inventories that have `bindTokens`.
    pub bound_tokens: Vec<Arc<Inventory>>,
    /// `client.requireProof`.
    pub require_proof: bool,
    /// `recovery.withProof`.
    pub recover_with_proof: bool,
}

impl Configuration {
    /// The sources to read besides [`Source::ALWAYS`].
    pub fn sources(&self) -> impl Iterator<Item = Source> {
        (self.settings.inventories.iter().cloned().map(Source::Inventory))
            .chain(self.bound_tokens.iter().cloned().map(Source::Tokens))
            .chain(self.recover_with_proof.then_some(Source::ClientCa))
    }
}

impl From<Arc<Settings>> for Configuration {
    fn from(settings: Arc<Settings>) -> Self {
        Self { settings, ..Self::default() }
    }
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub policy: Policy,
    pub inventories: Vec<Arc<Inventory>>,
    /// Made by [`Host::declared`], each name once.
    pub hosts: Vec<Arc<Host>>,
    /// `None`: look where OpenShift, HyperShift and plain Kubernetes publish it.
    pub kubelet_ca: Option<KubeletCa>,
    pub dns: DnsSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            inventories: vec![Arc::new(Inventory::all_of(HostApi::OpenShift))],
            hosts: Vec::new(),
            kubelet_ca: None,
            dns: DnsSettings::default(),
        }
    }
}

/// An API to take hosts from, and which of its objects belong to this cluster.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Inventory {
    pub api: HostApi,
    /// `None`: the version the server prefers.
    pub version: Option<String>,
    pub namespace: Option<String>,
    /// The cluster's name in that API, where it has such a notion.
    pub cluster: Option<String>,
    /// Reaches the management cluster. `None`: the objects are in the cluster itself.
    pub kubeconfig: Option<PathBuf>,
}

impl Inventory {
    pub fn all_of(api: HostApi) -> Self {
        Self { api, version: None, namespace: None, cluster: None, kubeconfig: None }
    }
}

/// `machines.cluster.x-k8s.io/fleet/prod`.
impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.api.resource(), self.api.group())?;
        self.namespace.iter().chain(&self.cluster).try_for_each(|scope| write!(f, "/{scope}"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KubeletCa {
    File(PathBuf),
    ConfigMap { namespace: String, name: String, key: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DnsSettings {
    /// Empty: the system's.
    pub servers: Vec<SocketAddr>,
    pub timeout: Duration,
}

impl Default for DnsSettings {
    fn default() -> Self {
        Self { servers: Vec::new(), timeout: Duration::from_secs(3) }
    }
}
