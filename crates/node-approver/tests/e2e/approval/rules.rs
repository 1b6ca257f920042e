//! What the operator allows in the configuration: rules, domains and shared addresses.

use super::egress::{Assign, by_egress_ip, by_host_subnet, the_address_follows_its_assignment};
use super::expect::*;
use super::stage::*;
use crate::support::*;

const LENIENT: &str = r"
version: 1
domains: [corp.example]
client: {matchMachineName: true, clockSkew: 5m}
deny: true
dns: {servers: ['DNS']}
serving:
  sharedAddresses: [127.0.5.100, 127.0.6.100]
  rules:
    - {nodes: 'worker-\d+|api', dnsNames: ['{node}', '{node}.corp.example'], ipRanges: [127.0.5.0/24]}
    - {nodes: 'named-\d+', dnsNames: ['{node}.corp.example'], ipRanges: [192.0.2.0/24], ipsFrom: dns}
    - {nodes: 'racer-\d+', ipRanges: [198.51.100.0/24], ipsFrom: range}
    - {nodes: control, dnsNames: [cp.corp.example], apiEndpoint: true}
";

#[test]
fn rules_and_egress_assignments_vouch_while_they_last() -> Result<()> {
    let builder = cluster().crds(&[Crd::OpenShiftMachine, Crd::HostSubnet, Crd::EgressIp]);
    let cluster = builder.server_names(&["api.corp.example", "cp.corp.example"]).start()?;
    let dns = Dns::start(&[])?;

    let approver = start(&cluster, DEFAULTS)?;
    for (assign, nodes, address) in [
        (by_host_subnet as Assign, ["sdn-a", "sdn-b"], "203.0.113.1"),
        (by_egress_ip, ["ovn-a", "ovn-b"], "203.0.113.2"),
    ] {
        the_address_follows_its_assignment(&cluster, &approver, assign, nodes, address)?;
    }
    let near_misses = near_misses_are_held(&cluster)?;
    let rivals = submit_rivals(&cluster)?;
    drop(approver);

    let approver = start(&cluster, &LENIENT.replace("DNS", &dns.address().to_string()))?;
    for (request, grounds) in near_misses {
        approved(&request, grounds)?;
    }
    one_rival_wins(&rivals)?;
    shared_addresses_go_to_several_nodes(&cluster)?;
    rules_stop_at_what_is_anothers(&cluster)?;
    two_nodes_swap_addresses(&cluster)?;
    dns_is_asked_until_it_answers(&cluster, &approver, &dns)?;
    drop(approver);
    a_grant_ends_with_its_rule(&cluster)
}

/// Returns each request with the grounds on which [`LENIENT`] approves it.
fn near_misses_are_held(cluster: &Cluster) -> Result<Vec<(Request, &'static str)>> {
    cluster.apply(machine("long.corp.example", &[]).node("long.corp.example"))?;
    cluster.apply(machine("short", &[]))?;
    cluster.apply(Machine::openshift("addressless"))?;
    cluster.apply(machine("worker-1", &[]))?;
    cluster.create(node("worker-1", &["127.0.5.1"]))?;
    let requests = all_stay_pending(
        cluster,
        [
            (Csr::serving("long.corp.example", &["long"]), "which has long.corp.example"),
            (Csr::client("short.corp.example"), "m-short bears short"),
            (Csr::client("addressless"), "matchMachineName"),
            (Csr::serving("worker-1", &["worker-1", "127.0.5.1"]), "name-not-on-host"),
        ],
    )?;
    let grounds = ["/m-long.corp.example", "/m-short", "/addressless", "rule 1: 127.0.5.1"];
    Ok(requests.into_iter().zip(grounds).collect())
}

/// All are waiting when the rule appears, so that they are decided at the same moment.
fn submit_rivals(cluster: &Cluster) -> Result<Vec<Request>> {
    let rivals = (1..=10).map(|index| {
        let name = format!("racer-{index}");
        cluster.create(node(&name, &[]))?;
        cluster.submit(Csr::serving(&name, &["198.51.100.1"]))
    });
    rivals.collect()
}

fn one_rival_wins(rivals: &[Request]) -> Result<()> {
    let is_approved = |request: &Request| request.is_approved().unwrap();
    let winner = wait_for("a winner", || rivals.iter().position(is_approved))?;
    let mut losers = rivals.iter().filter(|request| request.name != rivals[winner].name);
    losers.try_for_each(|request| stays_pending(request, &["name-taken"]).map(drop))
}

