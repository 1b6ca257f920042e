//! History: how records are learned, and what they vouch for.

use node_approver_core::HostApi::OpenShift;
use node_approver_core::record::{Grant, Record};
use node_approver_core::{Answer, Csr, IpsFrom, Lookup, Node, Source, SourceStatus, Update};
use node_approver_types::{Certificate, Lifetime};

use crate::objects::*;
use crate::world::{World, orders};

const X: &str = "192.0.2.1";
const REMEMBERED: &str = "history: 192.0.2.1";
const NOTHING: &str = "hold: no-witness";
const ENDED: &str = "hold: grant-ended";
pub const BY_HAND: &str = "This CSR was approved by kubectl certificate approve.";

fn world() -> World {
    let mut world = World::new();
    world.node("a", X);
    world
}

/// A serving request of node `a`, issued at `from` for a day.
pub fn issued(names: &str, message: &str, from: i64) -> Csr {
    let certificate = node_certificate("a", names, lifetime(from, from + DAY));
    approved(Csr { created: at(from), ..serving_csr("a", names) }, message, Some(certificate))
}

/// Node `a` asks, we approve and the signer issues.
fn renew(world: &mut World, names: &str) {
    world.wait(HOUR);
    let name = world.serving("a", names);
    assert!(!world.claim(&name).starts_with("hold"), "{}", world.says(&name));
    let message = world.approval(&name);
    world.submit(Csr { name: name.clone(), ..issued(names, &message, world.clock) });
    world.remove(Source::Requests, &name);
}

pub fn handshake(node_uid: &str, subject: &str, names: &str, from: i64) -> Answer {
    let pem = node_certificate(subject, names, lifetime(from, from + DAY));
    let certificate = Ok(Box::new(Certificate::from_pem(pem.as_bytes()).unwrap()));
    Answer::Handshake { node: "a".parse().unwrap(), node_uid: node_uid.into(), certificate }
}

fn client_lifetime(world: &World) -> Option<Lifetime> {
    let facts = world.engine.facts();
    facts.record(facts.node(&"a".parse().unwrap())?)?.client
}

#[test]
fn a_record_vouches_for_its_names_according_to_their_grant() {
    for (grant, expected) in [
        (Grant::Machine, REMEMBERED),
        (Grant::History, REMEMBERED),
        (Grant::Operator, REMEMBERED),
        (Grant::Observed, REMEMBERED),
        (Grant::DeclaredHost, ENDED),
        (Grant::Egress, ENDED),
        (Grant::Rule, ENDED),
    ] {
        let mut world = world();
        let request = world.serving("a", X);
        world.record(&record("a", "a 192.0.2.1", grant));
        assert_eq!(world.says(&request), expected, "{grant:?}");
        assert_eq!(world.asks("a", "192.0.2.2"), NOTHING);
    }
}

#[test]
fn history_ends_with_its_age_its_node_or_its_setting() {
    type End = fn(&mut World);
    let ends: [(End, &str); 6] = [
        (|world| world.wait(400 * DAY - HOUR - 1), REMEMBERED),
        (|world| world.wait(400 * DAY - HOUR), "hold: history-expired"),
        (|world| world.put_node(Node { uid: "successor".into(), ..node("a", X) }), NOTHING),
        (|world| world.remove(Source::Nodes, "a"), NOTHING),
        (|world| world.remove(Source::Records, "node-record-a"), NOTHING),
        (|world| world.configure(|settings| settings.history.enabled = false), NOTHING),
    ];
    for (number, (end, expected)) in ends.into_iter().enumerate() {
        let mut world = world();
        world.record(&record("a", X, Grant::Machine));
        let request = world.serving("a", X);
        end(&mut world);
        assert_eq!(world.says(&request), expected, "row {number}");
    }
}

#[test]
fn a_node_without_a_machine_comes_back_after_a_restart_with_no_request_left() {
    let mut before = world();
    before.submit(issued("a 192.0.2.1", BY_HAND, 0));
    let unsaved = before.engine.next_unsaved_record().unwrap();
    assert_eq!(unsaved.resource_version, None);

    let mut after = world();
    after.wait(30 * DAY);
    after.record(&unsaved.record);
    assert_eq!(after.asks("a", "192.0.2.1 a"), "history: a, 192.0.2.1");
    assert_eq!(after.engine.next_unsaved_record(), None);
}

#[test]
fn an_issued_request_is_learned_in_whatever_order_the_sources_come() {
    for order in orders(4) {
        let mut world = World::without(&[Source::Records, Source::EgressIps]);
        let request = world.serving("a", X);
        for step in &order {
            match step {
                0 => drop(world.submit(issued(X, BY_HAND, 0))),
                1 => world.node("a", X),
                2 => world.list(Source::Records, []),
                _ => world.apply(Update::Status(Source::EgressIps, SourceStatus::Absent)),
            }
            world.engine.tidy(world.now());
        }
        assert_eq!(world.says(&request), REMEMBERED, "{order:?}");
    }
}

