//! Hosts, the APIs that they come from, and the status that a DeclaredHost keeps.

use std::fmt;

use enum_assoc::Assoc;
use jiff::Timestamp;
use node_approver_proof::HostKeyError::Undecodable;
use node_approver_proof::{Enrolment, HostKey};
use node_approver_types::{ArcStr, KeyId, Name, NodeName, escaped};
use serde::{Deserialize, Serialize};

use super::kubelet::Node;

/// The annotation on a Machine that extends or reopens its join window.
pub const JOIN_UNTIL_ANNOTATION: &str = "node-approver/join-until";

/// A machine that the operator or a provisioner says exists.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Host {
    pub api: HostApi,
    pub namespace: Option<ArcStr>,
    /// The object's own name.
    pub name: ArcStr,
    /// Opens the join window. `None` for a declared host.
    pub created: Option<Timestamp>,
    /// What its node may be called: its InternalDNS and Hostname addresses, or the name its
    /// provisioner chose. Never taken from a field that a node can influence.
    pub node_names: Box<[Name]>,
    /// Every name and address it vouches for, `node_names` included.
    pub addresses: Box<[Name]>,
    /// The Node it is linked to. Links are made from fields that a node can write.
    pub link: Option<NodeName>,
    pub provider_id: Option<ArcStr>,
    pub state: HostState,
    /// Whether its provisioner has labelled it as a machine of the control plane.
    pub is_control_plane: bool,
    pub join_until: JoinUntil,
    /// The keys and the requester that it must prove itself with, if it has any.
    pub enrolment: Option<Box<Enrolment>>,
    /// A user who may ask for a serving certificate in its node's place. Only the configuration sets it.
    pub serving_requester: Option<ArcStr>,
    /// Only a DeclaredHost has one.
    pub declaration: Option<Box<Declaration>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum HostState {
    #[default]
    Live,
    Deleting,
    Failed,
}

/// A Machine's [`JOIN_UNTIL_ANNOTATION`], or a declared host's `joinUntil`.
#[derive(Debug, Clone, PartialEq, Eq, Default, Assoc)]
#[func(pub fn window(&self) -> Option<Window>)]
pub enum JoinUntil {
    #[default]
    Unset,
    #[assoc(window = **_0)]
    At(Box<Window>),
    /// The annotation holds this, which is no RFC 3339 time.
    Unreadable(Box<str>),
}

/// A permission for one machine to join.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    /// When it was given, if the API server has noted that.
    pub start: Option<Timestamp>,
    pub end: Timestamp,
}

impl JoinUntil {
    pub fn new(end: Option<Timestamp>, start: Option<Timestamp>) -> Self {
        end.map_or(Self::Unset, |end| Self::At(Window { start, end }.into()))
    }

    pub fn end(&self) -> Option<Timestamp> {
        self.window().map(|window| window.end)
    }
}

impl Host {
    /// Whether it only holds the names of an object that does not decode.
    pub fn is_undecodable(&self) -> bool {
        matches!(self.enrolment.as_deref(), Some(Enrolment { keys: Err(Undecodable(_)), .. }))
    }

    /// The keys that are enrolled on it, as far as they can be read.
    pub(crate) fn keys(&self) -> &[HostKey] {
        self.enrolment.as_ref().map_or(&[], |enrolment| enrolment.keys())
    }

    /// The user name of its own credential.
    pub(crate) fn requester(&self) -> Option<&str> {
        self.enrolment.as_ref()?.requester.as_deref()
    }

    /// Whether its provisioner does not know what its node is called, as with a NodeClaim.
    pub(crate) fn is_nameless(&self) -> bool {
        self.api.role() == Role::NamelessMachine && self.node_names.is_empty()
    }

    /// A host from the configuration. It bears `name` and every DNS name among `addresses`.
    pub fn declared(name: &NodeName, addresses: &[Name], join_until: Option<Timestamp>) -> Self {
        let own = name.to_name();
        let others = addresses.iter().filter(|address| **address != own).cloned();
        let addresses: Box<[Name]> = std::iter::once(own.clone()).chain(others).collect();
        let is_borne = |address: &&Name| **address == own || address.as_dns().is_some();
        let node_names = addresses.iter().filter(is_borne).cloned().collect();
        let (name, join_until) = (name.as_str().into(), JoinUntil::new(join_until, None));
        Self { name, node_names, addresses, join_until, ..Self::default() }
    }
}

/// `Machine fleet/worker-1`.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|it| format!("{}/", escaped(it)));
        write!(f, "{} {}{}", self.api.kind(), namespace.unwrap_or_default(), escaped(&self.name))
    }
}

/// How far an object is trusted to describe a host. Nothing here asks which API it came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// It vouches for its addresses.
    Machine,
    /// A Machine that another API of this role may show too, under the same name.
    MirroredMachine,
    /// A Machine that may not know its node's name. Its link then vouches for that, weakly.
    NamelessMachine,
    /// The hardware beneath a Machine, and one host with the Machine that has its addresses.
    Server,
    /// The operator's word. It adds to a Machine, and what it granted ends with it.
    Declaration,
}

