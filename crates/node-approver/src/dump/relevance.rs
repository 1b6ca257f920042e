//! Tells from a path, before anything is read, whether a file can hold objects we use.

use super::kinds::GroupKind;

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
