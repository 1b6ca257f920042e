//! Makes a `Config` of a file, and does what serde cannot do for one value alone: checks across
//! keys, and values that depend on another key or on the file's folder.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use node_approver_core::{Config, HostApi, Inventory, IpsFrom, KubeletCa, Rule, api_and_version};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::field::Field;
use super::schema;
use crate::yaml::Mistake;

/// As a `kubeconfig`: the cluster that the pod runs in. An `Inventory` has the empty path for it.
pub(crate) const IN_CLUSTER: &str = "in-cluster";

/// What all rules' patterns may take together, once they are compiled.
pub(super) const MAX_PATTERN_BYTES: usize = 64 << 20;

/// What a file means. Relative paths start from `folder`.
pub(crate) fn interpret(file: &Field, folder: &Path) -> Result<Config, Mistake> {
    let mut document = schema::document(file)?;
    // Rules are read one by one, since a short pattern can take much memory.
    let rules = document.pointer_mut("/serving/rules").and_then(Value::as_array_mut);
    let (rules, list) = (rules.map(std::mem::take).unwrap_or_default(), file.at("serving.rules"));
    let (mut config, mut bytes) = (deserialize::<Config>(document, file)?, 0);
    switches(&config, file)?;
    for (index, written) in rules.into_iter().enumerate() {
        let rule = rule(written, &list.at(index))?;
        bytes += pattern_bytes(&rule);
        if bytes > MAX_PATTERN_BYTES {
            let why = "the patterns up to here take more memory than the limit of 64 MiB; \
                       merge rules, or write + in place of a count like {1,253}";
            return Err(list.at(index).mistake(why));
        }
        config.serving.rules.push(rule);
    }
    if let Some(list) = file.get("machines") {
        machines(&mut config.machines, &list, folder)?;
    }
    issuers(&mut config, &file.at("issuers"), folder)?;
    if let Some(KubeletCa::File(path)) = &mut config.kubelet_ca {
        *path = folder.join(&path);
    }
    hosts(&config, &file.at("hosts")).map(|()| config)
}

fn deserialize<T: DeserializeOwned>(value: Value, field: &Field) -> Result<T, Mistake> {
    serde_path_to_error::deserialize(value).map_err(|it| field.at(it.path()).mistake(it.inner()))
}

pub(super) fn pattern_bytes(rule: &Rule) -> usize {
    rule.nodes.bytes() + rule.dns_pattern.as_ref().map_or(0, |pattern| pattern.bytes())
}

/// Refuses a feature that is on while something that it needs is off.
fn switches(config: &Config, file: &Field) -> Result<(), Mistake> {
    let Config { client, history, recovery, .. } = config;
    if client.enabled && client.requesters.is_empty() {
        let fix = "name a user or group, remove the key for the default, or set `enabled: false`";
        return Err(file.at("client.requesters").mistake(format!("nobody could join; {fix}")));
    }
    if (recovery.automatic || recovery.with_proof) && !(history.enabled && client.enabled) {
        let way = if recovery.automatic { "automatic recovery" } else { "recovery with a proof" };
        let why = format!("{way} needs history.enabled and client.enabled; turn both on");
        return Err(file.at("recovery").mistake(why));
    }
    if client.require_proof && !client.enabled {
        let why = "client requests are left to others, who ask for no proof; remove one key";
        return Err(file.at("client.requireProof").mistake(why));
    }
    Ok(())
}

/// Refuses a rule that could never do what it says.
fn rule(written: Value, entry: &Field) -> Result<Rule, Mistake> {
    let mut rule: Rule = deserialize(written, entry)?;
    if rule.ips_from == IpsFrom::Dns && entry.get("ipRanges").is_none() {
        rule.ip_ranges = vec![IpNet::V4(Ipv4Net::default()), IpNet::V6(Ipv6Net::default())];
    }
    let has_names = !rule.dns_names.is_empty() || rule.dns_pattern.is_some();
    let has_ranges = !rule.ip_ranges.is_empty();
    let why = if !has_ranges && (entry.get("ipsFrom").is_some() || rule.must_resolve) {
        "ipsFrom and mustResolve need ranges; add some, like `ipRanges: [192.0.2.0/24]`"
    } else if !has_names && (rule.ips_from == IpsFrom::Dns || rule.must_resolve) {
        "there is no name to look up; add `dnsNames: ['{node}']` or a dnsPattern"
    } else if !has_names && !has_ranges {
        "the rule allows nothing; add dnsNames, dnsPattern or ipRanges"
    } else {
        return Ok(rule);
    };
    Err(entry.mistake(why))
}

