//! Drills show what a recovery would come to, and admit nobody.

use node_approver_core::record::Drill;
use node_approver_core::{HostApi, Outcome, SourceStatus, Update};
use node_approver_proof::{DRILL_SIGNER, DrillReport};
use rcgen::{ExtendedKeyUsagePurpose::ClientAuth, KeyPair};

use super::last_certificate::Ca;
use super::*;

fn drill_csr(world: &World, trouble: Option<&str>) -> Csr {
    let drill = Some(DrillReport { trouble: trouble.map(Into::into), ..Default::default() }.into());
    Csr { signer: Some(DRILL_SIGNER.into()), created: world.now(), drill, ..agent_csr("a") }
}

impl World {
    /// Node `a` heartbeats, and has no record.
    fn at_work(ca: &Ca) -> Self {
        let mut world = Self::trusting(ca);
        world.heard_from("a", 0);
        world
    }

    /// Does what the scheduler would, and gives the reason if the drill is held.
    fn drills(&mut self, csr: Csr) -> Option<Reason> {
        let (name, now) = (self.submit(csr), self.now());
        let id = self.engine.pending.named(&name).unwrap().id;
        assert!(self.engine.approve(id, now).1.is_none());
        assert_ne!(self.verdict(&name).outcome, Outcome::Approve);
        self.engine.note_drill(id, now);
        self.verdict(&name).reasons.first().cloned()
    }

    fn last_drill(&self) -> Option<Drill> {
        let facts = self.engine.facts();
        facts.record(facts.node(&"a".parse().unwrap())?)?.drill.as_deref().cloned()
    }
}

#[test]
fn a_drill_passes_with_the_key_that_would_recover_the_node_and_no_other() {
    let ca = Ca::new();
    let (mut world, old, own) =
        (World::at_work(&ca), ca.issue("a", -60 * DAY, DAY), ca.issue("a", -DAY, 300 * DAY));
    world.sees(&old);
    world.sees(&own);
    for (prover, error) in [
        (&old.prover, WrongIdentity::RotatedOut),
        (&ca.issue("b", -DAY, DAY).prover, WrongIdentity::OtherNode),
    ] {
        assert_eq!(world.drills(proving(drill_csr(&world, None), prover)), Some(error.into()));
    }
    assert_eq!(world.drills(drill_csr(&world, None)), Some(MissingProof::AskOnly.into()));
    assert_eq!(world.last_drill(), None);

    assert_eq!(world.drills(proving(drill_csr(&world, None), &own.prover)), None);
    assert_eq!(world.last_drill().map(|it| (it.at, it.as_agent)), Some((world.now(), true)));
    world.quarantine("a", None);
    let held = world.drills(proving(drill_csr(&world, None), &own.prover));
    assert!(matches!(held, Some(Reason::Quarantined(_))), "{held:?}");
}

#[test]
fn a_drills_proof_is_worthless_on_a_real_request() {
    let (mut world, prover) = last_certificate::locked_out(&Ca::new());
    let drill = proving(drill_csr(&world, None), &prover);
    let real = Csr { signer: agent_csr("a").signer, drill: None, ..drill };
    assert_eq!(world.judge(real.clone()), invalid(ProofError::Signature));
    assert!(world.judge(proving(Csr { name: "signed-anew".into(), ..real }, &prover)).is_ok());
}

#[test]
fn a_drill_opens_no_join_even_if_someone_approves_and_signs_it() {
    let (ca, (prover, line)) = (Ca::new(), ssh_key());
    let mut world = World::trusting(&ca);
    world.remove(Source::Nodes, "a");
    world.enrol(machine("a", "a"), Some(&line), None);
    let drill = proving(drill_csr(&world, None), &prover);
    assert_eq!(world.drills(drill.clone()), None);
    world.submit(approved(drill, "", Some(ca.issue("a", 0, DAY).certificate)));
    assert!(world.proves("a", &prover).is_ok(), "the drill has spent the window");
    world.heard_from("a", 0);
    assert_eq!(world.engine.next_unsaved_record(), None);
}

#[test]
fn only_the_node_itself_can_report_trouble() {
    let ca = Ca::new();
    let (mut world, own) = (World::at_work(&ca), ca.issue("a", -DAY, DAY));
    world.drills(proving(drill_csr(&world, None), &own.prover));
    let from = |world: &World, node: &str, trouble| Csr {
        username: format!("system:node:{node}"),
        groups: vec!["system:nodes".into()],
        ..drill_csr(world, trouble)
    };
    let trouble = |world: &World| world.last_drill().unwrap().report.trouble;
    let late = proving(drill_csr(&world, None), &own.prover);
    world.wait(5);
    world.drills(drill_csr(&world, Some("forged")));
    world.drills(from(&world, "b", Some("forged")));
    assert_eq!(trouble(&world), None);

    world.drills(from(&world, "a", Some("stopped")));
    // Nor does the node's word, or a drill from before the stop, stand in for a proof.
    world.drills(from(&world, "a", None));
    world.drills(late);
    assert_eq!(trouble(&world).as_deref(), Some("stopped"));
}