#[test]
fn a_name_ends_with_the_rule_declaration_or_assignment_that_granted_it() {
    type Change = fn(&mut World);
    let grants: [(Change, Change, &str); 4] = [
        (|w| w.rules([rule("a", "", IpsFrom::Node)]), |w| w.rules([]), ENDED),
        (
            |w| w.configure(|s| s.hosts = vec![declared("a", X, None)]),
            |w| w.configure(|s| s.hosts.clear()),
            ENDED,
        ),
        (|w| w.egress("a", X), |w| w.remove(Source::EgressIps, "e"), ENDED),
        (
            |w| w.host(machine("m", X).linked("a").created(-DAY)),
            |w| w.remove(inventory(OpenShift), "m"),
            REMEMBERED,
        ),
    ];
    for (number, (grant, withdraw, expected)) in grants.into_iter().enumerate() {
        let mut world = world();
        grant(&mut world);
        renew(&mut world, X);
        renew(&mut world, X);
        withdraw(&mut world);
        // Seeing our own certificate at the kubelet must not make its names last.
        world.answer(handshake("uid-a", "a", X, world.clock));
        assert_eq!(world.asks("a", X), expected, "row {number}");
    }
}

#[test]
fn a_handshake_that_outruns_the_issued_request_does_not_make_a_grant_last() {
    let mut world = world();
    world.answer(handshake("uid-a", "a", X, 0));
    world.submit(issued(X, "node-approver: rule 1: 192.0.2.1", 0));
    assert_eq!(world.asks("a", X), ENDED);
}

#[test]
fn what_history_had_before_outlasts_a_declaration() {
    let mut world = world();
    world.record(&record("a", X, Grant::Observed));
    world.configure(|settings| settings.hosts = vec![declared("a", X, None)]);
    renew(&mut world, X);
    world.configure(|settings| settings.hosts.clear());
    assert_eq!(world.asks("a", X), REMEMBERED);
}

#[test]
fn a_rule_does_not_revive_history_that_had_run_out() {
    let mut world = world();
    world.record(&record("a", X, Grant::Observed));
    world.wait(401 * DAY);
    world.rules([rule("a", "", IpsFrom::Node)]);
    renew(&mut world, X);
    world.rules([]);
    assert_eq!(world.asks("a", X), ENDED);
}

#[test]
fn an_egress_address_moves_on_whoever_approved_it() {
    let mut world = world();
    world.egress("a", X);
    world.submit(issued("a 192.0.2.1", BY_HAND, 0));
    let request = world.serving("a", "a 192.0.2.1");
    assert_eq!(world.says(&request), "history: a; egress assignment: 192.0.2.1");
    world.egress("b", X);
    assert_eq!(world.says(&request), "hold: name-taken");
    world.remove(Source::EgressIps, "e");
    assert_eq!(world.says(&request), ENDED);
}

#[test]
fn only_a_newer_certificate_replaces_a_record() {
    for order in orders(2) {
        let mut world = world();
        let requests = [issued("192.0.2.1 192.0.2.2", BY_HAND, -HOUR), issued(X, BY_HAND, 0)];
        order.iter().for_each(|step| drop(world.submit(requests[*step].clone())));
        world.answer(handshake("uid-a", "a", "192.0.2.2", -MINUTE));
        assert_eq!([world.asks("a", X), world.asks("a", "192.0.2.2")], [REMEMBERED, NOTHING]);
    }
}

#[test]
fn a_request_of_a_predecessor_or_a_stranger_makes_no_history() {
    let strangers = Csr { username: "ops-role".into(), ..issued(X, BY_HAND, 0) };
    for csr in [issued(X, BY_HAND, -DAY - 1), strangers] {
        let mut world = world();
        world.submit(csr);
        assert_eq!(world.asks("a", X), NOTHING);
    }

    let mut world = world();
    world.submit(issued(X, BY_HAND, -HOUR));
    world.put_node(Node { uid: "successor".into(), created: at(0), ..node("a", X) });
    world.submit(issued(X, BY_HAND, -HOUR));
    assert_eq!(world.asks("a", X), NOTHING);
    assert_eq!(world.engine.next_unsaved_record().unwrap().record.serving, None);
}

#[test]
fn the_first_client_certificate_may_precede_its_node_by_an_hour() {
    for (age, is_renewal, counts) in
        [(HOUR, false, true), (HOUR + 1, false, false), (1, true, false)]
    {
        // Egress addresses have no bearing on a client certificate.
        let mut world = World::without(&[Source::EgressIps]);
        let mut csr = Csr { created: at(-age), ..client_csr("a") };
        if is_renewal {
            csr.username = "system:node:a".into();
        }
        let life = lifetime(-age, DAY);
        world.submit(approved(csr, BY_HAND, Some(node_certificate("a", "", life))));
        world.put_node(Node { created: at(0), ..node("a", X) });
        assert_eq!(client_lifetime(&world), counts.then_some(life), "{age} s before");
    }
}

