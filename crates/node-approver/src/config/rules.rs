//! Reads `serving.rules`.

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use node_approver_core::settings::{IpsFrom, NameTemplate, Rule};
use node_approver_core::text::escaped;
use regex::{Regex, RegexBuilder};

use super::{Field, Mistake, values};

const IPS_FROM: [(&str, IpsFrom); 4] = [
    ("node", IpsFrom::Node),
    ("dns", IpsFrom::Dns),
    ("range", IpsFrom::Range),
    ("dnsIfNamed", IpsFrom::DnsIfNamed),
];

pub(super) fn rule(entry: &Field) -> Result<Rule, Mistake> {
    let nodes = entry.required("nodes", r"'worker-\d+'")?;
    let mut rule = Rule::for_nodes(pattern(&nodes, str::parse)?);
    rule.dns_names = entry.list("dnsNames", template)?;
    rule.dns_pattern = entry.optional("dnsPattern", |field| pattern(field, whole_name))?;
    rule.max_dns_names = entry.optional("maxDnsNames", values::count)?;
    rule.ip_ranges = entry.list("ipRanges", values::range)?;
    entry.set("ipsFrom", &mut rule.ips_from, |field| field.choice(&IPS_FROM))?;
    entry.set("mustResolve", &mut rule.must_resolve, |field| field.boolean())?;
    entry.set("apiEndpoint", &mut rule.api_endpoint, |field| field.boolean())?;
    entry.set("requireHost", &mut rule.require_host, |field| field.boolean())?;

    if rule.ips_from == IpsFrom::Dns && entry.get("ipRanges").is_none() {
        rule.ip_ranges = vec![IpNet::V4(Ipv4Net::default()), IpNet::V6(Ipv6Net::default())];
    }
    match contradiction(&rule, entry.get("ipsFrom").is_some()) {
        Some(message) => Err(entry.mistake(message)),
        None => Ok(rule),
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

fn template(field: &Field) -> Result<NameTemplate, Mistake> {
    field
        .text()?
        .parse()
        .map_err(|error| field.mistake(format!("{error}; write it like '{{node}}.corp.example'")))
}

fn whole_name(pattern: &str) -> Result<Regex, regex::Error> {
    // Alone first: `a)|(b` would otherwise break out of the anchors.
    Regex::new(pattern)?;
    RegexBuilder::new(&format!("^(?:{pattern})$")).case_insensitive(true).build()
}

fn pattern<T>(
    field: &Field,
    compile: impl FnOnce(&str) -> Result<T, regex::Error>,
) -> Result<T, Mistake> {
    field.parse(|text| {
        if text.starts_with('*') || text.ends_with("-*") {
            let meant = escaped(&text.replace('.', r"\.").replace('*', ".*"));
            return Err(format!("is a shell pattern, not a regular expression; write '{meant}'"));
        }
        if text.contains(", ") {
            return Err("can match no name; separate alternatives with |".to_owned());
        }
        compile(text).map_err(|error| regex_problem(&error))
    })
}

/// Completes the sentence `"<pattern>" ...`, without the drawing that the error comes with.
pub(crate) fn regex_problem(error: &regex::Error) -> String {
    let text = error.to_string();
    let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
    format!("is not a regular expression: {}", escaped(cause))
}
