//! Who may ask, and how requests come and go.

use node_approver_core::{
    Csr, CsrState, HostApi, OPENSHIFT_BOOTSTRAPPER, Object, Requester, Source, Update,
};

use crate::objects::*;
use crate::world::World;

const SERVES: &str = "Machine fleet/m: a";
const JOINS: &str = "joins as Machine fleet/m";
const WRONG: &str = "refuse: wrong-requester";

fn world() -> World {
    let mut world = World::new();
    world.host(machine("m", "a"));
    world
}

fn from(username: &str, group: &str, csr: Csr) -> Csr {
    Csr { username: username.into(), groups: vec![group.into()], ..csr }
}

#[test]
fn the_form_of_a_request_comes_before_all_evidence() {
    let (serving, client) = (|| serving_csr("a", "a"), || client_csr("a"));
    let lasting = |seconds| Csr { expiration_seconds: Some(seconds), ..serving() };
    for (csr, expected) in [
        (from("system:node:a", "system:nodes", serving()), SERVES),
        (from("system:node:b", "system:nodes", serving()), WRONG),
        (from("system:node:a", "system:authenticated", serving()), WRONG),
        (from("ops-role", "system:nodes", serving()), WRONG),
        (from("system:bootstrap:abcdef", "system:bootstrappers", serving()), WRONG),
        (from(OPENSHIFT_BOOTSTRAPPER, "system:serviceaccounts", client()), JOINS),
        (from("system:serviceaccount:db:operator", "system:serviceaccounts", client()), WRONG),
        (from("system:bootstrappers", "system:authenticated", client()), WRONG),
        (from("system:node:b", "system:nodes", client()), WRONG),
        (from("system:node:a", "system:nodes", client()), "ignore"),
        (lasting(367 * DAY), SERVES),
        (lasting(367 * DAY + 1), "refuse: lifetime-too-long"),
        (lasting(i64::MAX), "refuse: lifetime-too-long"),
        (Csr { usages: vec![], ..serving() }, "refuse: wrong-usages"),
        (serving_csr("a", "a *.a"), "refuse: malformed-request"),
        (from("x", "y", serving_csr("a", "")), "refuse: malformed-request, wrong-requester"),
    ] {
        let mut world = world();
        let request = world.submit(csr.clone());
        assert_eq!(world.says(&request), expected, "{} in {:?}", csr.username, csr.groups);
    }
}

#[test]
fn the_configuration_says_who_bootstraps_and_whether_that_is_our_business() {
    let mut world = world();
    let (usual, own) = (world.client("a"), world.submit(from("x", "joiners", client_csr("a"))));
    world.configure(|s| s.client.requesters = vec![Requester::Group("joiners".into())]);
    assert_eq!([world.says(&usual), world.says(&own)], [WRONG, JOINS]);
    world.configure(|settings| settings.client.enabled = false);
    assert_eq!([world.says(&usual), world.says(&own)], ["ignore", "ignore"]);
}

#[test]
fn a_request_that_someone_else_settles_leaves_nothing_behind() {
    let csr = || Csr { name: "csr".into(), ..client_csr("a") };
    for settled in [
        None,
        Some(Csr { state: CsrState::Denied(Default::default()), ..csr() }),
        Some(Csr { state: CsrState::Failed(Default::default()), ..csr() }),
        Some(approved(csr(), "by hand", None)),
        Some(Csr { uid: "other".into(), signer: Some("example.com/other".into()), ..csr() }),
    ] {
        let mut world = World::new();
        world.host(machine("m", "a").linked("a").open_until(HOUR));
        world.submit(csr());
        assert!(world.engine.pending.next_timer().is_some());
        match settled.clone() {
            Some(csr) => drop(world.submit(csr)),
            None => world.remove(Source::Requests, "csr"),
        }
        assert_eq!(
            (world.engine.pending.iter().len(), world.engine.pending.next_timer()),
            (0, None),
            "{settled:?}"
        );
    }
}

#[test]
fn a_new_request_under_an_old_name_is_read_anew() {
    let mut world = world();
    world.submit(Csr { name: "csr".into(), uid: "1".into(), ..serving_csr("a", "a") });
    world.submit(Csr { name: "csr".into(), uid: "2".into(), ..serving_csr("a", "b") });
    assert_eq!(world.says("csr"), "hold: name-not-on-host");
}

#[test]
fn a_list_closes_the_requests_it_lacks_but_only_when_complete() {
    let mut world = world();
    let csr = |name: &str| Csr { name: name.into(), ..serving_csr("a", "a") };
    world.submit(csr("kept"));
    world.submit(csr("gone"));
    world.apply(Update::Listing(Source::Requests));
    assert_eq!(world.engine.pending.iter().len(), 2);
    world.list(Source::Requests, [("kept".into(), Object::Request(csr("kept").into()))]);
    let open: Vec<&str> = world.engine.pending.iter().map(|case| &*case.request.name).collect();
    assert_eq!(open, ["kept"]);
}

#[test]
fn requests_that_are_woken_again_and_again_keep_no_other_from_its_turn() {
    let mut world = World::new();
    let patient = world.serving("a", "a");
    for _ in 0..3 {
        world.serving("restless", "restless");
    }
    let now = world.now();
    let host = Object::Host(machine("m", "a").into());
    world.engine.apply(Update::Put(inventory(HostApi::OpenShift), "m".into(), host), now);
    for turn in 0..4 {
        let restless = Object::Node(Box::new(node("restless", &format!("192.0.2.{turn}"))));
        world.engine.apply(Update::Put(Source::Nodes, "restless".into(), restless), now);
        world.engine.decide_next(now).unwrap();
    }
    assert_eq!(world.says(&patient), "Machine fleet/m: a");

    let csr = Csr { name: "new".into(), ..serving_csr("a", "a") };
    world
        .engine
        .apply(Update::Put(Source::Requests, "new".into(), Object::Request(csr.into())), now);
    world.engine.decide_next(now).unwrap();
    assert_eq!(world.says("new"), "Machine fleet/m: a");
}
