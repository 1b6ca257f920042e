//! Finds the program's Deployment, whichever image it runs, and reads its flags from there.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Container};
use node_approver_api::{Api, DEADLINE, Resource, unless_forbidden};
use node_approver_program::terminal;
use node_approver_types::text::{escaped, quoted};
use serde_json::Value;

use super::{NAME, PROGRAM, document, options};

const DEPLOYMENTS: Resource = Resource::v1("apps", "deployments");
/// Any tenant can make such a Deployment, so one elsewhere counts only if its namespace is named.
const USUAL_NAMESPACES: [&str; 2] = ["kube-system", NAME];

type Variables = BTreeMap<String, String>;

pub struct Deployed {
    pub namespace: String,
    /// `Deployment NAMESPACE/NAME`.
    pub origin: String,
    /// What its flags come to: a configuration in our format, and the name of its Lease.
    pub translation: Result<(Value, Option<String>)>,
}

/// `None` if there is no such Deployment, or if we may not list Deployments.
pub async fn find(api: &Api, namespace: Option<&str>) -> Result<Option<Deployed>> {
    let mut deployments = api.list(DEPLOYMENTS.collection(namespace), DEADLINE);
    while let Some(json) = unless_forbidden(deployments.next().await)? {
        let Ok(Deployment { metadata, spec: Some(spec), .. }) = serde_json::from_slice(&json)
        else {
            continue;
        };
        let mut containers = spec.template.spec.into_iter().flat_map(|pod| pod.containers);
        let container = containers.find(|container| container.name == NAME);
        let Some(container) = container.filter(|_| spec.replicas != Some(0)) else { continue };
        let home = escaped(&metadata.namespace.unwrap_or_default());
        let origin = format!("Deployment {home}/{}", escaped(&metadata.name.unwrap_or_default()));
        if namespace.is_none() && !USUAL_NAMESPACES.contains(&home.as_str()) {
            terminal::note(&format!("note: if {origin} is the approver, pass --namespace {home}"));
            continue;
        }
        let translation = translate(api, &home, container).await;
        let translation = translation.with_context(|| format!("cannot use the flags of {origin}"));
        return Ok(Some(Deployed { namespace: home, origin, translation }));
    }
    Ok(None)
}

async fn translate(api: &Api, home: &str, container: Container) -> Result<(Value, Option<String>)> {
    let variables = variables(api, home, &container).await?;
    let command = container.command.into_iter().flatten().skip(1);
    let arguments = command.chain(container.args.into_iter().flatten());
    let arguments: Vec<String> = arguments.map(|argument| expand(&argument, &variables)).collect();
    let flags = PROGRAM.parse(&arguments, &|name| variables.get(name).cloned())?;
    let lease = options(&flags)?.leader_election.map(|election| election.name);
    Ok((document(&flags)?, lease))
}

/// The container's environment, as far as it can hold flags. Secrets are never read.
async fn variables(api: &Api, home: &str, container: &Container) -> Result<Variables> {
    let data = async |name: &str| -> Result<Variables> {
        let map = api.read::<ConfigMap>(&Resource::CONFIG_MAPS.object(Some(home), name)).await?;
        Ok(map.and_then(|map| map.data).unwrap_or_default())
    };
    let mut variables = BTreeMap::new();
    for source in container.env_from.iter().flatten() {
        let map = source.config_map_ref.as_ref().context("its envFrom names a Secret")?;
        let prefix = source.prefix.as_deref().unwrap_or_default();
        let entries = data(&map.name).await?.into_iter();
        variables.extend(entries.map(|(key, value)| (format!("{prefix}{key}"), value)));
    }
    for variable in container.env.iter().flatten() {
        let value = match variable.value_from.as_ref().map(|source| &source.config_map_key_ref) {
            None => variable.value.as_deref().map(|value| expand(value, &variables)),
            Some(Some(entry)) => data(&entry.name).await?.remove(&entry.key),
            Some(None) if PROGRAM.variables().any(|it| it.1 == variable.name) => {
                bail!("{} is neither written out nor in a ConfigMap", quoted(&variable.name))
            }
            Some(None) => None,
        };
        variables.insert(variable.name.clone(), value.unwrap_or_default());
    }
    Ok(variables)
}

/// As the kubelet does: `$(NAME)` is that variable if there is one, and `$$` is `$`.
fn expand(text: &str, variables: &Variables) -> String {
    let fill =
        |text: String, (name, value): (_, &String)| text.replace(&format!("$({name})"), value);
    let parts = text.split("$$").map(|part| variables.iter().fold(part.to_owned(), fill));
    Vec::from_iter(parts).join("$")
}
