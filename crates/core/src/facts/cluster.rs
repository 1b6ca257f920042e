use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use crate::certificate::CaBundle;
use crate::model::{Key, Object, Source};
use crate::name::{DnsName, Name};

const API_SERVICE_NAMES: [&str; 4] =
    ["kubernetes", "kubernetes.default", "openshift", "openshift.default"];
const API_SERVICE_PREFIX: &str = "kubernetes.default.svc.";
const DEFAULT_CLUSTER_DOMAIN: &str = "cluster.local";

/// The handful of objects that concern every request: service ranges, the API server's names and
/// the kubelet CA.
#[derive(Debug, Default)]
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

    pub fn is_service_name(&self, name: &Name) -> bool {
        match name {
            Name::Ip(address) => self.is_service_address(address),
            Name::Dns(name) => self.is_service_dns_name(name),
        }
    }

    fn is_service_address(&self, address: &IpAddr) -> bool {
        self.0.values().any(|object| match object {
            Object::ServiceRanges(ranges) => ranges.iter().any(|range| range.contains(address)),
            _ => false,
        })
    }

    fn is_service_dns_name(&self, name: &DnsName) -> bool {
        let text = name.as_str();
        let is_internal = |stem: &str| stem.ends_with(".svc") || stem.ends_with(".pod");
        API_SERVICE_NAMES.contains(&text)
            || text.starts_with(API_SERVICE_PREFIX)
            || text.ends_with(".svc")
            || self.cluster_domains().filter_map(|domain| name.below(domain)).any(is_internal)
    }

    /// The API server's certificate gives away a cluster domain other than the default.
    fn cluster_domains(&self) -> impl Iterator<Item = &str> {
        let names = self.api_server_names().iter().filter_map(Name::as_dns);
        let named = names.filter_map(|name| name.as_str().strip_prefix(API_SERVICE_PREFIX));
        named.chain([DEFAULT_CLUSTER_DOMAIN])
    }
}
