//! Quarantine, against every witness and person. `recovery` and `proofs` have their share.

use node_approver_core::quarantine::Quarantine;
use node_approver_core::record::Grant;
use node_approver_core::{Csr, IpsFrom, Object, Source, SourceStatus, Update};

use crate::objects::*;
use crate::world::World;

const HELD: &str = "hold: quarantined";
const ADDRESS: &str = "192.0.2.1";

#[test]
fn no_witness_counts_while_it_stands_and_history_never_again() {
    type Witness = fn(&mut World);
    let witnesses: [(Witness, bool); 6] = [
        (|world| world.host(machine("m", "a 192.0.2.1")), true),
        (|world| world.configure(|it| it.hosts = vec![declared("a", ADDRESS, None)]), true),
        (|world| world.egress("a", ADDRESS), true),
        (|world| world.rules([rule("a", "", IpsFrom::Range)]), true),
        (
            |world| {
                world.operator(|it| it.names = [("a".parse().unwrap(), parsed(ADDRESS))].into())
            },
            true,
        ),
        (|world| world.record(&record("a", ADDRESS, Grant::Machine)), false),
    ];
    for (witness, comes_back) in witnesses {
        let mut world = World::new();
        world.node("a", "");
        witness(&mut world);
        let request = world.serving("a", ADDRESS);
        let grounds = world.says(&request);
        assert!(grounds.ends_with(ADDRESS), "{grounds}");

        world.quarantine("a", None);
        assert_eq!(world.says(&request), HELD, "{grounds}");
        let foreseen = world
            .engine
            .query(at(0))
            .serving_verdict(&"a".parse().unwrap(), &parsed::<_, Vec<_>>(ADDRESS))
            .0;
        assert_eq!(foreseen.reasons, world.verdict(&request).reasons);

        world.wait(1);
        world.quarantine("a", Some(1));
        assert_eq!(world.says(&request), HELD, "{grounds}");
        assert_eq!(
            world.asks("a", ADDRESS),
            if comes_back { &grounds } else { "hold: no-witness" }
        );
    }
}

#[test]
fn it_outlives_the_node_and_covers_every_name_of_its_host() {
    let mut world = World::new();
    world.domains("corp");
    world.configure(|it| {
        it.hosts = vec![declared("a", "alias", Some(DAY)), declared("b", "", Some(DAY))]
    });
    world.rules([rule(".*", "*", IpsFrom::Range)]);
    world.operator(|operator| operator.admits_clients = true);
    for node in ["a", "gone"] {
        world.quarantine(node, None);
    }
    assert_eq!(["a", "a.corp", "alias"].map(|name| world.joins(name)), [HELD; 3]);
    assert_eq!(world.asks("b", "gone"), HELD);
    assert_eq!(world.joins("b"), "joins as declared host b");
    world.quarantine("a", Some(0));
    assert_eq!(world.joins("a"), "joins as declared host a");
}

#[test]
fn its_own_renewal_is_held_and_its_key_stays_void_in_any_name() {
    let mut world = World::new();
    world.host(machine("m", "b"));
    let (username, groups) = ("system:node:a".to_owned(), vec!["system:nodes".to_owned()]);
    let renewal = world.submit(Csr { username, groups, ..client_csr("a") });
    assert_eq!(world.says(&renewal), "ignore");
    world.quarantine("a", None);
    assert_eq!(world.says(&renewal), HELD);

    // All requests here are for one key.
    let keys = world.engine.pending.named(&renewal).unwrap().request.key.into_iter().collect();
    let lifted = Quarantine { lifted: Some(at(0)), keys, ..Quarantine::of("a".parse().unwrap()) };
    assert_eq!(world.joins("b"), "joins as Machine fleet/m");
    world.put(Source::Quarantines, "a", Object::Quarantine(lifted.into()));
    assert_eq!(world.joins("b"), HELD);
}

#[test]
fn void_history_hands_nothing_on_and_new_history_counts() {
    let mut world = World::new();
    world.node("a", "");
    world.record(&record("a", ADDRESS, Grant::Machine));
    world.quarantine("a", Some(0));
    let issue = |world: &mut World, message| {
        let certificate = node_certificate("a", ADDRESS, lifetime(world.clock - 5 * MINUTE, DAY));
        world.submit(approved(serving_csr("a", ADDRESS), message, Some(certificate)));
        world.wait(HOUR);
    };
    issue(&mut world, "node-approver: rule 1: 192.0.2.1");
    assert_eq!(world.asks("a", ADDRESS), "hold: grant-ended");
    issue(&mut world, "by hand");
    assert_eq!(world.asks("a", ADDRESS), "history: 192.0.2.1");
}

#[test]
fn nothing_passes_until_they_are_known_and_only_a_drop_in_goes_without() {
    let mut world = World::without(&[Source::Quarantines]);
    world.host(machine("m", "a"));
    assert_eq!([world.joins("a"), world.asks("a", "a")], ["hold: source-unknown"; 2]);
    world.apply(Update::Status(Source::Quarantines, SourceStatus::Skipped("forbidden".into())));
    assert_eq!([world.joins("a"), world.asks("a", "a")], ["hold: source-unknown"; 2]);

    let mut world = World::drop_in_without(&[Source::Quarantines]);
    world.host(machine("m", "a"));
    world.apply(Update::Status(Source::Quarantines, SourceStatus::Skipped("forbidden".into())));
    assert_eq!(world.asks("a", "a"), "Machine fleet/m: a");
}

#[test]
fn nothing_passes_while_their_watch_is_broken() {
    let (source, cause) = (|| Source::Quarantines, || "refused".to_owned());
    for update in [
        Update::Status(source(), SourceStatus::Failing(cause())),
        Update::Status(source(), SourceStatus::Skipped(cause())),
        Update::Listing(source()),
    ] {
        let mut world = World::new();
        world.host(machine("m", "a"));
        let request = world.serving("a", "a");
        world.apply(update);
        assert_eq!(world.says(&request), "hold: source-unknown");
        world.list(source(), []);
        assert_eq!(world.says(&request), "Machine fleet/m: a");
    }
}

#[test]
fn a_damaged_one_stands_and_any_name_fits() {
    let read = Quarantine::read("node-quarantine-a", Some(r#"{"node":"a","lifted":"yes"}"#));
    assert_eq!(read, Some(Quarantine::of("a".parse().unwrap())));
    let long = ["a".repeat(60).as_str(); 4].join(".").parse().unwrap();
    assert!(Quarantine::object_name(&long).len() <= 253);
}
