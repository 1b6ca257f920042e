//! The kinds of object that are read from a dump, and what is known of it besides the engine's facts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use jiff::Timestamp;
use node_approver_controller::objects::{ADAPTERS, Adapter, inventory};
use node_approver_core::{Answer, Csr, Facts, HostApi, Source};
use node_approver_explain::{Messages, STATUS_INTERVAL};
use node_approver_types::escaped;
use serde_json::Value;

const MAX_PROBLEMS: usize = 1000;
const OWN_NAMESPACES: [&str; 3] = ["kube-", "openshift-", "node-approver"];

#[derive(Debug, Default)]
pub struct Dump {
    /// What is damaged, redacted or past a limit, each after its file and line. Safe to print.
    pub problems: Vec<String>,
    /// The latest thing that the dump shows to have happened. Never a deadline or an expiry.
    pub newest: Option<Timestamp>,
    /// When the newest request was created, by the API server's clock.
    pub last_request: Option<Timestamp>,
    /// The kinds that it has an object or a typed list of.
    pub kinds: BTreeSet<GroupKind>,
    /// The sources that it shows. It says nothing of the others.
    pub listed: BTreeSet<Source>,
    /// From the nodes' Leases.
    pub heartbeats: Vec<Answer>,
    /// All other Leases, by namespace and name.
    pub leases: BTreeMap<(String, String), Value>,
    /// By name, with the name to show for those that let Kubernetes approve joins.
    pub cluster_role_bindings: BTreeMap<String, Option<String>>,
    /// The JSON of the ConfigMap in which the leader publishes its configuration, or nothing.
    pub status: Vec<u8>,
    /// The pending requests whose content was removed from the dump.
    pub redacted: Vec<Csr>,
    pub messages: Messages,
}

impl Dump {
    pub(super) fn report(&mut self, origin: &str, line: Option<usize>, message: impl ToString) {
        let message = match self.problems.len() {
            ..MAX_PROBLEMS => message.to_string(),
            MAX_PROBLEMS => "from here on, problems are not listed".to_owned(),
            _ => return,
        };
        let line = line.map(|it| format!(":{it}")).unwrap_or_default();
        self.problems.push(format!("{}{line}: {}", escaped(origin), escaped(&message)));
    }

    /// When it was taken: the time of its newest event. But Nodes date their own heartbeats, so those
    /// whose clocks are ahead of both the median Node's and the control plane's are not believed.
    pub fn time(&self, facts: &Facts) -> Option<Timestamp> {
        let beats = facts.nodes().map(|it| (&it.name, (it.last_heartbeat, it.ready)));
        let mut beats: HashMap<_, _> = beats.collect();
        for answer in &self.heartbeats {
            if let Answer::Heartbeat { node, lease: Ok(Some(lease)) } = answer {
                beats.entry(node).and_modify(|(beat, _)| *beat = Some(lease.renewed).max(*beat));
            }
        }
        let ready = beats.values().filter(|it| it.1).filter_map(|it| it.0).sorted().collect_vec();
        let middle = ready.len().saturating_sub(1) / 2;
        let Some(&median) = ready.get(middle) else { return self.newest };
        let renewed = |lease: &Value| lease.pointer("/spec/renewTime")?.as_str()?.parse().ok();
        let is_own = |namespace: &str| OWN_NAMESPACES.iter().any(|it| namespace.starts_with(it));
        let leases = self.leases.iter().filter(|((namespace, _), _)| is_own(namespace));
        let renewals = leases.filter_map(|(_, lease)| renewed(lease));
        let agreed = renewals.chain(self.last_request).fold(median, Ord::max);
        let is_ahead = |time: Timestamp, of| time.duration_since(of) > STATUS_INTERVAL;
        let mut times = beats.values().filter_map(|it| it.0);
        let last = times.clone().filter(|it| !is_ahead(*it, agreed)).fold(agreed, Ord::max);
        let are_all_right = !times.any(|it| is_ahead(it, agreed));
        // While Nodes are Ready, nothing can have happened long after their last heartbeats.
        self.newest.filter(|it| are_all_right && !is_ahead(*it, last)).or(Some(last))
    }
}

/// An API group, and a kind in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupKind(pub &'static str, pub &'static str);

impl GroupKind {
    pub const CSR: Self = Self("certificates.k8s.io", "CertificateSigningRequest");
    pub const NODE: Self = Self("", "Node");
    pub const CONFIG_MAP: Self = Self("", "ConfigMap");
    pub const EVENT: Self = Self("", "Event");
    /// Only the names and expiries of bootstrap tokens are kept.
    pub const SECRET: Self = Self("", "Secret");
    pub const LEASE: Self = Self("coordination.k8s.io", "Lease");
    pub const CLUSTER_ROLE_BINDING: Self = Self("rbac.authorization.k8s.io", "ClusterRoleBinding");

