//! `serving.rules`.

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use node_approver_core::config::{IpsFrom, NameTemplate, NodePattern, Rule, TemplateError};
use node_approver_types::text::{escaped, quoted};
use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{self, Range};

const IPS_FROM: [(&str, IpsFrom); 4] = [
    ("node", IpsFrom::Node),
    ("dns", IpsFrom::Dns),
    ("range", IpsFrom::Range),
    ("dnsIfNamed", IpsFrom::DnsIfNamed),
];

values::strings! {
    Pattern(NodePattern) = pattern;
    Template(NameTemplate) = template;
    IpsFromWord(IpsFrom) = |text| values::choice(text, &IPS_FROM);
}

/// What the matching nodes may ask for.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct RuleEntry {
    /// A regular expression for the node's whole name.
    #[schemars(example = &r"worker-\d+")]
    nodes: Pattern,
    /// Templates for DNS names. {node} is the node's name, {short} its first label, * any one
    /// label, and a final ** one or more.
    #[serde(default)]
    dns_names: Vec<Template>,
    /// A regular expression for a whole DNS name. Together with dnsNames, a name must fit both.
    dns_pattern: Option<Pattern>,
    /// The rule passes over a request with more DNS names than this.
    max_dns_names: Option<usize>,
    /// Whether each DNS name must resolve, and only to addresses within ipRanges.
    #[serde(default)]
    must_resolve: bool,
    /// The ranges that an address must lie within. A bare address is a range of one.
    ip_ranges: Option<Vec<Range>>,
    /// What else ties an address to the node. node: the Node lists it. dns: an allowed name in the
    /// request resolves to it. range: nothing. dnsIfNamed: as dns, but as range for a request
    /// without DNS names.
    #[schemars(extend("enum" = IPS_FROM.map(|choice| choice.0), "default" = "node"))]
    ips_from: Option<IpsFromWord>,
    /// Whether the rule may vouch for names on the API server's own certificate.
    #[serde(default)]
    api_endpoint: bool,
    /// Whether the rule applies only to nodes that have a live host, such as a NodeClaim.
    #[serde(default)]
    require_host: bool,
}

impl RuleEntry {
    pub(super) fn rule(self) -> Result<Rule, &'static str> {
        let ips_from = self.ips_from.map(|word| word.0);
        let rule = Rule {
            nodes: self.nodes.0,
            dns_names: self.dns_names.into_iter().map(|template| template.0).collect(),
            dns_pattern: self.dns_pattern.map(|pattern| pattern.0.into_regex()),
            max_dns_names: self.max_dns_names,
            must_resolve: self.must_resolve,
            ip_ranges: match self.ip_ranges {
                None if ips_from == Some(IpsFrom::Dns) => {
                    vec![IpNet::V4(Ipv4Net::default()), IpNet::V6(Ipv6Net::default())]
                }
                ranges => ranges.into_iter().flatten().map(|range| range.0).collect(),
            },
            ips_from: ips_from.unwrap_or(IpsFrom::Node),
            api_endpoint: self.api_endpoint,
            require_host: self.require_host,
        };
        contradiction(&rule, ips_from.is_some()).map_or(Ok(rule), Err)
    }
}

/// Why the rule could never do what it says.
fn contradiction(rule: &Rule, sets_ips_from: bool) -> Option<&'static str> {
    let has_names = !rule.dns_names.is_empty() || rule.dns_pattern.is_some();
    let has_ranges = !rule.ip_ranges.is_empty();
    if !has_ranges && (sets_ips_from || rule.must_resolve) {
        Some("ipsFrom and mustResolve need ranges; add some, like `ipRanges: [192.0.2.0/24]`")
    } else if !has_names && (rule.ips_from == IpsFrom::Dns || rule.must_resolve) {
        Some("there is no name to look up; add `dnsNames: ['{node}']` or a dnsPattern")
    } else if !has_names && !has_ranges {
        Some("the rule allows nothing; add dnsNames, dnsPattern or ipRanges")
    } else {
        None
    }
}

fn template(text: &str) -> Result<NameTemplate, String> {
    text.parse().map_err(|error: TemplateError| {
        let problem = error.to_string().replacen(&format!("{} ", quoted(text)), "", 1);
        format!("{problem}; write it like '{{node}}.corp.example'")
    })
}

fn pattern(text: &str) -> Result<NodePattern, String> {
    if text.starts_with('*') || text.ends_with("-*") {
        let meant = escaped(&text.replace('.', r"\.").replace('*', ".*"));
        return Err(format!("is a shell pattern, not a regular expression; write '{meant}'"));
    }
    if text.contains(", ") {
        return Err("can match no name; separate alternatives with |".to_owned());
    }
    text.parse().map_err(|error| regex_problem(&error))
}

/// Completes the sentence `"<pattern>" ...`, without the drawing that the error comes with.
pub(crate) fn regex_problem(error: &regex::Error) -> String {
    let text = error.to_string();
    let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
    format!("is not a regular expression: {}", escaped(cause))
}
