//! Service ranges and egress assignments.

use std::net::IpAddr;

use ipnet::IpNet;
use node_approver_core::model::EgressAssignment;
use serde::{Deserialize, de::IgnoredAny};

use super::json::{DecodeError, Entries, Identity, Text, parts, without_repeats};

/// The fields that hold service ranges, in whichever kind has them.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Ranges<'a> {
    #[serde(rename = "clusterIP")]
    cluster_ip: Option<Text<'a>>,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Entries<'a>,
    cidrs: Entries<'a>,
    #[serde(rename = "serviceNetwork")]
    service_network: Entries<'a>,
}

/// A Service's cluster IPs, each as a range of one address.
pub fn service_ranges(json: &[u8]) -> Result<Vec<IpNet>, DecodeError> {
    let (_, spec, _) = parts::<Ranges, IgnoredAny>(json)?;
    let first = spec.cluster_ip.as_deref().and_then(|text| text.parse::<IpAddr>().ok());
    let addresses = first.into_iter().chain(spec.cluster_ips.parsed());
    Ok(without_repeats(addresses.map(|address| IpNet::from(address.to_canonical()))).into())
}

pub fn service_cidr_ranges(json: &[u8]) -> Result<Vec<IpNet>, DecodeError> {
    let (_, spec, _) = parts::<Ranges, IgnoredAny>(json)?;
    Ok(spec.cidrs.parsed().collect())
}

/// The service ranges of OpenShift's Network, both wished for and in force.
pub fn network_ranges(json: &[u8]) -> Result<Vec<IpNet>, DecodeError> {
    let (_, spec, status) = parts::<Ranges, Ranges>(json)?;
    Ok(without_repeats(spec.service_network.parsed().chain(status.service_network.parsed())).into())
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct HostSubnet<'a> {
    metadata: Identity<'a>,
    #[serde(default, rename = "egressIPs")]
    egress_ips: Entries<'a>,
}

/// Only `egressIPs` counts: `egressCIDRs` says what the node could be given, not what it has.
pub fn host_subnet(json: &[u8]) -> Result<Vec<EgressAssignment>, DecodeError> {
    let HostSubnet { metadata, egress_ips } = serde_json::from_slice(json)?;
    Ok(egress_ips
        .iter()
        .filter_map(|it| assignment(&metadata.name, &it.parse::<Text>()?))
        .collect())
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct EgressStatus<'a> {
    items: Entries<'a>,
}

pub fn egress_ip(json: &[u8]) -> Result<Vec<EgressAssignment>, DecodeError> {
    let (_, _, status) = parts::<IgnoredAny, EgressStatus>(json)?;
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
            (
                service_cidr_ranges(&object(r#""spec":{"cidrs":["x","10.0.0.0/8"]}"#)),
                "[10.0.0.0/8]",
            ),
            (network_ranges(&object(network)), "[10.0.0.0/8, fd00::/112]"),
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
