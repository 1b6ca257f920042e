//! No fact outlives the object that it is about, and none ends with the process.

use node_approver_core::HostApi::OpenShift;
use node_approver_core::record::Grant;
use node_approver_core::{Csr, IpsFrom, Node, Object, Source, Update};

use crate::objects::*;
use crate::records::{BY_HAND, handshake, issued};
use crate::world::{World, orders};

const X: &str = "192.0.2.1";
const Y: &str = "192.0.2.2";
const WINS: &str = "rule 1: 192.0.2.1";
const TAKEN: &str = "hold: name-taken";

fn successor(provider_id: &str) -> Node {
    let (uid, provider_id) = ("successor".into(), Some(provider_id.into()));
    Node { uid, created: at(0), provider_id, ..node("a", "") }
}

/// Any node may have any address in the range.
fn with_nodes(nodes: &str) -> World {
    let mut world = World::with_rule(rule(".*", "", IpsFrom::Range));
    nodes.split_whitespace().for_each(|name| world.node(name, ""));
    world
}

/// The request of node `a` for X, as the API server holds it once we have approved it.
fn approve(world: &mut World) -> Csr {
    let name = world.serving("a", X);
    assert_eq!(world.claim(&name), WINS);
    approved(Csr { name: name.clone(), ..serving_csr("a", X) }, &world.approval(&name), None)
}

#[test]
fn a_link_to_a_deleted_node_does_not_outrank_its_successors() {
    let old = || machine("old", X).linked("a");
    for (old, order) in [old(), old().provided("p1")]
        .iter()
        .flat_map(|old| orders(2).into_iter().map(move |order| (old, order)))
    {
        let new = machine("new", Y).linked("a").provided("p2");
        let mut running = World::new();
        running.node("a", "");
        running.host(old.clone());
        for step in order {
            match step {
                0 => running.put_node(successor("p2")),
                _ => running.host(new.clone()),
            }
        }
        let mut restarted = World::without(&[inventory(OpenShift)]);
        restarted.put_node(successor("p2"));
        let hosts = [old.clone(), new].map(|host| (host.name.clone(), Object::Host(host.into())));
        restarted.list(inventory(OpenShift), hosts);
        for mut world in [running, restarted] {
            assert_eq!(world.asks("a", Y), "Machine fleet/new: 192.0.2.2");
            assert_eq!(world.asks("a", X), TAKEN);
        }
    }
}

#[test]
fn a_restart_before_the_successor_is_linked_does_not_give_the_old_link_its_rank_back() {
    let mut world = World::without(&[Source::Nodes, inventory(OpenShift)]);
    world.list(Source::Nodes, [("a".into(), Object::Node(Box::new(successor("p2"))))]);
    let old = machine("old", X).linked("a").provided("p1");
    world.list(inventory(OpenShift), [("old".into(), Object::Host(old.into()))]);
    let request = world.serving("a", Y);
    world.host(machine("new", Y).linked("a").provided("p2"));
    assert_eq!(world.says(&request), "Machine fleet/new: 192.0.2.2");
}

#[test]
fn the_link_to_an_earlier_node_does_not_free_a_later_ones_host_to_join_again() {
    let mut world = World::new();
    for name in ["old", "new"] {
        world.node("a", "");
        world.host(machine(name, "a").linked("a"));
        world.remove(Source::Nodes, "a");
    }
    let request = world.submit(client_csr("a"));
    assert_eq!(world.says(&request), "hold: host-already-joined");
}

#[test]
fn a_link_serves_a_successor_only_on_the_same_machine() {
    for (provider_id, expected) in [("P1", "Machine fleet/m: 192.0.2.1"), ("p2", TAKEN)] {
        let mut world = World::new();
        world.node("a", "");
        world.host(machine("m", X).linked("a").provided("p1"));
        world.put_node(successor(provider_id));
        assert_eq!(world.asks("a", X), expected);
    }
}

#[test]
fn deleting_a_node_releases_no_request_from_before() {
    for (name, join_until, deleted_after, expected) in [
        ("csr-a", HOUR, 15 * MINUTE, "hold: request-predates-host"),
        ("csr-a", MINUTE, MINUTE + 1, "hold: request-predates-host"),
        ("node-csr-a", DAY, 20 * HOUR, "hold: request-predates-host"),
    ] {
        let mut world = with_nodes("a");
        world.configure(|settings| settings.hosts = vec![declared("a", "", Some(join_until))]);
        let request = world.submit(Csr { name: name.into(), ..client_csr("a") });
        world.wait(deleted_after);
        world.remove(Source::Nodes, "a");
        assert_eq!(world.says(&request), expected, "{name} after {deleted_after} s");
        assert_eq!(world.joins("a") == "joins as declared host a", deleted_after < join_until);
    }
}

