//! Addresses that a node must not be able to make us dial.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Cloud metadata services outside the link-local ranges: Alibaba, Azure, Oracle; AWS, Google.
const METADATA_V4: [Ipv4Addr; 3] = [
    Ipv4Addr::new(100, 100, 100, 200),
    Ipv4Addr::new(168, 63, 129, 16),
    Ipv4Addr::new(192, 0, 0, 192),
];
const METADATA_V6: [Ipv6Addr; 2] = [
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254),
    Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254),
];

/// Loopback is allowed: a single node may really be there.
pub fn may_dial(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let this_network = matches!(v4.octets(), [0, ..]);
            let special = v4.is_link_local() || v4.is_multicast() || v4.is_broadcast();
            !(this_network || special || METADATA_V4.contains(&v4))
        }
        IpAddr::V6(v6) if v6.is_loopback() => true,
        IpAddr::V6(v6) => match (v6.segments(), v6.octets()) {
            // IPv4 in disguise: compatible (which covers `::`), mapped, or behind NAT64.
            (
                [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..],
                [.., a, b, c, d],
            ) => may_dial([a, b, c, d].into()),
            _ => !(v6.is_unicast_link_local() || v6.is_multicast() || METADATA_V6.contains(&v6)),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ordinary_unicast_addresses_pass() {
        let refused = "0.0.0.0 0.1.2.3 169.254.169.254 169.254.0.1 224.0.0.1 255.255.255.255 \
            100.100.100.200 168.63.129.16 192.0.0.192 :: fe80::1 ff02::1 fd00:ec2::254 \
            fd20:ce::254 ::ffff:169.254.169.254 ::169.254.169.254 64:ff9b::169.254.169.254";
        let allowed = "10.0.0.1 100.100.100.201 127.0.0.2 ::1 fd00::1 2001:db8::1 ::ffff:192.0.2.1";
        for (addresses, expected) in [(refused, false), (allowed, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(may_dial(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
