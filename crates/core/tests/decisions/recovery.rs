//! Client requests for Nodes that exist.

use node_approver_core::HostApi::{ClusterApi, OpenShift};
use node_approver_core::HostState::Deleting;
use node_approver_core::record::{Grant, Record};
use node_approver_core::{
    Admission, Answer, Csr, Heartbeat, Lookup, Node, Reason, RecoveryObstacle, Source,
    SourceStatus, Update,
};
use node_approver_explain::describe;

use crate::objects::*;
use crate::world::World;

const CONFIRMED: &str = "recovery confirmed by an operator";
const EXPIRY: i64 = -HOUR;
const LAST_HEARD: i64 = -2 * HOUR;

/// Node `a` fell silent, and then its client certificate expired.
fn locked_out(unknown: &[Source]) -> World {
    let mut world = World::without(unknown);
    world.configure(|settings| settings.recovery.automatic = true);
    heard_from(&mut world, LAST_HEARD);
    client_expires(&mut world, EXPIRY);
    world
}

fn heard_from(world: &mut World, seconds: i64) {
    world.put_node(silent_node("a", seconds));
}

fn client_expires(world: &mut World, seconds: i64) {
    let client = Some(lifetime(seconds - DAY, seconds));
    world.record(&Record { client, ..record("a", "a", Grant::Observed) });
}

fn read_lease(world: &mut World, renewed: Result<Option<i64>, &str>) {
    let node = || "a".parse().unwrap();
    assert!(world.lookups().contains(&Lookup::Heartbeat(node())), "nobody asked for the Lease");
    let lease = renewed.map(|renewed| renewed.map(at).map(lease)).map_err(Into::into);
    world.answer(Answer::Heartbeat { node: node(), lease });
}

fn obstacle(world: &World, request: &str) -> Option<RecoveryObstacle> {
    match world.verdict(request).reasons.first()? {
        Reason::NodeLockedOut { obstacle, .. } => Some(obstacle.clone()),
        other => panic!("{other:?}"),
    }
}

fn confirm(world: &mut World, node: &str) {
    world.configure(|settings| {
        settings.recovery.automatic = false;
    });
    world.operator(|operator| operator.locked_out = parsed(node));
}

