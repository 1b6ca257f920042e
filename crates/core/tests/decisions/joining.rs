//! Client requests for Nodes that do not exist yet.

use node_approver_core::HostApi::{ClusterApi, OpenShift};
use node_approver_core::HostState::{Deleting, Failed};
use node_approver_core::{Host, JoinUntil, Object, Source, Update};
use node_approver_explain::{describe, remedy_for};

use crate::objects::*;
use crate::world::World;

const JOINS: &str = "joins as Machine fleet/m";

#[test]
fn exactly_one_live_unlinked_host_must_bear_the_name() {
    let m = || machine("m", "a 192.0.2.1");
    for (hosts, expected) in [
        (vec![m()], JOINS),
        (vec![machine("m", "A.")], JOINS),
        (vec![m(), m().of(ClusterApi)], JOINS),
        (vec![m(), machine("old", "a").linked("a").being(Deleting)], JOINS),
        (vec![m(), machine("old", "a").being(Failed)], JOINS),
        (vec![], "hold: no-host"),
        (vec![machine("m", "ab 192.0.2.1")], "hold: no-host"),
        (vec![Host { node_names: [].into(), ..m() }], "hold: no-host"),
        (vec![machine("m", "192.0.2.1").linked("a")], "hold: no-host"),
        (vec![machine("m", "a.corp.example")], "hold: near-match"),
        (vec![machine("a", "")], "hold: near-match"),
        (vec![m(), machine("n", "a")], "hold: ambiguous-host"),
        (vec![m().being(Deleting)], "hold: host-not-live"),
        (vec![m().being(Failed)], "hold: host-not-live"),
        (vec![m(), machine("m", "").of(ClusterApi).being(Deleting)], "hold: host-not-live"),
        (vec![m().linked("a")], "hold: host-already-joined"),
        (vec![m().linked("b")], "hold: host-already-joined"),
        (vec![m(), machine("m", "").of(ClusterApi).linked("b")], "hold: host-already-joined"),
        (vec![machine("m", "a b")], "hold: host-already-joined"),
    ] {
        let mut world = World::new();
        world.node("b", "");
        let request = world.client("a");
        hosts.iter().for_each(|host| world.host(host.clone()));
        assert_eq!(world.says(&request), expected, "{hosts:?}");
    }
}

#[test]
fn the_request_must_fall_in_the_join_window() {
    let m = |created| machine("m", "a").created(created);
    for (hosts, expected) in [
        (vec![m(-2 * HOUR)], JOINS),
        (vec![m(-2 * HOUR - 1)], "hold: join-window-closed"),
        (vec![m(10)], JOINS),
        (vec![m(11)], "hold: request-predates-host"),
        (vec![m(-DAY).open_until(0)], JOINS),
        (vec![m(-DAY).open_until(-1)], "hold: join-window-closed"),
        (vec![m(-HOUR).open_until(-1)], JOINS),
        (vec![m(-DAY), m(-MINUTE).of(ClusterApi)], "hold: join-window-closed"),
    ] {
        let mut world = World::new();
        let request = world.client("a");
        hosts.iter().for_each(|host| world.host(host.clone()));
        assert_eq!(world.says(&request), expected, "{hosts:?}");
    }
}

#[test]
fn slow_hardware_joins_once_annotated_as_the_remedy_says() {
    let mut world = World::new();
    let slow = || machine("m", "a").created(-6 * HOUR);
    world.host(Host { join_until: JoinUntil::Unreadable("soon".into()), ..slow() });
    let request = world.client("a");
    let (message, remedy) = (describe(world.reason(&request)), remedy_for(world.reason(&request)));
    for part in ["2027-01-01T00:00:00Z", "2026-12-31T18:00:00Z", "\"soon\""] {
        assert!(message.contains(part), "{message}");
    }
    assert!(remedy.contains("m node-approver/join-until=2027-01-01T02:00:00Z"), "{remedy}");
    world.host(slow().open_until(2 * HOUR));
    assert_eq!(world.says(&request), JOINS);
}

