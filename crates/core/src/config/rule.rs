//! The entries under `hosts` and `serving.rules`.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use node_approver_proof::{Enrolment, HostKey};
use node_approver_types::{DnsName, Name, NodeName};
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pattern::{NameTemplate, NodePattern, pattern};
use crate::Host;
use crate::spelling::{Address, As, Node, Range, Time, Written, strings};

strings! {
    Pattern(NodePattern) = pattern;
    Template(NameTemplate) = str::parse::<NameTemplate>;
}

// A private key or a token may be pasted here by mistake, so errors must not repeat the value.
strings! {
    secret Key(HostKey) = str::parse::<HostKey>;
    secret UserName(Box<str>) = user_name;
}

/// One machine.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct HostEntry {
    /// The name of its Node.
    #[serde(with = "As::<Node>")]
    #[schemars(example = &"worker-1")]
    name: NodeName,
    /// The other DNS names and the IP addresses that its serving certificate may have.
    #[serde(default, with = "As::<Vec<Address>>")]
    addresses: Vec<Name>,
    /// It may join until this time, which needs a zone. Without it, it may not join.
    #[serde(default, with = "As::<Option<Time>>")]
    #[schemars(extend("format" = "date-time", "nullable" = true))]
    join_until: Option<Timestamp>,
    /// Its SSH host keys, its TPM's key or its tokens' subject, as `node-approver agent keys` prints
    /// them. Its client requests need a proof by one of them.
    #[serde(default, with = "As::<Vec<Key>>")]
    keys: Vec<HostKey>,
    /// The user name of a credential that it alone has, and must join with.
    #[serde(default, with = "As::<Option<UserName>>")]
    #[schemars(example = &"system:bootstrap:abcdef")]
    requester: Option<Box<str>>,
    /// A user name that may ask for its serving certificate in place of its node, as a virtual
    /// kubelet does, for its name and its addresses.
    #[serde(default, with = "As::<Option<UserName>>")]
    #[schemars(example = &"system:serviceaccount:edge:virtual-kubelet")]
    serving_requester: Option<Box<str>>,
}

impl Written<Arc<Host>> for HostEntry {
    fn value(self) -> Arc<Host> {
        let host = Host::declared(&self.name, &self.addresses, self.join_until);
        let (enrolment, user) = (Enrolment::new(self.keys, self.requester), self.serving_requester);
        Arc::new(Host { enrolment, serving_requester: user.map(Into::into), ..host })
    }
}

fn user_name(text: &str) -> Result<Box<str>, &'static str> {
    let token = Regex::new(r"(^|:)[a-z0-9]{6}\.[a-z0-9]{16}$");
    let advice = "this holds a token's secret; write system:bootstrap: and the part before the dot";
    if token.is_ok_and(|token| token.is_match(text)) { Err(advice) } else { Ok(text.into()) }
}

/// What the matching nodes may ask for.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["nodes"]))]
pub struct Rule {
    /// A regular expression for the node's whole name.
    #[serde(with = "As::<Pattern>")]
    #[schemars(example = &r"worker-\d+")]
    pub nodes: NodePattern,
    /// Templates for DNS names. {node} is the node's name, {short} its first label, * any one
    /// label, and a final ** one or more.
    #[serde(with = "As::<Vec<Template>>")]
    pub dns_names: Vec<NameTemplate>,
    /// A regular expression for a whole DNS name. Together with dnsNames, a name must fit both.
    #[serde(with = "As::<Option<Pattern>>")]
    pub dns_pattern: Option<NodePattern>,
    /// The rule passes over a request with more DNS names than this.
    pub max_dns_names: Option<usize>,
    /// Whether each DNS name must resolve, and only to addresses within ipRanges.
    pub must_resolve: bool,
    /// The ranges that an address must lie within. A bare address is a range of one.
    // Empty allows no address. For `ipsFrom: dns` without this key, the loader allows any.
    #[serde(with = "As::<Vec<Range>>")]
    pub ip_ranges: Vec<IpNet>,
    /// What else ties an address to the node. node: the Node lists it. dns: an allowed name in the
    /// request resolves to it. range: nothing. dnsIfNamed: as dns, but as range for a request
    /// without DNS names.
    pub ips_from: IpsFrom,
    /// Whether the rule may vouch for names on the API server's own certificate.
    pub api_endpoint: bool,
    /// Whether the rule applies only to nodes that have a live host, such as a NodeClaim.
    pub require_host: bool,
    /// A user name that may ask in place of the matching nodes, as a virtual kubelet does, for
    /// names that this rule allows.
    #[serde(with = "As::<Option<UserName>>")]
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
    /// A rule with neither `dns_names` nor `dns_pattern` allows no DNS name.
    pub fn allows_dns_name(&self, node: &NodeName, name: &DnsName) -> bool {
        let fits_template = self.dns_names.iter().any(|template| template.matches(node, name));
        let Some(pattern) = &self.dns_pattern else { return fits_template };
        pattern.is_match(name.as_str()) && (fits_template || self.dns_names.is_empty())
    }

    pub fn covers(&self, address: IpAddr) -> bool {
        self.ip_ranges.iter().any(|range| range.contains(&address))
    }
}
