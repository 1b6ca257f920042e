//! The configuration. Its fields are the file's keys, and their doc comments are the descriptions
//! in the published JSON Schema.
//!
//! Deserializing checks each value alone. The program's loader checks keys against each other, and
//! completes what depends on another key or on the file's place.

mod pattern;
mod policy;
mod rule;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use educe::Educe;
use jiff::SignedDuration;
use node_approver_types::name::DnsName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Host, HostApi, Inventory, Source};
pub use crate::model::{Issuer, IssuerKind};
use crate::spelling::{
    As, DnsServer, Domain, FilePath, ObjectName, PositiveDuration, Timeout, days,
};
pub(crate) use pattern::PatternIndex;
pub use pattern::{NameTemplate, NodePattern, regex_problem};
pub use policy::{
    ClientPolicy, HistoryPolicy, OPENSHIFT_BOOTSTRAPPER, RecoveryPolicy, Requester, ServingPolicy,
    UnknownHosts, Unmatched,
};
use rule::HostEntry;
pub use rule::{IpsFrom, Rule};

const DEFAULT_API: HostApi = HostApi::OpenShift;

/// What node-approver takes as evidence for kubelets' certificate requests.
#[derive(Debug, Clone, Educe, Deserialize, JsonSchema)]
#[educe(Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    /// The APIs to take hosts from. An empty list means none.
    #[schemars(extend("default" = [{"api": DEFAULT_API.group()}]))]
    #[educe(Default = vec![Arc::new(Inventory::all_of(DEFAULT_API))])]
    pub machines: Vec<Arc<Inventory>>,
    /// Machines that you declare to exist.
    #[serde(with = "As::<Vec<HostEntry>>")]
    pub hosts: Vec<Arc<Host>>,
    /// The clouds and OpenID issuers whose tokens prove who asks.
    pub issuers: Vec<Arc<Issuer>>,
    /// Domains in which `n` and `n.DOMAIN` are the same host.
    #[serde(with = "As::<Vec<Domain>>")]
    pub domains: Vec<DnsName>,
    pub client: ClientPolicy,
    pub serving: ServingPolicy,
    /// Requests for a longer lifetime are refused.
    #[serde(with = "As::<PositiveDuration>")]
    #[educe(Default = days(367))]
    pub max_lifetime: SignedDuration,
    pub history: HistoryPolicy,
    pub recovery: RecoveryPolicy,
    /// Whether to write Denied on refused requests from nodes and bootstrappers.
    pub deny: bool,
    /// The CA of kubelets' serving certificates, if it is not where OpenShift or Kubernetes puts it.
    #[serde(rename = "kubeletCA")]
    #[schemars(with = "KubeletCa")]
    pub kubelet_ca: Option<KubeletCa>,
    pub dns: DnsSettings,
    /// Whether remedies name this file's keys, or the flags of the program it is translated from.
    pub remedies: Remedies,
    /// The approver's inventories that a command has no kubeconfig for.
    #[serde(skip)]
    pub unreachable_machines: Vec<Arc<Inventory>>,
}

impl Config {
    /// The sources to read besides [`Source::ALWAYS`].
    pub fn sources(&self) -> impl Iterator<Item = Source> {
        let with_tokens = self.machines.iter().filter(|inventory| inventory.bind_tokens);
        (self.machines.iter().cloned().map(Source::Inventory))
            .chain(with_tokens.cloned().map(Source::Tokens))
            .chain(self.recovery.with_proof.then_some(Source::ClientCa))
    }

    pub fn issuer(&self, url: &str) -> Option<&Arc<Issuer>> {
        self.issuers.iter().find(|issuer| issuer.has_url(url))
    }

    pub fn binds_tokens(&self, inventory: &Inventory) -> bool {
        self.machines.iter().any(|it| it.bind_tokens && **it == *inventory)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Remedies {
    #[default]
    Configuration,
    KubeletCsrApprover,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum KubeletCa {
    /// A PEM file, relative to this file.
    File(#[serde(with = "As::<FilePath>")] PathBuf),
    /// A ConfigMap that holds PEM certificates.
    ConfigMap {
        /// Its namespace.
        #[serde(with = "As::<ObjectName>")]
        #[schemars(example = &"kube-system")]
        namespace: String,
        /// Its name.
        #[serde(with = "As::<ObjectName>")]
        #[schemars(example = &"kubelet-ca")]
        name: String,
        /// The key that holds the certificates.
        #[schemars(example = &"ca.crt")]
        key: String,
    },
}

/// Look-ups for rules.
#[derive(Debug, Clone, PartialEq, Eq, Educe, Deserialize, JsonSchema)]
#[educe(Default)]
#[serde(default, rename_all = "camelCase")]
pub struct DnsSettings {
    /// Addresses, each with an optional port. Without any, the system's servers.
    #[serde(with = "As::<Vec<DnsServer>>")]
    pub servers: Vec<SocketAddr>,
    /// How long one look-up may take.
    #[serde(with = "As::<Timeout>")]
    #[educe(Default = Duration::from_secs(3))]
    pub timeout: Duration,
    /// Whether to use the hosts file and the search domains too, as Go programs do.
    pub search: bool,
}
