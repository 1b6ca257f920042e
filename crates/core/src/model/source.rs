//! Where facts come from. A new source is one row here and one adapter in the controller crate:
//! decisions and indexes go by what a source provides, never by which one it is.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use educe::Educe;
use node_approver_proof::ProofKind;
use node_approver_types::suggestion;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::host::HostApi;
use crate::spelling::{As, FilePath, ObjectName, strings};

/// Of the admission policy that stops Kubernetes' own approver, and of its binding.
pub const GATE_NAME: &str = "node-approver-gate";

/// The kind of fact that a source has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provides {
    Requests,
    Nodes,
    Records,
    Quarantines,
    Hosts,
    Egress,
    ServiceRanges,
    ApiServerNames,
    KubeletCa,
    Tokens,
    ClientCa,
    Gate,
}

macro_rules! sources {
    ($($(#[$doc:meta])* $variant:ident: $name:literal => $provides:ident,)*) => {
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Source {
            /// CSRs. Those for other signers may be left out.
            Requests,
            Nodes,
            Records,
            Inventory(Arc<Inventory>),
            /// The configuration's `hosts`, which the core feeds to itself.
            Declared,
            $($(#[$doc])* $variant,)*
            /// The hosts that a person has named to a command.
            Operator,
            /// The KubeadmConfigs of an inventory with `bindTokens`.
            Tokens(Arc<Inventory>),
            /// The CAs that the API server takes client certificates from, under `recovery.withProof`.
            ClientCa,
        }

        impl Source {
            /// Every source that does not depend on the configuration.
            pub const ALWAYS: &[Self] =
                &[Self::Requests, Self::Nodes, Self::Records, $(Self::$variant),*];

            fn row(&self) -> (&'static str, Provides) {
                match self {
                    Self::Requests => ("certificatesigningrequests", Provides::Requests),
                    Self::Nodes => ("nodes", Provides::Nodes),
                    Self::Records => ("records", Provides::Records),
                    Self::Inventory(_) | Self::Declared | Self::Operator => {
                        ("hosts", Provides::Hosts)
                    }
                    Self::Tokens(_) => ("kubeadmconfigs", Provides::Tokens),
                    Self::ClientCa => ("client-ca", Provides::ClientCa),
                    $(Self::$variant => ($name, Provides::$provides),)*
                }
            }
        }
    };
}

sources! {
    HostSubnets: "hostsubnets" => Egress,
    EgressIps: "egressips" => Egress,
    ServiceCidrs: "servicecidrs" => ServiceRanges,
    /// The Service `default/kubernetes`; its cluster IPs count as ranges of one address.
    KubernetesService: "kubernetes-service" => ServiceRanges,
    /// OpenShift's Network `cluster`.
    Network: "networks" => ServiceRanges,
    /// The certificates that the API servers present.
    ApiServer: "api-server-certificate" => ApiServerNames,
    KubeletCa: "kubelet-ca" => KubeletCa,
    Quarantines: "quarantines" => Quarantines,
    /// The DeclaredHosts in the approver's namespace.
    DeclaredHosts: "declaredhosts" => Hosts,
    /// The binding that is called [`GATE_NAME`].
    Gate: "gate" => Gate,
}

impl Source {
    /// Nothing may be decided without these, so they are never skipped.
    pub const ESSENTIAL: [Self; 2] = [Self::Requests, Self::Nodes];

    pub fn provides(&self) -> Provides {
        self.row().1
    }
}

/// Its name in messages and metrics.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inventory(inventory) => inventory.fmt(f),
            Self::Tokens(inventory) => write!(f, "{}/{inventory}", self.row().0),
            _ => f.write_str(self.row().0),
        }
    }
}

strings! {
    Api(HostApi) = |text| api_and_version(text).map(|(api, _)| api);
}

/// One API, and which of its objects belong to this cluster.
#[derive(Debug, Clone, Default, Educe, Deserialize, JsonSchema)]
#[educe(PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    // A reload that changes only this keeps the source and its hosts. So only the configuration's
    // copy has the flag that is in force.
    #[educe(PartialEq(ignore), Ord(ignore), Hash(ignore))]
    #[serde(default)]
    pub bind_tokens: bool,
}

