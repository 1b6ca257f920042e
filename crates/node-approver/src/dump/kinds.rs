use node_approver_controller::objects::declared_host;
use node_approver_controller::objects::{ADAPTERS, kubeadm_config};
use node_approver_core::model::HostApi;

/// The kinds of object that bear on a verdict, a finding or the time of a dump.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Request,
    Node,
    Host(HostApi),
    ConfigMap,
    Service,
    ServiceCidr,
    Network,
    HostSubnet,
    EgressIp,
    Lease,
    ClusterRoleBinding,
    Event,
    /// The group and kind of an adapter that has no variant of its own.
    Adapted(&'static str, &'static str),
}

impl Kind {
    fn all() -> impl Iterator<Item = Self> {
        let fixed = [
            Self::Request,
            Self::Node,
            Self::ConfigMap,
            Self::Service,
            Self::ServiceCidr,
            Self::Network,
            Self::HostSubnet,
            Self::EgressIp,
            Self::Lease,
            Self::ClusterRoleBinding,
            Self::Event,
            Self::Adapted(declared_host::RESOURCE.group, declared_host::KIND),
            Self::Adapted(kubeadm_config::GROUP, kubeadm_config::KIND),
        ];
        let adapted = ADAPTERS.iter().map(|adapter| Self::Adapted(adapter.group, adapter.kind));
        fixed.into_iter().chain(HostApi::APIS.iter().copied().map(Self::Host)).chain(adapted)
    }

    pub(super) fn of(api_version: &str, name: &str) -> Option<Self> {
        let group = match api_version.split_once('/') {
            None | Some(("events.k8s.io", _)) => "",
            Some((group, _)) => group,
        };
        Self::all()
            .find(|kind| kind.coordinates().0 == group && kind.name().eq_ignore_ascii_case(name))
    }

    /// Whether any group's kind of this name is of use.
    pub(super) fn is_name(name: &str) -> bool {
        Self::all().any(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    /// Whether this is the plural, as in URLs and must-gather's paths, of a kind that is of use.
    pub(super) fn is_resource(resource: &str) -> bool {
        Self::is_name(resource.strip_suffix('s').unwrap_or(resource))
    }

    /// As in an object's `kind`.
    pub fn name(self) -> &'static str {
        self.coordinates().1
    }

    fn coordinates(self) -> (&'static str, &'static str) {
        match self {
            Self::Request => ("certificates.k8s.io", "CertificateSigningRequest"),
            Self::Node => ("", "Node"),
            Self::Host(api) => (api.group(), api.kind()),
            Self::ConfigMap => ("", "ConfigMap"),
            Self::Service => ("", "Service"),
            Self::ServiceCidr => ("networking.k8s.io", "ServiceCIDR"),
            Self::Network => ("config.openshift.io", "Network"),
            Self::HostSubnet => ("network.openshift.io", "HostSubnet"),
            Self::EgressIp => ("k8s.ovn.org", "EgressIP"),
            Self::Lease => ("coordination.k8s.io", "Lease"),
            Self::ClusterRoleBinding => ("rbac.authorization.k8s.io", "ClusterRoleBinding"),
            Self::Event => ("", "Event"),
            Self::Adapted(group, kind) => (group, kind),
        }
    }
}