fn machines(machines: &mut [Arc<Inventory>], list: &Field, folder: &Path) -> Result<(), Mistake> {
    if list.is_null() {
        let remedy = "write `machines: []` for none, or remove the key for the default";
        return Err(list.mistake(format!("nothing is listed; {remedy}")));
    }
    let mut lines = HashMap::new();
    for (index, inventory) in machines.iter_mut().map(Arc::make_mut).enumerate() {
        let entry = list.at(index);
        keys_fit_api(inventory, &entry)?;
        (_, inventory.version) = entry.at("api").parse(api_and_version)?;
        if let Some(path) = &mut inventory.kubeconfig {
            *path =
                if path.as_os_str() == IN_CLUSTER { PathBuf::new() } else { folder.join(&path) };
        }
        let objects = Inventory { version: None, ..inventory.clone() };
        if let Some(first) = lines.insert(objects, entry.line) {
            return Err(entry.mistake(format!("this repeats the entry on line {first}; keep one")));
        }
    }
    Ok(())
}

fn issuers(config: &mut Config, list: &Field, folder: &Path) -> Result<(), Mistake> {
    let mut urls = HashSet::new();
    for (index, issuer) in config.issuers.iter_mut().map(Arc::make_mut).enumerate() {
        for path in issuer.keys_file.iter_mut().chain(&mut issuer.ca_file) {
            *path = folder.join(&path);
        }
        let url = issuer.url();
        let is_plain = url.starts_with("https://") && !url.contains(['?', '#', '@', ' ']);
        let why = if url.is_empty() {
            "url is missing; add the issuer that `node-approver agent keys --key ...` prints"
        } else if !is_plain && issuer.keys_file.is_none() {
            "to fetch keys, url must be like https://HOST/PATH; correct it, or add a keysFile"
        } else if !urls.insert(url.to_owned()) {
            "an earlier entry has this url; keep one"
        } else if !config.client.enabled {
            "client requests are left to others, who ask for no token; turn client.enabled on"
        } else if issuer.recovery && !config.history.enabled {
            "recovery with a token needs history.enabled; turn it on"
        } else {
            continue;
        };
        return Err(list.at(index).mistake(why));
    }
    Ok(())
}

fn keys_fit_api(inventory: &Inventory, entry: &Field) -> Result<(), Mistake> {
    let api = inventory.api;
    let names_clusters = matches!(api, HostApi::OpenShift | HostApi::ClusterApi);
    let (key, why) = if inventory.namespace.is_some() && api == HostApi::NodeClaim {
        ("namespace", "has no namespaces")
    } else if inventory.cluster.is_some() && !names_clusters {
        ("cluster", "does not name clusters")
    } else if inventory.bind_tokens && api != HostApi::ClusterApi {
        ("bindTokens", "makes no token for each Machine")
    } else {
        return Ok(());
    };
    Err(entry.at(key).mistake(format!("{} {why}; remove the key", api.group())))
}

/// Refuses a name or an address that two hosts have, unless it is shared.
fn hosts(config: &Config, list: &Field) -> Result<(), Mistake> {
    let mut holders = HashMap::new();
    for (index, host) in config.hosts.iter().enumerate() {
        for (position, name) in host.addresses.iter().enumerate() {
            let is_own_name = position == 0;
            if !is_own_name && config.serving.shared_addresses.contains(name) {
                continue;
            }
            let spelling = config.spellings(name).into_iter().min();
            let (first, holder) = *holders.entry(spelling).or_insert((index, &host.name));
            if first != index {
                let line = list.at(first).line;
                return Err(list.at(index).mistake(if is_own_name {
                    format!("{name} is already declared on line {line}; merge the two entries")
                } else {
                    let remedy = "remove one, or list it under serving.sharedAddresses";
                    format!("{name} already belongs to {holder} on line {line}; {remedy}")
                }));
            }
        }
    }
    Ok(())
}
