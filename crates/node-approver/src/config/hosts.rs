//! Reads where hosts come from: `machines` and `hosts`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use node_approver_core::model::{Host, HostApi};
use node_approver_core::name::{DnsName, Name};
use node_approver_core::settings::{Inventory, Policy};

use super::error::suggestion;
use super::{Field, Mistake, settings, values};

/// As a `kubeconfig`: the cluster that the pod runs in. An `Inventory` has the empty path for it.
pub(crate) const IN_CLUSTER: &str = "in-cluster";

pub(super) fn inventories(list: &Field, folder: &Path) -> Result<Vec<Arc<Inventory>>, Mistake> {
    if list.is_null() {
        return Err(list.mistake(
            "nothing is listed; write `machines: []` for none, or remove the key for the default",
        ));
    }
    let mut lines = HashMap::new();
    let mut inventories = Vec::new();
    for entry in list.items()? {
        let inventory = inventory(&entry, folder)?;
        let objects = Inventory { version: None, ..inventory.clone() };
        if let Some(first) = lines.insert(objects, entry.line()) {
            return Err(entry.mistake(format!("this repeats the entry on line {first}; keep one")));
        }
        inventories.push(Arc::new(inventory));
    }
    Ok(inventories)
}

fn inventory(entry: &Field, folder: &Path) -> Result<Inventory, Mistake> {
    let (api, version) = entry.required("api", "cluster.x-k8s.io")?.parse(api_and_version)?;
    let group = api.group();
    if let Some(namespace) = entry.get("namespace").filter(|_| api == HostApi::NodeClaim) {
        return Err(namespace.mistake(format!("{group} has no namespaces; remove the key")));
    }
    let names_cluster = matches!(api, HostApi::OpenShift | HostApi::ClusterApi);
    if let Some(cluster) = entry.get("cluster").filter(|_| !names_cluster) {
        return Err(cluster.mistake(format!("{group} does not name clusters; remove the key")));
    }
    Ok(Inventory {
        api,
        version,
        namespace: entry.optional("namespace", values::object_name)?,
        cluster: entry.optional("cluster", values::object_name)?,
        kubeconfig: entry.optional("kubeconfig", |field| match field.text()? {
            IN_CLUSTER => Ok(PathBuf::new()),
            _ => settings::path(field, folder),
        })?,
    })
}

/// Reads `group` or `group/version`. The error completes the sentence `"<value>" ...`.
pub(crate) fn api_and_version(text: &str) -> Result<(HostApi, Option<String>), String> {
    let text = text.to_ascii_lowercase();
    let (group, version) = text.split_once('/').map_or((&*text, None), |(g, v)| (g, Some(v)));
    let api = HostApi::from_group(group).ok_or_else(|| {
        format!(
            "is not supported; {}",
            suggestion(group, &HostApi::INVENTORIES.map(HostApi::group))
        )
    })?;
    if !version.is_none_or(is_api_version) {
        return Err(format!("has no valid version; write {group}, or a form like {group}/v1beta1"));
    }
    Ok((api, version.map(str::to_owned)))
}

fn is_api_version(text: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    text.strip_prefix('v').is_some_and(|rest| {
        let stage = rest.split_once("alpha").or_else(|| rest.split_once("beta"));
        stage.map_or(is_number(rest), |(major, minor)| is_number(major) && is_number(minor))
    })
}

pub(super) fn declared(list: &Field, policy: &Policy) -> Result<Vec<Arc<Host>>, Mistake> {
    let mut hosts: Vec<Arc<Host>> = Vec::new();
    // Each name's first holder, by position and line.
    let mut holders = HashMap::new();
    for entry in list.items()? {
        let host = host(&entry)?;
        for (index, name) in host.addresses.iter().enumerate() {
            let is_own_name = index == 0;
            if !is_own_name && policy.serving.shared_addresses.contains(name) {
                continue;
            }
            let this = (hosts.len(), entry.line());
            let (holder, line) = *holders.entry(shortest(name, &policy.domains)).or_insert(this);
            let Some(other) = hosts.get(holder) else { continue };
            return Err(entry.mistake(if is_own_name {
                format!("{name} is already declared on line {line}; merge the two entries")
            } else {
                format!(
                    "{name} already belongs to {} on line {line}; remove one, or list it under \
                     serving.sharedAddresses",
                    other.name
                )
            }));
        }
        hosts.push(Arc::new(host));
    }
    Ok(hosts)
}

fn host(entry: &Field) -> Result<Host, Mistake> {
    let name = values::node_name(&entry.required("name", "worker-1")?)?;
    let addresses = entry.list("addresses", values::name)?;
    let join_until = entry.get("joinUntil").filter(|field| !field.is_null());
    Ok(Host::declared(&name, &addresses, join_until.as_ref().map(values::time).transpose()?))
}

/// One spelling for all the names that `domains` makes the same.
fn shortest(name: &Name, domains: &[DnsName]) -> Name {
    let short = name.as_dns().and_then(|name| {
        let shorts = domains.iter().filter_map(|domain| name.below(domain.as_str()));
        shorts.min_by_key(|short| short.len())?.parse().ok()
    });
    short.map_or_else(|| name.clone(), Name::Dns)
}
