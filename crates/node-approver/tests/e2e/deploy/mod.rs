//! What is shipped around the binary: the chart, the manifests, monitoring and the packages.

mod chart;
pub mod gate;
mod gate_release;
mod installer;
mod manifests;
mod monitoring;
mod open_door;
pub mod packages;
mod placement;
mod queries;
mod releases;
mod rights;
mod scheduling;

use crate::support::*;

const PODS: Resource = Resource::new("v1", "Pod");

fn path(relative: &str) -> String {
    format!("{REPOSITORY}/{relative}")
}

fn read(relative: &str) -> Result<String> {
    Ok(std::fs::read_to_string(path(relative))?)
}

fn documents(yaml: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(yaml)?)
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind);
    found.unwrap_or_else(|| panic!("there is no {kind}"))
}

/// The elements of an array, or none if the field is absent.
fn items(array: &Value) -> impl Iterator<Item = &Value> + Clone {
    array.as_array().into_iter().flatten()
}

fn texts(array: &Value) -> impl Iterator<Item = &str> + Clone {
    items(array).map(|item| item.as_str().unwrap())
}

/// Runs Helm on the chart, as the release `node-approver`.
fn helm(command: &[&str], values: &Value) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, values.to_string())?;
    let values = format!("--values={}", file.path().display());
    Tool::Helm.run(&[command, &["node-approver", CHART, "-n", NAMESPACE, &values]].concat())
}

/// Runs any Helm command on the cluster, in the approver's namespace.
fn helm_on(cluster: &Cluster, args: &[&str]) -> Result<String> {
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig().display());
    Tool::Helm.run(&[&["-n", NAMESPACE, &kubeconfig], args].concat())
}

fn install_chart(cluster: &Cluster, values: &Value) -> Result<()> {
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig().display());
    // No kubelet would run the hooks' pods.
    helm(&["upgrade", "--install", "--reset-values", "--no-hooks", &kubeconfig], values).map(drop)
}
