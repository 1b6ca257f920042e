//! What is of use in a dump: the kinds of object that bear on a verdict, a finding or its time, and
//! the files that can hold them.

use node_approver_controller::objects::{ADAPTERS, Adapter, kubeadm_config};
use node_approver_core::{HostApi, Source};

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

    fn all() -> impl Iterator<Item = Self> {
        let adapted = ADAPTERS.iter().map(|adapter| Self(adapter.group, adapter.kind));
        adapted
            .chain([Self::EVENT, Self::SECRET, Self::LEASE, Self::CLUSTER_ROLE_BINDING])
            .chain([Self(kubeadm_config::GROUP, kubeadm_config::KIND)])
            .chain(HostApi::APIS.iter().copied().map(Self::of_hosts))
    }

    pub fn of_hosts(api: HostApi) -> Self {
        Self(api.group(), api.kind())
    }

    pub(super) fn of_source(source: &Source) -> Option<Self> {
        match source {
            Source::Inventory(inventory) => Some(Self::of_hosts(inventory.api)),
            Source::Tokens(_) => Some(Self(kubeadm_config::GROUP, kubeadm_config::KIND)),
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

    /// Whether we use a kind of this name, in any group.
    pub(super) fn is_used(kind: &str) -> bool {
        Self::all().any(|used| used.1.eq_ignore_ascii_case(kind))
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
