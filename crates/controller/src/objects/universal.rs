//! Which source an object of any kind belongs to, for objects that did not come from a watch.

use std::sync::Arc;

use node_approver_core::config::{Config, Inventory};
use node_approver_core::model::{Answer, HostApi, Object, Source, Update};

use super::json::{Identity, non_empty};
use super::{
    ADAPTERS, CaLocation, DecodeError, NODE_LEASE_NAMESPACE, declared_host, inventory,
    kubeadm_config,
};
use crate::objects;

/// What one object tells the core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decoded {
    /// Always a `Put`. Saying which sources are complete is the caller's job.
    Update(Update),
    /// From a node's Lease.
    Answer(Answer),
}

/// Sorts the objects of a dump, in any order, as the live sources would.
pub struct UniversalDecoder {
    inventories: Vec<Arc<Inventory>>,

    takes_client_ca: bool,
    own_namespace: String,
    /// Best first. Those behind one that has been found are dropped.
    ca_locations: Vec<CaLocation>,
}

impl UniversalDecoder {
    pub fn new(config: &Config, own_namespace: &str) -> Self {
        Self {
            inventories: config.machines.clone(),

            takes_client_ca: config.recovery.with_proof,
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
        if let Some(api) = HostApi::from_group(group).filter(|api| api.kind() == kind) {
            return self.hosts(api, json);
        }
        let Ok(Identity { name, namespace }) = Identity::of(json) else {
            return match kind {
                "CertificateSigningRequest" | "Node" => Err(DecodeError("it has no name".into())),
                _ => Ok(Vec::new()),
            };
        };
        let namespace = non_empty(&namespace).unwrap_or_default();
        if let Some(adapter) = ADAPTERS.iter().find(|it| it.covers(group, kind, namespace, &name)) {
            return Ok(vec![put(adapter.source.clone(), &name, (adapter.decode)(json)?)]);
        }
        match (group, kind, namespace) {
            ("", "ConfigMap", _) => self.config_map(namespace, &name, json),
            (_, declared_host::KIND, _)
                if api_version == declared_host::API_VERSION && namespace == self.own_namespace =>
            {
                Ok(vec![put(Source::DeclaredHosts, &name, declared_host::decode(json)?.into())])
            }
            (kubeadm_config::GROUP, kubeadm_config::KIND, _) => self.tokens(json),
            ("coordination.k8s.io", "Lease", NODE_LEASE_NAMESPACE) => {
                let lease = objects::heartbeat(json).map(Some).map_err(|error| error.to_string());
                Ok(vec![Decoded::Answer(Answer::Heartbeat { node: name.parse()?, lease })])
            }
            _ => Ok(Vec::new()),
        }
    }

    fn hosts(&self, api: HostApi, json: &[u8]) -> Result<Vec<Decoded>, DecodeError> {
        let mut facts = Vec::new();
        for scope in self.inventories.iter().filter(|scope| scope.api == api) {
            if let Some(host) = inventory::host(scope, json)?.map(Object::from) {
                let key = objects::key(json, true)?;
                facts.push(put(Source::Inventory(scope.clone()), &key, host));
            }
        }
        Ok(facts)
    }

    fn tokens(&self, json: &[u8]) -> Result<Vec<Decoded>, DecodeError> {
        let (mut facts, key) = (Vec::new(), objects::key(json, true)?);
        for scope in self.inventories.iter().filter(|it| it.bind_tokens) {
            let token = kubeadm_config::token(scope, json)?;
            facts.extend(token.map(|token| put(Source::Tokens(scope.clone()), &key, token)));
        }
        Ok(facts)
    }

    fn config_map(
        &mut self,
        namespace: &str,
        name: &str,
        json: &[u8],
    ) -> Result<Vec<Decoded>, DecodeError> {
        let at = CaLocation::of_client_ca();
        if self.takes_client_ca
            && (&*at.namespace, &*at.name) == (namespace, name)
            && let Some(bundle) = at.bundle(json)?
        {
            return Ok(vec![put(Source::ClientCa, name, Object::ClientCa(bundle.into()))]);
        }
        let mut ranked = self.ca_locations.iter().enumerate();
        if let Some((rank, at)) =
            ranked.find(|(_, at)| at.namespace == namespace && at.name == name)
            && let Some(bundle) = at.bundle(json)?
        {
            self.ca_locations.truncate(rank + 1);
            return Ok(vec![put(Source::KubeletCa, "", Object::KubeletCa(bundle.into()))]);
        }
        if namespace == self.own_namespace
            && let Some(it) = objects::quarantine(json)?
        {
            return Ok(vec![put(Source::Quarantines, name, Object::Quarantine(it.into()))]);
        }
        let record = if namespace == self.own_namespace {
            objects::record(json)?.map(Object::Record)
        } else {
            None
        };
        Ok(Vec::from_iter(record.map(|record| put(Source::Records, name, record))))
    }
}

fn put(source: Source, key: &str, object: Object) -> Decoded {
    Decoded::Update(Update::Put(source, key.into(), object))
}

#[cfg(test)]
mod tests {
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
            "spec": {}, "data": {"ca.crt": pem, "ca-bundle.crt": pem},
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
        .map(|path| sorted(&mut universal, "v1", "ConfigMap", path) == "kubelet-ca:");
        assert_eq!(taken, [true, true, false]);
    }
}
