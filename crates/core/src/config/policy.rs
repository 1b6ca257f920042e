//! The sections `client`, `serving`, `history` and `recovery`.

use std::collections::BTreeSet;
use std::sync::Arc;

use educe::Educe;
use ipnet::IpNet;
use jiff::SignedDuration;
use node_approver_types::name::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rule::Rule;
use crate::spelling::{Address, As, Duration, PositiveDuration, Range, days};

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
