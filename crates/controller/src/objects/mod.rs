//! Pure decoders from one object's JSON to the core's slim types, and which source uses which.
//!
//! They borrow from the input and step over everything they do not use. An entry of a list that
//! does not parse is skipped; a field whose loss could widen an approval fails the whole object.

mod config_map;
mod csr;
pub mod declared_host;
pub mod inventory;
mod json;
pub mod messages;
mod network;
mod node;

use node_approver_api::{Collection, Resource};
use node_approver_core::quarantine::{self, Quarantine};
use node_approver_core::{GATE_NAME, Host, HostApi, Object, Source};
use node_approver_proof::{Enrolment, HostKeyError};
use node_approver_types::Name;

pub use self::config_map::{CaLocation, quarantine};
pub use self::csr::csr;
pub use self::json::{DecodeError, Lazy, key};
use self::json::{Entries, Identity, Result, Text, without_repeats};
pub(crate) use self::network::host_subnet;
pub use self::node::{NODE_LEASE_NAMESPACE, heartbeat, node};

/// Which objects a source consists of. One row below has a kind watched, and read from dumps.
pub struct Adapter {
    pub source: Source,
    pub group: &'static str,
    pub kind: &'static str,
    pub(crate) plural: &'static str,
    pub(crate) selection: Selection,
    decode: fn(&[u8]) -> Result<Option<Object>>,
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
    Quarantines: "", "ConfigMap", "configmaps", Labelled(quarantine::LABEL),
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
        let within = |namespace| resource.collection(namespace);
        match self.selection {
            Selection::All | Selection::Optional => within(None),
            Selection::Own => within(Some(own_namespace)),
            Selection::Labelled(it) => within(Some(own_namespace)).labels(&format!("{it}=true")),
            Selection::Named(namespace, name) => within(Some(namespace)).named(name),
            Selection::Single(name) | Selection::Polled(name) => within(None).named(name),
        }
    }

    /// Whether its collection has an object of this name. Labels are left to the decoder.
    pub fn selects(&self, namespace: &str, name: &str, own_namespace: &str) -> bool {
        match self.selection {
            Selection::All | Selection::Optional => true,
            Selection::Own | Selection::Labelled(_) => namespace == own_namespace,
            Selection::Named(within, called) => (within, called) == (namespace, name),
            Selection::Single(called) | Selection::Polled(called) => called == name,
        }
    }
}

/// One object of a source. `None` if it is out of the source's scope.
pub fn decode(source: &Source, json: &[u8]) -> Result<Option<Object>> {
    match source {
        Source::Inventory(scope) => Ok(inventory::host(scope, json)?.map(Object::from)),
        Source::Tokens(scope) => inventory::token(scope, json),
        _ => Adapter::of(source).map_or(Ok(None), |adapter| (adapter.decode)(json)),
    }
}

/// Whether the keys of a source's objects include their namespace.
pub fn spans_namespaces(source: &Source) -> bool {
    matches!(source, Source::Inventory(_) | Source::Tokens(_))
}

/// What stands in for an object that does not decode. It may have demanded a proof or forbidden a
/// name, so the names that can still be made out admit nobody.
/// `None` if the object is out of the source's scope, or of a kind that only helps requests.
pub fn stand_in(source: &Source, json: &[u8], error: &DecodeError) -> Option<Object> {
    let object: Lazy = serde_json::from_slice(json).ok()?;
    let text = |path: &str| object.at(path.split('.')).parse::<Text>();
    let (api, namespace) = match source {
        Source::Quarantines => {
            let stored = object.field("data").get(quarantine::DATA_KEY)?;
            let node = serde_json::from_str::<Lazy>(&stored).ok()?.get("node")?.parse().ok()?;
            return Some(Object::Quarantine(Quarantine::of(node).into()));
        }
        Source::DeclaredHosts => (HostApi::Declared, None),
        Source::Inventory(scope) => {
            let cluster = text("spec.clusterName");
            if cluster.zip(scope.cluster.as_ref()).is_some_and(|(its, ours)| *its != **ours) {
                return None;
            }
            (scope.api, text("metadata.namespace").map(|it| (*it).into()))
        }
        _ => return None,
    };
    let entries = |path: &str| object.at(path.split('.')).parse::<Entries>().unwrap_or_default();
    let names = ["metadata.name", "metadata.labels.node", "status.hardware.hostname"];
    let names = names.into_iter().filter_map(|path| text(path)?.parse::<Name>().ok());
    let (declared, reported) = (entries("spec.addresses"), entries("status.addresses"));
    let names = names.chain(declared.parsed()).chain(reported.addresses().map(|(_, it)| it));
    let names = without_repeats(names.filter(|name| name.as_dns().is_some()));
    let link = text("status.nodeRef.name").or(text("status.nodeName"));
    let keys = Err(HostKeyError::Undecodable(error.to_string().into()));
    Some(Object::from(Host {
        api,
        namespace,
        name: (*text("metadata.name")?).into(),
        node_names: names.clone(),
        addresses: names,
        link: link.and_then(|name| name.parse().ok()),
        enrolment: Some(Enrolment { keys, requester: None }.into()),
        ..Host::default()
    }))
}