impl Inventory {
    pub fn all_of(api: HostApi) -> Self {
        Self { api, ..Self::default() }
    }

    /// Whether an object in this namespace and of this cluster belongs to it.
    pub fn includes(&self, namespace: Option<&str>, cluster: Option<&str>) -> bool {
        self.namespace.as_deref().is_none_or(|wanted| namespace == Some(wanted))
            && self.cluster.as_deref().is_none_or(|wanted| cluster == Some(wanted))
    }

    fn groups() -> Vec<&'static str> {
        HostApi::APIS.iter().map(|api| api.group()).collect()
    }

    /// A regular expression for the key `api`.
    fn api_pattern() -> String {
        let groups = Self::groups().join("|").replace('.', r"\.");
        format!("^({groups})(/v[0-9]+((alpha|beta)[0-9]+)?)?$")
    }
}

/// `machines.cluster.x-k8s.io/fleet/prod`.
impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.api.resource(), self.api.group())?;
        self.namespace.iter().chain(&self.cluster).try_for_each(|scope| write!(f, "/{scope}"))
    }
}

/// Reads `group` or `group/version`. The error completes the sentence `"<value>" ...`.
pub fn api_and_version(text: &str) -> Result<(HostApi, Option<String>), String> {
    let text = text.to_ascii_lowercase();
    let (group, version) = text.split_once('/').map_or((&*text, None), |(g, v)| (g, Some(v)));
    let api = HostApi::from_group(group)
        .ok_or_else(|| format!("is not supported; {}", suggestion(group, &Inventory::groups())))?;
    if !Regex::new(&Inventory::api_pattern()).is_ok_and(|pattern| pattern.is_match(&text)) {
        return Err(format!("has no valid version; write {group}, or a form like {group}/v1beta1"));
    }
    Ok((api, version.map(str::to_owned)))
}

/// One signer of tokens.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Issuer {
    /// With gce or aws, every host of that cloud needs its instance's token to join. With oidc, a
    /// host enrols a subject under `keys`.
    #[schemars(example = &"gce")]
    pub kind: IssuerKind,
    /// The `iss` of its tokens. For gce it is Google's unless you give one.
    pub url: Option<String>,
    /// A JSON Web Key Set, relative to this file. Without it, the keys are fetched from the issuer.
    #[serde(default, with = "As::<Option<FilePath>>")]
    pub keys_file: Option<PathBuf>,
    /// The CAs of its HTTPS server, relative to this file. Without it, the public ones.
    #[serde(default, with = "As::<Option<FilePath>>")]
    pub ca_file: Option<PathBuf>,
    /// Whether its tokens also let a locked-out node back in. Pods can often get such tokens.
    #[serde(default)]
    pub recovery: bool,
    /// Its files are the approver's, and a command must not open their paths.
    #[serde(skip)]
    pub has_remote_files: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum IssuerKind {
    Gce,
    Aws,
    Oidc,
}

impl Issuer {
    /// Without a slash at its end. It is empty if it is missing.
    pub fn url(&self) -> &str {
        let default = (self.kind == IssuerKind::Gce).then_some("https://accounts.google.com");
        self.url.as_deref().or(default).unwrap_or_default().trim_end_matches('/')
    }

    pub fn has_url(&self, url: &str) -> bool {
        self.url() == url.trim_end_matches('/')
    }

    pub fn proof(&self) -> ProofKind {
        match self.kind {
            IssuerKind::Gce => ProofKind::Gce,
            IssuerKind::Aws => ProofKind::Aws,
            IssuerKind::Oidc => ProofKind::Oidc,
        }
    }
}
