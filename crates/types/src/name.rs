//! Names and addresses in canonical form, so that equal things compare equal.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;

use arcstr::ArcStr;
use derive_more::{Display, From};
use serde::{Deserialize, Serialize};

use crate::quoted;

const MAX_NAME_LENGTH: usize = 253;

/// Why a text is not a name. Each variant holds the text, quoted and safe to print.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("{0} is a wildcard")]
    Wildcard(String),
    #[error("{0} is an IP address, not a DNS name")]
    Address(String),
    #[error("{0} is not a valid DNS name or IP address")]
    Malformed(String),
    #[error("{0} is not a valid Node name")]
    NotANodeName(String),
}

/// A DNS name in lower case, without the trailing dot.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Display, Serialize)]
pub struct DnsName(ArcStr);

impl DnsName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name up to its first dot.
    pub fn first_label(&self) -> &str {
        self.0.split('.').next().unwrap_or_default()
    }

    /// What stands before `.domain`, if the name lies below that domain.
    pub fn below(&self, domain: &str) -> Option<&str> {
        self.0.strip_suffix(domain)?.strip_suffix('.')
    }
}

impl FromStr for DnsName {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let bare = text.strip_suffix('.').unwrap_or(text);
        // Underscores are not legal in host names, but real hosts have them and Go accepts them.
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_allowed);
        if bare.contains('*') {
            Err(NameError::Wildcard(quoted(text)))
        } else if bare.parse::<IpAddr>().is_ok() {
            Err(NameError::Address(quoted(text)))
        } else if bare.len() > MAX_NAME_LENGTH || !bare.split('.').all(is_label) {
            Err(NameError::Malformed(quoted(text)))
        } else {
            Ok(Self(bare.to_ascii_lowercase().into()))
        }
    }
}

/// The name of a Node: an RFC 1123 subdomain, as the API server requires. It may look like an
/// IPv4 address.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct NodeName(ArcStr);

impl NodeName {
    pub fn first_label(&self) -> &str {
        self.as_str().split('.').next().unwrap_or_default()
    }

    pub fn is_localhost(&self) -> bool {
        self.first_label() == "localhost"
    }

    /// Only to put an equal text in its place.
    pub fn text_mut(&mut self) -> &mut ArcStr {
        &mut self.0
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name as it would stand in a certificate.
    pub fn to_name(&self) -> Name {
        self.0.parse::<IpAddr>().map_or_else(|_| Name::Dns(DnsName(self.0.clone())), Name::from)
    }
}

impl FromStr for NodeName {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        let has_good_ends = |label: &str| !label.is_empty() && label.trim_matches('-') == label;
        let is_label = |label: &str| has_good_ends(label) && label.bytes().all(is_allowed);
        let is_valid = text.len() <= MAX_NAME_LENGTH && text.split('.').all(is_label);
        if is_valid { Ok(Self(text.into())) } else { Err(NameError::NotANodeName(quoted(text))) }
    }
}

/// Something a certificate can be for: a DNS name or an IP address.
#[derive(
    Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Display, From, Serialize, Deserialize,
)]
#[serde(try_from = "String", untagged)]
pub enum Name {
    #[from]
    Dns(DnsName),
    Ip(Address),
}

/// An IP address in half the room of an [`IpAddr`]. An IPv4-mapped address is its IPv4 address.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Display, Serialize)]
#[serde(untagged)]
pub enum Address {
    V4(Ipv4Addr),
    V6(Arc<Ipv6Addr>),
}

impl Address {
    pub fn ip(&self) -> IpAddr {
        match self {
            Self::V4(address) => (*address).into(),
            Self::V6(address) => (**address).into(),
        }
    }
}

impl Name {
    /// Only to put an equal text in its place.
    pub fn text_mut(&mut self) -> Option<&mut ArcStr> {
        if let Self::Dns(name) = self { Some(&mut name.0) } else { None }
    }

    pub fn as_dns(&self) -> Option<&DnsName> {
        if let Self::Dns(name) = self { Some(name) } else { None }
    }

    pub fn as_ip(&self) -> Option<IpAddr> {
        if let Self::Ip(address) = self { Some(address.ip()) } else { None }
    }

    /// The Node that would be called this, if a Node can be.
    pub fn to_node_name(&self) -> Option<NodeName> {
        self.to_string().parse().ok()
    }

    /// Reads the bytes of an `iPAddress` subject alternative name.
    pub fn from_octets(octets: &[u8]) -> Option<Self> {
        let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok().map(Self::from)
    }
}

impl From<IpAddr> for Name {
    fn from(address: IpAddr) -> Self {
        Self::Ip(match address.to_canonical() {
            IpAddr::V4(address) => Address::V4(address),
            IpAddr::V6(address) => Address::V6(address.into()),
        })
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        text.parse::<IpAddr>().map(Self::from).or_else(|_| text.parse().map(Self::Dns))
    }
}

macro_rules! read_from_text {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = NameError;

            fn try_from(text: String) -> Result<Self, NameError> {
                text.parse()
            }
        }
    )*};
}
read_from_text!(Name, NodeName);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_name_are_equal() {
        for (written, canonical) in [
            ("Node-A.Corp.Example.", "node-a.corp.example"),
            ("2001:db8:0:1:0:0:0:0", "2001:db8:0:1::"),
            ("2001:DB8::A", "2001:db8::a"),
            ("::ffff:192.0.2.1", "192.0.2.1"),
            ("my_host", "my_host"),
        ] {
            let name = written.parse::<Name>().unwrap();
            assert_eq!(name.to_string(), canonical);
            assert_eq!(serde_json::to_value(&name).unwrap(), canonical);
        }
    }

    #[test]
    fn what_is_no_name_is_rejected() {
        let long = "a".repeat(254);
        for text in ["", ".", "a..b", "a b", "a\0b", "*.a", "bücher", "192.0.2.1.", "a..", &long] {
            assert!(text.parse::<Name>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn node_names_follow_the_api_server() {
        for (text, valid) in [
            ("a", true),
            ("ip-10-0-0-1.cloud.example", true),
            ("192.0.2.1", true),
            ("", false),
            ("Node", false),
            ("a.", false),
            ("-a", false),
            ("a_b", false),
            ("a:b", false),
        ] {
            assert_eq!(text.parse::<NodeName>().is_ok(), valid, "{text:?}");
        }
    }

    #[test]
    fn a_node_named_like_an_address_is_that_address() {
        let node: NodeName = "192.0.2.1".parse().unwrap();
        assert_eq!(node.to_name(), Name::from(IpAddr::from([192, 0, 2, 1])));
        assert_eq!(node.to_name().to_node_name(), Some(node));
    }
}
