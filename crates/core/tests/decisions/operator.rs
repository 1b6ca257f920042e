//! What a person tells a command counts as evidence, and as no more.

use crate::objects::*;
use crate::world::World;

#[test]
fn only_the_named_nodes_get_an_approval_and_the_others_claim_nothing() {
    let mut world = World::new();
    world.operator(|operator| {
        operator.only_nodes = Some(parsed("b"));
        operator.names = ["a", "b"].map(|n| (n.parse().unwrap(), parsed("192.0.2.1"))).into();
    });
    for (node, is_approved) in [("a", false), ("b", true)] {
        let request = world.serving(node, "192.0.2.1");
        let id = world.engine.pending.named(&request).unwrap().id;
        assert_eq!(world.engine.approve(id, world.now()).1.is_some(), is_approved, "{node}");
    }
}

#[test]
fn a_named_host_adds_to_the_declared_one_and_leaves_the_policy_alone() {
    let mut world = World::new();
    world.configure(|settings| {
        settings.hosts = vec![declared("a", "192.0.2.1", None)];
        settings.client.enabled = false;
    });
    world.operator(|operator| operator.hosts = vec![declared("a", "192.0.2.2", Some(DAY))]);
    assert_eq!(world.joins("a"), "ignore");
    world.operator(|operator| operator.admits_clients = true);
    assert_eq!(world.joins("a"), "joins as declared host a");
    assert!(!world.asks("a", "192.0.2.1 192.0.2.2").starts_with("hold"));
    world.operator(|operator| operator.hosts.clear());
    assert_eq!(world.joins("a"), "hold: join-window-closed");
}

#[test]
fn a_pause_holds_bootstrap_requests_until_it_ends_or_a_person_overrules_it() {
    let mut world = World::new();
    let pause = |world: &mut World, why: Option<&str>| {
        let mut config = world.engine.config().clone();
        config.client.paused_because = why.map(Into::into);
        world.engine.reconfigure(config);
        world.wait(0);
    };
    world.configure(|settings| settings.hosts = vec![declared("a", "", Some(DAY))]);
    world.node("b", "");
    pause(&mut world, Some("why"));
    let join = world.client("a");
    assert_eq!([world.says(&join), world.joins("b")], ["hold: joins-paused"; 2]);
    assert_eq!(world.asks("a", "a"), "declared host a: a");
    world.operator(|operator| operator.admits_clients = true);
    assert_eq!(world.says(&join), "joins as declared host a");
    world.operator(|operator| operator.admits_clients = false);
    pause(&mut world, None);
    assert_eq!(world.says(&join), "joins as declared host a");
}
