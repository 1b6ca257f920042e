//! Pure decoders from one object's JSON to the core's slim types, and which source uses which.
//!
//! They borrow from the input and step over everything they do not use. An entry of a list that
//! does not parse is skipped; a field whose loss could widen an approval fails the whole object.

mod config_map;
mod csr;
pub mod declared_host;
pub mod inventory;
mod json;
pub mod kubeadm_config;
pub mod messages;
mod network;
mod node;

use itertools::Itertools;
use node_approver_api::{Collection, Resource};
use node_approver_core::quarantine::{self, Quarantine};
use node_approver_core::{Answer, Config, GATE_NAME, Host, HostApi, Object, Source, Update};
use node_approver_proof::{Enrolment, HostKeyError};
use node_approver_types::Name;

pub(crate) use self::config_map::CaLocation;
pub use self::config_map::quarantine;
pub use self::csr::csr;
pub(crate) use self::json::key;
pub use self::json::{DecodeError, Lazy};
use self::json::{Entries, Identity, Result, Text, non_empty, without_repeats};
pub(crate) use self::network::host_subnet;
pub(crate) use self::node::heartbeat;
pub use self::node::{NODE_LEASE_NAMESPACE, node};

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

    /// Whether [`Self::collection`] has an object of this name. Labels are left to the decoder.
    fn selects(&self, namespace: &str, name: &str, own_namespace: &str) -> bool {
        match self.selection {
            Selection::All | Selection::Optional => true,
            Selection::Own | Selection::Labelled(_) => namespace == own_namespace,
            Selection::Named(within, called) => (within, called) == (namespace, name),
            Selection::Single(called) | Selection::Polled(called) => called == name,
        }
    }
}

