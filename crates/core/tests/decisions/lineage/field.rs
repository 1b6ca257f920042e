//! What admins, restarts and second replicas do to the lineage of a healthy node.

use node_approver_core::CsrState;

use super::*;

impl Story {
    /// A person approves a bootstrap request that has waited for so many minutes.
    fn approve_old(&mut self, key: u8, minutes: i64) -> &mut Self {
        let now = self.world.clock;
        let pem = certificate_for_key("a", key, lifetime(now - 5 * MINUTE, now + LIFE));
        self.fingerprints.insert(key, Fingerprint::of(&certificate_blocks(pem.as_bytes())[0]));
        let state = CsrState::Approved {
            at: at(now),
            reason: "KubectlApprove".into(),
            message: Default::default(),
            certificate: Some(pem.into_bytes()),
        };
        self.world.submit(Csr {
            created: at(now - minutes * MINUTE),
            state,
            ..csr_for_key("a", key)
        });
        self.wait(1)
    }

    /// The approver sees these steps only afterwards, in its first list of requests.
    fn unseen(&mut self, steps: Steps) -> &mut Self {
        self.world.apply(Update::Listing(Source::Requests));
        steps(self).wait(MINUTE).world.apply(Update::Listed(Source::Requests));
        self
    }

    /// An old Node without a record, half an hour before the install.
    fn before_the_install() -> Self {
        let mut story = Self::before_the_join();
        story.world.clock = -30 * MINUTE;
        story.world.node("a", "");
        story
    }

    fn get_serving_certificate(&mut self) -> &mut Self {
        let now = self.world.clock;
        let pem = node_certificate("a", "a", lifetime(now - 5 * MINUTE, now + LIFE));
        self.world.submit(approved(
            Csr { created: at(now), ..serving_csr("a", "a") },
            "",
            Some(pem),
        ));
        self
    }
}

#[test]
fn a_recovery_by_hand_just_before_the_install_is_the_nodes() {
    let mut story = Story::before_the_install();
    story.unseen(|s| s.approve_old(1, 1).get_serving_certificate().wait(30 * MINUTE));
    assert_eq!(story.says(), "1 own");
}

#[test]
fn piled_up_requests_that_were_approved_before_the_install_show_no_second_holder() {
    let mut story = Story::before_the_install();
    story.unseen(|s| s.approve_old(1, 20).approve_old(2, 5).wait(30 * MINUTE));
    assert_eq!(story.says(), "1 own, 2 own");
}

#[test]
fn piled_up_requests_of_an_expired_node_show_no_second_holder_to_an_approver_that_comes_later() {
    let mut story = Story::new();
    story.fall_silent().world.wait(2 * LIFE);
    story.unseen(|s| s.approve_old(2, 20).approve_old(3, 5));
    assert_eq!(story.says(), "1 own, 2 own, 3 own");
}

#[test]
fn an_abandoned_request_that_is_approved_in_the_same_sweep_shows_no_second_holder() {
    let mut story = Story::before_the_join();
    story.wait(HOUR).approve_old(2, 5).register("u").approve_old(1, 20).serve(2);
    assert!(!story.says().contains(';'), "{}", story.says());
}

#[test]
fn of_many_piled_up_joins_the_last_asked_is_kept() {
    let mut story = Story::before_the_join();
    story.wait(2 * HOUR).approve_old(9, 1);
    (1..5).for_each(|key| _ = story.approve_old(key, 55 - 10 * i64::from(key)));
    assert!(story.register("u").says().contains("9 own"), "{}", story.says());
}

#[test]
fn a_join_is_the_nodes_although_another_api_server_dates_the_node_two_seconds_early() {
    let mut story = Story::before_the_join();
    story.wait(MINUTE).bootstrap(1);
    story.world.put_node(Node { created: at(MINUTE - 2), ..node("a", "") });
    assert_eq!(story.says(), "1 own");
}

#[test]
fn a_certificate_that_is_made_with_the_cas_key_for_a_silent_node_is_a_recovery() {
    let mut story = Story::new();
    assert_eq!(story.fall_silent().renew(50, 2).says(), "1 own, 2 own");
}

#[test]
fn a_certificate_that_is_made_with_the_cas_key_after_a_recovery_renews() {
    let mut story = Story::new();
    story.fall_silent().bootstrap(2).wait(DAY).fall_silent();
    assert_eq!(story.bar(50), None);
}

#[test]
fn a_standby_whose_nodes_lag_leaves_the_new_nodes_record_whole() {
    let (mut leader, mut standby) = (Story::new(), Story::new());
    standby.world.record(&leader.record());
    leader.delete_node().bootstrap(2).register("again").get_serving_certificate();
    standby.world.wait(3 * HOUR);
    standby.world.record(&leader.record());
    standby
        .world
        .list(Source::Nodes, [("a".into(), Object::Node(Box::new(leader.node().unwrap())))]);
    let written = standby.world.engine.next_unsaved_record().map(|it| it.record);
    assert_eq!(written.map(|it| (it.details().removed, it.serving.is_some())), None);
}

