//! Two nodes and one name.

use node_approver_core::HostState::Deleting;
use node_approver_core::record::Grant;
use node_approver_core::{IpsFrom, Source};
use node_approver_explain::describe;

use node_approver_core::{Host, Node};

use crate::objects::*;
use crate::world::World;

const X: &str = "192.0.2.1";
const Y: &str = "192.0.2.2";
const WINS: &str = "rule 1: 192.0.2.1";
const TAKEN: &str = "hold: name-taken";
const CONTESTED: &str = "hold: name-contested";

/// Any node may have any single label and any address in the range, unless it is another's.
fn lenient() -> World {
    World::with_rule(rule(".*", "*", IpsFrom::Range))
}

#[test]
fn a_neighbours_name_and_address_are_taken() {
    let mut world = lenient();
    world.node("worker-1", X);
    world.node("worker-10", Y);
    for name in ["worker-10", Y] {
        let request = world.serving("worker-1", name);
        assert_eq!(world.says(&request), TAKEN);
        assert!(describe(world.reason(&request)).contains("Node worker-10"));
    }
}

#[test]
fn weak_witnesses_yield_to_hosts_and_egress_assignments() {
    let rivals: [fn(&mut World); 3] = [
        |world| world.host(machine("m", "b 192.0.2.1")),
        |world| world.configure(|settings| settings.hosts = vec![declared("b", X, None)]),
        |world| world.egress("b", X),
    ];
    for rival in rivals {
        let mut by_history = World::new();
        by_history.record(&record("a", X, Grant::Machine));
        for (mut world, grounds) in [(lenient(), WINS), (by_history, "history: 192.0.2.1")] {
            world.node("a", X);
            let request = world.serving("a", X);
            assert_eq!(world.claim(&request), grounds);
            rival(&mut world);
            assert_eq!(world.says(&request), TAKEN);
            world.node("a", "");
            assert!(world.asks("b", X).ends_with(": 192.0.2.1"));
        }
    }
}

#[test]
fn a_machines_own_name_is_taken_where_it_names_the_node() {
    let mut world = lenient();
    world.host(machine("b", ""));
    let request = world.serving("a", "b");
    assert_eq!(world.says(&request), "rule 1: b");
    world.configure(|settings| settings.client.match_machine_name = true);
    assert_eq!(world.says(&request), TAKEN);
}

#[test]
fn two_strong_witnesses_both_stand() {
    let mut world = World::new();
    world.host(machine("m", "a 192.0.2.1"));
    world.egress("b", X);
    assert_eq!(world.asks("a", X), "Machine fleet/m: 192.0.2.1");
    assert_eq!(world.asks("b", X), "egress assignment: 192.0.2.1");
}

#[test]
fn of_two_nodes_that_list_a_name_a_sole_holder_keeps_it() {
    for (holders, expected) in [
        ("", [CONTESTED, CONTESTED]),
        ("a", [WINS, TAKEN]),
        ("b", [TAKEN, WINS]),
        ("a b", [CONTESTED, CONTESTED]),
    ] {
        let mut world = lenient();
        let requests = ["a", "b"].map(|node| {
            world.node(node, X);
            world.serving(node, X)
        });
        holders.split_whitespace().for_each(|node| world.record(&record(node, X, Grant::Rule)));
        assert_eq!(requests.each_ref().map(|request| world.says(request)), expected, "{holders}");
        world.remove(Source::Nodes, "b");
        assert_eq!(world.says(&requests[0]), WINS);
    }
}

#[test]
fn two_nodes_swap_addresses() {
    let mut world = World::with_rule(rule(".*", "", IpsFrom::Node));
    for (node, address) in [("a", X), ("b", Y)] {
        world.node(node, address);
        let request = world.serving(node, address);
        world.claim(&request);
        world.record(&record(node, address, Grant::Rule));
    }
    world.node("a", Y);
    let first = world.serving("a", Y);
    assert_eq!(world.says(&first), TAKEN);
    world.node("b", X);
    assert_eq!(world.claim(&first), "rule 1: 192.0.2.2");
    assert_eq!(world.asks("b", X), WINS);
}

#[test]
fn the_first_approval_claims_a_name_for_five_minutes() {
    let mut world = lenient();
    let (a, b) = (world.serving("a", X), world.serving("b", X));
    assert_eq!([world.says(&a), world.says(&b)], [WINS, WINS]);
    assert_eq!([world.claim(&a), world.claim(&b)], [WINS, TAKEN]);
    world.wait(5 * MINUTE - 1);
    world.engine.tidy(world.now());
    assert_eq!(world.claim(&b), TAKEN);
    world.wait(1);
    assert_eq!(world.says(&b), WINS);
}

