//! Decodes objects of any kind, which come from a dump and not from one source's watch.

use node_approver_core::config::Config;
use node_approver_core::model::{Answer, Object, Source, Update};

use super::json::{DecodeError, Identity, non_empty};
use super::node::{NODE_LEASE_NAMESPACE, heartbeat};
use super::{Adapter, CaLocation, decode, kubeadm_config, spans_namespaces};

#[derive(Debug)]
pub enum Decoded {
    /// Always a `Put`. Saying which sources are complete is the caller's job.
    Update(Update),
    /// From a node's Lease.
    Answer(Answer),
}

/// Gives each object to the sources that would have watched it. Objects may come in any order.
pub struct UniversalDecoder {
    sources: Vec<Source>,
    own_namespace: String,
    /// Best first. Those behind one that has been found are dropped.
    ca_locations: Vec<CaLocation>,
}

impl UniversalDecoder {
    pub fn new(config: &Config, own_namespace: &str) -> Self {
        Self {
            sources: Source::ALWAYS.iter().cloned().chain(config.sources()).collect(),
            own_namespace: own_namespace.to_owned(),
            ca_locations: CaLocation::candidates(config.kubelet_ca.as_ref(), own_namespace),
        }
    }

    /// Empty for an object that is of no use or out of scope.
    pub fn decode(
        &mut self,
        api_version: &str,
        kind: &str,
        json: &[u8],
    ) -> Result<Vec<Decoded>, DecodeError> {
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
        let mut ranked = self.ca_locations.iter().enumerate();
        if (group, kind) == ("", "ConfigMap")
            && let Some((rank, at)) =
                ranked.find(|(_, at)| at.namespace == namespace && at.name == name)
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
    use node_approver_core::config::KubeletCa;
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
