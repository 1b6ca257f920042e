//! Many requests at once.

use std::collections::HashMap;

use super::expect::*;
use super::stage::*;
use crate::support::*;

const MACHINES: usize = 200;
/// What a kubelet that asks every 15 minutes sends in three days.
const LEAKED_REQUESTS: usize = 288;

#[test]
fn a_pile_is_approved_despite_a_leaked_instance() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    let approver = start(&cluster, DEFAULTS)?;
    let names: Vec<String> = (0..MACHINES).map(|index| format!("pile-{index}")).collect();
    for _ in 0..LEAKED_REQUESTS {
        cluster.submit(Csr::client("leaked"))?;
    }
    for name in &names {
        cluster.create(Machine::openshift(&format!("m-{name}")))?;
    }
    for age in ["older", "newer"] {
        for name in &names {
            cluster.submit(Csr::client(name).named(&format!("{name}-{age}")))?;
        }
    }
    approver.wait_metric(HELD, |held| held == (LEAKED_REQUESTS + 2 * MACHINES) as f64)?;

    let mut changes = cluster.watch(resource::CSRS)?;
    for name in &names {
        let status = json!({"addresses": [{"type": "InternalDNS", "address": name}]});
        cluster.patch_status(resource::OPENSHIFT_MACHINES, &format!("m-{name}"), status)?;
    }
    let mut places = HashMap::new();
    while places.len() < 2 * MACHINES {
        let csr = &changes.next().unwrap()?["object"];
        if csr["status"]["conditions"][0]["type"] == "Approved" {
            places.insert(csr["metadata"]["name"].as_str().unwrap().to_owned(), places.len());
        }
    }
    for name in &names {
        let place = |age| places[&format!("{name}-{age}")];
        assert!(
            place("newer") < place("older"),
            "the kubelet of {name} waits on the newer request"
        );
    }
    approver.wait_metric(PENDING, |pending| pending == LEAKED_REQUESTS as f64)?;
    approved(&cluster.submit(Csr::serving("pile-0", &["pile-0"]))?, "/m-pile-0")
}
