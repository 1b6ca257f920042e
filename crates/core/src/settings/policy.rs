use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use jiff::SignedDuration;

use super::Rule;
use crate::name::{DnsName, Name, NodeName};

pub const OPENSHIFT_BOOTSTRAPPER: &str =
    "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";

const fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

/// All that a decision takes from the operator.
#[derive(Debug, Clone)]
pub struct Policy {
    /// In these, `n` and `n.<domain>` are the same host.
    pub domains: Vec<DnsName>,
    pub client: ClientPolicy,
    pub serving: ServingPolicy,
    pub max_lifetime: SignedDuration,
    pub history: HistoryPolicy,
    pub recovery: RecoveryPolicy,
    /// Write Denied on refused requests from nodes and bootstrappers.
    pub deny: bool,
    /// Never from a file. Only the deprecated `Docket::new` and `configure` read it.
    pub confirmations: Confirmations,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            domains: Vec::new(),
            client: ClientPolicy::default(),
            serving: ServingPolicy::default(),
            max_lifetime: days(367),
            history: HistoryPolicy::default(),
            recovery: RecoveryPolicy::default(),
            deny: false,
            confirmations: Confirmations::default(),
        }
    }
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
    pub automatic: bool,
    /// How long after the approver's start automatic recovery stays on.
    pub within: SignedDuration,
}

impl Default for RecoveryPolicy {
    fn default() -> Self {
        Self { automatic: false, within: SignedDuration::from_hours(1) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Confirmations {
    /// Write only for these nodes. `None`: for all.
    pub only_nodes: Option<BTreeSet<NodeName>>,
    /// These may get a client certificate though their Node exists, unless it is heartbeating.
    pub locked_out: BTreeSet<NodeName>,
    /// Names that have no witness but the person. Protected and taken names stay out of reach.
    pub names: BTreeMap<NodeName, BTreeSet<Name>>,
}
