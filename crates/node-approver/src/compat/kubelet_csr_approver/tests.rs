use jiff::SignedDuration;
use node_approver_core::{Config, IpsFrom, Unmatched};

use super::*;

fn invoke(line: &str, variables: &[(&str, &str)]) -> Result<Translation> {
    let arguments: Vec<String> = line.split_whitespace().map(Into::into).collect();
    parse(&arguments, &|name| variables.iter().find(|(n, _)| *n == name).map(|v| v.1.into()))
}

fn translate(line: &str, variables: &[(&str, &str)]) -> (ProcessOptions, Config) {
    let Translation { options, config, .. } = invoke(line, variables).unwrap();
    (options, config.config)
}

#[test]
fn the_defaults_are_the_originals() {
    let (options, policy) = translate("", &[]);
    assert_eq!(options.listen, [8080, 8081].map(ListenAddress::Everywhere));
    assert_eq!(options.leader_election, None);
    let levels = ["", "--level=-1"].map(|line| invoke(line, &[]).unwrap().log_level);
    assert_eq!(levels, [Level::INFO, Level::WARN]);
    assert!(policy.machines.is_empty() && !policy.client.enabled && !policy.history.enabled);
    assert_eq!((policy.deny, policy.serving.unmatched), (true, Unmatched::Refuse));
    assert_eq!(policy.max_lifetime, SignedDuration::from_hours(367 * 24));
    let [rule] = &policy.serving.rules[..] else { panic!() };
    assert_eq!((rule.max_dns_names, rule.ips_from), (Some(1), IpsFrom::DnsIfNamed));
    assert!(rule.must_resolve && !rule.api_endpoint);
    assert!(rule.covers([192, 0, 2, 1].into()) && rule.covers("2001:db8::1".parse().unwrap()));
}

#[test]
fn flags_outrank_variables_and_empty_variables_are_unset() {
    let (options, policy) = translate(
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
    assert_eq!(options.leader_election.unwrap().name, "kubelet-csr-approver");
    assert!(options.dry_run);
    assert_eq!(options.workload.kubeconfig, Some("/k".into()));
    assert_eq!((policy.deny, policy.serving.unmatched), (false, Unmatched::Hold));
    assert_eq!(policy.max_lifetime, SignedDuration::from_hours(24));
    let [all, control_plane] = &policy.serving.rules[..] else { panic!() };
    assert_eq!((all.max_dns_names, all.ips_from), (Some(3), IpsFrom::Range));
    assert_eq!(all.ip_ranges, ["192.0.2.0/24", "fc00::/7"].map(|r| r.parse::<IpNet>().unwrap()));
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
        let rule = &translate(line, &[]).1.serving.rules[0];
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
        let error = invoke(line, &[]).err().unwrap().to_string();
        assert!(error.contains(expected), "{line}: {error}");
    }
    let error = invoke("", &[("SKIP_DENY_STEP", "yes")]).err().unwrap().to_string();
    assert_eq!(error, r#"SKIP_DENY_STEP: "yes" is not a boolean; use true or false"#);
    let help = invoke("-h", &[]).err().unwrap().downcast::<crate::compat::Help>().unwrap();
    assert!(help.0.contains("--provider-regex=.*"));
}