#[test]
fn the_annotation_reopens_a_machine_whose_node_is_gone_until_it_runs_out() {
    let mut world = World::new();
    world.node("b", "");
    world.host(machine("m", "a").linked("b").open_until(HOUR));
    let request = world.client("a");
    assert_eq!(world.says(&request), "hold: host-already-joined");
    world.remove(Source::Nodes, "b");
    assert_eq!(world.says(&request), JOINS);
    world.wait(HOUR);
    assert_eq!(world.says(&request), "hold: host-already-joined");
}

#[test]
fn a_declared_host_joins_only_until_its_time() {
    for (until, expected) in [
        (Some(0), "joins as declared host a"),
        (Some(-1), "hold: join-window-closed"),
        (None, "hold: join-window-closed"),
    ] {
        let mut world = World::new();
        let request = world.client("a");
        world.configure(|settings| settings.hosts = vec![declared("a", "", until)]);
        assert_eq!(world.says(&request), expected, "{until:?}");
    }
}

#[test]
fn a_declaration_belongs_with_the_replacement_and_not_the_machine_being_deleted() {
    let mut world = World::new();
    world.configure(|settings| settings.hosts = vec![declared("a", "", Some(DAY))]);
    world.host(machine("gone", "a").being(Deleting));
    let request = world.client("a");
    assert_eq!(world.says(&request), "hold: host-not-live");
    world.host(machine("m", "a"));
    assert_eq!(world.says(&request), JOINS);
}

#[test]
fn a_host_joins_under_either_spelling_but_only_once() {
    let mut world = World::new();
    world.host(machine("m", "a"));
    let long = world.client("a.corp.example");
    assert_eq!(world.says(&long), "hold: near-match");
    world.domains("corp.example");
    assert_eq!(world.says(&long), JOINS);
    assert_eq!(world.joins("a.other.example"), "hold: near-match");
    world.node("a.corp.example", "");
    assert_eq!(world.joins("a"), "hold: host-already-joined");
}

#[test]
fn a_machines_own_name_counts_only_when_configured() {
    let mut world = World::new();
    world.host(machine("m", ""));
    let (client, serving) = (world.client("m"), world.serving("m", "m"));
    assert_eq!(world.says(&client), "hold: near-match");
    assert_eq!(world.says(&serving), "hold: near-match, no-witness");
    world.configure(|settings| settings.client.match_machine_name = true);
    assert_eq!(world.says(&client), JOINS);
    assert_eq!(world.says(&serving), "Machine fleet/m: m");
    world.remove(inventory(OpenShift), "m");
    assert_eq!(world.says(&client), "hold: no-host");
}

#[test]
fn a_pile_of_requests_is_approved_newest_first_and_a_leaked_instance_stays_apart() {
    let mut world = World::new();
    let leaked: Vec<_> = (0..50).map(|_| world.client("leaked")).collect();
    let mut piled = Vec::new();
    for number in (0..200).chain(0..200) {
        world.host(machine(&format!("m{number}"), ""));
        piled.push(world.client(&format!("n{number}")));
    }
    for number in 0..200 {
        let host = machine(&format!("m{number}"), &format!("n{number}"));
        let (key, now) = (host.name.clone(), world.now());
        let object = Object::Host(host.into());
        let put = Update::Put(inventory(OpenShift), key, object);
        world.engine.apply(put, now);
    }
    let mut woken = Vec::new();
    while let Some(decision) = world.engine.decide_next(at(0)) {
        woken.push(world.engine.pending.get(decision.id).unwrap().request.name.clone());
    }
    piled.reverse();
    assert_eq!(woken, piled);
    assert!(piled.iter().all(|request| world.says(request).starts_with("joins as")));
    assert!(leaked.iter().all(|request| world.says(request) == "hold: no-host"));
}
