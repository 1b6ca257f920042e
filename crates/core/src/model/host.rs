use std::fmt;

use jiff::Timestamp;
use node_approver_proof::{Enrolment, HostKeyError};
use node_approver_types::ArcStr;
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::escaped;

use super::declaration::Declaration;
use super::host_api::{HostApi, Role};

/// The annotation on a Machine that extends or reopens its join window.
pub const JOIN_UNTIL_ANNOTATION: &str = "node-approver/join-until";

/// A machine that the operator or a provisioner says exists.
#[derive(Debug, Clone, PartialEq, Eq)]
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
    /// Only a DeclaredHost has one.
    pub declaration: Option<Box<Declaration>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostState {
    Live,
    Deleting,
    Failed,
}

/// A Machine's [`JOIN_UNTIL_ANNOTATION`], or a declared host's `joinUntil`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum JoinUntil {
    Unset,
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

    pub fn window(&self) -> Option<Window> {
        if let Self::At(window) = self { Some(**window) } else { None }
    }

    pub fn end(&self) -> Option<Timestamp> {
        self.window().map(|window| window.end)
    }
}

impl Host {
    /// Whether it only holds the names of an object that does not decode.
    pub fn is_undecodable(&self) -> bool {
        self.enrolment
            .as_ref()
            .is_some_and(|it| matches!(it.keys, Err(HostKeyError::Undecodable(_))))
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
        Self {
            api: HostApi::Declared,
            namespace: None,
            name: name.as_str().into(),
            created: None,
            node_names: addresses
                .iter()
                .filter(|address| **address == own || address.as_dns().is_some())
                .cloned()
                .collect(),
            addresses,
            link: None,
            provider_id: None,
            state: HostState::Live,
            is_control_plane: false,
            join_until: JoinUntil::new(join_until, None),
            enrolment: None,
            declaration: None,
        }
    }
}

/// `Machine fleet/worker-1`.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.api.kind())?;
        if let Some(namespace) = &self.namespace {
            write!(f, "{}/", escaped(namespace))?;
        }
        f.write_str(&escaped(&self.name))
    }
}
