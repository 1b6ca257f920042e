//! OpenShift's Machines as witnesses.

use super::expect::*;
use super::stage::*;
use crate::support::*;

/// A busy machine may take longer than the default allows between a request and its Machine.
const CONFIG: &str = "{version: 1, client: {clockSkew: 5m}}";
const JOIN_UNTIL: &str = "node-approver/join-until";

fn cluster_and_approver() -> Result<(Cluster, Approver)> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    let approver = start(&cluster, CONFIG)?;
    Ok((cluster, approver))
}

#[test]
fn the_api_may_be_installed_after_the_request() -> Result<()> {
    let cluster = cluster().start()?;
    let approver = start(&cluster, CONFIG)?;
    let client = cluster.submit(Csr::client("early"))?;
    held(&approver, &client, &["no-host"])?;
    cluster.install(Crd::OpenShiftMachine)?;
    cluster.apply(machine("early", &[]))?;
    approved(&client, "Machine openshift-machine-api/m-early")
}

#[test]
fn a_node_joins_and_serves() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    cluster.apply(machine("first", &["127.0.0.2"]))?;
    let kubelet = StandIn::new(&cluster, "first", "127.0.0.2")?;
    kubelet.join()?;
    assert_eq!(cluster.kubelet_health(kubelet.listener.address())?, "ok");
    let record = wait_record(&cluster, "first", has_both_certificates)?;
    let names = record["serving"]["names"].as_array().unwrap();
    assert!(names.contains(&json!({"name": "127.0.0.2", "witness": "machine"})), "{record}");
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Ask,
    Register,
    Provision,
    Report,
    Link,
}

#[test]
fn serving_is_approved_in_every_order() -> Result<()> {
    let (cluster, approver) = cluster_and_approver()?;
    let orders = orders(&[Step::Ask, Step::Register, Step::Provision, Step::Report, Step::Link]);
    assert_eq!(orders.len(), 40);
    play(&cluster, &approver, "serving", &orders, |name, ip| Csr::serving(name, &[name, ip]))
}

#[test]
fn joining_is_approved_in_every_order() -> Result<()> {
    let (cluster, approver) = cluster_and_approver()?;
    let orders = orders(&[Step::Ask, Step::Provision, Step::Report]);
    assert_eq!(orders.len(), 3);
    play(&cluster, &approver, "joining", &orders, |name, _| Csr::client(name))
}

/// Every order in which a Machine exists before its status is written.
fn orders(steps: &[Step]) -> Vec<Vec<Step>> {
    let is_possible = |done: &[Step], next: &Step| {
        let needs_machine = matches!(next, Step::Report | Step::Link);
        !done.contains(next) && (!needs_machine || done.contains(&Step::Provision))
    };
    steps.iter().fold(vec![vec![]], |orders, _| {
        let longer = orders.iter().flat_map(|done| {
            let possible = steps.iter().filter(|next| is_possible(done, next));
            possible.map(|next| [done.as_slice(), &[*next]].concat())
        });
        longer.collect()
    })
}

/// Plays the orders side by side, a node for each. After every step, exactly those requests are
/// approved whose Machine has reported its addresses.
fn play(
    cluster: &Cluster,
    approver: &Approver,
    prefix: &str,
    orders: &[Vec<Step>],
    csr: fn(&str, &str) -> Csr,
) -> Result<()> {
    for round in 0..orders[0].len() {
        let mut waiting = Vec::new();
        for (index, order) in orders.iter().enumerate() {
            let (name, ip) = (format!("{prefix}-{index}"), format!("127.0.1.{}", index + 1));
            let done = &order[..=round];
            let mut machine = Machine::openshift(&format!("m-{name}"));
            if done.contains(&Step::Report) {
                machine = machine.addresses(&[&name, &ip]);
            }
            if done.contains(&Step::Link) {
                machine = machine.node(&name);
            }
            match order[round] {
                Step::Ask => drop(cluster.submit(csr(&name, &ip).named(&name))?),
                Step::Register => drop(cluster.create(node(&name, &[&name, &ip]))?),
                _ => drop(cluster.apply(machine)?),
            }
            match (done.contains(&Step::Ask), done.contains(&Step::Report)) {
                (true, true) => approved(&cluster.submitted(&name), &format!("/m-{name}"))?,
                (true, false) => waiting.push((cluster.submitted(&name), done)),
                (false, _) => {}
            }
        }
        approver.wait_metric(HELD, |count| count == waiting.len() as f64)?;
        for (request, done) in waiting {
            assert!(request.is_pending()?, "decided after {done:?}");
        }
    }
    Ok(())
}