#[test]
fn a_handshake_makes_history_for_its_own_node_only() {
    for (answer, expected) in [
        (handshake("uid-a", "a", X, -HOUR), REMEMBERED),
        (handshake("uid-a", "a", "192.0.2.2", 0), NOTHING),
        (handshake("uid-a", "b", X, 0), NOTHING),
        (handshake("predecessor", "a", X, 0), NOTHING),
    ] {
        let mut world = world();
        let request = world.serving("a", X);
        world.answer(answer.clone());
        assert_eq!(world.says(&request), expected, "{answer:?}");
    }
}

#[test]
fn a_failed_handshake_blocks_nothing_and_is_tried_again_when_the_ca_rotates() {
    let dial = || [Lookup::Handshake("a".parse().unwrap())].into();
    let mut world = world();
    let request = world.serving("a", X);
    assert_eq!(world.lookups(), [].into(), "there is no CA to verify against");
    world.kubelet_ca(&ca_certificate("old", lifetime(-DAY, DAY)));
    assert_eq!(world.lookups(), dial());
    let (node, certificate) = ("a".parse().unwrap(), Err("untrusted".into()));
    world.answer(Answer::Handshake { node, node_uid: "uid-a".into(), certificate });
    world.asks("a", X);
    assert_eq!(world.lookups(), [].into(), "asking again does not make us dial again");
    world.kubelet_ca(&ca_certificate("new", lifetime(0, DAY)));
    assert_eq!(world.lookups(), dial());
    world.host(machine("m", X).linked("a").created(-DAY));
    assert_eq!(world.says(&request), "Machine fleet/m: 192.0.2.1");
}

#[test]
fn a_damaged_record_is_replaced_and_a_newer_format_never() {
    let newer = record("a", X, Grant::Machine).encode().replace(r#""version":1"#, r#""version":2"#);
    for (text, replaces) in [("{", Some("7".into())), (&newer, None)] {
        let mut world = world();
        let request = world.serving("a", X);
        world.record_text("a", text);
        assert_eq!(world.says(&request), "hold: no-witness, record-unusable");
        world.submit(issued(X, BY_HAND, 0));
        assert_eq!(world.says(&request), REMEMBERED);
        let unsaved = world.engine.next_unsaved_record();
        assert_eq!(unsaved.map(|unsaved| unsaved.resource_version.unwrap()), replaces);
    }
}

#[test]
fn a_record_is_written_until_the_store_has_the_newest_of_both_certificates() {
    let mut world = world();
    world.submit(issued(X, BY_HAND, 0));
    let learned = world.engine.next_unsaved_record().unwrap().record;
    assert_eq!(world.engine.next_unsaved_record(), None);
    world.engine.save_again(learned.node.clone());
    assert_eq!(world.engine.next_unsaved_record().unwrap().record, learned);

    // Another replica wrote first, with an older serving certificate and a client one.
    let client = Some(lifetime(0, DAY));
    world.record(&Record { client, ..record("a", "192.0.2.2", Grant::Observed) });
    let merged = world.engine.next_unsaved_record().unwrap().record;
    assert_eq!(merged, Record { client, ..learned });
    world.record(&merged);
    assert_eq!(world.engine.next_unsaved_record(), None);
}

#[test]
fn a_record_that_keeps_changing_does_not_keep_the_others_unsaved() {
    let mut world = world();
    world.node("b", "");
    world.submit(issued(X, BY_HAND, 0));
    let certificate = node_certificate("b", "b", lifetime(0, DAY));
    world.submit(approved(serving_csr("b", "b"), BY_HAND, Some(certificate)));
    for expected in ["a", "b", "a", "b"] {
        let node = world.engine.next_unsaved_record().unwrap().record.node;
        assert_eq!(node.as_str(), expected);
        world.engine.save_again(node);
    }
}

#[test]
fn certificates_for_invented_names_leave_room_for_a_nodes_own() {
    let mut world = world();
    for name in (0..20_000).map(|number| format!("n{number}")) {
        let certificate = node_certificate(&name, "", lifetime(0, DAY));
        world.submit(approved(client_csr(&name), BY_HAND, Some(certificate)));
    }
    world.submit(issued(X, BY_HAND, 0));
    assert_eq!(world.asks("a", X), REMEMBERED);
}

#[test]
fn what_another_approves_for_a_node_with_a_host_is_no_history() {
    let mut world = world();
    world.host(machine("m", "a").linked("a"));
    world.submit(issued(X, BY_HAND, 0));
    assert_eq!(world.asks("a", X), "hold: grant-ended");
}
