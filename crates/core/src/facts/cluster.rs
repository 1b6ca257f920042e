use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use node_approver_types::certificate::CaBundle;
use node_approver_types::key::KeyId;
use node_approver_types::name::Name;

use crate::model::{Object, ObjectKey, Source};

/// The handful of objects that concern every request: service ranges, the API server's names and
/// the CAs.
#[derive(Debug, Clone, Default)]
pub(crate) struct ClusterWide {
    objects: BTreeMap<(Source, ObjectKey), Object>,
    /// The keys of the CAs by which a proof may name this cluster. The kubelet CA is among them,
    /// since a dump or an admin's kubeconfig may show no other that a node knows.
    pub identity: Vec<KeyId>,
}

impl ClusterWide {
    pub fn keys(&self, wanted: &Source) -> Vec<ObjectKey> {
        self.objects
            .keys()
            .filter(|(source, _)| source == wanted)
            .map(|(_, key)| key.clone())
            .collect()
    }

    /// Whether that changed anything.
    pub fn set(&mut self, source: &Source, key: &ObjectKey, new: Option<Object>) -> bool {
        let place = (source.clone(), key.clone());
        let changed = self.objects.remove(&place) != new;
        self.objects.extend(new.map(|object| (place, object)));
        if changed {
            self.identity = self.objects.values().flat_map(identity_in).collect();
        }
        changed
    }

    pub fn has_gate(&self) -> bool {
        self.objects.values().any(|object| matches!(object, Object::Gate))
    }

    pub fn kubelet_ca(&self) -> Option<&Arc<CaBundle>> {
        self.objects.values().find_map(|object| match object {
            Object::KubeletCa(bundle) => Some(bundle),
            _ => None,
        })
    }

    pub fn client_ca(&self) -> Option<&Arc<CaBundle>> {
        self.objects.values().find_map(|object| match object {
            Object::ClientCa(bundle) => Some(bundle),
            _ => None,
        })
    }

    pub fn api_server_names(&self) -> &[Name] {
        let names = self.objects.values().find_map(|object| match object {
            Object::ApiServerNames(names) => Some(names.as_slice()),
            _ => None,
        });
        names.unwrap_or_default()
    }

    pub fn service_ranges(&self) -> impl Iterator<Item = &IpNet> {
        self.objects.values().flat_map(|object| match object {
            Object::ServiceRanges(ranges) => ranges.as_slice(),
            _ => &[],
        })
    }
}

fn identity_in(object: &Object) -> Vec<KeyId> {
    match object {
        Object::ApiServerCa(keys) => keys.clone(),
        Object::KubeletCa(bundle) => {
            bundle.authorities.iter().filter_map(|ca| KeyId::of_certificate(&ca.der)).collect()
        }
        _ => Vec::new(),
    }
}