/// One object of a source. `None` if it is out of the source's scope.
pub(crate) fn decode(source: &Source, json: &[u8]) -> Result<Option<Object>> {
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

#[derive(Debug)]
pub enum Decoded {
    /// Always a `Put`. Saying which sources are complete is the caller's job.
    Update(Update),
    /// From a node's Lease.
    Answer(Answer),
}

/// Gives each object of a dump to the sources that would have watched it. They may come in any order.
pub struct UniversalDecoder {
    sources: Vec<Source>,
    own_namespace: String,
    /// Best first. Those behind one that has been found are dropped.
    ca_locations: Vec<CaLocation>,
}

impl UniversalDecoder {
    pub fn new(config: &Config, own_namespace: &str) -> Self {
        let sources = Source::ALWAYS.iter().cloned().chain(config.sources()).collect();
        let ca_locations = CaLocation::candidates(config.kubelet_ca.as_ref(), own_namespace);
        Self { sources, own_namespace: own_namespace.to_owned(), ca_locations }
    }

    /// Empty for an object that is of no use or out of scope.
    pub fn decode(&mut self, api_version: &str, kind: &str, json: &[u8]) -> Result<Vec<Decoded>> {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let identity = Identity::of(json);
        let (namespace, name) = match &identity {
            Ok(it) => (non_empty(&it.namespace).unwrap_or_default(), &*it.name),
            Err(_) if matches!(kind, "CertificateSigningRequest" | "Node") => {
                return Err(DecodeError("it has no name".into()));
            }
            Err(_) => ("", ""),
        };
        if (group, kind, namespace) == ("coordination.k8s.io", "Lease", NODE_LEASE_NAMESPACE) {
            let lease = heartbeat(json).map(Some).map_err(|error| error.to_string());
            return Ok(vec![Decoded::Answer(Answer::Heartbeat { node: name.parse()?, lease })]);
        }
        let mut all = Vec::new();
        let is_here = |at: &CaLocation| at.namespace == namespace && at.name == name;
        if (group, kind) == ("", "ConfigMap")
            && let Some((rank, at)) = self.ca_locations.iter().find_position(|at| is_here(at))
            && let Some(bundle) = at.bundle(json)?
        {
            self.ca_locations.truncate(rank + 1);
            let put = Update::Put(Source::KubeletCa, "".into(), Object::KubeletCa(bundle.into()));
            all.push(Decoded::Update(put));
        }
        let is_watched_by = |source: &&Source| match source {
            Source::Inventory(it) => (it.api.group(), it.api.kind()) == (group, kind),
            Source::Tokens(_) => (kubeadm_config::GROUP, kubeadm_config::KIND) == (group, kind),
            _ if identity.is_err() => false,
            _ => Adapter::of(source).is_some_and(|it| {
                (it.group, it.kind) == (group, kind)
                    && it.selects(namespace, name, &self.own_namespace)
            }),
        };
        for source in self.sources.iter().filter(is_watched_by) {
            if let Some(object) = decode(source, json)? {
                let key = identity.as_ref().map_err(Clone::clone)?.key(spans_namespaces(source));
                all.push(Decoded::Update(Update::Put(source.clone(), key, object)));
            }
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use node_approver_core::KubeletCa;
    use serde_json::json;

    use super::*;

    /// The source and key of each fact in an object that suits every kind.
    fn sorted(
        universal: &mut UniversalDecoder,
        api_version: &str,
        kind: &str,
        path: &str,
    ) -> String {
        let mut ca = rcgen::CertificateParams::default();
        ca.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let pem = ca.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
        let (namespace, name) = path.split_once('/').unwrap_or(("", path));
        let object = json!({
            "metadata": {"namespace": namespace, "name": name, "labels": {"node-approver/record": "true"}},
            "spec": {}, "data": {"ca.crt": pem, "ca-bundle.crt": pem, "client-ca-file": pem},
        });
        let facts = universal.decode(api_version, kind, object.to_string().as_bytes()).unwrap();
        String::from_iter(facts.iter().map(|decoded| match decoded {
            Decoded::Update(Update::Put(source, key, _)) => format!("{source}:{key}"),
            Decoded::Answer(Answer::Heartbeat { node, .. }) => format!("heartbeat:{node}"),
            other => panic!("{other:?}"),
        }))
    }

    #[test]
    fn objects_go_to_the_source_that_would_have_watched_them() {
        let mut universal = UniversalDecoder::new(&Config::default(), "own");
        for (api_version, kind, path, expected) in [
            ("v1", "Node", "a", "nodes:a"),
            ("config.openshift.io/v1", "Node", "cluster", ""),
            (
                "certificates.k8s.io/v1beta1",
                "CertificateSigningRequest",
                "c",
                "certificatesigningrequests:c",
            ),
            ("machine.openshift.io/v1beta1", "Machine", "n/m", "machines.machine.openshift.io:n/m"),
            ("machine.openshift.io/v1beta1", "MachineSet", "n/m", ""),
            ("cluster.x-k8s.io/v1beta2", "Machine", "n/m", ""),
            ("v1", "Service", "default/kubernetes", "kubernetes-service:kubernetes"),
            ("v1", "Service", "other/kubernetes", ""),
            ("networking.k8s.io/v1", "ServiceCIDR", "s", "servicecidrs:s"),
            ("config.openshift.io/v1", "Network", "cluster", "networks:cluster"),
            ("operator.openshift.io/v1", "Network", "cluster", ""),
            ("network.openshift.io/v1", "HostSubnet", "a", "hostsubnets:a"),
            ("k8s.ovn.org/v1", "EgressIP", "e", "egressips:e"),
            ("coordination.k8s.io/v1", "Lease", "kube-node-lease/a", "heartbeat:a"),
            ("coordination.k8s.io/v1", "Lease", "kube-system/a", ""),
            ("v1", "ConfigMap", "own/node-record-a", "records:node-record-a"),
            ("node-approver.io/v1", "DeclaredHost", "own/a", "declaredhosts:a"),
            ("node-approver.io/v1", "DeclaredHost", "other/a", ""),
            ("v1", "ConfigMap", "other/node-record-a", ""),
        ] {
            assert_eq!(sorted(&mut universal, api_version, kind, path), expected, "{kind} {path}");
        }
    }

    #[test]
    fn a_lesser_ca_never_replaces_a_better_one() {
        let mut universal = UniversalDecoder::new(&Config::default(), "own");
        let taken = [
            "own/kube-root-ca.crt",
            "openshift-config-managed/csr-controller-ca",
            "openshift-config-managed/kubelet-serving-ca",
        ]
        .map(|path| sorted(&mut universal, "v1", "ConfigMap", path).contains("kubelet-ca:"));
        assert_eq!(taken, [true, true, false]);
    }

    #[test]
    fn one_config_map_can_hold_both_cas() {
        let (namespace, name) = ("kube-system", "extension-apiserver-authentication");
        let key = "client-ca-file".into();
        let at = KubeletCa::ConfigMap { namespace: namespace.into(), name: name.into(), key };
        let mut config = Config { kubelet_ca: Some(at), ..Config::default() };
        config.recovery.with_proof = true;
        let mut universal = UniversalDecoder::new(&config, "own");
        let facts = sorted(&mut universal, "v1", "ConfigMap", &format!("{namespace}/{name}"));
        assert_eq!(facts, format!("kubelet-ca:client-ca:{name}"));
    }
}