#[test]
fn names_match_however_they_are_spelt() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let name = "node-a.corp.example";
    cluster.apply(Machine::openshift("shouting").addresses(&["Node-A.Corp.Example."]))?;
    approved(&cluster.submit(Csr::client(name))?, "/shouting")?;
    approved(&cluster.submit(Csr::serving(name, &[name]))?, "/shouting")?;

    let name = "ip-192-0-2-10.cloud.example";
    cluster.create(node("db-01", &[]))?;
    cluster.apply(Machine::openshift("renamed").addresses(&[name]).node("db-01"))?;
    approved(&cluster.submit(Csr::serving("db-01", &[name]))?, "/renamed")?;

    let public = machine("cloud.internal", &["192.0.2.20", "192.0.2.21", "not an address"])
        .address("ExternalDNS", "cloud.example")
        .address("ExternalIP", "198.51.100.20");
    cluster.apply(public)?;
    let names = ["cloud.internal", "cloud.example", "192.0.2.20", "192.0.2.21", "198.51.100.20"];
    approved(&cluster.submit(Csr::serving("cloud.internal", &names))?, "/m-cloud.internal")?;

    cluster.apply(machine("six", &["2001:db8:0:1:0:0:0:0"]))?;
    approved(&cluster.submit(Csr::serving("six", &["2001:db8:0:1::"]))?, "/m-six")
}

#[test]
fn a_machine_admits_one_node_while_it_lives() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    cluster.apply(machine("first", &["127.0.0.2"]))?;
    let first = StandIn::new(&cluster, "first", "127.0.0.2")?;
    first.join()?;

    cluster.apply(machine("leaving", &[]).finalizer())?;
    cluster.delete(resource::OPENSHIFT_MACHINES, "m-leaving")?;
    cluster.apply(machine("failed", &[]).phase("Failed"))?;
    cluster.apply(machine("twin", &[]))?;
    cluster.apply(Machine::openshift("other-twin").addresses(&["twin"]))?;
    cluster.apply(machine("first", &["127.0.0.2", "alias"]).node("first"))?;
    cluster.apply(machine("wiped", &[]).node("wiped"))?;
    catch_up_on_machines(&cluster, "lifecycle")?;
    let [leaving, failed, twin, alias, impostor, wiped] =
        ["leaving", "failed", "twin", "alias", "first", "wiped"]
            .map(|name| cluster.submit(Csr::client(name)).unwrap());
    stays_pending(&leaving, &["host-not-live", "being deleted"])?;
    stays_pending(&failed, &["host-not-live", "has failed"])?;
    stays_pending(&twin, &["ambiguous-host", "m-twin", "other-twin"])?;
    stays_pending(&alias, &["host-already-joined", "first"])?;
    stays_pending(&impostor, &["Node first exists"])?;
    stays_pending(&wiped, &["host-already-joined", JOIN_UNTIL])?;

    cluster.apply(Machine::openshift("replacement").addresses(&["leaving"]))?;
    approved(&leaving, "/replacement")?;
    cluster.delete(resource::OPENSHIFT_MACHINES, "other-twin")?;
    approved(&twin, "/m-twin")?;
    let until = hours_from_now(1).to_string();
    cluster.apply(machine("wiped", &[]).node("wiped").annotation(JOIN_UNTIL, &until))?;
    stays_pending(&wiped, &["request-predates-host"])?;
    approved(&cluster.submit(Csr::client("wiped"))?, "/m-wiped")
}

/// The linker goes by the addresses that a Node lists, and a node may list any.
#[test]
fn a_stolen_link_gains_nothing() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    cluster.apply(machine("thief", &["127.0.2.1"]).node("thief"))?;
    cluster.create(node("thief", &["thief", "127.0.2.1", "127.0.2.2"]))?;
    cluster.apply(machine("victim", &["127.0.2.2"]).node("thief"))?;
    let by_name = cluster.submit(Csr::serving("thief", &["thief", "victim"]))?;
    let by_address = cluster.submit(Csr::serving("thief", &["thief", "127.0.2.2"]))?;
    stays_pending(&by_name, &["name-taken", "victim"])?;
    stays_pending(&by_address, &["name-taken", "127.0.2.2"])?;

    approved(&cluster.submit(Csr::client("victim"))?, "/m-victim")?;
    cluster.create(node("victim", &["victim", "127.0.2.2"]))?;
    approved(&cluster.submit(Csr::serving("victim", &["victim", "127.0.2.2"]))?, "/m-victim")?;
    approved(&cluster.submit(Csr::serving("thief", &["thief", "127.0.2.1"]))?, "/m-thief")?;
    assert!(by_name.is_pending()? && by_address.is_pending()?);
    Ok(())
}

/// The API server sets creation times, so the window shrinks instead of the Machine ageing.
#[test]
fn a_late_node_joins_once_the_window_is_extended() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    let created = cluster.apply(machine("slow", &[]))?["metadata"]["creationTimestamp"].clone();
    let _approver = start(&cluster, "{version: 1, client: {joinWindow: 1s}}")?;
    wait_past(&created, 2)?;
    let client = cluster.submit(Csr::client("slow"))?;
    let asked = client.get()?["metadata"]["creationTimestamp"].clone();
    let times = [created.as_str().unwrap(), asked.as_str().unwrap()];
    let reason = stays_pending(&client, &["join-window-closed", times[0], times[1]])?;

    cluster.kubectl(&arguments(printed("kubectl annotate", &reason)))?;
    approved(&client, "/m-slow")
}
