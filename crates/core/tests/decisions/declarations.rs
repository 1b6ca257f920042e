//! A DeclaredHost admits one machine, once.

use node_approver_core::{
    Csr, Declaration, HOST_TOKEN_GROUP, Host, JoinState, JoinStatus, Node, Source,
};
use node_approver_types::{KeyId, Name};

use crate::objects::*;
use crate::world::World;

const JOINS: &str = "joins as declared host a";
const SHUT: &str = "hold: host-already-joined";

fn open_until(name: &str, seconds: i64) -> Declaration {
    let (join_until, status) = (Some(at(seconds)), JoinStatus::default());
    Declaration { name: name.into(), resource_version: "1".into(), join_until, status }
}

impl World {
    fn declare(&mut self, declaration: &Declaration, addresses: &str) {
        let (name, addresses): (_, Vec<Name>) = (&declaration.name, parsed(addresses));
        let host = Host::declared(&name.parse().unwrap(), &addresses, declaration.window());
        let object = Host { declaration: Some(declaration.clone().into()), ..host }.into();
        self.put(Source::DeclaredHosts, name, object);
    }

    /// Writes the one status that is out of date.
    fn reconcile(&mut self) -> Declaration {
        let [current] = self.engine.query(self.now()).outdated_declarations().try_into().unwrap();
        self.declare(&current, "");
        assert_eq!(self.engine.query(self.now()).outdated_declarations(), []);
        current
    }
}

#[test]
fn an_approval_shuts_the_window_for_every_key_but_its_own() {
    let mut world = World::new();
    world.declare(&open_until("a", DAY), "");
    let request = world.client("a");
    let id = world.engine.pending.named(&request).unwrap().id;
    let [mut shut] = world.engine.approve(id, at(0)).1.unwrap().used_windows.try_into().unwrap();
    world.declare(&shut, "");
    assert_eq!((shut.status.state, &*world.says(&request)), (JoinState::Joined, JOINS));
    world.wait(HOUR);
    assert_eq!(world.joins("a"), "hold: join-window-closed");

    shut.status.key = Some(KeyId::of(b"another"));
    world.declare(&shut.clone().joined(world.now(), shut.status.key), "");
    assert_eq!(world.joins("a"), SHUT);
}

#[test]
fn a_node_shuts_it_and_only_a_later_time_or_a_person_opens_it_again() {
    let mut world = World::new();
    world.declare(&open_until("a", DAY), "");
    world.node("a", "");
    let joined = world.reconcile();
    world.remove(Source::Nodes, "a");
    for (until, expected) in [(DAY, SHUT), (HOUR, SHUT), (DAY + 1, JOINS)] {
        world.declare(&Declaration { join_until: Some(at(until)), ..joined.clone() }, "");
        assert_eq!(world.joins("a"), expected, "{until}");
    }
    assert_eq!(world.reconcile().status.state, JoinState::Reopened);

    // The old Node may still be there, and shuts nothing. The next one does.
    world.node("a", "");
    world.declare(&joined.reopened(at(HOUR)), "");
    assert_eq!(world.engine.query(at(0)).outdated_declarations(), []);
    world.remove(Source::Nodes, "a");
    assert_eq!(world.joins("a"), JOINS);
    world.put_node(Node { uid: "next".into(), ..node("a", "") });
    assert_eq!(world.reconcile().window(), None);
}

#[test]
fn it_is_one_host_with_the_files_and_shares_no_address_with_another() {
    let mut world = World::new();
    world.configure(|settings| settings.hosts = vec![declared("a", "192.0.2.2", None)]);
    world.declare(&open_until("a", DAY), "192.0.2.1");
    let request = world.serving("a", "192.0.2.1");
    assert_eq!([world.joins("a"), world.says(&request)], [JOINS, "declared host a: 192.0.2.1"]);
    world.declare(&open_until("b", DAY), "192.0.2.1 192.0.2.2");
    assert_eq!([world.says(&request), world.asks("b", "192.0.2.2")], ["hold: name-taken"; 2]);
    world.configure(|it| it.serving.shared_addresses = parsed("192.0.2.1"));
    assert_eq!(world.says(&request), "declared host a: 192.0.2.1");
}

#[test]
fn a_token_that_has_outlived_its_host_serves_no_other() {
    let mut world = World::new();
    world.declare(&open_until("a", DAY), "");
    let groups = vec!["system:bootstrappers".into(), HOST_TOKEN_GROUP.into()];
    let request = world.submit(Csr { groups, ..client_csr("a") });
    assert_eq!(world.says(&request), "hold: proof-invalid");
}
