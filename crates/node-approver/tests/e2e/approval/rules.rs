//! What the operator allows in the configuration: rules, domains and shared addresses.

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

fn cluster_and_dns() -> Result<(Cluster, Dns)> {
    let builder = cluster().crds(&[Crd::OpenShiftMachine]);
    let cluster = builder.server_names(&["api.corp.example", "cp.corp.example"]).start()?;
    Ok((cluster, Dns::start(&[])?))
}

fn lenient(cluster: &Cluster, dns: &Dns) -> Result<Approver> {
    start(cluster, &LENIENT.replace("DNS", &dns.address().to_string()))
}

#[test]
fn near_misses_are_held_until_the_configuration_allows_them() -> Result<()> {
    let (cluster, dns) = cluster_and_dns()?;
    let approver = start(&cluster, DEFAULTS)?;
    cluster.apply(machine("long.corp.example", &[]).node("long.corp.example"))?;
    cluster.apply(machine("short", &[]))?;
    cluster.apply(Machine::openshift("addressless"))?;
    cluster.apply(machine("worker-1", &[]))?;
    cluster.create(node("worker-1", &["127.0.5.1"]))?;
    let requests = all_stay_pending(
        &cluster,
        [
            (Csr::serving("long.corp.example", &["long"]), "which has long.corp.example"),
            (Csr::client("short.corp.example"), "m-short bears short"),
            (Csr::client("addressless"), "matchMachineName"),
            (Csr::serving("worker-1", &["worker-1", "127.0.5.1"]), "name-not-on-host"),
        ],
    )?;
    drop(approver);

    let _approver = lenient(&cluster, &dns)?;
    let grounds = ["/m-long.corp.example", "/m-short", "/addressless", "rule 1: 127.0.5.1"];
    for (request, grounds) in requests.iter().zip(grounds) {
        approved(request, grounds)?;
    }
    let stray = (Csr::client("short.other.example"), "no host bears the name short.other.example");
    all_stay_pending(&cluster, [stray]).map(drop)
}

/// All are waiting when the approver starts, so that they are decided at the same moment.
#[test]
fn one_rival_for_an_address_wins() -> Result<()> {
    let (cluster, dns) = cluster_and_dns()?;
    let rivals = (1..=10).map(|index| {
        let name = format!("racer-{index}");
        cluster.create(node(&name, &[]))?;
        cluster.submit(Csr::serving(&name, &["198.51.100.1"]))
    });
    let rivals: Vec<Request> = rivals.collect::<Result<_>>()?;
    let _approver = lenient(&cluster, &dns)?;
    let is_approved = |request: &Request| request.is_approved().unwrap();
    let winner = wait_for("a winner", || rivals.iter().position(is_approved))?;
    let mut losers = rivals.iter().filter(|request| request.name != rivals[winner].name);
    losers.try_for_each(|request| stays_pending(request, &["name-taken"]).map(drop))
}

#[test]
fn shared_addresses_go_to_several_nodes() -> Result<()> {
    let (cluster, dns) = cluster_and_dns()?;
    let _approver = lenient(&cluster, &dns)?;
    for name in ["worker-2", "worker-3"] {
        cluster.create(node(name, &["127.0.5.100", "127.0.6.100"]))?;
        approved(&cluster.submit(Csr::serving(name, &["127.0.5.100"]))?, "rule 1")?;
    }
    // Being shared does not put an address within a rule's range.
    all_stay_pending(&cluster, [(Csr::serving("worker-2", &["127.0.6.100"]), "no-witness")])
        .map(drop)
}

#[test]
fn rules_stop_at_what_is_anothers() -> Result<()> {
    let (cluster, dns) = cluster_and_dns()?;
    let _approver = lenient(&cluster, &dns)?;
    cluster.apply(machine("worker-1", &[]))?;
    cluster.create(node("worker-1", &["127.0.5.1"]))?;
    approved(&cluster.submit(Csr::serving("worker-1", &["worker-1", "127.0.5.1"]))?, "rule 1")?;
    cluster.create(node("worker-10", &["127.0.5.10"]))?;
    approved(&cluster.submit(Csr::serving("worker-10", &["worker-10", "127.0.5.10"]))?, "rule 1")?;
    wait_record(&cluster, "worker-10", has_serving)?;
    cluster.apply(machine("provisioned", &["127.0.5.11"]))?;
    catch_up_on_machines(&cluster, "marker")?;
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
        (Csr::serving("not-worker-4", &["not-worker-4"]), "no rule covers the node"),
        (Csr::serving("api", &["api.corp.example"]), "api-endpoint-name"),
    ];
    all_stay_pending(&cluster, expected).map(drop)
}

#[test]
fn two_nodes_swap_addresses() -> Result<()> {
    let (cluster, dns) = cluster_and_dns()?;
    let _approver = lenient(&cluster, &dns)?;
    let names = ["worker-21", "worker-22"];
    for addresses in [["127.0.5.21", "127.0.5.22"], ["127.0.5.22", "127.0.5.21"]] {
        let mut requests = Vec::new();
        for (name, address) in names.into_iter().zip(addresses) {
            cluster.apply(node(name, &[address]))?;
            requests.push(cluster.submit(Csr::serving(name, &[address]))?);
        }
        for ((request, name), address) in requests.iter().zip(names).zip(addresses) {
            approved(request, "rule 1")?;
            wait_record(&cluster, name, |record| record["serving"]["names"][0]["name"] == address)?;
        }
    }
    Ok(())
}

#[test]
fn dns_is_asked_until_it_answers() -> Result<()> {
    let (cluster, dns) = cluster_and_dns()?;
    let approver = lenient(&cluster, &dns)?;
    let name = "named-1.corp.example";
    cluster.create(node("named-1", &[]))?;
    dns.pause()?;
    let request = cluster.submit(Csr::serving("named-1", &[name, "192.0.2.1"]))?;
    held(&approver, &request, &["dns-unanswered", "failed"])?;
    dns.set(&[])?;
    held(&approver, &request, &["dns-mismatch"])?;
    dns.set(&[(name, "192.0.2.1")])?;
    approved(&request, "rule 2")?;
    let other = cluster.submit(Csr::serving("named-1", &[name, "192.0.2.2"]))?;
    held(&approver, &other, &["dns-mismatch"])
}

#[test]
fn a_grant_ends_with_its_rule() -> Result<()> {
    let (cluster, dns) = cluster_and_dns()?;
    let approver = lenient(&cluster, &dns)?;
    cluster.create(node("worker-21", &["127.0.5.22"]))?;
    approved(&cluster.submit(Csr::serving("worker-21", &["127.0.5.22"]))?, "rule 1")?;
    wait_record(&cluster, "worker-21", has_serving)?;
    drop(approver);

    let _approver = start(&cluster, DEFAULTS)?;
    all_stay_pending(&cluster, [(Csr::serving("worker-21", &["127.0.5.22"]), "grant-ended")])
        .map(drop)
}
