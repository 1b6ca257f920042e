//! Cluster API's Machines: versions, scopes and mirrors.

use super::expect::*;
use super::stage::*;
use crate::support::*;

const SCOPED: &str = "
version: 1
machines:
  - {api: cluster.x-k8s.io, namespace: fleet, cluster: prod}
  - {api: machine.openshift.io}
";

fn cluster_with(api: Crd) -> Result<Cluster> {
    let cluster = cluster().crds(&[api, Crd::OpenShiftMachine]).signer_off().start()?;
    cluster.create_namespace("fleet")?;
    cluster.create_namespace("elsewhere")?;
    Ok(cluster)
}

fn prod(node: &str) -> Machine {
    Machine::cluster_api("fleet", "prod", &format!("m-{node}")).addresses(&[node])
}

#[test]
fn they_count_only_once_they_are_configured() -> Result<()> {
    let cluster = cluster_with(Crd::ClusterApiMachineV1beta1)?;
    cluster.apply(Machine::cluster_api_v1beta1("fleet", "prod", "m-old").addresses(&["old"]))?;
    let account = account_for_all_inventories(&cluster)?;
    let approver = binary().run(&account.kubeconfig).arg("--leader-elect=false").start()?;
    let request = cluster.submit(Csr::client("old"))?;
    held(&approver, &request, &["no-host"])?;
    drop(approver);

    let _approver = controller_with(&cluster, SCOPED)?.start()?;
    approved(&request, "Machine fleet/m-old")
}

fn assert_a_link_vouches(
    cluster: &Cluster,
    name: &str,
    machine: fn(&str, &str, &str) -> Machine,
) -> Result<()> {
    let address = format!("{name}.cloud.example");
    cluster.create(node(name, &[]))?;
    cluster
        .apply(machine("fleet", "prod", &format!("m-{name}")).addresses(&[&address]).node(name))?;
    approved(&cluster.submit(Csr::serving(name, &[&address]))?, &format!("fleet/m-{name}"))
}

#[test]
fn they_vouch_before_and_after_the_api_moves_to_a_new_version() -> Result<()> {
    let cluster = cluster_with(Crd::ClusterApiMachineV1beta1)?;
    let _approver = controller_with(&cluster, SCOPED)?.start()?;
    assert_a_link_vouches(&cluster, "old-linked", Machine::cluster_api_v1beta1)?;

    cluster.uninstall(Crd::ClusterApiMachineV1beta1)?;
    let mut definition = Crd::ClusterApiMachine.definition()?;
    definition["spec"]["versions"].as_array_mut().unwrap().retain(|v| v["name"] == "v1beta2");
    cluster.create(definition)?;
    wait_for("v1beta2 to be served", || cluster.apply(prod("new")).ok())?;
    approved(&cluster.submit(Csr::client("new"))?, "fleet/m-new")?;
    assert_a_link_vouches(&cluster, "new-linked", Machine::cluster_api)
}

#[test]
fn a_mirrored_machine_is_one_host() -> Result<()> {
    let cluster = cluster_with(Crd::ClusterApiMachine)?;
    let _approver = controller_with(&cluster, SCOPED)?.start()?;
    cluster.apply(prod("mirrored").addresses(&["192.0.2.1"]).provider_id("cloud://1"))?;
    cluster.apply(machine("mirrored", &["192.0.2.2"]).provider_id("cloud://1"))?;
    // Each API has one of the addresses, so this approval shows that both have been seen.
    let serving = cluster.submit(Csr::serving("mirrored", &["192.0.2.1", "192.0.2.2"]))?;
    approved(&serving, "/m-mirrored")?;
    approved(&cluster.submit(Csr::client("mirrored"))?, "/m-mirrored")
}

#[test]
fn foreign_and_deleting_machines_admit_nobody() -> Result<()> {
    let cluster = cluster_with(Crd::ClusterApiMachine)?;
    let _approver = controller_with(&cluster, SCOPED)?.start()?;
    cluster.apply(Machine::cluster_api("fleet", "test", "m-tester").addresses(&["tester"]))?;
    cluster.apply(Machine::cluster_api("elsewhere", "prod", "m-far").addresses(&["far"]))?;
    cluster.apply(machine("half-gone", &[]))?;
    for name in ["leaving", "half-gone"] {
        cluster.apply(prod(name).finalizer())?;
        cluster.delete(resource::CLUSTER_API_MACHINES.within("fleet"), &format!("m-{name}"))?;
    }
    cluster.apply(Machine::cluster_api("fleet", "test", "namesake").addresses(&["ours"]))?;
    cluster.apply(prod("ours"))?;
    approved(&cluster.submit(Csr::client("ours"))?, "fleet/m-ours")?;

    let expected = [
        (Csr::client("tester"), "no-host"),
        (Csr::serving("tester", &["tester"]), "no-witness"),
        (Csr::client("far"), "no-host"),
        (Csr::client("leaving"), "host-not-live"),
        (Csr::client("half-gone"), "host-not-live"),
    ];
    all_stay_pending(&cluster, expected).map(drop)
}
