//! Service ranges that overlap the nodes' network.

use node_approver_core::{Object, Source, SourceStatus, Update};
use node_approver_explain::{describe, remedy_for};

use crate::objects::*;
use crate::world::World;

fn overlapping(mut world: World) -> World {
    world.put(Source::ServiceCidrs, "kubernetes", Object::ServiceRanges(parsed("10.96.0.0/12")));
    world.host(machine("m", "10.99.0.5 10.96.0.1 10.96.0.9").linked("a").created(-DAY));
    world.node("a", "");
    world
}

fn name_node_ranges(world: &mut World, ranges: &str) {
    world.configure(|config| config.serving.node_ranges = parsed(ranges));
}

#[test]
fn the_reason_names_the_range_and_its_remedy_leaves_the_name_to_its_witnesses() {
    let mut world = overlapping(World::new());
    let request = world.serving("a", "10.99.0.5");
    assert_eq!(world.says(&request), "refuse: protected-name");
    let reason = world.reason(&request);
    assert!(describe(reason).contains("service range 10.96.0.0/12"), "{reason:?}");
    assert!(remedy_for(reason).contains("nodeRanges: ['10.99.0.5/32']"), "{}", remedy_for(reason));

    name_node_ranges(&mut world, "10.99.0.0/24");
    assert_eq!(world.asks("a", "10.99.0.5"), "Machine fleet/m: 10.99.0.5");
    assert_eq!(world.asks("a", "10.99.0.6"), "hold: name-not-on-host");
    assert_eq!(world.asks("a", "10.96.0.9"), "refuse: protected-name");
}

#[test]
fn no_node_range_uncovers_the_kubernetes_service() {
    let mut read = overlapping(World::new());
    read.put(Source::KubernetesService, "", Object::ServiceRanges(parsed("10.96.0.9/32")));
    let mut unread = overlapping(World::drop_in_without(&[Source::KubernetesService]));
    unread.apply(Update::Status(
        Source::KubernetesService,
        SourceStatus::Skipped("forbidden".into()),
    ));
    for (mut world, address) in [(read, "10.96.0.9"), (unread, "10.96.0.1")] {
        name_node_ranges(&mut world, "10.0.0.0/8");
        assert_eq!(world.asks("a", address), "refuse: protected-name");
        assert_eq!(world.asks("a", "10.99.0.5"), "Machine fleet/m: 10.99.0.5");
    }
}
