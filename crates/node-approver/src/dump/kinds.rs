//! The kinds of object that bear on a verdict, a finding or the time of a dump.

use node_approver_controller::objects::{ADAPTERS, kubeadm_config};
use node_approver_core::model::HostApi;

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
        let is_named =
            |it: &Self| it.1.eq_ignore_ascii_case(plural.strip_suffix('s').unwrap_or(plural));
        let kinds = Self::all().filter(|it| *it != Self::SECRET).filter(is_named);
        kinds.min_by_key(|it| !name.contains(it.0))
    }
}