crate::codes! {
    /// Who says that a host exists: the API's group, the plural in its URLs, and how far it is trusted.
    #[derive(Default, Assoc)]
    #[func(pub fn resource(self) -> &'static str { "machines" })]
    #[func(pub fn kind(self) -> &'static str { "Machine" })]
    #[func(pub(crate) fn role(self) -> Role)]
    HostApi {
        #[assoc(role = Role::MirroredMachine)]
        OpenShift = "machine.openshift.io",
        #[assoc(role = Role::MirroredMachine)]
        ClusterApi = "cluster.x-k8s.io",
        #[assoc(role = Role::NamelessMachine)]
        Kubermatic = "cluster.k8s.io",
        #[assoc(role = Role::Machine)]
        Gardener = "machine.sapcloud.io",
        #[assoc(role = Role::Server, kind = "BareMetalHost", resource = "baremetalhosts")]
        BareMetalHost = "metal3.io",
        #[assoc(role = Role::NamelessMachine, kind = "NodeClaim", resource = "nodeclaims")]
        NodeClaim = "karpenter.sh",
        /// The operator: in the configuration, a DeclaredHost or a command. It comes last.
        #[default]
        #[assoc(role = Role::Declaration, kind = "declared host", resource = "")]
        Declared = "",
    }
}

impl HostApi {
    /// Those that are inventories.
    pub const APIS: &[Self] = Self::ALL.split_at(Self::ALL.len() - 1).0;

    pub fn from_group(group: &str) -> Option<Self> {
        Self::APIS.iter().copied().find(|api| api.group() == group)
    }

    pub fn group(self) -> &'static str {
        self.as_str()
    }
}

/// The group of the tokens that `hosts` makes. Each serves its own host or none.
pub const HOST_TOKEN_GROUP: &str = "system:bootstrappers:node-approver:host";

/// What a DeclaredHost has that an entry of `hosts:` has not. It admits one machine, once: its status
/// keeps which window has been used, so that applying the same spec again, or an older one, opens nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declaration {
    pub name: ArcStr,
    /// A write of its status is conditional on this.
    pub resource_version: Box<str>,
    /// As in its spec, used or not.
    pub join_until: Option<Timestamp>,
    pub status: JoinStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JoinStatus {
    /// For people. Nothing is decided by it.
    pub state: JoinState,
    pub joined_at: Option<Timestamp>,
    /// The one key that was let in, unless someone else approved it.
    #[serde(rename = "keySHA256")]
    pub key: Option<KeyId>,
    /// A Node of the host's name with another UID counts as another join.
    #[serde(rename = "nodeUID")]
    pub node_uid: Option<ArcStr>,
    /// The latest `joinUntil` under which a machine has joined.
    pub used_until: Option<Timestamp>,
    /// From `hosts reopen`, which leaves the spec to whoever manages that.
    pub reopened_until: Option<Timestamp>,
    /// The spec's `joinUntil` at that time. Changing or removing it shuts the reopened window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reopened_with: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinState {
    #[default]
    Declared,
    Joined,
    Reopened,
}

impl Declaration {
    /// The end of the window that no machine has used yet.
    pub fn window(&self) -> Option<Timestamp> {
        let unused = self.join_until.filter(|until| Some(*until) > self.status.used_until);
        let is_withdrawn = self.status.reopened_with.is_some_and(|it| Some(it) != self.join_until);
        unused.max(self.status.reopened_until.filter(|_| !is_withdrawn))
    }

    pub fn joined(mut self, at: Timestamp, key: Option<KeyId>) -> Self {
        let status = &mut self.status;
        (status.joined_at, status.key, status.reopened_until) = (Some(at), key, None);
        status.used_until = status.used_until.max(self.join_until);
        self.with_state()
    }

    /// A Node that the status does not know yet shuts the window, whoever admitted that node.
    pub fn seeing(mut self, node: Option<&Node>) -> Self {
        if let Some(node) = node.filter(|node| self.status.node_uid.as_ref() != Some(&node.uid)) {
            if self.window().is_some() || self.status.joined_at.is_none() {
                self = self.joined(node.created, None);
            }
            self.status.node_uid = Some(node.uid.clone());
        }
        self.with_state()
    }

    pub fn reopened(mut self, until: Timestamp) -> Self {
        (self.status.reopened_until, self.status.key) = (Some(until), None);
        self.status.reopened_with = self.join_until;
        self.with_state()
    }

    fn with_state(mut self) -> Self {
        // So that putting `joinUntil` back does not open a withdrawn window again.
        if self.window() < self.status.reopened_until || self.status.reopened_until.is_none() {
            (self.status.reopened_until, self.status.reopened_with) = (None, None);
        }
        self.status.state = match (self.status.joined_at, self.window()) {
            (None, _) => JoinState::Declared,
            (Some(_), None) => JoinState::Joined,
            (Some(_), Some(_)) => JoinState::Reopened,
        };
        self
    }
}
