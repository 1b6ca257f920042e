//! The configuration. Its fields are the file's keys, and their doc comments are the descriptions
//! in the published JSON Schema.
//!
//! Deserializing checks each value alone. The program's loader checks keys against each other, and
//! completes what depends on another key or on the file's place.

mod pattern;
mod rule;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use educe::Educe;
use ipnet::IpNet;
use jiff::SignedDuration;
use node_approver_types::{DnsName, Name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::model::{Issuer, IssuerKind};
use crate::spelling::{
    Address, As, DnsServer, Domain, Duration, FilePath, ObjectName, PositiveDuration, Range, days,
};
use crate::{Host, HostApi, Inventory, Source};
pub(crate) use pattern::PatternIndex;
pub use pattern::{NodePattern, regex_problem};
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
    #[serde(with = "As::<PositiveDuration>")]
    #[educe(Default = SignedDuration::from_secs(3))]
    pub timeout: SignedDuration,
    /// Whether to use the hosts file and the search domains too, as Go programs do.
    pub search: bool,
}

pub const OPENSHIFT_BOOTSTRAPPER: &str =
    "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";

/// Requests for a client certificate, by which a node joins.
#[derive(Debug, Clone, Educe, Deserialize, JsonSchema)]
#[educe(Default)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientPolicy {
    /// Whether to decide client requests. If not, they are left to others.
    #[educe(Default = true)]
    pub enabled: bool,
    /// The bootstrap identities that may ask.
    #[educe(Default = bootstrappers())]
    pub requesters: Vec<Requester>,
    /// How long after a Machine's creation its node may ask.
    #[serde(with = "As::<Duration>")]
    #[educe(Default = SignedDuration::from_hours(2))]
    pub join_window: SignedDuration,
    /// How much older than its Machine a request may seem.
    #[serde(with = "As::<Duration>")]
    #[educe(Default = SignedDuration::from_secs(10))]
    pub clock_skew: SignedDuration,
    /// Whether a node may also join under its Machine's own name, for providers that report
    /// addresses only after the join.
    pub match_machine_name: bool,
    /// If set, every bootstrap request is held, with this as the reason.
    #[schemars(example = &"the bootstrap token is being replaced")]
    pub paused_because: Option<Arc<str>>,
    /// Whether every client request needs a proof of who asks.
    pub require_proof: bool,
    /// The verdict on a join under a name that no Node, host or quarantine has.
    pub unknown_hosts: UnknownHosts,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum UnknownHosts {
    #[default]
    Hold,
    Admit,
}

fn bootstrappers() -> Vec<Requester> {
    let kubeadm = Requester::Group("system:bootstrappers".into());
    vec![Requester::User(OPENSHIFT_BOOTSTRAPPER.into()), kubeadm]
}

/// A user or a group.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Requester {
    /// A user's whole name.
    User(String),
    /// A group's whole name.
    Group(String),
}

/// Requests for a serving certificate.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServingPolicy {
    /// Names and addresses that several nodes may hold at once. Each node still needs a witness.
    #[serde(with = "As::<Vec<Address>>")]
    pub shared_addresses: BTreeSet<Name>,
    /// Service ranges that the cluster does not publish. No node gets an address in them.
    #[serde(with = "As::<Vec<Range>>")]
    pub service_ranges: Vec<IpNet>,
    /// Ranges that are the nodes' although a service range covers them.
    #[serde(with = "As::<Vec<Range>>")]
    pub node_ranges: Vec<IpNet>,
    /// How far to take nodes' own word.
    pub rules: Vec<Rule>,
    /// The verdict on a request with a name that has no witness and that no rule could allow.
    pub unmatched: Unmatched,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Unmatched {
    // A host may yet turn up and vouch for the name.
    #[default]
    Hold,
    Refuse,
}

/// The records of certificates issued earlier.
#[derive(Debug, Clone, Educe, Deserialize, JsonSchema)]
#[educe(Default)]
#[serde(default, rename_all = "camelCase")]
pub struct HistoryPolicy {
    /// Whether to keep records and let them vouch.
    #[educe(Default = true)]
    pub enabled: bool,
    /// How long past its certificate's expiry a record counts.
    #[serde(with = "As::<Duration>")]
    #[educe(Default = days(400))]
    pub max_age: SignedDuration,
}

/// Nodes whose client certificate has expired.
#[derive(Debug, Clone, Educe, Deserialize, JsonSchema)]
#[educe(Default)]
#[serde(default, rename_all = "camelCase")]
pub struct RecoveryPolicy {
    /// Whether to let one back in that proves itself with the key of its last certificate.
    pub with_proof: bool,
    /// Whether to let them back in without an admin or a proof.
    pub automatic: bool,
    /// How long after the approver's start automatic recovery stays on.
    #[serde(with = "As::<PositiveDuration>")]
    #[educe(Default = SignedDuration::from_hours(1))]
    pub within: SignedDuration,
}
