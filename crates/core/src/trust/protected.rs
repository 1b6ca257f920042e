//! The names of Services, which no witness outweighs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use node_approver_types::name::{DnsName, Name};

use super::Evidence;
use crate::model::{Provides, Source};
use crate::reason::Objection;

const API_SERVICE_NAMES: [&str; 4] =
    ["kubernetes", "kubernetes.default", "openshift", "openshift.default"];
const API_SERVICE_PREFIX: &str = "kubernetes.default.svc.";
const DEFAULT_CLUSTER_DOMAIN: &str = "cluster.local";

/// Why the name is a Service's. Fails if a source that could show that is yet to be listed.
pub(super) fn service_name(evidence: &Evidence, name: &Name) -> Result<Option<Objection>, Source> {
    let (objection, needed): (_, &[_]) = match name {
        Name::Ip(address) => (service_address(evidence, address.ip()), &[Provides::ServiceRanges]),
        Name::Dns(name) if is_service_dns_name(evidence, name) => (Some(Objection::Protected), &[]),
        // The API server's certificate tells the cluster's domain.
        Name::Dns(name) if [".svc.", ".pod."].iter().any(|zone| name.as_str().contains(zone)) => {
            (None, &[Provides::ApiServerNames])
        }
        Name::Dns(_) => (None, &[]),
    };
    if objection.is_some() { Ok(objection) } else { evidence.check_known(needed).map(|()| None) }
}

fn service_address(evidence: &Evidence, address: IpAddr) -> Option<Objection> {
    let mut all = evidence.service_ranges().chain(&evidence.config.serving.service_ranges);
    let ranges = all.clone().filter(|range| range.contains(&address));
    let range = *ranges.max_by_key(|range| range.prefix_len())?;
    // The `kubernetes` Service counts as a range of one address. If it cannot be read, take the first
    // address of each range, which is where Kubernetes puts it.
    let is_api_service = range == address.into()
        || (!evidence.is_listed(&Source::KubernetesService)
            && all.any(|range| first_address(range) == address));
    if is_api_service {
        return Some(Objection::Protected);
    }
    let is_the_nodes = evidence.config.serving.node_ranges.iter().any(|own| own.contains(&address));
    (!is_the_nodes).then_some(Objection::InServiceRange(range))
}

fn first_address(range: &IpNet) -> IpAddr {
    match range.network() {
        IpAddr::V4(network) => Ipv4Addr::from_bits(network.to_bits() | 1).into(),
        IpAddr::V6(network) => Ipv6Addr::from_bits(network.to_bits() | 1).into(),
    }
}

fn is_service_dns_name(evidence: &Evidence, name: &DnsName) -> bool {
    let text = name.as_str();
    let api_names = evidence.api_server_names().iter().filter_map(Name::as_dns);
    let domains = api_names.filter_map(|name| name.as_str().strip_prefix(API_SERVICE_PREFIX));
    let mut stems = domains.chain([DEFAULT_CLUSTER_DOMAIN]).filter_map(|domain| name.below(domain));
    API_SERVICE_NAMES.contains(&text)
        || text.starts_with(API_SERVICE_PREFIX)
        || text.ends_with(".svc")
        || stems.any(|stem| stem.ends_with(".svc") || stem.ends_with(".pod"))
}
