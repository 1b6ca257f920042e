//! Service ranges and egress assignments.

use std::net::IpAddr;

use ipnet::IpNet;
use node_approver_core::EgressAssignment;
use serde::{Deserialize, de::IgnoredAny};

use super::json::{Entries, Identity, Result, Text, parts, without_repeats};

/// The fields that we read, in whichever kind has them.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Fields<'a> {
    #[serde(rename = "clusterIP")]
    cluster_ip: Option<Text<'a>>,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Entries<'a>,
    cidrs: Entries<'a>,
    #[serde(rename = "serviceNetwork")]
    service_network: Entries<'a>,
    items: Entries<'a>,
}

/// A Service's cluster IPs, each as a range of one address; a ServiceCIDR's ranges; or those of
/// OpenShift's Network, both wished for and in force.
pub fn service_ranges(json: &[u8]) -> Result<Vec<IpNet>> {
    let (_, spec, status) = parts::<Fields, Fields>(json)?;
    let first = spec.cluster_ip.as_deref().and_then(|text| text.parse::<IpAddr>().ok());
    let addresses = first.into_iter().chain(spec.cluster_ips.parsed());
    let lists = [&spec.cidrs, &spec.service_network, &status.service_network];
    let ranges = lists.into_iter().flat_map(Entries::parsed);
    Ok(without_repeats(addresses.map(|it| it.to_canonical().into()).chain(ranges)).into())
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct HostSubnet<'a> {
    metadata: Identity<'a>,
    #[serde(default, rename = "egressIPs")]
    egress_ips: Entries<'a>,
}

/// Only `egressIPs` counts: `egressCIDRs` says what the node could be given, not what it has.
pub fn host_subnet(json: &[u8]) -> Result<Vec<EgressAssignment>> {
    let HostSubnet { metadata, egress_ips } = serde_json::from_slice(json)?;
    let addresses = egress_ips.iter().filter_map(|it| it.parse::<Text>());
    Ok(addresses.filter_map(|address| assignment(&metadata.name, &address)).collect())
}

pub fn egress_ip(json: &[u8]) -> Result<Vec<EgressAssignment>> {
    let (_, _, status) = parts::<IgnoredAny, Fields>(json)?;
    let items = status.items.iter();
    Ok(items.filter_map(|it| assignment(&it.get("node")?, &it.get("egressIP")?)).collect())
}

fn assignment(node: &str, address: &str) -> Option<EgressAssignment> {
    let address = address.parse::<IpAddr>().ok()?.to_canonical();
    Some(EgressAssignment { node: node.parse().ok()?, address })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(fields: &str) -> Vec<u8> {
        format!(r#"{{"metadata":{{"name":"a"}},{fields}}}"#).into_bytes()
    }

    #[test]
    fn each_kind_gives_its_service_ranges() {
        let service = r#""spec":{"clusterIP":"10.0.0.1","clusterIPs":["10.0.0.1","fd00::1"]}"#;
        let network = r#""spec":{"serviceNetwork":["10.0.0.0/8"]},"status":{"serviceNetwork":["fd00::/112"]}"#;
        for (found, expected) in [
            (service_ranges(&object(service)), "[10.0.0.1/32, fd00::1/128]"),
            (service_ranges(&object(r#""spec":{"clusterIP":"None"}"#)), "[]"),
            (service_ranges(&object(r#""spec":{"cidrs":["x","10.0.0.0/8"]}"#)), "[10.0.0.0/8]"),
            (service_ranges(&object(network)), "[10.0.0.0/8, fd00::/112]"),
        ] {
            assert_eq!(format!("{:?}", found.unwrap()), expected);
        }
    }

    #[test]
    fn only_assigned_egress_addresses_count() {
        let subnet = r#""egressIPs":["","192.0.2.1"],"egressCIDRs":["192.0.2.0/24"]"#;
        let ovn = r#""spec":{"egressIPs":["192.0.2.1","192.0.2.2"]},
            "status":{"items":[{"node":"b"},{"node":"a","egressIP":"192.0.2.1"}]}"#;
        let assigned = [assignment("a", "192.0.2.1").unwrap()];
        assert_eq!(host_subnet(&object(subnet)).unwrap(), assigned);
        assert_eq!(egress_ip(&object(ovn)).unwrap(), assigned);
        assert_eq!(host_subnet(&object(r#""egressIPs":null"#)).unwrap(), []);
    }
}
