//! Egress addresses, which move between nodes.

use super::expect::*;
use super::stage::*;
use crate::support::*;

type Assign = fn(&Cluster, &str, &str) -> Result<()>;

/// Takes the address from whichever HostSubnet has it, and gives it to the node's.
pub fn by_host_subnet(cluster: &Cluster, node: &str, address: &str) -> Result<()> {
    let subnets = Resource::new("network.openshift.io/v1", "HostSubnet");
    for subnet in cluster.list(subnets)?.iter().filter(|subnet| subnet["egressIPs"][0] == address) {
        cluster.patch(subnets, subnet["host"].as_str().unwrap(), json!({"egressIPs": []}))?;
    }
    cluster.apply(json!({
        "apiVersion": subnets.api_version, "kind": subnets.kind, "metadata": {"name": node},
        "host": node, "hostIP": "192.0.2.1", "subnet": "10.128.0.0/23", "egressIPs": [address],
    }))?;
    Ok(())
}

fn by_egress_ip(cluster: &Cluster, node: &str, address: &str) -> Result<()> {
    cluster.apply(egress_ip(node, address)).map(drop)
}

#[test]
fn an_address_follows_its_host_subnet() -> Result<()> {
    assert_the_address_follows(by_host_subnet)
}

#[test]
fn an_address_follows_its_egress_ip() -> Result<()> {
    assert_the_address_follows(by_egress_ip)
}

/// The first node's certificate has the address when it moves, and that must not count as history.
fn assert_the_address_follows(assign: Assign) -> Result<()> {
    let cluster =
        cluster().crds(&[Crd::OpenShiftMachine, Crd::HostSubnet, Crd::EgressIp]).start()?;
    let approver = start(&cluster, DEFAULTS)?;
    let (first, second, address) = ("a", "b", "203.0.113.1");
    for name in [first, second] {
        cluster.create(node(name, &[]))?;
        cluster.apply(machine(name, &[]).node(name))?;
    }
    let ask = |name| cluster.submit(Csr::serving(name, &[name, address]));
    let request = ask(first)?;
    held(&approver, &request, &[])?;
    assign(&cluster, first, address)?;
    approved(&request, &format!("egress assignment: {address}"))?;
    wait_record(&cluster, first, has_serving)?;

    assign(&cluster, second, address)?;
    approved(&ask(second)?, &format!("egress assignment: {address}"))?;
    stays_pending(&ask(first)?, &[address]).map(drop)
}
