//! Which objects each source consists of. One row here has a kind watched, and read from dumps.

use node_approver_api::{Collection, Resource};
use node_approver_core::model::{GATE_NAME, Object, Source};

use super::json::{DecodeError, Identity};
use super::{config_map, csr, declared_host, inventory, kubeadm_config, network, node};

pub struct Adapter {
    pub source: Source,
    pub group: &'static str,
    pub kind: &'static str,
    pub(crate) plural: &'static str,
    pub(crate) selection: Selection,
    decode: fn(&[u8]) -> Result<Option<Object>, DecodeError>,
}

#[derive(Clone, Copy)]
pub(crate) enum Selection {
    /// All objects of a cluster-scoped kind that every cluster has.
    All,
    /// The same for a kind that may not be installed.
    Optional,
    /// The objects in our own namespace, of a kind that may not be installed.
    Own,
    /// The objects of a built-in kind in our own namespace that have this label set to `true`.
    Labelled(&'static str),
    /// One object of a built-in kind, by its namespace and name.
    Named(&'static str, &'static str),
    /// One object, by its name, of a cluster-scoped kind that may not be installed.
    Single(&'static str),
    /// One object, by its name, of an optional kind that we may get but not watch.
    Polled(&'static str),
}

macro_rules! adapters {
    ($($source:ident: $group:expr, $kind:expr, $plural:expr, $selection:expr, $decode:path => $wrap:expr;)*) => {
        pub static ADAPTERS: &[Adapter] = &[$(Adapter {
            source: Source::$source,
            group: $group,
            kind: $kind,
            plural: $plural,
            selection: { use Selection::*; $selection },
            decode: |json| $decode(json).map($wrap).map(Into::into),
        }),*];
    };
}

adapters! {
    Requests: "certificates.k8s.io", "CertificateSigningRequest", "certificatesigningrequests", All,
        csr::csr => |csr| Object::Request(csr.into());
    Nodes: "", "Node", "nodes", All, node::node => |node| Object::Node(node.into());
    HostSubnets: "network.openshift.io", "HostSubnet", "hostsubnets", Optional,
        network::host_subnet => Object::Egress;
    EgressIps: "k8s.ovn.org", "EgressIP", "egressips", Optional, network::egress_ip => Object::Egress;
    ServiceCidrs: "networking.k8s.io", "ServiceCIDR", "servicecidrs", Optional,
        network::service_ranges => Object::ServiceRanges;
    KubernetesService: "", "Service", "services", Named("default", "kubernetes"),
        network::service_ranges => Object::ServiceRanges;
    Network: "config.openshift.io", "Network", "networks", Polled("cluster"),
        network::service_ranges => Object::ServiceRanges;
    DeclaredHosts: "node-approver.io", declared_host::KIND, "declaredhosts", Own,
        declared_host::decode => Object::from;
    Gate: "admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings",
        Single(GATE_NAME), Identity::of => |_| Object::Gate;
    ClientCa: "", "ConfigMap", "configmaps", Named("kube-system", "extension-apiserver-authentication"),
        config_map::client_ca => |ca| ca.map(|it| Object::ClientCa(it.into()));
    Quarantines: "", "ConfigMap", "configmaps", Labelled(node_approver_core::quarantine::LABEL),
        config_map::quarantine => |found| found.map(|it| Object::Quarantine(it.into()));
    Records: "", "ConfigMap", "configmaps", Labelled(node_approver_core::record::LABEL),
        config_map::record => |record| record.map(|it| Object::Record(it.into()));
}

impl Adapter {
    pub fn of(source: &Source) -> Option<&'static Self> {
        ADAPTERS.iter().find(|adapter| adapter.source == *source)
    }

    /// Whether the source has every object of its kind, and not only particular ones.
    pub fn selects_all(&self) -> bool {
        matches!(self.selection, Selection::All | Selection::Optional)
    }

    /// Whether a cluster may lack its API.
    pub fn is_optional(&self) -> bool {
        !matches!(self.selection, Selection::All | Selection::Labelled(_) | Selection::Named(..))
    }

    pub(crate) fn collection(&self, resource: &Resource, own_namespace: &str) -> Collection {
        let own = || resource.collection(Some(own_namespace));
        match self.selection {
            Selection::All | Selection::Optional => resource.collection(None),
            Selection::Own => own(),
            Selection::Labelled(label) => own().labels(&format!("{label}=true")),
            Selection::Named(namespace, name) => resource.collection(Some(namespace)).named(name),
            Selection::Single(name) | Selection::Polled(name) => {
                resource.collection(None).named(name)
            }
        }
    }

    /// Whether [`Self::collection`] has an object of this name. Labels are left to the decoder.
    pub(super) fn selects(&self, namespace: &str, name: &str, own_namespace: &str) -> bool {
        match self.selection {
            Selection::All | Selection::Optional => true,
            Selection::Own | Selection::Labelled(_) => namespace == own_namespace,
            Selection::Named(within, called) => (within, called) == (namespace, name),
            Selection::Single(called) | Selection::Polled(called) => called == name,
        }
    }
}

/// One object of a source. `None` if it is out of the source's scope.
pub(crate) fn decode(source: &Source, json: &[u8]) -> Result<Option<Object>, DecodeError> {
    match source {
        Source::Inventory(scope) => Ok(inventory::host(scope, json)?.map(Object::from)),
        Source::Tokens(scope) => kubeadm_config::token(scope, json),
        _ => Adapter::of(source).map_or(Ok(None), |adapter| (adapter.decode)(json)),
    }
}

/// Whether the keys of a source's objects include their namespace.
pub(crate) fn spans_namespaces(source: &Source) -> bool {
    matches!(source, Source::Inventory(_) | Source::Tokens(_))
}
