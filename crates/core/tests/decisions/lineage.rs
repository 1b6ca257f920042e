//! Whose each client certificate is, and which renewals the gate denies. Keys go by numbers.

mod field;

use std::collections::BTreeMap;

use node_approver_core::record::Record;
use node_approver_core::{
    Csr, HostApi, Node, Object, Reason, RenewalBar, Source, SourceStatus, Update,
};
use node_approver_explain::lineage::{certificates, standing};
use node_approver_types::{Fingerprint, KeyId, certificate_blocks};

use crate::der;
use crate::objects::*;
use crate::world::World;

const LIFE: i64 = 100 * DAY;
const DUE: i64 = 80 * DAY;

/// Node `a`, under the gate. Others approve all that is issued.
struct Story {
    world: World,
    /// A key that is not here has a certificate which we have never seen.
    issued: BTreeMap<u8, Csr>,
    fingerprints: BTreeMap<u8, Fingerprint>,
    /// For how long the signer issues.
    life: i64,
}

impl Story {
    fn before_the_join() -> Self {
        let mut world = World::new();
        world.put(Source::Gate, "gate", Object::Gate);
        world.host(machine("m", "a"));
        Self { world, issued: BTreeMap::new(), fingerprints: BTreeMap::new(), life: LIFE }
    }

    /// It has joined with key 1.
    fn new() -> Self {
        let mut story = Self::before_the_join();
        story.bootstrap(1).register("uid-a");
        story
    }

    fn register(&mut self, uid: &str) -> &mut Self {
        let now = self.world.now();
        self.world.put_node(Node {
            uid: uid.into(),
            created: now,
            last_heartbeat: Some(now),
            ..node("a", "")
        });
        self.wait(1)
    }

    /// The Node, if there is one, heartbeats meanwhile.
    fn wait(&mut self, seconds: i64) -> &mut Self {
        self.world.wait(seconds);
        let last_heartbeat = Some(self.world.now());
        if let Some(node) = self.node() {
            self.world.put_node(Node { last_heartbeat, is_unreachable: false, ..node });
        }
        self
    }

    fn fall_silent(&mut self) -> &mut Self {
        self.world.put_node(Node { is_unreachable: true, ..self.node().unwrap() });
        self.world.wait(HOUR);
        self
    }

    fn delete_node(&mut self) -> &mut Self {
        self.world.remove(Source::Nodes, "a");
        self.wait(2 * HOUR)
    }

    fn bootstrap(&mut self, key: u8) -> &mut Self {
        self.issue(key, Csr { created: self.world.now(), ..csr_for_key("a", key) })
    }

    fn renew(&mut self, from: u8, key: u8) -> &mut Self {
        self.issue(key, self.renewal(from, key))
    }

    /// A serving request shows that the certificate is in use.
    fn serve(&mut self, with: u8) -> &mut Self {
        let (created, credential) = (self.world.now(), Some(self.fingerprint(with)));
        self.world.submit(Csr { created, credential, ..serving_csr("a", "a") });
        self.wait(1)
    }

    fn issue(&mut self, key: u8, csr: Csr) -> &mut Self {
        let now = self.world.clock;
        let pem = certificate_for_key("a", key, lifetime(now - 5 * MINUTE, now + self.life));
        self.fingerprints.insert(key, Fingerprint::of(&certificate_blocks(pem.as_bytes())[0]));
        let csr = approved(Csr { name: format!("key-{key}").into(), ..csr }, "", Some(pem));
        self.issued.insert(key, csr.clone());
        self.world.submit(csr);
        self.wait(1)
    }

    fn renewal(&self, from: u8, key: u8) -> Csr {
        let Csr { username, groups, .. } = serving_csr("a", "a");
        let (created, credential) = (self.world.now(), Some(self.fingerprint(from)));
        Csr { username, groups, created, credential, ..csr_for_key("a", key) }
    }

    fn fingerprint(&self, key: u8) -> Fingerprint {
        self.fingerprints.get(&key).copied().unwrap_or(Fingerprint::of(&[key]))
    }

    fn node(&self) -> Option<Node> {
        self.world.engine.facts().node(&"a".parse().unwrap()).cloned()
    }