    pub(super) fn all() -> impl Iterator<Item = Self> {
        let adapted = ADAPTERS.iter().map(|adapter| Self(adapter.group, adapter.kind));
        adapted
            .chain([Self::EVENT, Self::SECRET, Self::LEASE, Self::CLUSTER_ROLE_BINDING])
            .chain([Self(inventory::TOKENS_GROUP, inventory::TOKENS_KIND)])
            .chain(HostApi::APIS.iter().copied().map(Self::of_hosts))
    }

    pub fn of_hosts(api: HostApi) -> Self {
        Self(api.group(), api.kind())
    }

    pub(super) fn of_source(source: &Source) -> Option<Self> {
        match source {
            Source::Inventory(inventory) => Some(Self::of_hosts(inventory.api)),
            Source::Tokens(_) => Some(Self(inventory::TOKENS_GROUP, inventory::TOKENS_KIND)),
            _ => Adapter::of(source).map(|adapter| Self(adapter.group, adapter.kind)),
        }
    }

    /// `None` for a kind that we do not use.
    pub(super) fn of(api_version: &str, kind: &str) -> Option<Self> {
        let group = match api_version.split_once('/') {
            None | Some(("events.k8s.io", _)) => "",
            Some((group, _)) => group,
        };
        Self::all().find(|used| used.0 == group && used.1.eq_ignore_ascii_case(kind))
    }

    pub(super) fn is_node_or_host(self) -> bool {
        self == Self::NODE || HostApi::APIS.iter().any(|api| Self::of_hosts(*api) == self)
    }

    /// The kind that a file or folder is named for, as in `nodes.json`. Secrets are not looked for.
    pub(super) fn named(name: &str) -> Option<Self> {
        let plural = name.split('.').next().unwrap_or_default();
        let kind = plural.strip_suffix('s').unwrap_or(plural);
        let kinds = Self::all().filter(|it| *it != Self::SECRET && it.1.eq_ignore_ascii_case(kind));
        kinds.min_by_key(|it| !name.contains(it.0))
    }
}

/// What a path tells before anything is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Relevance {
    /// Given on the command line: if it holds no objects, that is a problem.
    Given,
    /// Named like YAML or JSON: if it does not parse, that is a problem.
    Likely,
    /// Read only if it begins like a Kubernetes object.
    Possible,
    Unrelated,
}

impl Relevance {
    /// `path` starts below the folder or the archive that was given.
    pub(super) fn of(path: &str) -> Self {
        let path = path.to_ascii_lowercase();
        let parts: Vec<&str> = path.split('/').collect();
        let name = parts.last().copied().unwrap_or_default();
        let extensions = || name.rsplit('.').take(name.matches('.').count());
        // macOS adds a `._name` beside each file that it archives.
        let is_clutter = name.starts_with("._") || parts.contains(&".git");
        // A must-gather's Insights archives are hours old, and would pose as the present.
        if is_clutter || parts.contains(&"insights-data") || is_other_resource(&parts) {
            return Self::Unrelated;
        }
        match extensions().find(|extension| *extension != "gz") {
            Some("yaml" | "yml" | "json" | "jsonl" | "ndjson") => Self::Likely,
            _ if extensions().any(|extension| extension == "log") => Self::Unrelated,
            _ => Self::Possible,
        }
    }
}

/// A must-gather keeps objects in `<group>/<resource>.yaml` or `<group>/<resource>/<name>.yaml`.
fn is_other_resource(parts: &[&str]) -> bool {
    match parts {
        ["namespaces", _, "pods", _, _, ..] => true,
        ["cluster-scoped-resources", group, resource, ..]
        | ["namespaces", _, group, resource, ..]
            if group.contains('.') || matches!(*group, "core" | "apps" | "batch" | "policy") =>
        {
            GroupKind::named(resource).is_none()
        }
        [_, rest @ ..] => is_other_resource(rest),
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    use super::Relevance::{self, Likely, Possible, Unrelated};

    #[test]
    fn logs_and_other_resources_are_passed_over() {
        for (path, expected) in [
            ("image/cluster-scoped-resources/core/nodes/a.log.example.yaml", Likely),
            ("image/cluster-scoped-resources/k8s.ovn.org/egressips.yaml", Likely),
            ("image/namespaces/n/machine.openshift.io/machines/a.yaml", Likely),
            ("image/namespaces/n/core/configmaps.yaml", Likely),
            ("image/namespaces/n/machine.openshift.io/machinesets/a.yaml", Unrelated),
            ("image/namespaces/n/core/secrets.yaml", Unrelated),
            ("image/namespaces/n/pods/p/p.yaml", Unrelated),
            ("namespaces/n/mine/all.YML.gz", Likely),
            ("audit/a-audit.log.gz", Unrelated),
            ("image/insights-data/insights-2027-01-15-080000.tar.gz", Unrelated),
            ("image/insights-data/unpacked/config/node/a.json", Unrelated),
            ("._nodes.yaml", Unrelated),
            ("nodes.txt", Possible),
            ("log", Possible),
        ] {
            assert_eq!(Relevance::of(path), expected, "{path}");
        }
    }
}
