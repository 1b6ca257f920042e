//! Who a request comes from.

/// A user and its groups. The API server adds `system:authenticated`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user: String,
    pub groups: Vec<String>,
}

impl Identity {
    pub fn new(user: &str, groups: &[&str]) -> Self {
        Self { user: user.to_owned(), groups: groups.iter().map(|&group| group.into()).collect() }
    }

    pub fn node(name: &str) -> Self {
        Self::new(&format!("system:node:{name}"), &["system:nodes"])
    }

    /// The holder of a bootstrap token, as kubeadm makes them.
    pub fn bootstrapper() -> Self {
        let groups = ["system:bootstrappers", "system:bootstrappers:kubeadm:default-node-token"];
        Self::new("system:bootstrap:abcdef", &groups)
    }

    pub fn openshift_bootstrapper() -> Self {
        Self::service_account("openshift-machine-config-operator", "node-bootstrapper")
    }

    pub fn service_account(namespace: &str, name: &str) -> Self {
        Self::new(
            &format!("system:serviceaccount:{namespace}:{name}"),
            &["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")],
        )
    }
}
