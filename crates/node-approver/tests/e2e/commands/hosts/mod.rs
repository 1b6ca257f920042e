//! `hosts` and `quarantine`, beside a controller with the chart's rights.

mod cutting_off;
mod declaring;
mod in_force;
mod quarantine;
mod unreadable;
mod windows;

use super::*;

const HOSTS: Resource = Resource::new("node-approver.io/v1", "DeclaredHost").within(NAMESPACE);

fn cluster_and_approver() -> Result<(Cluster, Approver)> {
    let cluster = cluster().built_in_approver().start()?;
    install_the_api(&cluster)?;
    let approver = start_approver(&cluster)?;
    Ok((cluster, approver))
}

fn start_approver(cluster: &Cluster) -> Result<Approver> {
    let config = "{version: 1, machines: [], hosts: [{name: filed, addresses: [127.0.9.9]}]}";
    let approver = controller_with(cluster, config)?.start()?;
    wait_published(cluster)?;
    Ok(approver)
}

pub fn install_the_api(cluster: &Cluster) -> Result<()> {
    let shipped =
        std::fs::read_to_string(format!("{REPOSITORY}/deploy/manifests/kubernetes.yaml"))?;
    let shipped: Vec<Value> = serde_saphyr::from_multiple(&shipped)?;
    cluster
        .apply(shipped.into_iter().find(|it| it["kind"] == "CustomResourceDefinition").unwrap())?;
    wait_for("the DeclaredHost API", || {
        cluster.get_raw(&format!("/apis/{}", HOSTS.api_version)).ok()?;
        cluster.list(HOSTS).ok().map(drop)
    })
}

/// Runs a command line as an admin.
fn admin(cluster: &Cluster, line: &str) -> ApproverCommand {
    cli(cluster, &Vec::from_iter(line.split(' ')))
}

/// Runs a command line as someone who may read everything, and do anything to these resources.
fn limited(cluster: &Cluster, resources: &[&str], line: &str) -> Result<ApproverCommand> {
    let user = resources.concat().replace('/', "-");
    let rules = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["*"], "resources": resources, "verbs": ["*"]},
    ]);
    cluster.grant(&user, &user, None, rules)?;
    let person = Identity::new(&user, &[]);
    wait_for("the grant", || cluster.impersonating(person.clone()).list(resource::NODES).ok())?;
    Ok(binary().args(line.split(' ')).kubeconfig(&cluster.kubeconfig_for(&person)?))
}

fn state_of(cluster: &Cluster, name: &str) -> Result<Value> {
    let report = ends(admin(cluster, "hosts list -o json"), 0).json()?;
    let found = report["hosts"].as_array().unwrap().iter().find(|host| host["name"] == name);
    Ok(found.map(|host| host["state"].clone()).unwrap_or_default())
}