fn shared_addresses_go_to_several_nodes(cluster: &Cluster) -> Result<()> {
    for name in ["worker-2", "worker-3"] {
        cluster.create(node(name, &["127.0.5.100", "127.0.6.100"]))?;
        approved(&cluster.submit(Csr::serving(name, &["127.0.5.100"]))?, "rule 1")?;
    }
    Ok(())
}

fn rules_stop_at_what_is_anothers(cluster: &Cluster) -> Result<()> {
    cluster.create(node("worker-10", &["127.0.5.10"]))?;
    approved(&cluster.submit(Csr::serving("worker-10", &["worker-10", "127.0.5.10"]))?, "rule 1")?;
    wait_record(cluster, "worker-10", has_serving)?;
    cluster.apply(machine("provisioned", &["127.0.5.11"]))?;
    catch_up_on_machines(cluster, "marker")?;
    cluster.apply(node("worker-1", &["127.0.5.1", "127.0.5.10", "127.0.5.11", "127.0.5.12"]))?;
    cluster.create(node("worker-12", &["127.0.5.12"]))?;
    for name in ["api", "control", "not-worker-4"] {
        cluster.create(node(name, &[]))?;
    }
    // Approved only once the last of those Nodes has been seen.
    cluster.create(node("worker-4", &["127.0.5.4"]))?;
    approved(&cluster.submit(Csr::serving("worker-4", &["127.0.5.4"]))?, "rule 1")?;

    approved(&cluster.submit(Csr::serving("control", &["cp.corp.example"]))?, "rule 4")?;
    approved(&cluster.submit(Csr::serving("worker-10", &["127.0.5.10"]))?, "rule 1")?;
    let worker = |name| Csr::serving("worker-1", &[name]);
    let expected = [
        (worker("worker-10"), "worker-10 is taken"),
        (worker("127.0.5.10"), "127.0.5.10 is taken"),
        (worker("127.0.5.11"), "m-provisioned has it"),
        (worker("127.0.5.12"), "name-contested"),
        (Csr::serving("worker-12", &["127.0.5.12"]), "name-contested"),
        (worker("127.0.5.13"), "name-not-listed"),
        (Csr::serving("worker-2", &["127.0.6.100"]), "no-witness"),
        (Csr::serving("not-worker-4", &["not-worker-4"]), "no rule covers the node"),
        (Csr::serving("api", &["api.corp.example"]), "api-endpoint-name"),
        (Csr::client("short.other.example"), "no host bears the name short.other.example"),
    ];
    all_stay_pending(cluster, expected).map(drop)
}

fn two_nodes_swap_addresses(cluster: &Cluster) -> Result<()> {
    let names = ["worker-21", "worker-22"];
    for addresses in [["127.0.5.21", "127.0.5.22"], ["127.0.5.22", "127.0.5.21"]] {
        let mut requests = Vec::new();
        for (name, address) in names.into_iter().zip(addresses) {
            cluster.apply(node(name, &[address]))?;
            requests.push(cluster.submit(Csr::serving(name, &[address]))?);
        }
        for ((request, name), address) in requests.iter().zip(names).zip(addresses) {
            approved(request, "rule 1")?;
            wait_record(cluster, name, |record| record["serving"]["names"][0]["name"] == address)?;
        }
    }
    Ok(())
}

fn dns_is_asked_until_it_answers(cluster: &Cluster, approver: &Approver, dns: &Dns) -> Result<()> {
    let name = "named-1.corp.example";
    cluster.create(node("named-1", &[]))?;
    dns.pause()?;
    let request = cluster.submit(Csr::serving("named-1", &[name, "192.0.2.1"]))?;
    held(approver, &request, &["dns-unanswered", "failed"])?;
    dns.set(&[])?;
    held(approver, &request, &["dns-mismatch"])?;
    dns.set(&[(name, "192.0.2.1")])?;
    approved(&request, "rule 2")?;
    let other = cluster.submit(Csr::serving("named-1", &[name, "192.0.2.2"]))?;
    held(approver, &other, &["dns-mismatch"])
}

fn a_grant_ends_with_its_rule(cluster: &Cluster) -> Result<()> {
    let _approver = start(cluster, DEFAULTS)?;
    all_stay_pending(cluster, [(Csr::serving("worker-21", &["127.0.5.22"]), "grant-ended")])
        .map(drop)
}
