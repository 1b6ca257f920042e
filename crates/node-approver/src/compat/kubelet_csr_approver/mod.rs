//! The flags and environment of PostFinance's kubelet-csr-approver, as this process has them or as
//! they stand in its Deployment, whichever image that runs.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use itertools::Itertools;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Container};
use node_approver_api::{Api, Connection, DEADLINE, Resource, unless_forbidden};
use node_approver_controller::LeaseSettings;
use node_approver_core::{NodePattern, regex_problem};
use node_approver_explain::MAX_EXPIRATION_SECONDS;
use node_approver_program::terminal;
use node_approver_types::{escaped, quoted};
use regex::Regex;
use serde_json::{Value, json};
use tracing::Level;

use super::{Environment, Flags, Program, Translation, configuration_text, fixed, go_regex};
use crate::json::set;
use crate::run::{ListenAddress, ProcessOptions};

pub const NAME: &str = "kubelet-csr-approver";
const DEPLOYMENTS: Resource = Resource::v1("apps", "deployments");
/// Any tenant can make such a Deployment, so one elsewhere counts only if its namespace is named.
const USUAL_NAMESPACES: [&str; 2] = ["kube-system", NAME];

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
    let (config, reloads) = fixed(&with_remedies_in_flags(document(&flags)?))?;
    let log_level = match flags.number("level", -5..=10)? {
        ..=-2 => Level::ERROR,
        -1 => Level::WARN,
        0 => Level::INFO,
        1.. => Level::DEBUG,
    };
    Ok(Translation { options: options(&flags)?, log_level, config, reloads })
}

/// The configuration's text, for an operator who has only the flags to change it with.
pub(crate) fn with_remedies_in_flags(mut document: Value) -> String {
    set(&mut document, &["remedies"], NAME);
    configuration_text(NAME, &document)
}

