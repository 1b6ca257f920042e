//! Where facts come from. A new source is one row here and one adapter in the controller crate:
//! decisions and indexes go by what a source provides, never by which one it is.

use std::fmt;
use std::sync::Arc;

use crate::model::Inventory;

/// Of the admission policy that stops Kubernetes' own approver, and of its binding.
pub const GATE_NAME: &str = "node-approver-gate";

/// The kind of fact that a source has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provides {
    Requests,
    Nodes,
    Records,
    Quarantines,
    Hosts,
    Egress,
    ServiceRanges,
    ApiServerNames,
    KubeletCa,
    Tokens,
    ClientCa,
    Gate,
}

macro_rules! sources {
    ($($(#[$doc:meta])* $variant:ident: $name:literal => $provides:ident,)*) => {
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Source {
            /// CSRs. Those for other signers may be left out.
            Requests,
            Nodes,
            Records,
            Inventory(Arc<Inventory>),
            /// The configuration's `hosts`, which the core feeds to itself.
            Declared,
            $($(#[$doc])* $variant,)*
            /// The hosts that a person has named to a command.
            Operator,
            /// The KubeadmConfigs of an inventory with `bindTokens`.
            Tokens(Arc<Inventory>),
            /// The CAs that the API server takes client certificates from, under `recovery.withProof`.
            ClientCa,
        }

        impl Source {
            /// Every source that does not depend on the configuration.
            pub const ALWAYS: &[Self] =
                &[Self::Requests, Self::Nodes, Self::Records, $(Self::$variant),*];

            fn row(&self) -> (&'static str, Provides) {
                match self {
                    Self::Requests => ("certificatesigningrequests", Provides::Requests),
                    Self::Nodes => ("nodes", Provides::Nodes),
                    Self::Records => ("records", Provides::Records),
                    Self::Inventory(_) | Self::Declared | Self::Operator => {
                        ("hosts", Provides::Hosts)
                    }
                    Self::Tokens(_) => ("kubeadmconfigs", Provides::Tokens),
                    Self::ClientCa => ("client-ca", Provides::ClientCa),
                    $(Self::$variant => ($name, Provides::$provides),)*
                }
            }
        }
    };
}

sources! {
    HostSubnets: "hostsubnets" => Egress,
    EgressIps: "egressips" => Egress,
    ServiceCidrs: "servicecidrs" => ServiceRanges,
    /// The Service `default/kubernetes`; its cluster IPs count as ranges of one address.
    KubernetesService: "kubernetes-service" => ServiceRanges,
    /// OpenShift's Network `cluster`.
    Network: "networks" => ServiceRanges,
    /// The certificates that the API servers present.
    ApiServer: "api-server-certificate" => ApiServerNames,
    KubeletCa: "kubelet-ca" => KubeletCa,
    Quarantines: "quarantines" => Quarantines,
    /// The DeclaredHosts in the approver's namespace.
    DeclaredHosts: "declaredhosts" => Hosts,
    /// The binding that is called [`GATE_NAME`].
    Gate: "gate" => Gate,
}

impl Source {
    /// Nothing may be decided without these, so they are never skipped.
    pub const ESSENTIAL: [Self; 2] = [Self::Requests, Self::Nodes];

    pub fn provides(&self) -> Provides {
        self.row().1
    }
}

/// Its name in messages and metrics.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inventory(inventory) => inventory.fmt(f),
            Self::Tokens(inventory) => write!(f, "{}/{inventory}", self.row().0),
            _ => f.write_str(self.row().0),
        }
    }
}