    fn record(&self) -> Record {
        self.world.engine.facts().record(&self.node().unwrap()).unwrap().clone()
    }

    /// Why a renewal with this certificate is denied, if it is.
    fn bar(&mut self, from: u8) -> Option<RenewalBar> {
        let request = self.world.submit(self.renewal(from, 99));
        let verdict = self.world.verdict(&request).clone();
        let said = self.world.says(&request);
        self.world.remove(Source::Requests, &request);
        if let Some(Reason::RenewalDenied(_, bar)) = verdict.reasons.first() {
            assert!(verdict.is_urgent_denial());
            return Some(*bar);
        }
        assert_eq!(said, "the node's own renewal");
        None
    }

    /// As in `1 own, 2 impostor; noticed`.
    fn says(&self) -> String {
        let number = |key| (0..100).find(|it| key_id(*it) == key).unwrap();
        let record = self.record();
        let all = certificates(&record).into_iter();
        let all = Vec::from_iter(
            all.map(|(it, other)| format!("{} {}", number(it.key), standing(other))),
        );
        let ending = match self.world.engine.query(self.world.now()).second_holder(&record.node) {
            None => "",
            Some((_, false)) => "; noticed",
            Some((_, true)) => "; in dispute",
        };
        all.join(", ") + ending
    }
}

fn key_id(key: u8) -> KeyId {
    KeyId::of(&der::numbered_key(key))
}

type Steps = fn(&mut Story) -> &mut Story;

#[test]
fn the_circumstances_say_whose_a_certificate_is() {
    let stories: [(Steps, &str); 14] = [
        (|s| s.wait(DUE).renew(1, 2).wait(DUE).renew(2, 3), "1 own, 2 own, 3 own"),
        // The second was issued, and never collected.
        (
            |s| s.wait(DUE).renew(1, 2).renew(1, 3).serve(3).wait(DUE).renew(3, 4),
            "1 own, 2 own, 3 own, 4 own",
        ),
        // We missed a renewal.
        (|s| s.wait(2 * DUE).renew(50, 2), "1 own, 2 own"),
        (|s| s.fall_silent().bootstrap(2), "1 own, 2 own"),
        (|s| s.bootstrap(2), "1 own, 2 impostor; noticed"),
        (|s| s.bootstrap(2).renew(2, 3), "1 own, 2 impostor, 3 impostor; noticed"),
        // Its recorded certificate has expired, but it heartbeats with one that we missed.
        (|s| s.wait(2 * LIFE).bootstrap(2), "1 own, 2 impostor; noticed"),
        (|s| s.renew(50, 2), "1 own, 2 disputed; in dispute"),
        // A copy of key 1 renews, before or after the node.
        (|s| s.wait(DUE).renew(1, 2).serve(2).renew(1, 3), "1 own, 2 own, 3 disputed; in dispute"),
        (|s| s.wait(DUE).renew(1, 2).renew(1, 3).serve(2), "1 own, 2 own, 3 disputed; in dispute"),
        (
            |s| s.wait(DUE).renew(1, 2).renew(1, 3).serve(3).serve(2),
            "1 own, 2 own, 3 disputed; in dispute",
        ),
        (|s| s.renew(1, 2).wait(DUE).renew(1, 3), "1 own, 2 own, 3 disputed; in dispute"),
        (|s| s.fall_silent().bootstrap(2).serve(1), "1 disputed, 2 own; in dispute"),
        (|s| s.delete_node().bootstrap(2).register("again"), "1 disowned, 2 own"),
    ];
    for (number, (steps, expected)) in stories.into_iter().enumerate() {
        let mut story = Story::new();
        assert_eq!(steps(&mut story).says(), expected, "row {number}");
        // A fresh list shows the requests again, by name and not in the order of time.
        let again = story
            .issued
            .values()
            .rev()
            .map(|it| (it.name.clone(), Object::Request(it.clone().into())));
        story.world.record(&story.record());
        story.world.list(Source::Requests, Vec::from_iter(again));
        assert_eq!(story.says(), expected, "row {number}, listed again");
    }
}

