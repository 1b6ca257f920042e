//! The rights that the Helm chart grants.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::api::resource::RBAC;
use crate::cluster::{Cluster, ServiceAccount};
use crate::tools::Tool;

const RELEASE: &str = "node-approver";

/// The chart's roles and bindings under `values`.
///
/// The rights to OpenShift's CA bundles are included unless `values` has `openshift: false`.
pub fn chart_rights(chart: &Path, values: &Value) -> Result<Vec<Value>> {
    let openshift = values.get("openshift").is_none_or(|wanted| wanted != false);
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, values.to_string())?;
    let yaml = Tool::Helm.run(&[
        "template",
        RELEASE,
        &chart.to_string_lossy(),
        &format!("--namespace={}", Cluster::NAMESPACE),
        &format!("--values={}", file.path().display()),
        &format!("--set=openshift={openshift}"),
    ])?;
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&yaml)?;
    objects.retain(|object| object.get("apiVersion").is_some_and(|version| version == RBAC));
    ensure!(!objects.is_empty(), "the chart grants no rights");
    Ok(objects)
}

impl Cluster {
    /// Applies [`chart_rights`], and returns the service account that has them.
    pub fn chart_account(&self, rights: &[Value]) -> Result<ServiceAccount> {
        for object in rights {
            if let Some(namespace) = object.pointer("/metadata/namespace").and_then(Value::as_str) {
                self.create_namespace(namespace)?;
            }
            self.apply(object.clone())?;
        }
        self.service_account(Self::NAMESPACE, RELEASE)
    }
}
