//! The flags and environment of PostFinance's kubelet-csr-approver.

use std::time::Duration;

use ipnet::IpNet;
use node_approver_cluster::api::Connection;
use node_approver_core::settings::NodePattern;
use regex::Regex;
use serde_json::{Value, json};
use tracing::Level;

use super::flags::{Flags, Parsed, Program, flag};
use super::{
    ConfigSource, Invocation, Source, Translation, UsageError, configuration_text, go_regex,
};
use crate::config::regex_problem;
use crate::run::{LeaderElection, ListenAddress, Namespace, ProcessOptions};

pub const NAME: &str = "kubelet-csr-approver";
const MAX_EXPIRATION_SECONDS: i32 = 367 * 24 * 3600;

const PROGRAM: Program = Program {
    name: NAME,
    summary: "node-approver with the flags of kubelet-csr-approver: it decides serving requests.\n\
              Each flag is also an environment variable, such as PROVIDER_REGEX.",
    flags: &[
        flag("provider-regex", ".*", "Each DNS name must match this, anywhere in the name"),
        flag("provider-ip-prefixes", "0.0.0.0/0,::/0", "Each address must lie in one of these"),
        flag("allowed-dns-names", "1", "The most DNS names in a request"),
        flag("bypass-hostname-check", "false", "Allow names that do not start with the node's"),
        flag("bypass-dns-resolution", "false", "Do not hold names and addresses against DNS"),
        flag("max-expiration-sec", "31708800", "The longest lifetime that may be asked for"),
        flag("skip-deny-step", "false", "Leave failing requests pending"),
        flag("api-endpoint-nodes", "", "A pattern for nodes that may have the API server's names"),
        flag("leader-election", "false", "Write only while holding the Lease"),
        flag("metrics-bind-address", ":8080", "Where to serve /metrics; 0 for nowhere"),
        flag("health-probe-bind-address", ":8081", "Where to serve /healthz; 0 for nowhere"),
        flag("level", "0", "How much to log, from -5 to 10"),
        flag("kubeconfig", "", "The cluster, if not the pod's"),
        flag("dry-run", "false", "Decide and log, but write nothing"),
        // Other requesters are never denied.
        flag("ignore-non-system-node", "false", ""),
    ],
};

