//! A cluster's configuration: its own file or the default, confined to its own Machines.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use node_approver_controller::ClusterList;
use node_approver_core::{HostApi, Inventory};
use serde_json::{Map, Value, json};

use super::folder::{Content, Folder};
use crate::config::{ConfigError, Field, IN_CLUSTER, Loaded};

/// A configuration's text, with the path of its file. Relative paths start from that file's folder.
#[derive(Clone, PartialEq)]
pub(super) struct ConfigFile {
    origin: PathBuf,
    content: Content,
    /// It is the cluster's own, and not the default.
    pub is_own: bool,
}

impl ConfigFile {
    pub fn of(cluster: &str, own_files: &Folder, origin: &Path, default: &Arc<str>) -> Self {
        let own = own_files.files.get(file_of(cluster).as_str());
        let default = || (origin.into(), Ok(default.clone().into()));
        let (origin, content) = own.cloned().unwrap_or_else(default);
        Self { origin, content, is_own: own.is_some() }
    }

    /// `is_managed`: the cluster is Cluster API's, and named `namespace/name`.
    pub fn load(&self, cluster: &str, is_managed: bool) -> Result<Loaded, ConfigError> {
        let Self { origin, content, .. } = self;
        let loaded = Loaded::parse(&content.clone()?, origin)?;
        let Some((namespace, name)) = cluster.split_once('/').filter(|_| is_managed) else {
            return Ok(loaded);
        };
        // The text itself is changed, since the controller publishes it as the configuration in force.
        let mut keys = loaded.canonical();
        let scope = [("namespace", namespace), ("cluster", name), ("kubeconfig", IN_CLUSTER)];
        let scope = scope.map(|(key, value)| (key.to_owned(), Value::from(value)));
        if let Some(entries) = keys.get_mut("machines").and_then(Value::as_array_mut) {
            let own = entries.iter_mut().zip(&loaded.config.machines);
            let own = own.filter(|(_, inventory)| is_confined(inventory));
            own.flat_map(|(entry, _)| entry.as_object_mut())
                .for_each(|it| it.extend(scope.clone()));
        } else if let Some(keys) = keys.as_object_mut() {
            let api = ("api".into(), HostApi::ClusterApi.group().into());
            keys.insert("machines".into(), json!([Map::from_iter(scope.into_iter().chain([api]))]));
        }
        Loaded::parse(format!("{keys:#}\n").as_bytes(), origin)
    }
}

/// The files may come from a ConfigMap, whose keys cannot have a slash. An underscore is
/// unambiguous, since no Kubernetes name has one.
fn file_of(cluster: &str) -> String {
    cluster.replace('/', "_")
}

/// The files that are for none of the clusters. One of those may be running on the default instead.
pub(super) fn strays(own_files: &Folder, cluster_list: &ClusterList) -> BTreeSet<PathBuf> {
    let used = HashSet::<String>::from_iter(cluster_list.clusters.keys().map(|name| file_of(name)));
    let strays = own_files.files.iter().filter(|(name, _)| !used.contains(&***name));
    strays.filter(|_| cluster_list.is_listed).map(|(_, (path, _))| path.clone()).collect()
}

/// Whether the entry is narrowed to each Cluster's own Machines. An empty path is `in-cluster`.
fn is_confined(Inventory { api, kubeconfig, .. }: &Inventory) -> bool {
    *api == HostApi::ClusterApi && kubeconfig.as_ref().is_none_or(|it| it.as_os_str().is_empty())
}

/// Loads the fleet's default file. It may not name hosts that would vouch in every cluster.
pub fn load_default(path: &Path, is_managed: bool) -> Result<Loaded, ConfigError> {
    let loaded = Loaded::load(path)?;
    let is_shared =
        |it: &Arc<Inventory>| it.kubeconfig.is_some() && !(is_managed && is_confined(it));
    let Some(index) = loaded.config.machines.iter().position(is_shared) else { return Ok(loaded) };
    let file = Field::root(&loaded.text).map_err(|mistake| mistake.in_file(path))?;
    let advice = "these hosts would vouch in every cluster of the fleet; move the entry to one \
                  cluster's file in --config-dir";
    Err(file.at("machines").at(index).mistake(advice).in_file(path))
}

#[cfg(test)]
mod tests {
    use node_approver_core::KubeletCa;

    use super::*;

    #[test]
    fn a_cluster_gets_only_its_own_machines() {
        const OWN: &str = "machines.cluster.x-k8s.io/team/a";
        for (machines, expected) in [
            ("", OWN),
            ("machines: []", ""),
            ("machines: [{api: Cluster.X-K8s.io/v1beta1}]", OWN),
            ("machines: [{api: cluster.x-k8s.io, cluster: b, kubeconfig: in-cluster}]", OWN),
            ("machines: [{api: karpenter.sh}]", "nodeclaims.karpenter.sh"),
        ] {
            let text = format!("version: 1\nkubeletCA: {{file: ca.crt}}\n{machines}").into();
            let text =
                ConfigFile::of("team/a", &Folder::default(), Path::new("/etc/all.yaml"), &text);
            let loaded = text.load("team/a", true).unwrap();
            let ca = KubeletCa::File("/etc/ca.crt".into());
            assert_eq!(loaded.config.kubelet_ca, Some(ca));
            let inventories = loaded.config.machines.iter();
            assert_eq!(String::from_iter(inventories.map(ToString::to_string)), expected);
        }
    }

    #[test]
    fn a_file_without_its_clusters_namespace_is_a_stray() {
        let file = |name: &str| (name.into(), (name.into(), Ok([].into())));
        let own_files = Folder { files: ["prod", "team_test"].map(file).into(), problem: None };
        let clusters = ["team/prod", "team/test"].map(|name| (name.into(), None));
        let cluster_list =
            ClusterList { clusters: clusters.into(), is_listed: true, problem: None };
        assert_eq!(strays(&own_files, &cluster_list), ["prod".into()].into());
    }

    #[test]
    fn a_default_may_not_name_hosts_that_lie_outside_the_clusters() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("default.yaml");
        for (entry, is_managed, is_refused) in [
            ("api: cluster.x-k8s.io, kubeconfig: in-cluster", true, false),
            ("api: cluster.x-k8s.io, kubeconfig: in-cluster", false, true),
            ("api: cluster.x-k8s.io, kubeconfig: other", true, true),
            ("api: metal3.io, kubeconfig: in-cluster", true, true),
            ("api: metal3.io", false, false),
        ] {
            std::fs::write(&path, format!("version: 1\nmachines:\n- {{{entry}}}")).unwrap();
            let error = load_default(&path, is_managed).err().map(|error| error.to_string());
            assert_eq!(error.is_some_and(|it| it.contains("yaml:3: ")), is_refused, "{entry}");
        }
    }
}