fn options(flags: &Flags) -> Result<ProcessOptions> {
    let mut listen = Vec::new();
    for name in ["metrics-bind-address", "health-probe-bind-address"] {
        listen.extend(flags.get(name, |text| match text {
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
    let denies = !flags.switch("skip-deny-step")?;
    let mut rules = vec![rule(flags, ".*", false)?];
    if let Some(nodes) = flags.text("api-endpoint-nodes") {
        flags.get("api-endpoint-nodes", str::parse::<NodePattern>)?;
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
    let allows_any = flags.switch("bypass-hostname-check")?;
    Ok(json!({
        "nodes": nodes,
        "dnsNames": if allows_any { json!([]) } else { json!(["{node}", "{node}.**"]) },
        "dnsPattern": flags.get("provider-regex", unanchored)?,
        "maxDnsNames": flags.number("allowed-dns-names", 0..=i32::MAX)?,
        "mustResolve": resolves,
        "ipRanges": flags.get("provider-ip-prefixes", prefixes)?,
        "ipsFrom": if resolves { "dnsIfNamed" } else { "range" },
        "apiEndpoint": api_endpoint,
    }))
}

/// A `dnsPattern` is for the whole name and ignores case; a provider's regex does neither.
fn unanchored(pattern: &str) -> Result<String, String> {
    if pattern.is_empty() {
        return Err("is empty; to allow every name, write .*".to_owned());
    }
    let pattern = go_regex::translate(pattern).map_err(|error| regex_problem(&error))?;
    Regex::new(&pattern).map_err(|error| regex_problem(&error))?;
    Ok(format!(".*(?-i:{pattern}).*"))
}

/// Host bits are dropped, as kubelet-csr-approver drops them.
fn prefixes(list: &str) -> Result<Vec<String>, &'static str> {
    let range = |prefix: &str| prefix.trim().parse().map(|it: IpNet| it.trunc().to_string());
    let ranges = list.split(',').map(range).try_collect();
    ranges.or(Err("is not a list of ranges; write it like 192.0.2.0/24,fc00::/7"))
}

type Variables = BTreeMap<String, String>;

pub struct Deployed {
    pub namespace: String,
    /// `Deployment NAMESPACE/NAME`.
    pub origin: String,
    /// What its flags come to: a configuration in our format, and the name of its Lease.
    pub translation: Result<(Value, Option<String>)>,
}

/// `None` if there is no such Deployment, or if we may not list Deployments.
pub async fn find(api: &Api, namespace: Option<&str>) -> Result<Option<Deployed>> {
    let mut deployments = api.list(DEPLOYMENTS.collection(namespace), DEADLINE);
    while let Some(json) = unless_forbidden(deployments.next().await)? {
        let deployment = serde_json::from_slice(&json);
        let Ok(Deployment { metadata, spec: Some(spec), .. }) = deployment else { continue };
        let mut containers = spec.template.spec.into_iter().flat_map(|pod| pod.containers);
        let container = containers.find(|container| container.name == NAME);
        let Some(container) = container.filter(|_| spec.replicas != Some(0)) else { continue };
        let home = escaped(&metadata.namespace.unwrap_or_default());
        let origin = format!("Deployment {home}/{}", escaped(&metadata.name.unwrap_or_default()));
        if namespace.is_none() && !USUAL_NAMESPACES.contains(&home.as_str()) {
            terminal::note(&format!("note: if {origin} is the approver, pass --namespace {home}"));
            continue;
        }
        let translation = translate(api, &home, container).await;
        let translation = translation.with_context(|| format!("cannot use the flags of {origin}"));
        return Ok(Some(Deployed { namespace: home, origin, translation }));
    }
    Ok(None)
}

async fn translate(api: &Api, home: &str, container: Container) -> Result<(Value, Option<String>)> {
    let variables = variables(api, home, &container).await?;
    let command = container.command.into_iter().flatten().skip(1);
    let arguments = command.chain(container.args.into_iter().flatten());
    let arguments: Vec<String> = arguments.map(|argument| expand(&argument, &variables)).collect();
    let flags = PROGRAM.parse(&arguments, &|name| variables.get(name).cloned())?;
    let lease = options(&flags)?.leader_election.map(|election| election.name);
    Ok((document(&flags)?, lease))
}

/// The container's environment, as far as it can hold flags. Secrets are never read.
async fn variables(api: &Api, home: &str, container: &Container) -> Result<Variables> {
    let data = async |name: &str| -> Result<Variables> {
        let map = api.read::<ConfigMap>(&Resource::CONFIG_MAPS.object(Some(home), name)).await?;
        Ok(map.and_then(|map| map.data).unwrap_or_default())
    };
    let mut variables = BTreeMap::new();
    for source in container.env_from.iter().flatten() {
        let map = source.config_map_ref.as_ref().context("its envFrom names a Secret")?;
        let prefix = source.prefix.as_deref().unwrap_or_default();
        let entries = data(&map.name).await?.into_iter();
        variables.extend(entries.map(|(key, value)| (format!("{prefix}{key}"), value)));
    }
    for variable in container.env.iter().flatten() {
        let value = match variable.value_from.as_ref().map(|source| &source.config_map_key_ref) {
            None => variable.value.as_deref().map(|value| expand(value, &variables)),
            Some(Some(entry)) => data(&entry.name).await?.remove(&entry.key),
            Some(None) if PROGRAM.variables().any(|it| it.1 == variable.name) => {
                bail!("{} is neither written out nor in a ConfigMap", quoted(&variable.name))
            }
            Some(None) => None,
        };
        variables.insert(variable.name.clone(), value.unwrap_or_default());
    }
    Ok(variables)
}

/// As the kubelet does: `$(NAME)` is that variable if there is one, and `$$` is `$`.
fn expand(text: &str, variables: &Variables) -> String {
    let fill = |it: String, (name, value): (_, &String)| it.replace(&format!("$({name})"), value);
    text.split("$$").map(|part| variables.iter().fold(part.to_owned(), fill)).join("$")
}
