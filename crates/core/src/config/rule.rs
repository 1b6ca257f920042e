//! An entry under `serving.rules`.

use std::net::IpAddr;

use ipnet::IpNet;
use node_approver_types::name::{DnsName, NodeName};
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::host::UserName;
use super::pattern::{NameTemplate, NodePattern, pattern, template};
use crate::spelling::values::Range;
use crate::spelling::written::{As, strings};

strings! {
    Nodes(NodePattern) = pattern;
    DnsPattern(Regex) = |text| pattern(text).map(NodePattern::into_regex);
    Template(NameTemplate) = template;
}

/// What the matching nodes may ask for.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    /// A regular expression for the node's whole name.
    #[serde(with = "As::<Nodes>")]
    #[schemars(example = &r"worker-\d+")]
    pub nodes: NodePattern,
    /// Templates for DNS names. {node} is the node's name, {short} its first label, * any one
    /// label, and a final ** one or more.
    #[serde(default, with = "As::<Vec<Template>>")]
    pub dns_names: Vec<NameTemplate>,
    /// A regular expression for a whole DNS name. Together with dnsNames, a name must fit both.
    #[serde(default, with = "As::<Option<DnsPattern>>")]
    pub dns_pattern: Option<Regex>,
    /// The rule passes over a request with more DNS names than this.
    pub max_dns_names: Option<usize>,
    /// Whether each DNS name must resolve, and only to addresses within ipRanges.
    #[serde(default)]
    pub must_resolve: bool,
    /// The ranges that an address must lie within. A bare address is a range of one.
    // Empty allows no address. For `ipsFrom: dns` without this key, the loader allows any.
    #[serde(default, with = "As::<Vec<Range>>")]
    pub ip_ranges: Vec<IpNet>,
    /// What else ties an address to the node. node: the Node lists it. dns: an allowed name in the
    /// request resolves to it. range: nothing. dnsIfNamed: as dns, but as range for a request
    /// without DNS names.
    #[serde(default)]
    pub ips_from: IpsFrom,
    /// Whether the rule may vouch for names on the API server's own certificate.
    #[serde(default)]
    pub api_endpoint: bool,
    /// Whether the rule applies only to nodes that have a live host, such as a NodeClaim.
    #[serde(default)]
    pub require_host: bool,
    /// A user name that may ask in place of the matching nodes, as a virtual kubelet does, for
    /// names that this rule allows.
    #[serde(default, with = "As::<Option<UserName>>")]
    #[schemars(example = &"system:serviceaccount:edge:virtual-kubelet")]
    pub requester: Option<Box<str>>,
}

/// See [`Rule::ips_from`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum IpsFrom {
    #[default]
    Node,
    Dns,
    Range,
    DnsIfNamed,
}

impl Rule {
    /// A rule for these nodes that allows nothing yet.
    pub fn for_nodes(nodes: NodePattern) -> Self {
        Self {
            nodes,
            dns_names: Vec::new(),
            dns_pattern: None,
            max_dns_names: None,
            must_resolve: false,
            ip_ranges: Vec::new(),
            ips_from: IpsFrom::default(),
            api_endpoint: false,
            require_host: false,
            requester: None,
        }
    }

    /// A rule with neither `dns_names` nor `dns_pattern` allows no DNS name.
    pub fn allows_dns_name(&self, node: &NodeName, name: &DnsName) -> bool {
        let fits_template = self.dns_names.iter().any(|template| template.matches(node, name));
        match &self.dns_pattern {
            None => fits_template,
            Some(pattern) => {
                pattern.is_match(name.as_str()) && (fits_template || self.dns_names.is_empty())
            }
        }
    }

    pub fn covers(&self, address: IpAddr) -> bool {
        self.ip_ranges.iter().any(|range| range.contains(&address))
    }
}
