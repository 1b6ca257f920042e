use std::sync::Arc;

use ipnet::IpNet;
use node_approver_types::certificate::{CaBundle, Lifetime};
use node_approver_types::key::KeyId;
use node_approver_types::name::Name;

use super::table::Table;
use crate::model::Object;

/// The handful of objects that concern every request: service ranges, the API server's names and
/// the CAs.
#[derive(Debug, Clone, Default)]
pub(crate) struct ClusterWide {
    pub(super) objects: Table<Object>,
    /// The keys of the CAs by which a proof may name this cluster. The kubelet CA is among them,
    /// since a dump or an admin's kubeconfig may show no other that a node knows.
    pub identity: Vec<KeyId>,
}

impl ClusterWide {
    pub(super) fn update_identity(&mut self) {
        self.identity = self.objects.iter().flat_map(identity_in).collect();
    }

    pub fn has_gate(&self) -> bool {
        self.objects.iter().any(|object| matches!(object, Object::Gate))
    }

    pub fn kubelet_ca(&self) -> Option<&Arc<CaBundle>> {
        self.objects.iter().find_map(|object| match object {
            Object::KubeletCa(bundle) => Some(bundle),
            _ => None,
        })
    }

    pub fn client_ca(&self) -> Option<&Arc<CaBundle>> {
        self.objects.iter().find_map(|object| match object {
            Object::ClientCa(bundle) => Some(bundle),
            _ => None,
        })
    }

    pub fn api_server_certificate(&self) -> Option<Lifetime> {
        self.objects.iter().find_map(|object| match object {
            Object::ApiServerCertificate(lifetime) => *lifetime,
            _ => None,
        })
    }

    pub fn api_server_names(&self) -> &[Name] {
        let names = self.objects.iter().find_map(|object| match object {
            Object::ApiServerNames(names) => Some(names.as_slice()),
            _ => None,
        });
        names.unwrap_or_default()
    }

    pub fn service_ranges(&self) -> impl Iterator<Item = &IpNet> {
        self.objects.iter().flat_map(|object| match object {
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
