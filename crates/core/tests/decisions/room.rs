//! The caps on the memory that askers can take.

use node_approver_core::{Csr, IpsFrom, Rule, Source};

use crate::objects::*;
use crate::world::World;

/// Sends 100 joins with 400 KiB of metadata each, and returns how many were set aside.
fn flood(world: &mut World) -> usize {
    let fat = Csr { envelope: " ".repeat(400 << 10).into(), ..client_csr("stranger") };
    (0..100).map(|_| (world.submit(fat.clone()), world.engine.make_room(usize::MAX)).1).sum()
}

fn relist(world: &mut World, listed: &[&Csr]) {
    world.engine.pending.begin_relist();
    listed.iter().for_each(|csr| world.engine.pending.relist(Csr::clone(csr), at(0)));
    world.engine.pending.end_relist();
    world.wait(0);
}

#[test]
fn a_flood_pushes_out_only_itself() {
    let mut world = World::new();
    world.host(machine("a", "a"));
    let large = |csr| Csr { envelope: " ".repeat(500 << 10).into(), ..csr };
    let valid = world.submit(large(client_csr("a")));
    let small = world.client("b");
    let of_another = world.submit(large(serving_csr("c", "c")));
    assert!(!world.engine.pending.wants_relist());

    assert!(flood(&mut world) > 80);
    let bytes: usize = world.engine.pending.iter().map(|it| it.envelope.len()).sum();
    assert!(bytes <= 8 << 20, "{bytes}");
    for request in [valid, small, of_another] {
        assert!(world.engine.pending.named(&request).is_some(), "{request}");
    }
}

#[test]
fn a_relist_brings_back_what_can_pass_and_leaves_no_ghost() {
    let mut world = World::new();
    flood(&mut world);
    for name in Vec::from_iter(world.engine.pending.iter().map(|it| it.request.name.clone())) {
        world.remove(Source::Requests, &name);
    }
    world.host(machine("a", "a"));
    let [aside, deleted] = ["a", "b"].map(|name| Csr { name: name.into(), ..client_csr(name) });

    // A list that fails counts for nothing.
    world.engine.pending.begin_relist();
    assert!(world.engine.pending.wants_relist());
    // The watch has been ahead of this one, and will not tell of the deletion again.
    relist(&mut world, &[&aside, &deleted]);
    assert!(world.verdict("a").admission.is_some());
    assert!(world.engine.pending.wants_relist());
    relist(&mut world, &[&aside]);
    assert_eq!(Vec::from_iter(world.engine.pending.iter().map(|it| &*it.request.name)), ["a"]);
    assert!(!world.engine.pending.wants_relist());
}

#[test]
fn a_node_that_runs_through_a_range_keeps_only_its_latest_claims() {
    let mut world = World::with_rule(Rule {
        ip_ranges: parsed("10.0.0.0/8"),
        ..rule(".*", "", IpsFrom::Range)
    });
    ["a", "b", "c"].into_iter().for_each(|node| world.node(node, ""));
    let mut approve = |node, addresses: &str| {
        world.wait(1);
        let request = world.serving(node, addresses);
        world.approval(&request);
        world.remove(Source::Requests, &request);
    };
    approve("c", "10.255.0.1");
    for block in 0..30 {
        approve("a", &String::from_iter((0..250).map(|host| format!("10.0.{block}.{host} "))));
    }
    let outcomes = ["10.0.0.1", "10.0.29.1", "10.255.0.1"].map(|address| world.asks("b", address));
    assert_eq!(outcomes.map(|said| said == "hold: name-taken"), [false, true, true]);
}
