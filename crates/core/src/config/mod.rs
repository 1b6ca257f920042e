//! The configuration, checked and in canonical form. Its fields are the file's keys.

mod rule;

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use jiff::SignedDuration;
use node_approver_types::name::{DnsName, Name};

pub use rule::{IpsFrom, NameTemplate, NodePattern, Rule, TemplateError};

use crate::model::{Host, HostApi, Source};

pub const OPENSHIFT_BOOTSTRAPPER: &str =
    "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";

const fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

#[derive(Debug, Clone)]
pub struct Config {
    pub machines: Vec<Arc<Inventory>>,
    /// Made by [`Host::declared`], each name once.
    pub hosts: Vec<Arc<Host>>,
    /// In these, `n` and `n.<domain>` are the same host.
    pub domains: Vec<DnsName>,
    pub client: ClientPolicy,
    pub serving: ServingPolicy,
    pub max_lifetime: SignedDuration,
    pub history: HistoryPolicy,
    pub recovery: RecoveryPolicy,
    /// Write Denied on refused requests from nodes and bootstrappers.
    pub deny: bool,
    /// `None`: look where OpenShift, HyperShift and plain Kubernetes publish it.
    pub kubelet_ca: Option<KubeletCa>,
    pub dns: DnsSettings,
    pub remedies: Remedies,
    /// Never from a file: the approver's inventories that a command has no kubeconfig for.
    pub unreachable_machines: Vec<Arc<Inventory>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            machines: vec![Arc::new(Inventory::all_of(HostApi::OpenShift))],
            hosts: Vec::new(),
            domains: Vec::new(),
            client: ClientPolicy::default(),
            serving: ServingPolicy::default(),
            max_lifetime: days(367),
            history: HistoryPolicy::default(),
            recovery: RecoveryPolicy::default(),
            deny: false,
            kubelet_ca: None,
            dns: DnsSettings::default(),
            remedies: Remedies::default(),
            unreachable_machines: Vec::new(),
        }
    }
}

impl Config {
    /// The sources to read besides [`Source::ALWAYS`].
    pub fn sources(&self) -> impl Iterator<Item = Source> {
        let with_tokens = self.machines.iter().filter(|inventory| inventory.bind_tokens);
        (self.machines.iter().cloned().map(Source::Inventory))
            .chain(with_tokens.cloned().map(Source::Tokens))
            .chain(self.recovery.with_proof.then_some(Source::ClientCa))
    }
}

/// Whether remedies name the file's keys, or the flags of the program it is translated from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Remedies {
    #[default]
    Configuration,
    KubeletCsrApprover,
}

#[derive(Debug, Clone)]
pub struct ClientPolicy {
    /// Off: client requests are left to others.
    pub enabled: bool,
    pub requesters: Vec<Requester>,
    pub join_window: SignedDuration,
    /// How much older than its Machine a request may seem.
    pub clock_skew: SignedDuration,
    pub match_machine_name: bool,
    /// Every bootstrap request is held, with this explanation.
    pub paused_because: Option<Arc<str>>,
    pub require_proof: bool,
}

impl Default for ClientPolicy {
    fn default() -> Self {
        Self {
            enabled: true,
            requesters: vec![
                Requester::User(OPENSHIFT_BOOTSTRAPPER.to_owned()),
                Requester::Group("system:bootstrappers".to_owned()),
            ],
            join_window: SignedDuration::from_hours(2),
            clock_skew: SignedDuration::from_secs(10),
            match_machine_name: false,
            paused_because: None,
            require_proof: false,
        }
    }
}

/// A bootstrap identity.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Requester {
    User(String),
    Group(String),
}

#[derive(Debug, Clone, Default)]
pub struct ServingPolicy {
    /// Several nodes may hold these at once, each on its own witness.
    pub shared_addresses: BTreeSet<Name>,
    /// Service ranges that the cluster does not publish. No node gets an address in them.
    pub service_ranges: Vec<IpNet>,
    /// These are the nodes', although a service range covers them.
    pub node_ranges: Vec<IpNet>,
    pub rules: Vec<Rule>,
    pub unmatched: Unmatched,
}

/// What becomes of a request with a name that has no witness and that no rule could ever allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Unmatched {
    /// A host may yet vouch for it.
    #[default]
    Hold,
    Refuse,
}

#[derive(Debug, Clone)]
pub struct HistoryPolicy {
    /// Off: history vouches for nothing, and there are no handshakes or stored records.
    pub enabled: bool,
    /// How long past its certificate's expiry a record counts.
    pub max_age: SignedDuration,
}

impl Default for HistoryPolicy {
    fn default() -> Self {
        Self { enabled: true, max_age: days(400) }
    }
}

#[derive(Debug, Clone)]
pub struct RecoveryPolicy {
    pub with_proof: bool,
    pub automatic: bool,
    /// How long after the approver's start automatic recovery stays on.
    pub within: SignedDuration,
}

impl Default for RecoveryPolicy {
    fn default() -> Self {
        Self { with_proof: false, automatic: false, within: SignedDuration::from_hours(1) }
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
    /// Each Machine may join only with the token in its own KubeadmConfig.
    pub bind_tokens: bool,
}

impl Inventory {
    pub fn all_of(api: HostApi) -> Self {
        Self {
            api,
            version: None,
            namespace: None,
            cluster: None,
            kubeconfig: None,
            bind_tokens: false,
        }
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
    /// Names are also sought in the hosts file and under the search domains.
    pub search: bool,
}

impl Default for DnsSettings {
    fn default() -> Self {
        Self { servers: Vec::new(), timeout: Duration::from_secs(3), search: false }
    }
}
