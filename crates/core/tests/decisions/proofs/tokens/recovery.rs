//! A token for a Node that exists.

use node_approver_core::RecoveryGap;
use node_approver_core::record::Record;
use node_approver_proof::ProofKind;

use super::super::last_certificate::{Ca, locked_out};
use super::*;

/// The instance 7 has joined as `a`, and has been silent for two days.
fn silent_instance(recovery: bool) -> World {
    let mut world = World::with_issuers();
    world.join("a", gce_machine(), gce("p/z/a/7"));
    world.wait(2 * DAY);
    world.trust_issuers(recovery);
    world
}

fn forecast(world: &World) -> Result<ProofKind, RecoveryGap> {
    let node = world.engine.facts().node(&"a".parse().unwrap()).unwrap();
    world.engine.query(world.now()).recovery_proof(node)
}

#[test]
fn no_token_recovers_a_node_unless_its_issuer_allows_that() {
    let mut world = silent_instance(false);
    let is_off = |url: &str| missing(MissingProof::TokenRecoveryIsOff(url.into()));
    assert_eq!(world.shows("a", gce("p/z/a/7")), is_off(GOOGLE));
    let bootstrap = Csr { created: world.now(), ..client_csr("a") };
    let bootstrap = signed(Csr { name: "b".into(), ..bootstrap }, 1, json!({}), gce("p/z/a/7"));
    assert_eq!(code(world.judge(bootstrap)), "node-locked-out");
    world.enrol(gce_machine().linked("a"), Some(&format!("oidc:{OIDC}#a")), None);
    assert_eq!(world.shows("a", json!({"iss": OIDC, "sub": "a"})), is_off(OIDC));
    assert_eq!(forecast(&world), Err(RecoveryGap::NoProof));

    world.trust_issuers(true);
    assert_eq!(world.shows("a", json!({"iss": OIDC, "sub": "a"})), recovers("oidc"));
    assert_eq!(code(world.shows("a", json!({"iss": OIDC, "sub": "b"}))), "proof-invalid");
    assert_eq!(forecast(&world), Ok(ProofKind::Oidc));
}

#[test]
fn only_the_very_instance_that_joined_recovers() {
    let mut world = silent_instance(true);
    assert_eq!(world.shows("a", gce("p/z/a/8")), invalid(WrongIdentity::MadeAgain));
    assert_eq!(
        world.shows("a", gce("p/z/b/7")),
        invalid(WrongIdentity::OtherInstance("gce://p/z/b".into()))
    );
    assert_eq!(world.shows("a", gce("p/z/a/7")), recovers("gce"));
    assert_eq!(forecast(&world), Ok(ProofKind::Gce));

    world.enrol(gce_machine().linked("a"), Some(&ssh_key().1), None);
    assert_eq!(code(world.shows("a", gce("p/z/a/7"))), "proof-required");
    assert_eq!(forecast(&world), Ok(ProofKind::Ssh));
    world.host(gce_machine().provided("gce://p/z/b").linked("a"));
    assert_eq!(world.shows("a", gce("p/z/a/7")), invalid(WrongIdentity::NotPinned));
}

#[test]
fn a_running_node_is_not_displaced_by_its_instances_token() {
    let mut world = silent_instance(true);
    let known = world.engine.facts().node(&"a".parse().unwrap()).unwrap().clone();
    world.put_node(Node {
        last_heartbeat: Some(world.now()),
        ready: true,
        is_unreachable: false,
        ..known
    });
    assert_eq!(code(world.shows("a", gce("p/z/a/7"))), "node-exists");
}

#[test]
fn the_instance_is_stored_in_a_record_of_version_1() {
    let text = silent_instance(true).engine.next_unsaved_record().unwrap().record.encode();
    let stored: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(stored["version"], 1);
    assert_eq!(stored["details"]["instance"], json!({"providerID": "gce://p/z/a", "id": "7"}));

    let mut restarted = World::with_issuers();
    restarted.host(gce_machine().linked("a"));
    restarted.put_node(Node { created: at(0), ..silent_node("a", 0) });
    restarted.wait(2 * DAY);
    restarted.trust_issuers(true);
    assert_eq!(restarted.shows("a", gce("p/z/a/7")), invalid(WrongIdentity::NotPinned));
    restarted.record(&Record::decode(&text).unwrap());
    assert_eq!(restarted.shows("a", gce("p/z/a/7")), recovers("gce"));
}

#[test]
fn a_token_that_fails_does_not_hold_the_last_certificate() {
    let (mut world, last_certificate) = locked_out(&Ca::new());
    world.trust_issuers(true);
    let csr = world.with_claims("a", gce("p/z/a/7"));
    assert_eq!(
        world.judge(with_another_proof(csr, &last_certificate)),
        recovers("last-certificate")
    );
}
