//! Where each kind of object lives in the API.

use anyhow::{Context, Result};
use serde_json::Value;

/// A collection in the API. A namespaced one spans all namespaces until [`Resource::within`].
#[derive(Clone, Copy, Debug)]
pub struct Resource<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub namespace: Option<&'a str>,
}

pub const CSRS: Resource = Resource::new("certificates.k8s.io/v1", "CertificateSigningRequest");
pub const NODES: Resource = Resource::new("v1", "Node");
pub const NAMESPACES: Resource = Resource::new("v1", "Namespace");
pub const CONFIG_MAPS: Resource = Resource::new("v1", "ConfigMap");
pub const EVENTS: Resource = Resource::new("v1", "Event");
pub const SERVICES: Resource = Resource::new("v1", "Service");
pub const SERVICE_ACCOUNTS: Resource = Resource::new("v1", "ServiceAccount");
pub const LEASES: Resource = Resource::new("coordination.k8s.io/v1", "Lease");
pub const CRDS: Resource = Resource::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
pub const ROLE_BINDINGS: Resource = Resource::new(RBAC, "RoleBinding");
pub const CLUSTER_ROLES: Resource = Resource::new(RBAC, "ClusterRole");
pub const CLUSTER_ROLE_BINDINGS: Resource = Resource::new(RBAC, "ClusterRoleBinding");
/// In `openshift-machine-api`.
pub const OPENSHIFT_MACHINES: Resource =
    Resource::new("machine.openshift.io/v1beta1", "Machine").within("openshift-machine-api");
pub const CLUSTER_API_MACHINES: Resource = Resource::new("cluster.x-k8s.io/v1beta2", "Machine");
pub const CLUSTER_OPERATORS: Resource = Resource::new("config.openshift.io/v1", "ClusterOperator");

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io/v1";

impl<'a> Resource<'a> {
    pub const fn new(api_version: &'a str, kind: &'a str) -> Self {
        Self { api_version, kind, namespace: None }
    }

    pub const fn within(self, namespace: &'a str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    /// The collection that `object` belongs in.
    pub fn of(object: &'a Value) -> Result<Self> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        Ok(Self {
            api_version: text("/apiVersion").context("the object has no apiVersion")?,
            kind: text("/kind").context("the object has no kind")?,
            namespace: text("/metadata/namespace"),
        })
    }

    pub fn plural(&self) -> String {
        let kind = self.kind.to_lowercase();
        match kind.strip_suffix('y') {
            Some(stem) => format!("{stem}ies"),
            None if kind.ends_with("data") => kind,
            None if kind.ends_with('s') => kind + "es",
            None => kind + "s",
        }
    }

    pub fn path(&self) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let namespace = self.namespace.map(|name| format!("/namespaces/{name}"));
        format!("/{root}/{}{}/{}", self.api_version, namespace.unwrap_or_default(), self.plural())
    }

    /// The path of one object. The name is escaped, since a CSR's may hold almost anything.
    pub fn path_of(&self, name: &str) -> String {
        let escape = |byte: u8| match byte {
            b'-' | b'.' | b':' | b'0'..=b'9' | b'a'..=b'z' => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        format!("{}/{}", self.path(), name.bytes().map(escape).collect::<String>())
    }
}
