//! Findings about rules and join windows so wide that they protect nothing.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_core::config::{Config, IpsFrom, Remedies, Rule};
use node_approver_core::model::Host;
use node_approver_types::text::{duration, list};

use super::{Finding, FindingCode};

const LONGEST_WINDOW: SignedDuration = SignedDuration::from_hours(7 * 24);
/// The prefix length of 10.0.0.0/8 and fd00::/8. No private network is wider.
const SHORTEST_PREFIX: u8 = 8;
/// A rule that allows one of these allows names in other people's domains.
const FOREIGN_NAMES: [&str; 3] = ["foreign.com", "www.foreign.com", "www.foreign.invalid"];

pub fn too_wide<'h>(
    config: &Config,
    hosts: impl IntoIterator<Item = &'h Arc<Host>>,
    now: Timestamp,
) -> Vec<Finding> {
    let rules = config.serving.rules.iter().zip(1..);
    let mut findings: Vec<_> = rules.filter_map(|(rule, number)| wide_rule(rule, number)).collect();
    for finding in findings.iter_mut().filter(|_| config.remedies == Remedies::KubeletCsrApprover) {
        finding.remedy = "Narrow --provider-regex to the nodes' names, and --provider-ip-prefixes \
                          to their networks."
            .into();
    }
    if !config.client.enabled {
        return findings;
    }
    let (code, longest) = (FindingCode::JoinWindowTooWide, duration(LONGEST_WINDOW));
    if config.client.join_window > LONGEST_WINDOW {
        let message = format!(
            "client.joinWindow is {}: for that long, a Machine that has no Node can be impersonated",
            duration(config.client.join_window)
        );
        let remedy = "Set it to little more than a machine takes to boot. The default is 2h.";
        findings.push(Finding::new(code, message, remedy));
    }
    let stays_open = |host: &&Arc<Host>| {
        host.join_until.end().is_some_and(|end| end.duration_since(now) > LONGEST_WINDOW)
    };
    let mut open: Vec<_> = hosts.into_iter().filter(stays_open).map(ToString::to_string).collect();
    open.sort();
    if !open.is_empty() {
        let message = format!(
            "the join window of {} stays open for more than {longest}: whenever such a host has no \
             Node, it can be impersonated",
            list(open, 3)
        );
        let remedy = "End it when the machine should have joined. Renewals need no window.";
        findings.push(Finding::new(code, message, remedy));
    }
    findings
}

fn wide_rule(rule: &Rule, number: usize) -> Option<Finding> {
    let range = rule.ip_ranges.iter().find(|range| range.prefix_len() < SHORTEST_PREFIX);
    let node = "node".parse().ok()?;
    let mut foreign = FOREIGN_NAMES.iter().filter_map(|name| name.parse().ok());
    let has_any_name = foreign.any(|name| rule.allows_dns_name(&node, &name))
        && (!rule.must_resolve || range.is_some());
    // With `ipsFrom: dns`, a wide range is harmless unless the node may also choose any name.
    let range = range.filter(|_| rule.ips_from != IpsFrom::Dns || has_any_name);
    let mut what = Vec::from_iter(has_any_name.then(|| "DNS names in any domain".to_owned()));
    what.extend(range.map(|it| format!("any address in {it}")));
    let message = format!("rule {number} gives a node {} on its own word", what.join(" and "));
    let remedy = "Tie the names to the node, as in `dnsNames: ['{node}']`, and narrow ipRanges to the \
                  nodes' networks.";
    (!what.is_empty()).then(|| Finding::new(FindingCode::RuleTooWide, message, remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_wide_if_it_reaches_beyond_the_operators_own_names_and_networks() {
        use IpsFrom::{Dns, Node};
        for (name, must_resolve, range, ips_from, expected) in [
            ("{node}", false, "10.0.0.0/8", Node, ""),
            ("{node}.**", false, "fd00::/8", Node, ""),
            ("*.corp.example", false, "10.0.0.0/8", Node, ""),
            ("{node}", false, "0.0.0.0/0", Node, "a node any address in 0.0.0.0/0 on"),
            ("{node}", false, "128.0.0.0/1", Node, "a node any address in 128.0.0.0/1 on"),
            ("{node}", true, "::/0", Dns, ""),
            ("*.**", false, "10.0.0.0/8", Node, "a node DNS names in any domain on"),
            ("*.*", false, "10.0.0.0/8", Node, "a node DNS names in any domain on"),
            ("*.**", true, "10.0.0.0/8", Dns, ""),
            ("*.**", true, "::/0", Dns, "any domain and any address in ::/0"),
        ] {
            let rule = Rule {
                dns_names: vec![name.parse().unwrap()],
                ip_ranges: vec![range.parse().unwrap()],
                must_resolve,
                ips_from,
                ..Rule::for_nodes(".*".parse().unwrap())
            };
            let said = wide_rule(&rule, 1).map(|finding| finding.message).unwrap_or_default();
            assert!(said.contains(expected) && said.is_empty() == expected.is_empty(), "{rule:?}");
        }
    }

    #[test]
    fn a_window_is_wide_past_a_week_and_only_where_we_decide_joins() {
        let now = Timestamp::UNIX_EPOCH;
        for (seconds_over, enabled, expected) in [(0, true, 0), (1, true, 2), (1, false, 0)] {
            let length = LONGEST_WINDOW + SignedDuration::from_secs(seconds_over);
            let mut config = Config::default();
            (config.client.join_window, config.client.enabled) = (length, enabled);
            let host = Host::declared(&"a".parse().unwrap(), &[], Some(now + length));
            assert_eq!(too_wide(&config, [&Arc::new(host)], now).len(), expected);
        }
    }
}
