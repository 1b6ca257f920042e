//! Request paths. Every variable part is percent-encoded: a CSR's name need not be DNS-safe.

use std::{borrow::Cow, fmt};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

const ADMISSION: &str = "admissionregistration.k8s.io";

/// A kind of object at one API version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    /// Empty for the core group.
    pub group: &'static str,
    pub version: Cow<'static, str>,
    pub plural: &'static str,
}

impl Resource {
    pub const CONFIG_MAPS: Self = Self::v1("", "configmaps");
    pub const CSRS: Self = Self::v1("certificates.k8s.io", "certificatesigningrequests");
    pub const EVENTS: Self = Self::v1("", "events");
    pub const LEASES: Self = Self::v1("coordination.k8s.io", "leases");
    pub const NODES: Self = Self::v1("", "nodes");
    pub const POLICIES: Self = Self::v1(ADMISSION, "validatingadmissionpolicies");
    pub const POLICY_BINDINGS: Self = Self::v1(ADMISSION, "validatingadmissionpolicybindings");
    pub const ROLE_BINDINGS: Self = Self::v1("rbac.authorization.k8s.io", "clusterrolebindings");
    pub const SECRETS: Self = Self::v1("", "secrets");

    pub const fn v1(group: &'static str, plural: &'static str) -> Self {
        Self { group, version: Cow::Borrowed("v1"), plural }
    }

    /// The path to list or create under. `None` is cluster scope, or all namespaces.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let Self { group, version, plural } = self;
        let version = escaped(version);
        let root = if group.is_empty() { "/api" } else { "/apis/" };
        match namespace.map(escaped) {
            Some(namespace) => format!("{root}{group}/{version}/namespaces/{namespace}/{plural}"),
            None => format!("{root}{group}/{version}/{plural}"),
        }
    }

    /// The path of one object. Append `/approval` or the like for a subresource.
    pub fn object(&self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{}", self.path(namespace), escaped(name))
    }

    pub fn collection(&self, namespace: Option<&str>) -> Collection {
        Collection(format!("{}?", self.path(namespace)))
    }
}

/// What a list or a watch covers: a path with its selectors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collection(String);

impl Collection {
    pub fn labels(self, selector: &str) -> Self {
        Self(format!("{}labelSelector={}&", self.0, escaped(selector)))
    }

    pub fn fields(self, selector: &str) -> Self {
        Self(format!("{}fieldSelector={}&", self.0, escaped(selector)))
    }

    /// Narrows to one object, which a role restricted to that name may list and watch.
    pub fn named(self, name: &str) -> Self {
        self.fields(&format!("metadata.name={name}"))
    }

    pub(super) fn with_query(&self, query: fmt::Arguments<'_>) -> String {
        format!("{}{query}", self.0)
    }
}

pub(super) fn escaped(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_path_or_add_a_query() {
        assert_eq!(
            Resource::CSRS.object(None, "a/b?c=d é#"),
            "/apis/certificates.k8s.io/v1/certificatesigningrequests/a%2Fb%3Fc%3Dd%20%C3%A9%23"
        );
    }

    #[test]
    fn selectors_precede_the_query() {
        let collection = Resource::CONFIG_MAPS.collection(Some("ns")).labels("a/b=c").named("n");
        assert_eq!(
            collection.with_query(format_args!("limit=1")),
            "/api/v1/namespaces/ns/configmaps?labelSelector=a%2Fb%3Dc&fieldSelector=metadata.name%3Dn&limit=1"
        );
    }
}