#[test]
fn a_drilled_certificate_recovers_its_node_once_its_ca_is_published_no_more() {
    let ca = Ca::new();
    let (mut world, own) = (World::at_work(&ca), ca.issue("a", -DAY, DAY));
    assert_eq!(world.drills(proving(drill_csr(&world, None), &own.prover)), None);
    let stored = world.unsaved_text();

    let mut later = World::at_work(&Ca::new());
    later.apply(Update::Listed(Source::Requests));
    later.wait(30 * DAY);
    assert_eq!(later.proves("a", &own.prover), invalid(WrongIdentity::NotIssued));
    later.stores(&stored);
    assert_eq!(
        later.proves("a", &ca.issue("a", -DAY, DAY).prover),
        invalid(WrongIdentity::NotIssued)
    );
    assert!(later.proves("a", &own.prover).is_ok());
}

#[test]
fn a_node_that_has_registered_again_is_not_taken_to_come_back() {
    let ca = Ca::new();
    let (mut world, own) = (World::at_work(&ca), ca.issue("a", -DAY, DAY));
    world.drills(proving(drill_csr(&world, None), &own.prover));
    world.remove(Source::Nodes, "a");
    world.put_node(Node { uid: "again".into(), created: world.now(), ..silent_node("a", 0) });
    assert_eq!(world.last_drill(), None);
    let held = world.drills(proving(drill_csr(&world, None), &own.prover));
    assert_eq!((held, world.last_drill()), (Some(WrongIdentity::EarlierNode.into()), None));
}

#[test]
fn a_home_made_certificate_for_a_recorded_key_is_not_taken_for_the_cas() {
    let (ca, key) = (Ca::new(), KeyPair::generate().unwrap());
    let mut world = World::at_work(&ca);
    world.sees(&ca.issue_for(&key, ClientAuth, "a", -DAY, DAY));
    let forged = Ca::new().issue_for(&key, ClientAuth, "a", 300 * DAY, 3000 * DAY);
    assert_eq!(world.drills(proving(drill_csr(&world, None), &forged.prover)), None);
    assert_eq!(world.last_drill().unwrap().certificate, None);
}

/// The agent reports with the certificate in the kubelet's kubeconfig, which may be an earlier one.
#[test]
fn a_report_changes_no_lineage() {
    let ca = Ca::new();
    let mut world = World::at_work(&ca);
    world.sees(&ca.issue("a", -DAY, DAY));
    let keys = |world: &World| {
        let facts = world.engine.facts();
        facts.record(facts.nodes().next().unwrap()).unwrap().client_keys.clone()
    };
    let before = keys(&world);
    world.drills(Csr {
        username: "system:node:a".into(),
        groups: vec!["system:nodes".into()],
        credential: Some(before[0].certificate.unwrap()),
        ..drill_csr(&world, Some("stopped"))
    });
    assert!(world.last_drill().is_some());
    assert_eq!(keys(&world), before);
}

#[test]
fn a_drill_from_when_the_clock_was_ahead_does_not_keep_out_later_ones() {
    let ca = Ca::new();
    let (mut world, own) = (World::at_work(&ca), ca.issue("a", -DAY, 300 * DAY));
    let ahead = Csr { created: at(100 * DAY), ..drill_csr(&world, Some("stopped")) };
    let groups = vec!["system:nodes".into()];
    world.drills(Csr { username: "system:node:a".into(), groups, ..ahead });
    assert_eq!(world.last_drill().unwrap().at, at(100 * DAY));
    world.drills(proving(drill_csr(&world, None), &own.prover));
    assert_eq!(world.last_drill().unwrap().at, world.now());
}

#[test]
fn a_stored_drill_opens_whole() {
    let sample = include_str!("../../../samples/record-v1-drill.json");
    let written = node_approver_core::record::Record::decode(sample).unwrap().encode();
    let as_json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(as_json(&written), as_json(sample));
}

#[test]
fn a_drill_waits_while_a_broken_watch_would_hold_the_recovery() {
    let ca = Ca::new();
    for source in [Source::Quarantines, inventory(HostApi::OpenShift)] {
        let (mut world, own) = (World::at_work(&ca), ca.issue("a", -DAY, DAY));
        let drill = proving(drill_csr(&world, None), &own.prover);
        world.apply(Update::Status(source.clone(), SourceStatus::Failing("broken".into())));
        assert_eq!(world.drills(drill.clone()), Some(Reason::SourceUnknown(source.clone())));
        assert_eq!(world.last_drill(), None);
        world.apply(Update::Status(source, SourceStatus::Current));
        assert_eq!(world.drills(drill), None);
        assert!(world.last_drill().is_some());
    }
}

#[test]
fn no_drill_and_no_report_overwrites_a_damaged_record() {
    let (prover, line) = ssh_key();
    let mut world = World::at_work(&Ca::new());
    world.enrol(machine("a", "a"), Some(&line), None);
    let by_key = proving(drill_csr(&world, None), &prover);
    let (username, groups) = ("system:node:a".into(), vec!["system:nodes".into()]);
    let report = Csr { username, groups, ..drill_csr(&world, Some("stopped")) };
    world.stores("{");
    for drill in [&by_key, &report] {
        let held = world.drills(drill.clone());
        assert!(matches!(held, Some(Reason::RecordUnusable { .. })), "{held:?}");
        assert_eq!(world.engine.next_unsaved_record(), None);
    }
    world.remove(Source::Records, "node-record-a");
    assert_eq!(world.drills(by_key), None);
    assert!(world.last_drill().is_some_and(|it| it.by_host));
}
