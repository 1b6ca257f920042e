//! An entry under `machines`.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::HostApi;
use crate::spelling::values::{FilePath, ObjectName};
use crate::spelling::written::{As, strings};

strings! {
    Api(HostApi) = api;
}

/// One API, and which of its objects belong to this cluster.
#[derive(Debug, Clone, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    /// An API group, or group/version. Without a version, the one the server prefers.
    #[serde(with = "As::<Api>")]
    #[schemars(pattern(Inventory::api_pattern()), extend("examples" = Inventory::groups()))]
    pub api: HostApi,
    /// The version in the key `api`, which the loader fills in.
    #[serde(skip)]
    pub version: Option<String>,
    /// Only objects in this namespace. Not for karpenter.sh.
    #[serde(default, with = "As::<Option<ObjectName>>")]
    pub namespace: Option<String>,
    /// Only Machines of this cluster. For cluster.x-k8s.io and machine.openshift.io.
    #[serde(default, with = "As::<Option<ObjectName>>")]
    pub cluster: Option<String>,
    /// The kubeconfig of the management cluster that holds the objects, relative to this file.
    /// Or in-cluster, for the cluster that the pod runs in.
    // The loader turns `in-cluster` into the empty path.
    #[serde(default, with = "As::<Option<FilePath>>")]
    pub kubeconfig: Option<PathBuf>,
    /// Whether each Machine may join only with the token in its own KubeadmConfig. For
    /// cluster.x-k8s.io.
    #[serde(default)]
    pub bind_tokens: bool,
}

impl Inventory {
    pub fn all_of(api: HostApi) -> Self {
        Self {
            api,
            version: None,
            namespace: None,
            cluster: None,
            kubeconfig: None,
            bind_tokens: false,
        }
    }

    /// Which objects it has. `bind_tokens` is left out, so that a reload which changes only that
    /// keeps the source and its hosts. So only the configuration's copy has the flag that is in force.
    fn identity(&self) -> impl Ord + Hash {
        (self.api, &self.version, &self.namespace, &self.cluster, &self.kubeconfig)
    }

    /// The API groups that are supported.
    pub fn groups() -> Vec<&'static str> {
        HostApi::APIS.iter().map(|api| api.group()).collect()
    }

    /// A regular expression for the key `api`.
    pub fn api_pattern() -> String {
        let groups = Self::groups().join("|").replace('.', r"\.");
        format!("^({groups})(/v[0-9]+((alpha|beta)[0-9]+)?)?$")
    }
}

impl Ord for Inventory {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl PartialOrd for Inventory {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Inventory {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Hash for Inventory {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// `machines.cluster.x-k8s.io/fleet/prod`.
impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.api.resource(), self.api.group())?;
        self.namespace.iter().chain(&self.cluster).try_for_each(|scope| write!(f, "/{scope}"))
    }
}

fn api(text: &str) -> Result<HostApi, &'static str> {
    let group = text.split('/').next().unwrap_or_default();
    HostApi::from_group(&group.to_ascii_lowercase()).ok_or("is not supported")
}