/// `arguments` does not include the program's name.
pub fn parse(
    arguments: &[String],
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Invocation, UsageError> {
    let mut flags = match PROGRAM.parse(arguments)? {
        Parsed::Print(text) => return Ok(Invocation::Print(text)),
        Parsed::Flags(flags) => flags,
    };
    flags.fill_from(&environment);
    let config = ConfigSource(Source::Flags(configuration_text(NAME, &configuration(&flags)?)));
    Ok(Invocation::Run(Box::new(Translation { options: options(&flags)?, config })))
}

fn options(flags: &Flags) -> Result<ProcessOptions, UsageError> {
    let mut listen = Vec::new();
    for name in ["metrics-bind-address", "health-probe-bind-address"] {
        listen.extend(flags.parse(name, |text| match text {
            "" | "0" => Ok(None),
            _ => Ok(Some(text.parse::<ListenAddress>()?)),
        })?);
    }
    listen.dedup();
    Ok(ProcessOptions {
        workload: Connection {
            kubeconfig: flags.text("kubeconfig").map(Into::into),
            context: None,
        },
        overrides: Default::default(),
        namespace: Namespace::PodsOr("kube-system"),
        listen,
        listen_securely: None,
        leader_election: flags.switch("leader-election")?.then(|| LeaderElection {
            lease_name: NAME.to_owned(),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }),
        report_cluster_operator: false,
        release_version: None,
        log_level: match flags.number("level", -5..=10)? {
            ..=-2 => Level::ERROR,
            -1 => Level::WARN,
            0 => Level::INFO,
            1.. => Level::DEBUG,
        },
        dry_run: flags.switch("dry-run")?,
    })
}

fn configuration(flags: &Flags) -> Result<Value, UsageError> {
    flags.switch("ignore-non-system-node")?;
    let denies = !flags.switch("skip-deny-step")?;
    let mut rules = vec![rule(flags, ".*", false)?];
    if let Some(nodes) = flags.text("api-endpoint-nodes") {
        flags.parse("api-endpoint-nodes", |text| {
            text.parse::<NodePattern>().map_err(|error| regex_problem(&error))
        })?;
        rules.push(rule(flags, &nodes, true)?);
    }
    // Zero lets through only requests that ask for no particular lifetime, and so does one second.
    let lifetime = flags.number("max-expiration-sec", 0..=MAX_EXPIRATION_SECONDS)?.max(1);
    Ok(json!({
        "version": 1,
        "machines": [],
        "client": {"enabled": false},
        "history": {"enabled": false},
        "serving": {"rules": rules, "unmatched": if denies { "refuse" } else { "hold" }},
        "maxLifetime": format!("{lifetime}s"),
        "deny": denies,
    }))
}

fn rule(flags: &Flags, nodes: &str, api_endpoint: bool) -> Result<Value, UsageError> {
    let resolves = !flags.switch("bypass-dns-resolution")?;
    let templates: &[&str] =
        if flags.switch("bypass-hostname-check")? { &[] } else { &["{node}", "{node}.**"] };
    Ok(json!({
        "nodes": nodes,
        "dnsNames": templates,
        "dnsPattern": flags.parse("provider-regex", unanchored)?,
        "maxDnsNames": flags.number("allowed-dns-names", 0..=i32::MAX)?,
        "mustResolve": resolves,
        "ipRanges": flags.parse("provider-ip-prefixes", prefixes)?,
        "ipsFrom": if resolves { "dnsIfNamed" } else { "range" },
        "apiEndpoint": api_endpoint,
    }))
}

/// A `dnsPattern` is for the whole name and ignores case; a provider's regex does neither.
fn unanchored(pattern: &str) -> Result<String, String> {
    if pattern.is_empty() {
        return Err("is empty; to allow every name, write .*".to_owned());
    }
    let pattern = go_regex::translate(pattern);
    Regex::new(&pattern).map_err(|error| regex_problem(&error))?;
    Ok(format!(".*(?-i:{pattern}).*"))
}

/// Host bits are dropped, as the original drops them.
fn prefixes(list: &str) -> Result<Vec<String>, String> {
    let ranges = list.split(',').map(|prefix| Some(prefix.trim().parse::<IpNet>().ok()?.trunc()));
    let ranges: Option<Vec<String>> = ranges.map(|range| Some(range?.to_string())).collect();
    ranges.ok_or_else(|| "is not a list of ranges; write it like 192.0.2.0/24,fc00::/7".to_owned())
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use node_approver_core::settings::{IpsFrom, Settings, Unmatched};

    use super::*;

    fn invoke(line: &str, variables: &[(&str, &str)]) -> Result<Invocation, UsageError> {
        let arguments: Vec<String> = line.split_whitespace().map(Into::into).collect();
        parse(&arguments, |name| variables.iter().find(|(n, _)| *n == name).map(|v| v.1.into()))
    }

    fn translate(line: &str, variables: &[(&str, &str)]) -> (ProcessOptions, Settings) {
        let Translation { options, config } = invoke(line, variables).unwrap().translation();
        (options, crate::config::Config::from(config.load().unwrap()).settings)
    }

    #[test]
    fn the_defaults_are_the_originals() {
        let (options, Settings { policy, inventories, .. }) = translate("", &[]);
        assert_eq!(options.listen, [8080, 8081].map(ListenAddress::Everywhere));
        assert_eq!((options.leader_election, options.log_level), (None, Level::INFO));
        assert!(inventories.is_empty() && !policy.client.enabled && !policy.history.enabled);
        assert_eq!((policy.deny, policy.serving.unmatched), (true, Unmatched::Refuse));
        assert_eq!(policy.max_lifetime, SignedDuration::from_hours(367 * 24));
        let [rule] = &policy.serving.rules[..] else { panic!() };
        assert_eq!((rule.max_dns_names, rule.ips_from), (Some(1), IpsFrom::DnsIfNamed));
        assert!(rule.must_resolve && !rule.api_endpoint);
        assert!(rule.covers([192, 0, 2, 1].into()) && rule.covers("2001:db8::1".parse().unwrap()));
    }

    #[test]
    fn flags_outrank_variables_and_empty_variables_are_unset() {
        let (options, Settings { policy, .. }) = translate(
            "-metrics-bind-address 0 --health-probe-bind-address=localhost:9 -leader-election \
             -level -1 --allowed-dns-names=3 --dry-run=T -kubeconfig=/k",
            &[
                ("ALLOWED_DNS_NAMES", "2"),
                ("PROVIDER_REGEX", ""),
                ("PROVIDER_IP_PREFIXES", "192.0.2.9/24, fc00::/7"),
                ("BYPASS_DNS_RESOLUTION", "1"),
                ("SKIP_DENY_STEP", "True"),
                ("MAX_EXPIRATION_SEC", "86400"),
                ("API_ENDPOINT_NODES", r"cp-\d"),
            ],
        );
        assert_eq!(options.listen, ["127.0.0.1:9".parse().unwrap()]);
        assert_eq!(options.leader_election.unwrap().lease_name, "kubelet-csr-approver");
        assert_eq!((options.log_level, options.dry_run), (Level::WARN, true));
        assert_eq!(options.workload.kubeconfig, Some("/k".into()));
        assert_eq!((policy.deny, policy.serving.unmatched), (false, Unmatched::Hold));
        assert_eq!(policy.max_lifetime, SignedDuration::from_hours(24));
        let [all, control_plane] = &policy.serving.rules[..] else { panic!() };
        assert_eq!((all.max_dns_names, all.ips_from), (Some(3), IpsFrom::Range));
        assert_eq!(
            all.ip_ranges,
            ["192.0.2.0/24", "fc00::/7"].map(|r| r.parse::<IpNet>().unwrap())
        );
        assert!(!all.must_resolve && !all.api_endpoint && control_plane.api_endpoint);
        assert!(!control_plane.nodes.matches(&"worker-1".parse().unwrap()));
    }

    #[test]
    fn names_must_match_the_regex_and_start_with_the_nodes() {
        for (line, name, allowed) in [
            ("", "n-1", true),
            ("", "n-1.a.corp", true),
            ("", "n-10", false),
            ("-bypass-hostname-check", "n-10", true),
            ("-provider-regex=corp", "n-1.corp.example", true),
            ("-provider-regex=corp$", "n-1.corp.example", false),
            ("-provider-regex=^x|corp", "n-1.corp.example", true),
            (r"-provider-regex=^[\w-.]+$", "n-1.corp", true),
            ("-provider-regex=^[^A-Z]+$", "n-1", true),
            ("-provider-regex=^db -bypass-hostname-check", "n-1.db", false),
        ] {
            let rule = &translate(line, &[]).1.policy.serving.rules[0];
            let allows = rule.allows_dns_name(&"n-1".parse().unwrap(), &name.parse().unwrap());
            assert_eq!(allows, allowed, "{line}: {name}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (line, expected) in [
            ("--provider-regexp=a", "did you mean --provider-regex?"),
            ("--provider-regex", "--provider-regex needs a value"),
            ("--provider-regex=", "is empty"),
            ("--provider-regex=a)|(b", "unopened group"),
            ("--api-endpoint-nodes=(", "unclosed group"),
            ("--provider-ip-prefixes=fc00/7", "is not a list of ranges"),
            ("--skip-deny-step false", "--flag=false"),
            ("--level=11", "from -5 to 10"),
            ("--max-expiration-sec=31708801", "from 0 to 31708800"),
            ("--metrics-bind-address=8080", "like :8080"),
        ] {
            let error = invoke(line, &[]).unwrap_err().to_string();
            assert!(error.contains(expected), "{line}: {error}");
        }
        let error = invoke("", &[("SKIP_DENY_STEP", "yes")]).unwrap_err().to_string();
        assert_eq!(error, r#"SKIP_DENY_STEP: "yes" is not a boolean; use true or false"#);
        let help = invoke("-h", &[]).unwrap();
        assert!(matches!(help, Invocation::Print(text) if text.contains("--provider-regex=.*")));
    }
}
