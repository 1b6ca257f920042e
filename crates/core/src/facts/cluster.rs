use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;

use crate::certificate::CaBundle;
use crate::model::{Key, Object, Source};
use crate::name::Name;

/// The handful of objects that concern every request: service ranges, the API server's names and
/// the kubelet CA.
#[derive(Debug, Clone, Default)]
pub(crate) struct ClusterWide(BTreeMap<(Source, Key), Object>);

impl ClusterWide {
    pub fn keys(&self, wanted: &Source) -> Vec<Key> {
        self.0.keys().filter(|(source, _)| source == wanted).map(|(_, key)| key.clone()).collect()
    }

    /// Whether that changed anything.
    pub fn set(&mut self, source: &Source, key: &Key, new: Option<Object>) -> bool {
        let place = (source.clone(), key.clone());
        let changed = self.0.remove(&place) != new;
        self.0.extend(new.map(|object| (place, object)));
        changed
    }

    pub fn kubelet_ca(&self) -> Option<&Arc<CaBundle>> {
        self.0.values().find_map(|object| match object {
            Object::KubeletCa(bundle) => Some(bundle),
            _ => None,
        })
    }

    pub fn api_server_names(&self) -> &[Name] {
        let names = self.0.values().find_map(|object| match object {
            Object::ApiServerNames(names) => Some(names.as_slice()),
            _ => None,
        });
        names.unwrap_or_default()
    }

    pub fn service_ranges(&self) -> impl Iterator<Item = &IpNet> {
        self.0.values().flat_map(|object| match object {
            Object::ServiceRanges(ranges) => ranges.as_slice(),
            _ => &[],
        })
    }
}