#[test]
fn of_two_keys_for_one_join_the_one_in_use_is_the_nodes() {
    let stories: [(Steps, &str); 4] = [
        (|s| s.bootstrap(2).register("u"), "1 own, 2 disputed; in dispute"),
        (|s| s.bootstrap(2).register("u").serve(1), "1 own, 2 disputed; noticed"),
        // Its kubelet restarted.
        (|s| s.wait(MINUTE).bootstrap(2).register("u").serve(2), "1 own, 2 own"),
        (|s| s.wait(MINUTE).bootstrap(2).register("u").serve(1), "1 own, 2 disputed; in dispute"),
    ];
    for (steps, expected) in stories {
        assert_eq!(steps(Story::before_the_join().bootstrap(1)).says(), expected);
    }
}

#[test]
fn a_second_holder_cannot_renew_the_evidence_away() {
    let mut story = Story::new();
    story.bootstrap(2);
    (2..30).for_each(|key| _ = story.renew(key, key + 1));
    assert!(story.says().starts_with("1 own, 2 impostor, 24 impostor"), "{}", story.says());
}

#[test]
fn a_renewal_is_denied_only_for_what_is_known_to_be_bad() {
    use RenewalBar::*;
    fn lift(story: &mut Story) -> &mut Story {
        story.world.quarantine("a", Some(story.world.clock));
        story.wait(1)
    }
    fn remove_host(story: &mut Story) -> &mut Story {
        story.world.remove(inventory(HostApi::OpenShift), "m");
        story
    }
    let stories: [(Steps, u8, Option<RenewalBar>); 18] = [
        (|s| s, 1, None),
        (|s| s, 50, None),
        (|s| s.renew(1, 2).serve(2), 1, None),
        (|s| s.bootstrap(2), 1, None),
        (|s| s.delete_node().register("again"), 1, None),
        (|s| remove_host(s.delete_node().register("again")), 1, None),
        (remove_host, 1, None),
        // Whoever has a copy cannot push the node's certificate off the record, and so lock it out.
        (|s| s.fall_silent().bootstrap(2).renew(2, 3).renew(3, 4).renew(4, 5).renew(5, 6), 2, None),
        (|s| s.fall_silent().bootstrap(2).wait(DUE), 50, None),
        (|s| lift(s).delete_node().bootstrap(2).register("again"), 2, None),
        (|s| s.delete_node(), 1, Some(NoNode)),
        (|s| remove_host(s.delete_node()).register("again"), 1, Some(Removed)),
        (|s| s.delete_node().bootstrap(2).register("again"), 1, Some(Disowned)),
        (|s| s.delete_node().bootstrap(2).register("again"), 50, Some(Disowned)),
        (|s| s.fall_silent().bootstrap(2), 1, Some(BeforeRecovery)),
        (|s| s.fall_silent().bootstrap(2), 50, Some(BeforeRecovery)),
        (lift, 50, Some(BeforeLift)),
        (|s| lift(s).fall_silent().bootstrap(2), 1, Some(BeforeLift)),
    ];
    for (number, (steps, from, expected)) in stories.into_iter().enumerate() {
        let mut story = Story::new();
        steps(&mut story);
        assert_eq!([story.bar(from), story.bar(from)], [expected; 2], "row {number}");
    }
    let mut story = Story::new();
    story.world.quarantine("a", None);
    assert_eq!(story.bar(1), Some(Quarantine));
}

#[test]
fn without_the_gate_or_the_lists_a_renewal_is_left_to_kubernetes() {
    let mut story = Story::new();
    let request = story.delete_node().world.submit(Story::new().renewal(1, 2));
    story.world.apply(Update::Listing(Source::Nodes));
    story.world.configure(|_| {});
    assert_eq!(story.world.says(&request), "hold: source-unknown");
    story.world.remove(Source::Gate, "gate");
    assert_eq!(story.world.says(&request), "ignore");
}

#[test]
fn before_kubernetes_1_32_every_renewal_is_the_nodes_unless_it_has_a_second_holder() {
    let mut story = Story::new();
    story.issue(2, Csr { credential: None, ..story.renewal(1, 2) }).bootstrap(3);
    story.issue(4, Csr { credential: None, ..story.renewal(2, 4) });
    assert_eq!(story.says(), "1 own, 2 own, 3 impostor, 4 disputed; in dispute");
}

