//! A join window, a reopening and a person's answer each have a start, and admit one machine.

use node_approver_core::{Csr, Host, JoinUntil, Node, Source, UnknownHosts};

use crate::objects::*;
use crate::world::World;

const JOINS: &str = "joins as Machine fleet/m";
const SPENT: &str = "hold: host-already-joined";

fn asks(world: &mut World, key: u8, token: &str) -> Csr {
    let (name, username) = (format!("key-{key}").into(), format!("system:bootstrap:{token}"));
    let csr = Csr { name, username, created: world.now(), ..csr_for_key("a", key) };
    world.submit(csr.clone());
    csr
}

/// We approve it, and the signer issues it.
fn admit(world: &mut World, key: u8, token: &str) {
    let csr = asks(world, key, token);
    let message = world.approval(&csr.name);
    let certificate = certificate_for_key("a", key, lifetime(world.clock - 5 * MINUTE, DAY));
    world.submit(approved(csr, &message, Some(certificate)));
}

#[test]
fn a_second_key_follows_only_from_the_same_requester_and_after_a_minute() {
    let mut world = World::new();
    world.host(machine("m", "a"));
    admit(&mut world, 1, "own");
    let [restarted, stranger] =
        [(2, "own"), (3, "other")].map(|(key, by)| asks(&mut world, key, by).name);
    world.wait(59);
    assert_eq!([world.says(&restarted), world.says(&stranger)], [SPENT; 2]);
    world.wait(1);
    assert_eq!([world.says(&restarted), world.says(&stranger)], [JOINS, SPENT]);
    world.host(machine("m", "a").open_until(DAY));
    assert_eq!(world.says(&stranger), JOINS, "under a new window");
}

#[test]
fn an_approval_that_is_never_written_keeps_others_out_for_a_minute_only() {
    let mut world = World::new();
    world.host(machine("m", "a"));
    let [first, second] =
        [(1, "one"), (2, "other")].map(|(key, by)| asks(&mut world, key, by).name);
    assert_eq!(
        [world.claim(&first), world.claim(&first), world.claim(&second)],
        [JOINS, JOINS, SPENT]
    );
    world.wait(MINUTE);
    assert_eq!(world.says(&second), JOINS);
}

#[test]
fn a_host_that_has_joined_takes_only_requests_from_after_its_reopening() {
    let reopened =
        |host: Host| Host { join_until: JoinUntil::new(Some(at(DAY)), Some(at(10))), ..host };
    for (host, expected) in
        [(machine("m", "a").linked("a"), "hold: request-predates-host"), (machine("m", "a"), JOINS)]
    {
        let mut world = World::new();
        let old = asks(&mut world, 1, "own").name;
        world.wait(10);
        world.host(reopened(host.created(-DAY)));
        let new = asks(&mut world, 2, "own").name;
        assert_eq!([world.says(&old), world.says(&new)], [expected, JOINS]);
    }
}

#[test]
fn a_used_machine_that_is_made_again_stays_used() {
    let again = |id| machine("m", "a").provided(id).created(HOUR);
    for (host, expected) in [
        (again("p1"), SPENT),
        (again("p1").open_until(DAY), SPENT),
        (again("p1").open_until(2 * DAY), JOINS),
        (again("p2"), JOINS),
    ] {
        let mut world = World::new();
        world.host(machine("m", "a").provided("p1").open_until(DAY));
        admit(&mut world, 1, "own");
        world.put_node(Node { created: at(1), ..node("a", "") });
        world.wait(HOUR);
        world.remove(Source::Nodes, "a");
        // What is stored is all that a restarted approver has.
        let left = world.engine.next_unsaved_record().unwrap().record;
        let mut world = World::new();
        world.wait(HOUR);
        world.record(&left);
        world.host(host);
        assert_eq!(world.joins("a"), expected);
    }
}

#[test]
fn the_record_of_a_deleted_node_is_written_again_until_its_time_is_over() {
    let mut world = World::new();
    world.host(machine("m", "a").linked("a"));
    world.node("a", "");
    world.remove(Source::Nodes, "a");
    for _ in 0..2 {
        let left = world.engine.next_unsaved_record().unwrap();
        assert_eq!((left.record.details().removed, left.is_expired), (Some(at(0)), false));
        world.record(&left.record);
        world.remove(Source::Records, "node-record-a");
    }
    let left = world.engine.next_unsaved_record().unwrap().record;
    world.record(&left);
    for (days, is_expired) in [(367, None), (368, Some(true))] {
        world.engine.tidy(at(days * DAY));
        assert_eq!(world.engine.next_unsaved_record().map(|it| it.is_expired), is_expired);
    }
    world.remove(Source::Records, "node-record-a");
    assert_eq!(world.engine.next_unsaved_record(), None);
}

#[test]
fn an_answer_recovers_one_machine() {
    let mut world = World::new();
    world.put_node(silent_node("a", -HOUR));
    world.operator(|operator| operator.locked_out = parsed("a"));
    world.wait(1);
    world.read_lease("a", lease(at(-HOUR)));
    admit(&mut world, 1, "own");
    let requests = [(2, "own"), (3, "other")].map(|(key, by)| asks(&mut world, key, by).name);
    let mut after = |seconds, heard| {
        world.wait(seconds);
        world.read_lease("a", lease(at(heard)));
        requests.each_ref().map(|request| world.says(request).starts_with("recovery"))
    };
    assert_eq!(after(59, -HOUR), [false, false]);
    assert_eq!(after(1, -HOUR), [true, false]);
    assert_eq!(after(2 * MINUTE, 70), [false, false], "it came back, and fell silent again");
}

#[test]
fn an_unknown_host_is_admitted_only_if_asked_for_and_under_a_name_that_nothing_has() {
    const ADMITTED: &str = "joins without a host, under client.unknownHosts: admit";
    type Change = fn(&mut World);
    let changes: [(Change, &str); 8] = [
        (|_| {}, ADMITTED),
        (|w| w.configure(|s| s.client.unknown_hosts = UnknownHosts::Hold), "hold: no-host"),
        (|w| w.configure(|s| s.client.require_proof = true), "hold: proof-required"),
        (|w| w.node("a", ""), "hold: node-exists"),
        (|w| w.quarantine("a", None), "hold: quarantined"),
        (|w| w.host(machine("m", "a").created(-DAY)), "hold: join-window-closed"),
        (|w| w.host(machine("m", "b").linked("a")), "hold: no-host"),
        (|w| admit(w, 1, "other"), SPENT),
    ];
    for (change, expected) in changes {
        let mut world = World::new();
        world.configure(|settings| settings.client.unknown_hosts = UnknownHosts::Admit);
        change(&mut world);
        assert_eq!(world.joins("a"), expected);
    }
}
