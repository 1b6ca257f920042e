//! The sources that are plain kinds of object. One row here has a kind watched, and read from dumps.

use node_approver_core::model::{Object, Source};

use super::DecodeError;
use crate::objects;

#[derive(Debug)]
pub struct Adapter {
    pub source: Source,
    pub group: &'static str,
    pub kind: &'static str,
    pub(crate) scope: Scope,
    pub(crate) decode: fn(&[u8]) -> Result<Object, DecodeError>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// All objects of a cluster-scoped kind that every cluster has, with its plural.
    BuiltIn(&'static str),
    /// The same for a kind that may not be installed.
    Optional(&'static str),
    /// One object of a built-in kind: its plural, namespace and name.
    Named(&'static str, &'static str, &'static str),
    /// One object of an optional kind that we may get but not watch: its plural and name.
    Polled(&'static str, &'static str),
}

macro_rules! adapters {
    ($($source:ident: $group:literal, $kind:literal, $scope:expr, $decode:ident => $wrap:expr;)*) => {
        pub static ADAPTERS: &[Adapter] = &[$(Adapter {
            source: Source::$source,
            group: $group,
            kind: $kind,
            scope: { use Scope::*; $scope },
            decode: |json| objects::$decode(json).map($wrap),
        }),*];
    };
}

adapters! {
    Requests: "certificates.k8s.io", "CertificateSigningRequest", BuiltIn("certificatesigningrequests"),
        csr => |csr| Object::Request(Box::new(csr));
    Nodes: "", "Node", BuiltIn("nodes"), node => Object::Node;
    HostSubnets: "network.openshift.io", "HostSubnet", Optional("hostsubnets"), host_subnet => Object::Egress;
    EgressIps: "k8s.ovn.org", "EgressIP", Optional("egressips"), egress_ip => Object::Egress;
    ServiceCidrs: "networking.k8s.io", "ServiceCIDR", Optional("servicecidrs"),
        service_cidr_ranges => Object::ServiceRanges;
    KubernetesService: "", "Service", Named("services", "default", "kubernetes"),
        service_ranges => Object::ServiceRanges;
    Network: "config.openshift.io", "Network", Polled("networks", "cluster"),
        network_ranges => Object::ServiceRanges;
}

impl Adapter {
    pub fn of(source: &Source) -> Option<&'static Self> {
        ADAPTERS.iter().find(|adapter| adapter.source == *source)
    }

    /// Whether the source has every object of its kind, and not only particular ones.
    pub fn selects_all(&self) -> bool {
        matches!(self.scope, Scope::BuiltIn(_) | Scope::Optional(_))
    }

    /// Whether a cluster may lack its API.
    pub fn is_optional(&self) -> bool {
        matches!(self.scope, Scope::Optional(_) | Scope::Polled(..))
    }

    pub(super) fn covers(&self, group: &str, kind: &str, namespace: &str, name: &str) -> bool {
        (self.group, self.kind) == (group, kind)
            && match self.scope {
                Scope::BuiltIn(_) | Scope::Optional(_) => true,
                Scope::Named(_, within, called) => (within, called) == (namespace, name),
                Scope::Polled(_, called) => called == name,
            }
    }
}
