//! The flags and environment of PostFinance's kubelet-csr-approver.

mod deployment;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;
use node_approver_api::{Api, Connection};
use node_approver_controller::lease::LeaseSettings;
use node_approver_core::config::{NodePattern, regex_problem};
use node_approver_explain::MAX_EXPIRATION_SECONDS;
use regex::Regex;
use serde_json::{Value, json};
use tracing::Level;

pub(crate) use self::deployment::{Deployed, find};
use super::config_source::{ConfigSource, Translation, configuration_text};
use super::flags::{Environment, Flags, Program};
use super::go_regex;
use crate::json::set;
use crate::run::{ListenAddress, ProcessOptions};

pub const NAME: &str = "kubelet-csr-approver";

const PROGRAM: Program = Program {
    name: NAME,
    summary: "node-approver with the flags of kubelet-csr-approver: it decides serving requests.\n\
              Each flag is also an environment variable, such as PROVIDER_REGEX.",
    flags: &[
        ("provider-regex", ".*", "Each DNS name must match this, anywhere in the name"),
        ("provider-ip-prefixes", "0.0.0.0/0,::/0", "Each address must lie in one of these"),
        ("allowed-dns-names", "1", "The most DNS names in a request"),
        ("bypass-hostname-check", "false", "Allow names that do not start with the node's"),
        ("bypass-dns-resolution", "false", "Do not hold names and addresses against DNS"),
        ("max-expiration-sec", "31708800", "The longest lifetime that may be asked for"),
        ("skip-deny-step", "false", "Leave failing requests pending"),
        ("api-endpoint-nodes", "", "A pattern for nodes that may have the API server's names"),
        ("leader-election", "false", "Write only while holding the Lease"),
        ("metrics-bind-address", ":8080", "Where to serve /metrics; 0 for nowhere"),
        ("health-probe-bind-address", ":8081", "Where to serve /healthz; 0 for nowhere"),
        ("level", "0", "How much to log, from -5 to 10"),
        ("kubeconfig", "", "The cluster, if not the pod's"),
        ("dry-run", "false", "Decide and log, but write nothing"),
    ],
    // Requests from others than nodes are never denied anyway.
    inert: "ignore-non-system-node=false",
};

pub fn parse(arguments: &[String], environment: Environment) -> Result<Translation> {
    let flags = PROGRAM.parse(arguments, environment)?;
    let config = ConfigSource::Flags(with_remedies_in_flags(document(&flags)?));
    let log_level = match flags.number("level", -5..=10)? {
        ..=-2 => Level::ERROR,
        -1 => Level::WARN,
        0 => Level::INFO,
        1.. => Level::DEBUG,
    };
    Ok(Translation { options: options(&flags)?, log_level, config })
}

/// The configuration's text, for an operator who has only the flags to change it with.
pub(crate) fn with_remedies_in_flags(mut document: Value) -> String {
    set(&mut document, &["remedies"], NAME);
    configuration_text(NAME, &document)
}

fn options(flags: &Flags) -> Result<ProcessOptions> {
    let mut listen = Vec::new();
    for name in ["metrics-bind-address", "health-probe-bind-address"] {
        listen.extend(flags.parse(name, |text| match text {
            "" | "0" => Ok(None),
            _ => text.parse::<ListenAddress>().map(Some),
        })?);
    }
    listen.dedup();
    let kubeconfig = flags.text("kubeconfig").map(Into::into);
    let namespace = Api::pod_namespace().unwrap_or("kube-system".into());
    Ok(ProcessOptions {
        is_drop_in: true,
        workload: Connection { kubeconfig, context: None },
        listen,
        leader_election: flags.switch("leader-election")?.then(|| LeaseSettings {
            namespace: namespace.clone(),
            name: NAME.to_owned(),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }),
        namespace,
        dry_run: flags.switch("dry-run")?,
        ..ProcessOptions::default()
    })
}

fn document(flags: &Flags) -> Result<Value> {
    flags.switch("ignore-non-system-node")?;
    let denies = !flags.switch("skip-deny-step")?;
    let mut rules = vec![rule(flags, ".*", false)?];
    if let Some(nodes) = flags.text("api-endpoint-nodes") {
        let pattern = |text: &str| text.parse::<NodePattern>().map_err(|it| regex_problem(&it));
        flags.parse("api-endpoint-nodes", pattern)?;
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
        "dns": {"search": true},
    }))
}

fn rule(flags: &Flags, nodes: &str, api_endpoint: bool) -> Result<Value> {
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

/// Host bits are dropped, as kubelet-csr-approver drops them.
fn prefixes(list: &str) -> Result<Vec<String>, &'static str> {
    let range = |prefix: &str| prefix.trim().parse().map(|it: IpNet| it.trunc().to_string());
    let ranges: Result<_, _> = list.split(',').map(range).collect();
    ranges.or(Err("is not a list of ranges; write it like 192.0.2.0/24,fc00::/7"))
}