#[test]
fn an_approval_that_waits_for_the_signer_keeps_its_names_through_a_restart() {
    let ours = approve(&mut with_nodes("a b"));
    let (name, old_style) = (ours.name.clone(), "node-approver: rule 1: 192.0.2.1");
    for csr in
        [approved(ours.clone(), old_style, None), approved(ours.clone(), BY_HAND, None), ours]
    {
        let mut world = with_nodes("a b");
        world.submit(csr);
        world.wait(20 * HOUR);
        world.engine.tidy(world.now());
        world.node("b", X);
        let rival = world.submit(Csr { name: "rival".into(), ..serving_csr("b", X) });
        assert_eq!(world.says(&rival), TAKEN);
        // Cleaned away while the watch was down.
        let listed = Csr { name: rival.clone(), ..serving_csr("b", X) };
        world.list(Source::Requests, [(rival.clone(), Object::Request(listed.into()))]);
        assert_eq!(world.says(&rival), WINS, "{name} is gone");
    }
}

#[test]
fn a_claim_ends_with_its_node() {
    let ends: [fn(&mut World); 2] =
        [|world| world.remove(Source::Nodes, "a"), |world| world.put_node(successor("p"))];
    for end in ends {
        let mut running = with_nodes("a b");
        let ours = approve(&mut running);
        let mut restarted = with_nodes("a b");
        restarted.submit(ours);
        for mut world in [running, restarted] {
            let rival = world.serving("b", X);
            assert_eq!(world.says(&rival), TAKEN);
            end(&mut world);
            assert_eq!(world.says(&rival), WINS);
        }
    }
}

#[test]
fn a_valid_certificate_keeps_an_address_until_that_has_moved() {
    let ends: [fn(&mut World); 4] = [
        |world| world.node("b", X),
        |world| world.remove(Source::Nodes, "a"),
        |world| drop(world.submit(issued(Y, BY_HAND, HOUR))),
        |world| world.wait(DAY),
    ];
    for end in ends {
        let mut world = with_nodes("a b");
        world.wait(HOUR);
        world.submit(issued(X, BY_HAND, 0));
        let rival = world.serving("b", X);
        assert_eq!(world.says(&rival), TAKEN);
        end(&mut world);
        assert_eq!(world.says(&rival), WINS);
    }
}

#[test]
fn a_certificate_from_before_the_node_is_no_history() {
    // The signer dates a certificate five minutes back.
    for (issued_at, expected) in [(-1, "hold: no-witness"), (0, "history: login.corp")] {
        let mut world = World::new();
        world.put_node(successor("p"));
        let request = world.serving("a", "login.corp");
        world.answer(handshake("successor", "a", "login.corp", issued_at - 5 * MINUTE));
        assert_eq!(world.says(&request), expected);
    }
}

#[test]
fn what_was_seen_issued_survives_the_loss_of_its_record() {
    let losses: [fn(&mut World); 3] = [
        |world| world.remove(Source::Records, "node-record-a"),
        |world| world.record_text("a", "{"),
        |world| world.list(Source::Records, []),
    ];
    for lose in losses {
        let mut world = World::new();
        world.node("a", X);
        world.submit(issued(X, BY_HAND, 0));
        let saved = world.engine.next_unsaved_record().unwrap().record;
        assert_eq!(saved.serving.as_ref().unwrap().names[0].witness, Grant::Observed);
        world.record(&saved);
        lose(&mut world);
        assert_eq!(world.asks("a", X), "history: 192.0.2.1");
        assert_eq!(world.engine.next_unsaved_record().unwrap().record, saved);
    }
}

#[test]
fn deleting_a_record_ends_its_history_once_the_request_is_gone() {
    let mut world = World::new();
    world.node("a", X);
    let request = world.submit(issued(X, BY_HAND, 0));
    let saved = world.engine.next_unsaved_record().unwrap().record;
    world.record(&saved);
    world.remove(Source::Requests, &request);
    world.remove(Source::Records, "node-record-a");
    assert_eq!(world.asks("a", X), "hold: no-witness");
}

#[test]
fn a_fresh_list_of_requests_is_awaited_since_it_may_show_a_claim() {
    let mut world = with_nodes("a b");
    world.apply(Update::Listing(Source::Requests));
    let request = world.serving("b", X);
    assert_eq!(world.says(&request), "hold: source-unknown");
    world.apply(Update::Listed(Source::Requests));
    assert_eq!(world.says(&request), WINS);
}

#[test]
fn a_fresh_list_of_nodes_is_awaited_since_it_may_show_a_claimant() {
    let mut last_leader = with_nodes("b");
    last_leader.put_node(successor("p"));
    let unissued = approve(&mut last_leader);
    let message = last_leader.approval(&unissued.name);
    for (csr, after) in [(unissued, 0), (issued(X, &message, 0), HOUR)] {
        // The standby still sees the predecessor.
        let mut world = with_nodes("a b");
        world.wait(after);
        world.apply(Update::Listing(Source::Nodes));
        world.submit(csr);
        let requests = [X, Y].map(|address| world.serving("b", address));
        assert_eq!(world.says(&requests[0]), "hold: source-unknown");
        world.put_node(successor("p"));
        world.node("b", "");
        world.apply(Update::Listed(Source::Nodes));
        assert_eq!(requests.map(|it| world.says(&it)), [TAKEN, "rule 1: 192.0.2.2"]);
    }
}
