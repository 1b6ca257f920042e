use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use node_approver_proof::Enrolment;
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::escaped;

use crate::declaration::Declaration;
use crate::trust::Role;

/// The annotation on a Machine that extends or reopens its join window.
pub const JOIN_UNTIL_ANNOTATION: &str = "node-approver/join-until";

macro_rules! host_apis {
    ($($variant:ident: $group:literal, $resource:literal, $kind:literal => $role:ident,)*) => {
        /// Who says that a host exists.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum HostApi {
            $($variant,)*
            /// An entry under `hosts:` in the configuration.
            Declared,
        }

        impl HostApi {
            /// Those that are Kubernetes APIs.
            pub const APIS: &[Self] = &[$(Self::$variant),*];

            fn row(self) -> (&'static str, &'static str, &'static str, Role) {
                match self {
                    $(Self::$variant => ($group, $resource, $kind, Role::$role),)*
                    Self::Declared => ("", "", "declared host", Role::Declaration),
                }
            }
        }
    };
}

// Where each kind of host comes from, and how far it is trusted.
host_apis! {
    OpenShift: "machine.openshift.io", "machines", "Machine" => MirroredMachine,
    ClusterApi: "cluster.x-k8s.io", "machines", "Machine" => MirroredMachine,
    Kubermatic: "cluster.k8s.io", "machines", "Machine" => NamelessMachine,
    Gardener: "machine.sapcloud.io", "machines", "Machine" => Machine,
    BareMetalHost: "metal3.io", "baremetalhosts", "BareMetalHost" => Server,
    NodeClaim: "karpenter.sh", "nodeclaims", "NodeClaim" => NamelessMachine,
}

impl HostApi {
    pub fn from_group(group: &str) -> Option<Self> {
        Self::APIS.iter().copied().find(|api| api.group() == group)
    }

    pub fn group(self) -> &'static str {
        self.row().0
    }

    /// The plural in its URLs.
    pub fn resource(self) -> &'static str {
        self.row().1
    }

    pub fn kind(self) -> &'static str {
        self.row().2
    }

    pub(crate) fn role(self) -> Role {
        self.row().3
    }
}

/// A machine that the operator or a provisioner says exists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    pub api: HostApi,
    pub namespace: Option<Arc<str>>,
    /// The object's own name.
    pub name: Arc<str>,
    /// Opens the join window. `None` for a declared host.
    pub created: Option<Timestamp>,
    /// What its node may be called: its InternalDNS and Hostname addresses, or the name its
    /// provisioner chose. Never taken from a field that a node can influence.
    pub node_names: Box<[Name]>,
    /// Every name and address it vouches for, `node_names` included.
    pub addresses: Box<[Name]>,
    /// The Node it is linked to. Links are made from fields that a node can write.
    pub link: Option<NodeName>,
    pub provider_id: Option<Box<str>>,
    pub state: HostState,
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
    At(Timestamp),
    /// The annotation holds this, which is no RFC 3339 time.
    Unreadable(Box<str>),
}

impl Host {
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
            join_until: join_until.map_or(JoinUntil::Unset, JoinUntil::At),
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
