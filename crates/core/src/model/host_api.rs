//! The APIs that hosts come from.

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