#[test]
fn an_operators_word_or_a_quarantine_ends_the_matter() {
    let mut story = Story::new();
    story.renew(1, 2).serve(2).renew(1, 3);
    story.world.quarantine("a", None);
    assert_eq!(story.says(), "1 own, 2 own, 3 disputed");
    story.world.remove(Source::Quarantines, "a");

    let mut record = story.record();
    record.settle(key_id(3), story.world.now());
    story.world.record(&record);
    assert_eq!(story.says(), "1 disowned, 2 disowned, 3 own");
    assert_eq!([1, 2, 3].map(|key| story.bar(key).is_some()), [true, true, false]);
    assert_eq!(story.renew(2, 4).says(), "1 disowned, 2 disowned, 3 own, 4 impostor; noticed");
}

#[test]
fn the_latest_expiry_outlasts_shorter_certificates_and_the_node() {
    let mut story = Story::new();
    for key in 2..7 {
        let now = story.wait(1).world.clock;
        let short = certificate_for_key("a", key, lifetime(now - 5 * MINUTE, now + 10 * MINUTE));
        let csr = Csr { credential: None, ..story.renewal(1, key) };
        story.world.submit(approved(csr, "", Some(short)));
    }
    story.delete_node();
    let left = story.world.engine.next_unsaved_record().unwrap().record;
    assert_eq!(left.last_expiry(node_approver_core::Kind::Client), Some(at(LIFE)));
    assert_eq!(left.keys().count(), 4);
}

#[test]
fn a_bootstrap_certificate_that_is_seen_late_is_no_recovery_for_a_silence_that_came_after_it() {
    let mut story = Story::new();
    let pem = certificate_for_key("a", 2, lifetime(story.world.clock - 5 * MINUTE, LIFE));
    let stolen = Csr { created: story.world.now(), ..csr_for_key("a", 2) };
    story.fall_silent().world.submit(approved(stolen, "", Some(pem)));
    assert_eq!(story.says(), "1 own, 2 impostor; noticed");
}

#[test]
fn a_copy_cannot_get_a_certificate_denied_whose_issue_we_missed() {
    let mut story = Story::new();
    story.fall_silent().bootstrap(2).wait(2 * DUE).renew(2, 3);
    assert_eq!(story.bar(50), None);
}

#[test]
fn a_list_of_requests_shows_which_certificates_are_in_use() {
    let mut story = Story::new();
    story.wait(DUE).world.apply(Update::Listing(Source::Requests));
    story.renew(1, 2).serve(2).world.apply(Update::Listed(Source::Requests));
    assert_eq!(story.renew(1, 3).says(), "1 own, 2 own, 3 disputed; in dispute");
}

#[test]
fn the_keys_outlast_a_node_whose_record_is_seen_to_go_first() {
    let mut story = Story::new();
    story.world.record(&story.record());
    story.world.remove(Source::Records, "node-record-a");
    story.delete_node().bootstrap(2).register("again");
    assert_eq!(story.says(), "1 disowned, 2 own");
}

#[test]
fn a_certificate_that_is_seen_before_its_new_node_is_not_the_old_nodes() {
    let mut story = Story::new();
    let created = story.wait(DUE).world.now();
    story.wait(1).renew(1, 2).world.put_node(Node {
        uid: "again".into(),
        created,
        ..node("a", "")
    });
    let record = story.record();
    assert_eq!(Vec::from_iter(record.client_keys.iter().map(|it| it.inherited)), [true, false]);
    assert_eq!(record.client, Some(record.client_keys[1].lifetime));
}

#[test]
fn an_old_heartbeat_shows_no_silence_while_the_watch_of_nodes_is_broken() {
    let mut story = Story::new();
    story.world.apply(Update::Status(Source::Nodes, SourceStatus::Failing("broken".into())));
    story.world.wait(HOUR);
    assert_eq!(story.bootstrap(2).says(), "1 own, 2 impostor; noticed");
}

#[test]
fn an_impostor_is_no_join_although_the_nodes_own_certificate_was_never_seen() {
    assert_eq!(Story::before_the_join().register("u").bootstrap(2).says(), "2 impostor; noticed");
}
