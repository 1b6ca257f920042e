//! The engine's estimate of its memory, against what it really allocates.

use std::collections::BTreeSet;

use node_approver_core::quarantine::Quarantine;
use node_approver_core::record::{Drill, Grant, Record};
use node_approver_core::{Csr, EgressAssignment, Host, HostApi, Object, Source, Update};
use node_approver_proof::{DrillReport, Enrolment, HostKey};
use node_approver_types::{CaBundle, KeyId};

use crate::objects::*;
use crate::world::World;

/// 100 names that nobody else has.
fn names(owner: usize, length: usize) -> String {
    (0..100).map(|it| format!("{:x>length$} ", format!("n{owner}-{it}"))).collect()
}

fn addresses(owner: usize) -> String {
    (0..100).map(|it| format!("10.{}.{}.{it} ", owner / 256, owner % 256)).collect()
}

fn issue(world: &mut World, node: &str, names: &str) {
    let certificate = node_certificate(node, names, lifetime(0, DAY));
    world.submit(approved(serving_csr(node, node), "", Some(certificate)));
}

fn quarantine(world: &mut World, node: &str, reason: String, keys: BTreeSet<KeyId>) {
    let it = Quarantine { reason: Some(reason), keys, ..Quarantine::of(node.parse().unwrap()) };
    world.put(Source::Quarantines, node, Object::Quarantine(it.into()));
}

/// Adds one object of its shape, with this name and number.
type Shape = fn(&mut World, &str, usize);

const SHAPES: [(&str, Shape); 21] = [
    ("ordinary nodes", |w, n, i| {
        let own = format!("{n} 10.0.{}.{}", i / 256, i % 256);
        w.node(n, &own);
        w.host(machine(n, &own).linked(n).provided(&format!("aws:///eu-west-1a/i-{i:017}")));
        w.record(&record(n, &own, Grant::Machine));
    }),
    ("bare Nodes", |w, n, _| w.node(n, "")),
    ("long names", |w, n, i| w.node(n, &names(i, 250))),
    ("short names", |w, n, i| w.node(n, &names(i, 1))),
    ("the same long names", |w, n, _| w.node(n, &names(0, 250))),
    ("addresses", |w, n, i| w.node(n, &addresses(i))),
    ("a list that never ends", |w, n, i| {
        (i == 0).then(|| w.apply(Update::Listing(Source::Nodes)));
        w.node(n, &names(i, 100));
    }),
    ("hosts", |w, n, i| w.host(machine(n, &names(i, 100)))),
    ("provider IDs", |w, n, _| w.host(machine(n, "").provided(&n.repeat(300)))),
    ("host keys", |w, n, _| {
        let keys = (0..50).map(|it| HostKey::subject(&format!("{n}{it}"))).collect();
        w.host(Host { enrolment: Enrolment::new(keys, None), ..machine(n, "") });
    }),
    ("records", |w, n, i| w.record(&record(n, &names(i, 100), Grant::Rule))),
    ("damaged records", |w, n, _| w.record_text(n, "{")),
    ("drills", |w, n, _| {
        let report = DrillReport { trouble: Some(n.repeat(300).into()), ..Default::default() };
        let drill = Drill { at: at(0), as_agent: true, by_host: true, certificate: None, report };
        w.record(&Record { drill: Some(drill.into()), ..record(n, "", Grant::Rule) });
    }),
    ("quarantines", |w, n, _| quarantine(w, n, String::new(), BTreeSet::new())),
    ("reasons", |w, n, _| quarantine(w, n, n.repeat(300), BTreeSet::new())),
    ("void keys", |w, n, _| {
        let keys = (0..50).map(|it| KeyId::of(format!("{n}{it}").as_bytes())).collect();
        quarantine(w, n, String::new(), keys);
    }),
    ("egress addresses", |w, n, i| {
        let assigned = |address| EgressAssignment { node: n.parse().unwrap(), address };
        let all = parsed::<_, Vec<_>>(&addresses(i)).into_iter().map(assigned).collect();
        w.put(Source::EgressIps, n, Object::Egress(all));
    }),
    ("CAs", |w, n, _| {
        let pem = ca_certificate(n, lifetime(0, DAY)).repeat(4);
        let bundle = CaBundle::from_pem(String::new(), pem.as_bytes()).unwrap();
        w.put(Source::ClientCa, n, Object::ClientCa(bundle.into()));
    }),
    ("certificates without Nodes", |w, n, i| issue(w, n, &names(i, 30))),
    ("unissued requests", |w, n, _| drop(w.submit(approved(serving_csr(n, n), "", None)))),
    ("pending requests", |w, n, _| {
        w.submit(Csr { envelope: " ".repeat(500).into(), ..serving_csr(n, n) });
    }),
];

#[test]
fn the_estimate_is_within_half_of_what_is_allocated_whatever_the_shape() {
    let ratios = SHAPES.map(|(shape, add)| {
        let mut world = World::new();
        world.configure(|config| config.recovery.with_proof = true);
        let before = world.engine.bytes();
        let fill = || (0..300).for_each(|i| add(&mut world, &format!("node-{i}.corp.example"), i));
        let allocated = allocation_counter::measure(fill).bytes_current as f64;
        (shape, (world.engine.bytes() - before) as f64 / allocated)
    });
    println!("{ratios:.2?}");
    assert!(ratios.iter().all(|(_, ratio)| (1.0 / 1.5..1.5).contains(ratio)), "{ratios:.2?}");
}

#[test]
fn the_estimate_does_not_grow_with_churn_and_falls_when_objects_go() {
    let mut world = World::new();
    let empty = world.engine.bytes();
    (0..50).for_each(|i| world.host(machine(&format!("m{i}"), &names(i, 100))));
    let full = world.engine.bytes();
    (0..200).for_each(|i| world.host(machine("m0", &names(1000 + i, 100))));
    assert!(world.engine.bytes() < full * 5 / 4);
    world.list(inventory(HostApi::OpenShift), []);
    assert_eq!(world.engine.bytes(), empty);
}
