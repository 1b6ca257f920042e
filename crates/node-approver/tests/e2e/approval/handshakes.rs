//! History learned from the certificate that a kubelet presents.

use std::time::{Duration, SystemTime};

use super::expect::*;
use super::stage::*;
use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);
const HUNG_KUBELETS: usize = 100;

fn cluster_and_approver() -> Result<(Cluster, Approver)> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    let approver = start(&cluster, DEFAULTS)?;
    Ok((cluster, approver))
}

/// Registers a Node whose kubelet has a certificate from `authority` for its name and address.
fn kubelet(cluster: &Cluster, name: &str, ip: &str, authority: &Authority) -> Result<TlsListener> {
    // A certificate from before the Node would be its predecessor's.
    let listener = register(cluster, name, TlsListener::alerting(ip)?)?;
    listener.serve(&authority.kubelet(name, &[name, ip])?)?;
    Ok(listener)
}

fn register(cluster: &Cluster, name: &str, listener: TlsListener) -> Result<TlsListener> {
    let ip = listener.address().ip().to_string();
    cluster.apply(Node::new(name).addresses(&[name, &ip]).port(listener.port()))?;
    Ok(listener)
}

#[test]
fn the_sweep_records_nodes_that_came_first() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).signer_off().start()?;
    let veteran = kubelet(&cluster, "veteran", "127.0.0.2", &cluster.signer_ca())?;
    let _approver = start(&cluster, DEFAULTS)?;
    wait_record(&cluster, "veteran", has_serving)?;
    assert_eq!(veteran.requests(), 0, "nothing but the handshake may be sent");
    drop(veteran);
    approved(&cluster.submit(Csr::serving("veteran", &["veteran", "127.0.0.2"]))?, "history")
}

#[test]
fn a_renewal_may_reorder_and_drop_names() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    cluster.create(node("a", &[]))?;
    let certificate =
        cluster.signer_ca().kubelet("a", &["a", "a.example", "127.0.0.3", "192.0.2.3"])?;
    let _kubelet = register(&cluster, "a", TlsListener::serving("127.0.0.3", &certificate)?)?;
    for names in [&["192.0.2.3", "127.0.0.3", "a.example", "a"][..], &["127.0.0.3", "a"]] {
        approved(&cluster.submit(Csr::serving("a", names))?, "history")?;
    }
    cluster.apply(machine("a", &["192.0.2.33"]))?;
    let mixed = cluster.submit(Csr::serving("a", &["a.example", "192.0.2.33"]))?;
    approved(&mixed, "history: a.example")?;
    approved(&mixed, "/m-a: 192.0.2.33")
}

#[test]
fn a_failed_handshake_blocks_no_other_witness() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let untrusted = Authority::new("self-signed", HOUR)?.kubelet("untrusted", &["untrusted"])?;
    for (name, listener) in [
        ("alerting", TlsListener::alerting("127.0.0.4")?),
        ("hanging", TlsListener::hanging("127.0.0.5")?),
        ("untrusted", TlsListener::serving("127.0.0.6", &untrusted)?),
    ] {
        let listener = register(&cluster, name, listener)?;
        let request = cluster.submit(Csr::serving(name, &[name]))?;
        wait_for("a handshake", || (listener.connections() > 0).then_some(()))?;
        cluster.apply(machine(name, &[]))?;
        approved(&request, &format!("/m-{name}"))?;
    }
    Ok(())
}

#[test]
fn other_certificates_and_names_prove_nothing() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let ours = cluster.signer_ca();
    for name in ["foreign", "borrower", "copier"] {
        cluster.create(node(name, &[]))?;
    }
    let key_of_another = ours.kubelet("x", &["x"])?.key;
    let presented = [
        ("foreign", Authority::new(ours.name(), HOUR)?.kubelet("foreign", &["foreign"])?),
        ("borrower", ours.kubelet("neighbour", &["neighbour", "borrower"])?),
        ("copier", Credential { key: key_of_another, ..ours.kubelet("copier", &["copier"])? }),
        ("expired", ours.kubelet_until("expired", &["expired"], SystemTime::now() - HOUR)?),
    ];
    let mut cases = Vec::new();
    for (index, (name, credential)) in presented.into_iter().enumerate() {
        let listener = TlsListener::serving(&format!("127.0.1.{}", index + 1), &credential)?;
        let listener = register(&cluster, name, listener)?;
        cases.push((name, listener, cluster.submit(Csr::serving(name, &[name]))?));
    }
    let _greedy = kubelet(&cluster, "greedy", "127.0.0.7", &ours)?;
    let _moved = kubelet(&cluster, "moved", "127.0.0.8", &ours)?;
    cluster.apply(machine("successor", &["127.0.0.8"]))?;
    catch_up_on_machines(&cluster, "marker")?;
    let [greedy, _] = all_stay_pending(
        &cluster,
        [
            (Csr::serving("greedy", &["greedy", "more.example"]), "more.example"),
            (Csr::serving("moved", &["moved", "127.0.0.8"]), "m-successor has it"),
        ],
    )?;
    wait_record(&cluster, "greedy", has_serving)?;
    wait_record(&cluster, "moved", has_serving)?;
    assert!(greedy.is_pending()?);
    for (name, listener, request) in cases {
        // A second handshake shows that the first has been judged.
        wait_for("two handshakes", || (listener.connections() >= 2).then_some(()))?;
        stays_pending(&request, &["no-witness"])?;
        assert_eq!(cluster.find(RECORDS, &format!("node-record-{name}"))?, None);
    }
    Ok(())
}

#[test]
fn a_rotated_ca_is_followed() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let next = cluster.rotate_signer_ca(24 * HOUR)?;
    let _kubelet = kubelet(&cluster, "rotated", "127.0.0.9", &next)?;
    let [request] =
        all_stay_pending(&cluster, [(Csr::serving("rotated", &["rotated"]), "no-witness")])?;
    let bundle = cluster.ca_bundle();
    cluster.publish("openshift-config-managed", "csr-controller-ca", "ca-bundle.crt", &bundle)?;
    approved(&request, "history")
}

/// One after another, their handshakes would take five minutes: far longer than any wait here.
#[test]
fn hung_kubelets_delay_nobody() -> Result<()> {
    let (cluster, approver) = cluster_and_approver()?;
    let mut hung = Vec::new();
    for index in 1..=HUNG_KUBELETS {
        let name = format!("hung-{index}");
        hung.push(register(&cluster, &name, TlsListener::hanging(&format!("127.0.2.{index}"))?)?);
        cluster.submit(Csr::serving(&name, &[&name]))?;
    }
    let _healthy = kubelet(&cluster, "healthy", "127.0.0.10", &cluster.signer_ca())?;
    approved(&cluster.submit(Csr::serving("healthy", &["healthy"]))?, "history")?;
    cluster.apply(machine("new", &[]))?;
    approved(&cluster.submit(Csr::client("new"))?, "/m-new")?;
    wait_for("a handshake with each", || hung.iter().all(|k| k.connections() > 0).then_some(()))?;
    approver.wait_metric(HELD, |held| held == HUNG_KUBELETS as f64).map(drop)
}