#[test]
fn a_removal_counts_although_the_hosts_are_listed_last() {
    let mut story = Story::new();
    story.delete_node();
    let left = story.world.engine.next_unsaved_record().unwrap().record;
    let machines = inventory(HostApi::OpenShift);
    story.world = World::without(std::slice::from_ref(&machines));
    story.world.put(Source::Gate, "gate", Object::Gate);
    story.world.wait(DAY);
    story.world.record(&left);
    story.register("again").world.list(machines, []);
    assert_eq!(story.bar(1), Some(RenewalBar::Removed));
}

#[test]
fn a_certificate_from_before_a_lift_never_renews_although_it_has_left_the_record() {
    let mut story = Story::new();
    (1..8).for_each(|key| _ = story.renew(key, key + 1));
    story.world.quarantine("a", Some(story.world.clock));
    story.delete_node().bootstrap(20).register("again");
    assert!(story.bar(2).is_some());
    assert!(story.wait(DUE).renew(20, 21).serve(21).bar(2).is_some(), "80 days later");
}

#[test]
fn a_record_without_fingerprints_renews_as_the_nodes() {
    let mut story = Story::new();
    let mut old = story.record();
    old.client_keys[0].certificate = None;
    old.client_keys[0].origin = Default::default();
    story.world = Story::before_the_join().world;
    story.world.record(&old);
    story.register("uid-a").serve(1).wait(DUE).renew(1, 2).renew(1, 3).serve(3);
    assert_eq!((story.says().as_str(), story.bar(3)), ("1 own, 2 own, 3 own", None));
}

#[test]
fn a_short_certificate_may_be_renewed_over_the_old_connection() {
    const DISPUTED: &str = "1 own, 2 own, 3 disputed, 4 disputed; in dispute";
    for (life, pause, expected) in [
        (90, 0, "1 own, 2 own, 3 own, 4 own"),
        (90, 45, "1 own, 2 own, 3 own, 4 own"),
        (4 * MINUTE, 80, "1 own, 2 own, 3 own, 4 own"),
        (4 * MINUTE, 4 * MINUTE, DISPUTED),
        (5 * MINUTE, 80, DISPUTED),
    ] {
        let mut story = Story::new();
        story.wait(DUE).life = life;
        story.renew(1, 2).serve(2).wait(pause).renew(1, 3).serve(2).wait(pause).renew(1, 4);
        assert_eq!(story.says(), expected, "{life} s, after {pause} s");
    }
}

#[test]
fn the_shortest_certificate_that_a_copy_can_ask_for_never_hides_it() {
    // From a signer that does not backdate, it looks 5 minutes shorter, and its end may be inclusive.
    for life in [10 * MINUTE, 5 * MINUTE - 1] {
        for pause in (0..life).step_by(10) {
            let mut story = Story::new();
            story.wait(DUE).life = life;
            story.renew(1, 2).serve(2).wait(pause).renew(1, 3);
            assert_eq!(story.says(), "1 own, 2 own, 3 disputed; in dispute", "after {pause} s");
        }
    }
}

/// A kubelet 1.34 renews over a connection of its own, which it keeps until that certificate has
/// expired or it has been idle for 90 s.
#[test]
fn a_kubelet_with_short_certificates_is_one_holder_whenever_it_is_watched() {
    for seed in 0..100 {
        let (mut random, mut story) = (fastrand::Rng::with_seed(seed), Story::before_the_join());
        let life = random.i64(MINUTE..10 * MINUTE);
        story.life = life;
        story.bootstrap(1).register("u");
        let (mut current, mut connection, mut expiries) = (1, 1, vec![0, life]);
        let mut is_watched = true;
        for key in 2..30 {
            let due = (life + 5 * MINUTE) * random.i64(70..=90) / 100 - 5 * MINUTE - 2;
            let pause = if current == key - 1 { due.max(0) } else { 1 };
            let now = story.wait(pause).world.clock;
            if pause > 90 || now >= expiries[usize::from(connection)] {
                connection = current;
            }
            if random.bool() {
                story.serve(current);
            }
            expiries.push(story.world.clock + life);
            story.renew(connection, key);
            // It may fail to collect one that is this short, and then asks again.
            if life >= 270 || current != key - 1 || random.u8(..6) > 0 {
                current = key;
            }
            if random.u8(..4) == 0 {
                is_watched = !is_watched;
                let update = if is_watched { Update::Listed } else { Update::Listing };
                story.world.apply(update(Source::Requests));
            }
            assert!(!story.says().contains(';'), "seed {seed}, {life} s: {}", story.says());
        }
    }
}
