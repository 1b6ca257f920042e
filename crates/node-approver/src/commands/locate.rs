//! Finds the approver's namespace, which holds its configuration, quarantines, hosts and records.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use node_approver_api::{Api, ApiError, Resource, unless_forbidden};
use node_approver_controller::{approvers, status};
use node_approver_program::arguments::Global;
use node_approver_types::text::{escaped, list};
use serde_json::Value;

use crate::compat::machine_approver;
use crate::json::at;
use crate::run::{DEFAULT_LEASE, DEFAULT_NAMESPACE};

const BINDINGS: Resource = Resource::v1("rbac.authorization.k8s.io", "clusterrolebindings");
const CHART_LABEL: &str = "app.kubernetes.io/name=node-approver";

/// The cluster and the approver's namespace, or an error if that is in doubt.
pub async fn connect(global: &Global) -> Result<(Api, String)> {
    let api = global.connect().await?;
    match locate(&api, global.namespace.as_deref()).await? {
        (_, Some(doubt)) => bail!("cannot tell the approver's namespace: {doubt}"),
        (namespace, None) => Ok((api, namespace)),
    }
}

/// The namespace, and why the approver may be in another.
///
/// Any tenant can write a status in its own namespace. So one counts only in a namespace that is
/// `given`, ours, a usual one, or that of an account to which the chart gives cluster-wide rights.
pub async fn locate(api: &Api, given: Option<&str>) -> Result<(String, Option<String>)> {
    let at = |namespace: &str, doubt| Ok((namespace.to_owned(), doubt));
    if let Some(own) = given.map(str::to_owned).or_else(Api::pod_namespace)
        && has_run_in(api, &own).await?
    {
        return at(&own, None);
    }
    let bindings = BINDINGS.collection(None).labels(CHART_LABEL);
    let installed: BTreeSet<_> = unless_forbidden(api.read_all(bindings, of_release).await)?;
    if let Some(given) = given.filter(|given| installed.contains(*given)) {
        return at(given, None);
    }
    let mut usual = BTreeSet::new();
    for namespace in [DEFAULT_NAMESPACE, machine_approver::NAMESPACE] {
        usual.extend(has_run_in(api, namespace).await?.then(|| namespace.to_owned()));
    }
    let statuses = Resource::CONFIG_MAPS.collection(None).named(status::NAME);
    let namespace = |json: &[u8]| namespace_in(api.parse::<Value>(json).ok()?.get("metadata")?);
    let published = api.read_all::<_, BTreeSet<_>>(statuses, namespace).await;
    let blind = published.as_ref().err().map(|error| format!("{error}; pass --namespace"));
    let mut found = &unless_forbidden(published)? | &usual;
    // What an earlier install has left behind does not outrank a release that is there.
    if !found.is_disjoint(&installed) {
        found = &found & &installed;
    }
    let is_trusted =
        |it: &String| given.is_none() && (usual.contains(it) || installed.contains(it));
    match (found.first(), given) {
        (Some(only), _) if found.len() == 1 && is_trusted(only) => at(only, None),
        (Some(_), _) => {
            let doubt = format!(
                "an approver's status is published in {}; pass --namespace with the one that is \
                 yours, or else delete the ConfigMap {} there",
                list(found.iter().map(|it| escaped(it)), 5),
                status::NAME
            );
            let likely = found.iter().find(|it| is_trusted(it)).map(String::as_str);
            at(given.or(likely).unwrap_or(DEFAULT_NAMESPACE), Some(doubt))
        }
        (None, Some(given)) => at(given, None),
        // None of ours has run yet.
        (None, None) => {
            let lease = approvers::lease(api, machine_approver::NAMESPACE, machine_approver::LEASE);
            let openshift = unless_forbidden(lease.await)?.map(|_| machine_approver::NAMESPACE);
            let release = installed.first().filter(|_| !installed.contains(DEFAULT_NAMESPACE));
            at(release.map(String::as_str).or(openshift).unwrap_or(DEFAULT_NAMESPACE), blind)
        }
    }
}

/// Whether we can see a status or a Lease of ours there.
pub async fn has_run_in(api: &Api, namespace: &str) -> Result<bool, ApiError> {
    Ok(!unless_forbidden(status::read_json(api, namespace).await)?.is_empty()
        || unless_forbidden(approvers::lease(api, namespace, DEFAULT_LEASE).await)?.is_some())
}

/// The approver's account is named after the release. Viewers and agents have bindings too.
fn of_release(json: &[u8]) -> Option<String> {
    let binding: Value = serde_json::from_slice(json).ok()?;
    let release = at(&binding, &["metadata", "labels", "app.kubernetes.io/instance"]);
    namespace_in(binding.pointer("/subjects/0").filter(|it| it["name"] == *release)?)
}

fn namespace_in(object: &Value) -> Option<String> {
    object["namespace"].as_str().map(str::to_owned)
}
