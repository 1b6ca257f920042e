//! Where hosts come from: `machines` and `hosts`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use node_approver_core::config::{Config, Inventory};
use node_approver_core::model::{Host, HostApi};
use node_approver_proof::{Enrolment, HostKey, HostKeyError};
use node_approver_types::name::{DnsName, Name};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::suggestion;
use super::values::{self, FilePath, NodeName, ObjectName, Time};
use super::{Field, Mistake};

/// As a `kubeconfig`: the cluster that the pod runs in. An `Inventory` has the empty path for it.
pub(crate) const IN_CLUSTER: &str = "in-cluster";

values::strings! {
    Api((HostApi, Option<String>)) = api_and_version;
}

/// One API, and which of its objects belong to this cluster.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct MachinesEntry {
    /// An API group, or group/version. Without a version, the one the server prefers.
    #[schemars(pattern(api_pattern()), extend("examples" = groups()))]
    api: Api,
    /// Only objects in this namespace. Not for karpenter.sh.
    namespace: Option<ObjectName>,
    /// Only Machines of this cluster. For cluster.x-k8s.io and machine.openshift.io.
    cluster: Option<ObjectName>,
    /// The kubeconfig of the management cluster that holds the objects, relative to this file.
    /// Or in-cluster, for the cluster that the pod runs in.
    kubeconfig: Option<FilePath>,
    /// Whether each Machine may join only with the token in its own KubeadmConfig. For
    /// cluster.x-k8s.io.
    #[serde(default)]
    bind_tokens: bool,
}

/// One machine.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct HostEntry {
    /// The name of its Node.
    #[schemars(example = &"worker-1")]
    name: NodeName,
    /// The other DNS names and the IP addresses that its serving certificate may have.
    #[serde(default)]
    addresses: Vec<values::Name>,
    /// It may join until this time, which needs a zone. Without it, it may not join.
    #[schemars(extend("format" = "date-time", "nullable" = true))]
    join_until: Option<Time>,
    /// Its SSH host keys and its TPM's key, as `node-approver agent keys` prints them. Its client
    /// requests need a proof by one of them.
    #[serde(default)]
    keys: Vec<Key>,
    /// The user name of a credential that it alone has, and must join with.
    #[schemars(example = &"system:bootstrap:abcdef")]
    requester: Option<Requester>,
}

/// Its errors do not repeat the value, which may be a private key.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(description = "")]
struct Key(#[schemars(with = "String")] HostKey);

impl TryFrom<String> for Key {
    type Error = HostKeyError;

    fn try_from(text: String) -> Result<Self, HostKeyError> {
        text.parse().map(Self)
    }
}

/// Nor do these, since it may be a token.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(description = "")]
struct Requester(String);

impl TryFrom<String> for Requester {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if Regex::new(r"(^|:)[a-z0-9]{6}\.[a-z0-9]{16}$").is_ok_and(|token| token.is_match(&text)) {
            return Err(
                "this holds a token's secret; write system:bootstrap: and the part before the dot",
            );
        }
        Ok(Self(text))
    }
}

pub(super) fn inventories(
    entries: Vec<MachinesEntry>,
    list: &Field,
    folder: &Path,
) -> Result<Vec<Arc<Inventory>>, Mistake> {
    if list.is_null() {
        return Err(list.mistake(
            "nothing is listed; write `machines: []` for none, or remove the key for the default",
        ));
    }
    let mut lines = HashMap::new();
    let mut inventories = Vec::new();
    for entry in entries {
        let at = list.at(inventories.len());
        let inventory = Arc::new(entry.inventory(&at, folder)?);
        let objects = Inventory { version: None, bind_tokens: false, ..(*inventory).clone() };
        if let Some(first) = lines.insert(objects, at.line) {
            return Err(at.mistake(format!("this repeats the entry on line {first}; keep one")));
        }

        inventories.push(inventory);
    }
    Ok(inventories)
}

impl MachinesEntry {
    fn inventory(self, at: &Field, folder: &Path) -> Result<Inventory, Mistake> {
        let Api((api, version)) = self.api;
        let group = api.group();
        if let Some(namespace) = at.get("namespace").filter(|_| api == HostApi::NodeClaim) {
            return Err(namespace.mistake(format!("{group} has no namespaces; remove the key")));
        }
        let names_cluster = matches!(api, HostApi::OpenShift | HostApi::ClusterApi);
        if let Some(cluster) = at.get("cluster").filter(|_| !names_cluster) {
            return Err(cluster.mistake(format!("{group} does not name clusters; remove the key")));
        }
        if self.bind_tokens && api != HostApi::ClusterApi {
            let why = format!("{group} makes no token for each Machine; remove the key");
            return Err(at.at("bindTokens").mistake(why));
        }
        Ok(Inventory {
            api,
            bind_tokens: self.bind_tokens,
            version,
            namespace: self.namespace.map(|name| name.0),
            cluster: self.cluster.map(|name| name.0),
            kubeconfig: self.kubeconfig.map(|FilePath(path)| {
                if path.as_os_str() == IN_CLUSTER { PathBuf::new() } else { folder.join(path) }
            }),
        })
    }
}

fn groups() -> Vec<&'static str> {
    HostApi::APIS.iter().map(|api| api.group()).collect()
}

fn api_pattern() -> String {
    let groups = groups().join("|").replace('.', r"\.");
    format!("^({groups})(/v[0-9]+((alpha|beta)[0-9]+)?)?$")
}

/// Reads `group` or `group/version`. The error completes the sentence `"<value>" ...`.
pub(crate) fn api_and_version(text: &str) -> Result<(HostApi, Option<String>), String> {
    let text = text.to_ascii_lowercase();
    let (group, version) = text.split_once('/').map_or((&*text, None), |(g, v)| (g, Some(v)));
    let api = HostApi::from_group(group)
        .ok_or_else(|| format!("is not supported; {}", suggestion(group, &groups())))?;
    if !Regex::new(&api_pattern()).is_ok_and(|pattern| pattern.is_match(&text)) {
        return Err(format!("has no valid version; write {group}, or a form like {group}/v1beta1"));
    }
    Ok((api, version.map(str::to_owned)))
}

pub(super) fn declared(
    entries: Vec<HostEntry>,
    list: &Field,
    policy: &Config,
) -> Result<Vec<Arc<Host>>, Mistake> {
    let mut hosts: Vec<Arc<Host>> = Vec::new();
    // Each name's first holder, by position and line.
    let mut holders = HashMap::new();
    for HostEntry { name, addresses, join_until, keys, requester } in entries {
        let entry = list.at(hosts.len());
        let addresses: Vec<Name> = addresses.into_iter().map(|address| address.0).collect();
        let mut host = Host::declared(&name.0, &addresses, join_until.map(|time| time.0));
        host.enrolment =
            Enrolment::new(keys.iter().map(|key| key.0).collect(), requester.map(|it| it.0.into()));
        for (index, name) in host.addresses.iter().enumerate() {
            let is_own_name = index == 0;
            if !is_own_name && policy.serving.shared_addresses.contains(name) {
                continue;
            }
            let this = (hosts.len(), entry.line);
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

/// One spelling for all the names that `domains` makes the same.
fn shortest(name: &Name, domains: &[DnsName]) -> Name {
    let short = name.as_dns().and_then(|name| {
        let shorts = domains.iter().filter_map(|domain| name.below(domain.as_str()));
        shorts.min_by_key(|short| short.len())?.parse().ok()
    });
    short.map_or_else(|| name.clone(), Name::Dns)
}