#[test]
fn a_claim_ends_with_its_listing_and_can_be_made_again() {
    let mut world = lenient();
    world.node("a", X);
    let (a, b) = (world.serving("a", X), world.serving("b", X));
    world.claim(&a);
    world.node("a", "");
    assert_eq!(world.says(&b), WINS);
    world.claim(&a);
    assert_eq!(world.says(&b), TAKEN);
}

#[test]
fn an_approval_on_a_departing_hosts_word_claims_the_name_too() {
    let mut world = lenient();
    world.node("a", "");
    world.host(machine("m", X).linked("a").created(-DAY).being(Deleting));
    let (a, b) = (world.serving("a", X), world.serving("b", X));
    assert_eq!([world.claim(&a), world.claim(&b)], ["Machine fleet/m: 192.0.2.1", TAKEN]);
}

#[test]
fn nobody_blocks_a_nodes_own_name_by_listing_it() {
    let mut world = World::with_rule(rule(".*", "{node} {node}.corp.example", IpsFrom::Node));
    world.domains("corp.example");
    world.node("b", "a a.corp.example");
    assert_eq!(world.asks("a", "a a.corp.example"), "rule 1: a, a.corp.example");
}

#[test]
fn namesakes_in_two_domains_do_not_both_get_the_short_name() {
    let mut world = lenient();
    world.domains("east.example west.example");
    let (east, west) = (world.serving("a.east.example", "a"), world.serving("a.west.example", "a"));
    assert_eq!([world.claim(&east), world.claim(&west)], ["rule 1: a", TAKEN]);
}

#[test]
fn a_shared_address_knows_no_conflict_but_needs_a_witness() {
    let mut world = World::with_rule(rule("a|b", "", IpsFrom::Node));
    world.configure(|settings| settings.serving.shared_addresses = parsed(X));
    world.host(machine("m", "d 192.0.2.1"));
    for (node, expected) in [("a", WINS), ("b", WINS), ("c", "hold: no-witness")] {
        world.node(node, X);
        let request = world.serving(node, X);
        assert_eq!(world.claim(&request), expected, "{node}");
    }
}

#[test]
fn an_operator_stands_in_for_a_witness_but_takes_nothing_from_others() {
    let mut world = World::new();
    world.node("b", Y);
    world.operator(|operator| {
        let names = parsed("192.0.2.1 192.0.2.2 b kubernetes");
        operator.names.insert("a".parse().unwrap(), names);
    });
    for (node, name, expected) in [
        ("a", X, "operator: 192.0.2.1"),
        ("c", X, "hold: no-witness"),
        ("a", Y, TAKEN),
        ("a", "b", TAKEN),
        ("a", "kubernetes", "refuse: protected-name"),
    ] {
        assert_eq!(world.asks(node, name), expected, "{name} for {node}");
    }
}

#[test]
fn a_machine_yields_to_a_heartbeating_node_that_has_the_address() {
    let world = |heard| {
        let mut world = World::new();
        world.put_node(Node { addresses: parsed(X), ..silent_node("a", heard) });
        world.record(&record("a", X, Grant::Machine));
        world.host(machine("m", "b 192.0.2.1"));
        let request = world.serving("b", X);
        assert_eq!(world.says(&request), TAKEN, "until the Lease is read");
        world.read_lease("a", lease(at(heard)));
        (world, request)
    };
    let (reused, request) = world(-HOUR);
    assert_eq!(reused.says(&request), "Machine fleet/m: 192.0.2.1");

    let (mut world, request) = world(0);
    assert_eq!(world.says(&request), TAKEN);
    world.configure(|settings| settings.serving.shared_addresses = parsed(X));
    assert_eq!(world.says(&request), "Machine fleet/m: 192.0.2.1");
}

#[test]
fn only_a_machine_of_the_control_plane_vouches_for_the_api_servers_address() {
    for (is_control_plane, expected) in
        [(true, "Machine fleet/m: 192.0.2.1"), (false, "hold: api-endpoint-name")]
    {
        let mut world = World::new();
        world.api_server(X);
        world.host(Host { is_control_plane, ..machine("m", "a 192.0.2.1") });
        assert_eq!(world.asks("a", X), expected);
    }
}
