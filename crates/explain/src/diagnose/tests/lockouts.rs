use node_approver_core::Csr;
use node_approver_core::Kind::{Client, Serving};

use super::scene::{DAY, Scene, request};
use crate::diagnose::CandidateState;

type Events = fn(&mut Scene) -> &mut Scene;

fn expired(scene: &mut Scene) -> &mut Scene {
    scene.node(-DAY).issue(Client, "a", -9 * DAY, -60)
}

fn by_another() -> Csr {
    Csr { username: "system:bootstrap:other".into(), ..request(Client, "a", &[], -20) }
}

#[test]
fn a_node_that_fell_silent_before_its_expiry_raises_no_doubt() {
    let candidate = expired(&mut Scene::healthy()).ask(Client, "a", &[], -1).candidate();
    assert_eq!((candidate.state, candidate.is_recoverable), (CandidateState::LockedOut, true));
    assert_eq!(candidate.doubts, [""; 0]);
    assert!(candidate.evidence.iter().any(|line| line.contains("certificate expired at")));
}

#[test]
fn each_oddity_is_one_doubt() {
    let oddities: [(Events, &str); 7] = [
        (expired, "has not asked"),
        (|s| expired(s).ask(Client, "a", &[], -20), "has given up"),
        (|s| expired(s).ask(Client, "a", &[], -2).ask(Client, "a", &[], -1), "2 recent requests"),
        (|s| expired(s).submit(by_another()).ask(Client, "a", &[], -1), "different identities"),
        (|s| expired(s).node(-30).ask(Client, "a", &[], -1), "it had a newer one"),
        (|s| s.node(-DAY).ask(Client, "a", &[], -1), "is valid until"),
        (|s| s.ask(Client, "a", &[], -1), "may be an impostor"),
    ];
    for (events, words) in oddities {
        let doubts = events(&mut Scene::healthy()).candidate().doubts;
        assert!(matches!(&doubts[..], [only] if only.contains(words)), "{words}: {doubts:?}");
    }
}

#[test]
fn a_heartbeating_node_is_recoverable_only_for_its_serving_request() {
    let mut scene = Scene::healthy();
    assert!(!scene.ask(Client, "a", &[], -1).candidate().is_recoverable);
    let candidate = scene.ask(Serving, "a", &["x"], -1).candidate();
    assert_eq!((candidate.state, candidate.is_recoverable), (CandidateState::Heartbeating, true));
}
