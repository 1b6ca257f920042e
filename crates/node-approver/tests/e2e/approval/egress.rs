//! Egress addresses, which move between nodes.

use super::expect::*;
use super::stage::*;
use crate::support::*;

pub type Assign = fn(&Cluster, &str, &str) -> Result<()>;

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

pub fn by_egress_ip(cluster: &Cluster, node: &str, address: &str) -> Result<()> {
    cluster.apply(egress_ip(node, address)).map(drop)
}

/// The first node's certificate has the address when it moves, and that must not count as history.
pub fn the_address_follows_its_assignment(
    cluster: &Cluster,
    approver: &Approver,
    assign: Assign,
    [first, second]: [&str; 2],
    address: &str,
) -> Result<()> {
    for name in [first, second] {
        cluster.create(node(name, &[]))?;
        cluster.apply(machine(name, &[]).node(name))?;
    }
    let ask = |name| cluster.submit(Csr::serving(name, &[name, address]));
    let request = ask(first)?;
    held(approver, &request, &[])?;
    assign(cluster, first, address)?;
    approved(&request, &format!("egress assignment: {address}"))?;
    wait_record(cluster, first, has_serving)?;

    assign(cluster, second, address)?;
    approved(&ask(second)?, &format!("egress assignment: {address}"))?;
    stays_pending(&ask(first)?, &[address]).map(drop)
}