#[test]
fn each_guard_alone_stops_automatic_recovery() {
    use RecoveryObstacle::*;
    type Change = fn(&mut World);
    let deleting = machine("m", "a").linked("a").being(Deleting);
    let changes: [(Change, _); 11] = [
        (|_| {}, None),
        (|w| w.host(machine("m", "a").linked("a").created(-DAY)), None),
        (|w| w.configure(|s| s.recovery.automatic = false), Some(NotAutomatic)),
        (|w| w.wait(HOUR), Some(WindowClosed(at(HOUR)))),
        (|w| w.remove(Source::Records, "node-record-a"), Some(NoClientRecord)),
        (|w| w.record_text("a", r#"{"version":2}"#), Some(NoClientRecord)),
        (|w| client_expires(w, -400 * DAY), Some(NoClientRecord)),
        (|w| client_expires(w, 0), Some(ClientNotExpired(at(0)))),
        (|w| heard_from(w, EXPIRY + 1), Some(HeartbeatAfterExpiry(at(EXPIRY)))),
        (|w| w.wait(16 * MINUTE), Some(Reason::Abandoned.into())),
        (
            |w| w.host(machine("m", "a").linked("a").being(Deleting)),
            Some(Reason::HostNotLive { host: deleting.into() }.into()),
        ),
    ];
    for (number, (change, expected)) in changes.into_iter().enumerate() {
        let mut world = locked_out(&[]);
        let request = world.client("a");
        assert_eq!(world.says(&request), "hold: node-exists", "until the Lease is read");
        read_lease(&mut world, Ok(Some(LAST_HEARD)));
        assert_eq!(world.verdict(&request).admission, Some(Admission::AutomaticRecovery));
        change(&mut world);
        assert_eq!(obstacle(&world, &request), expected, "row {number}");
    }
}

#[test]
fn the_lease_has_its_say() {
    use RecoveryObstacle::*;
    for (lease, expected) in [
        (Ok(Some(EXPIRY)), None),
        (Ok(None), None),
        // The certificate was renewed while the approver was down, and then the power failed.
        (Ok(Some(EXPIRY + 1)), Some(HeartbeatAfterExpiry(at(EXPIRY)))),
        (Err("forbidden"), Some(HeartbeatUnknown)),
    ] {
        let mut world = locked_out(&[]);
        let request = world.client("a");
        read_lease(&mut world, lease);
        assert_eq!(obstacle(&world, &request), expected, "{lease:?}");
    }
}

#[test]
fn what_is_unknown_stops_automatic_recovery() {
    for source in [inventory(ClusterApi), Source::Records, Source::Requests] {
        let mut world = locked_out(std::slice::from_ref(&source));
        let request = world.client("a");
        world.read_lease("a", lease(at(LAST_HEARD)));
        for _ in 0..2 {
            assert!(
                describe(world.reason(&request)).contains(&format!("{source} has not been read"))
            );
            world.apply(Update::Status(
                inventory(ClusterApi),
                SourceStatus::Skipped("forbidden".into()),
            ));
            world.apply(Update::Status(Source::Records, SourceStatus::Skipped("forbidden".into())));
        }
        [inventory(ClusterApi), Source::Records, source]
            .into_iter()
            .for_each(|it| world.apply(Update::Listed(it)));
        assert_eq!(obstacle(&world, &request), None);
    }
}

#[test]
fn the_nodes_own_clock_neither_silences_it_nor_keeps_it_alive() {
    for (own_time, stamp, expected) in
        [(-HOUR, 0, "hold: node-exists"), (365 * DAY, LAST_HEARD, CONFIRMED)]
    {
        let mut world = locked_out(&[]);
        confirm(&mut world, "a");
        let request = world.client("a");
        world.read_lease("a", Heartbeat { renewed: at(own_time), ..lease(at(stamp)) });
        assert_eq!(world.says(&request), expected);
    }
}

#[test]
fn where_no_stamp_settles_it_the_lease_is_watched() {
    let old = lease(at(LAST_HEARD));
    for (lease, seconds) in [
        // The API server may have been down, and the Node is still Ready.
        (old, 12),
        (Heartbeat { stamp: None, ..old }, 40),
        (lease(at(365 * DAY)), 40),
    ] {
        let mut world = World::new();
        world.put_node(Node { last_heartbeat: Some(at(LAST_HEARD)), ..node("a", "") });
        confirm(&mut world, "a");
        let request = world.client("a");
        world.read_lease("a", Heartbeat { renewed: at(-DAY), ..lease });
        // A change starts the watch over.
        for wait in [seconds, seconds - 1] {
            world.wait(wait);
            world.read_lease("a", lease);
            assert_eq!(obstacle(&world, &request), Some(RecoveryObstacle::HeartbeatUnknown));
        }
        world.wait(1);
        read_lease_again(&mut world, lease);
        assert_eq!(world.says(&request), CONFIRMED);
    }
}

fn read_lease_again(world: &mut World, lease: Heartbeat) {
    assert!(!world.lookups().is_empty(), "nobody asked for the Lease");
    world.read_lease("a", lease);
}

#[test]
fn an_approval_needs_a_fresh_reading_of_the_lease() {
    let mut world = locked_out(&[]);
    let request = world.client("a");
    read_lease(&mut world, Ok(None));
    world.wait(6);
    assert_eq!(world.claim(&request), "hold: node-locked-out");
    read_lease(&mut world, Ok(Some(5)));
    assert_eq!(world.says(&request), "hold: node-exists");
}

#[test]
fn one_recovery_closes_the_door_on_the_next_request() {
    let mut world = locked_out(&[]);
    let second = world.client("a");
    read_lease(&mut world, Ok(None));
    let certificate = node_certificate("a", "", lifetime(0, DAY));
    world.submit(approved(client_csr("a"), "", Some(certificate)));
    let expected = RecoveryObstacle::ClientNotExpired(at(DAY));
    assert_eq!(obstacle(&world, &second), Some(expected));
}

#[test]
fn a_request_that_the_kubelet_reuses_is_never_too_old() {
    let mut world = locked_out(&[]);
    let request = world.submit(Csr { name: "node-csr-x".into(), ..client_csr("a") });
    world.wait(30 * MINUTE);
    read_lease(&mut world, Ok(None));
    assert_eq!(obstacle(&world, &request), None);
}

#[test]
fn an_operator_needs_no_record_but_cannot_overrule_a_heartbeat() {
    let mut world = World::new();
    world.node("a", "");
    world.host(machine("m", "a"));
    confirm(&mut world, "a");
    let request = world.client("a");
    read_lease(&mut world, Ok(Some(0)));
    world.wait(39);
    read_lease(&mut world, Ok(Some(0)));
    assert_eq!(world.says(&request), "hold: node-exists");
    world.wait(1);
    assert_eq!(world.says(&request), "hold: node-exists", "only a new reading shows silence");
    read_lease(&mut world, Ok(Some(0)));
    assert_eq!(world.verdict(&request).admission, Some(Admission::ConfirmedRecovery));
    confirm(&mut world, "b");
    assert_eq!(obstacle(&world, &request), Some(RecoveryObstacle::NotAutomatic));

    world.remove(Source::Nodes, "a");
    assert_eq!(world.says(&request), "joins as Machine fleet/m");
    world.remove(inventory(OpenShift), "m");
    assert_eq!(world.says(&request), "hold: no-host");
}

#[test]
fn a_clock_that_is_set_back_voids_earlier_readings_and_accepts_new_ones() {
    let mut world = locked_out(&[]);
    let request = world.client("a");
    read_lease(&mut world, Ok(None));
    world.lookups();
    world.wait(-10 * MINUTE);
    assert_eq!(world.says(&request), "hold: node-exists");
    read_lease(&mut world, Ok(None));
    assert_eq!(world.verdict(&request).admission, Some(Admission::AutomaticRecovery));
}

#[test]
fn a_quarantine_stops_a_person_and_its_lift_does_not_bring_the_record_back() {
    let mut world = locked_out(&[]);
    world.quarantine("a", Some(0));
    let request = world.client("a");
    read_lease(&mut world, Ok(Some(LAST_HEARD)));
    assert_eq!(obstacle(&world, &request), Some(RecoveryObstacle::NoClientRecord));
    confirm(&mut world, "a");
    assert_eq!(world.says(&request), "recovery confirmed by an operator");
    world.quarantine("a", None);
    assert_eq!(world.says(&request), "hold: quarantined");
}

#[test]
fn a_ready_node_without_a_lease_or_a_stamp_is_not_taken_for_silent() {
    let mut world = World::new();
    world.put_node(Node { last_heartbeat: Some(at(-HOUR)), clock_lead: None, ..node("a", "") });
    confirm(&mut world, "a");
    let request = world.client("a");
    for _ in 0..2 {
        world.answer(Answer::Heartbeat { node: "a".parse().unwrap(), lease: Ok(None) });
        assert_eq!(obstacle(&world, &request), Some(RecoveryObstacle::HeartbeatUnknown));
        world.wait(MINUTE);
    }
}

#[test]
fn a_node_that_went_off_before_its_first_lease_is_silent_once_its_certificate_has_expired() {
    for (expiry, expected) in [(-1, "automatic recovery"), (HOUR, "hold: node-exists")] {
        let mut world = locked_out(&[]);
        world.put_node(Node { last_heartbeat: Some(at(-MINUTE)), ..node("a", "") });
        client_expires(&mut world, expiry);
        let request = world.client("a");
        read_lease(&mut world, Ok(None));
        assert!(world.says(&request).starts_with(expected), "{}", world.says(&request));
    }
}
