//! What must hold in every cluster, tried on random ones from fixed seeds.
//!
//! `PROPERTY_SCALE=100` tries a hundred times as many.

mod oracle;
mod random;

use std::collections::{BTreeMap, BTreeSet};

use node_approver_core::record::Grant;
use node_approver_core::{
    Admission, HostApi, Object, ObjectKey, Outcome, Source, SourceStatus, Update, Verdict, Witness,
};
use node_approver_explain::Forecast;
use node_approver_types::Name;

use self::oracle::{Oracle, is_weak};
use self::random::{Cluster, Dice, NODES, Place, answer_lookups, answer_to, places};
use crate::objects::*;
use crate::world::{World, sources};

const PAUSES: [i64; 5] = [1, 30, 2 * MINUTE, 5 * MINUTE, 11 * MINUTE];

fn for_seeds(count: u64, mut test: impl FnMut(u64, &mut Dice)) {
    let scale = std::env::var("PROPERTY_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let mut dice = Dice::new();
    for seed in 0..count * scale {
        dice.rng.seed(seed);
        test(seed, &mut dice);
    }
}

/// Each verdict, less what depends on the look-ups that happen to be at hand: a refusal makes none,
/// and an approval does not wait to see whether an earlier rule would do as well.
fn verdicts(world: &World) -> BTreeMap<ObjectKey, Verdict> {
    let verdicts = world.engine.pending.verdicts().map(|(request, verdict)| {
        let mut verdict = verdict.clone();
        if verdict.outcome == Outcome::Refuse {
            verdict.reasons.truncate(1);
            verdict.vouched.clear();
        }
        for (_, witness) in &mut verdict.vouched {
            if let Witness::Rule(number) = witness {
                *number = 0;
            }
        }
        (request.name.clone(), verdict)
    });
    verdicts.collect()
}

#[track_caller]
fn assert_same(
    kept: &BTreeMap<ObjectKey, Verdict>,
    fresh: &BTreeMap<ObjectKey, Verdict>,
    seed: u64,
) {
    for name in kept.keys().chain(fresh.keys()) {
        assert_eq!(kept.get(name), fresh.get(name), "seed {seed}, request {name}");
    }
}

/// A cluster that changes under a running approver, whose sources come up one by one.
struct Run {
    cluster: Cluster,
    world: World,
    watched: BTreeSet<Source>,
}

impl Run {
    fn start(cluster: Cluster) -> Self {
        let mut world = World::without(&sources().collect::<Vec<_>>());
        world.configure(|settings| *settings = cluster.settings.clone());
        Self { cluster, world, watched: BTreeSet::new() }
    }

    fn set(&mut self, place: Place, object: Option<Object>) {
        self.cluster.objects.remove(&place);
        self.cluster.objects.extend(object.clone().map(|object| (place.clone(), object)));
        let (source, key) = place;
        match object {
            _ if !self.watched.contains(&source) => {}
            Some(object) => self.world.put(source, &key, object),
            None => self.world.remove(source, &key),
        }
    }

    fn list(&mut self, source: Source) {
        self.world.list(source.clone(), self.cluster.contents(&source));
        self.watched.insert(source);
    }

    /// Something other than a change to the cluster.
    fn disturb(&mut self, dice: &mut Dice) {
        let source = dice.pick(&places()).0;
        match dice.rng.u8(..6) {
            0 => {
                self.watched.remove(&source);
                self.world.apply(Update::Status(source, SourceStatus::Failing("refused".into())));
            }
            1 => self.world.wait(dice.pick(&PAUSES)),
            2 => self.world.engine.tidy(self.world.now()),
            _ => self.list(source),
        }
    }
}

#[test]
fn the_final_verdicts_are_those_of_a_fresh_start_in_whatever_order_things_happened() {
    for_seeds(120, |seed, dice| {
        let end = std::iter::repeat_with(|| dice.cluster())
            .find(|cluster| !Oracle::new(cluster, at(0)).has_competing_links())
            .unwrap();
        for _ in 0..3 {
            // A Node that is deleted leaves a record behind, which a fresh start would read too.
            let mut start = dice.cluster();
            start.objects.retain(|place, object| match (object, end.objects.get(place)) {
                (Object::Node(node), Some(Object::Node(last))) => node.uid == last.uid,
                (object, _) => !matches!(object, Object::Node(_)),
            });
            let mut run = Run::start(start);
            sources().filter(|_| !dice.one_in(4)).for_each(|source| run.list(source));
            // `None` stands for the change of configuration.
            let mut changes: Vec<_> = places().into_iter().map(Some).chain([None]).collect();
            dice.rng.shuffle(&mut changes);
            for change in changes {
                match change {
                    Some(place) => run.set(place.clone(), end.objects.get(&place).cloned()),
                    None => run.world.configure(|settings| *settings = end.settings.clone()),
                }
                if dice.one_in(4) {
                    run.disturb(dice);
                }
                answer_lookups(&mut run.world);
            }
            let watched = run.watched.clone();
            sources()
                .filter(|source| !watched.contains(source))
                .for_each(|source| run.list(source));
            run.world.wait(dice.pick(&PAUSES));
            answer_lookups(&mut run.world);
            assert_same(&verdicts(&run.world), &verdicts(&end.read_at(run.world.clock)), seed);
        }
    });
}

#[test]
fn no_event_changes_a_verdict_without_waking_its_request() {
    for_seeds(150, |seed, dice| {
        let mut run = Run::start(dice.cluster());
        sources().filter(|_| !dice.one_in(20)).for_each(|source| run.list(source));
        for _ in 0..40 {
            match dice.rng.u8(..8) {
                0 => run.disturb(dice),
                1 => run.world.wait(dice.pick(&PAUSES)),
                2 => {
                    let open: Vec<ObjectKey> = verdicts(&run.world).into_keys().collect();
                    dice.rng.choice(open).iter().for_each(|name| drop(run.world.claim(name)));
                }
                3 => {
                    let node = dice.pick(&NODES);
                    let (names, now) = (dice.names(node), run.world.clock);
                    let certificate = node_certificate(node, &names, lifetime(now, now + MINUTE));
                    run.world.submit(approved(serving_csr(node, &names), "", Some(certificate)));
                }
                _ => {
                    let place = dice.pick(&places());
                    run.set(place.clone(), dice.object(&place));
                }
            }
            answer_lookups(&mut run.world);
            let kept = verdicts(&run.world);
            // A reload wakes every request.
            run.world.configure(|_| {});
            answer_lookups(&mut run.world);
            assert_same(&kept, &verdicts(&run.world), seed);
        }
    });
}

#[test]
fn nothing_is_approved_without_a_witness_and_a_plain_witness_is_never_passed_over() {
    let mut seen = BTreeSet::new();
    for_seeds(1500, |seed, dice| {
        let cluster = dice.cluster();
        let world = cluster.read_at(dice.pick(&[0, 0, 6 * MINUTE, 12 * MINUTE, 30 * MINUTE]));
        let oracle = Oracle::new(&cluster, world.now());
        for (request, verdict) in world.engine.pending.verdicts() {
            let node = request.node.as_ref().unwrap().as_str();
            let asked = request.names.as_ref().unwrap();
            let case = format!("seed {seed}: {node}: {}", world.says(&request.name));
            for name in asked {
                match verdict.vouched.iter().find(|(vouched, _)| vouched == name) {
                    Some((_, by)) => {
                        assert!(oracle.allows(node, asked, name, by), "{case}: {name}")
                    }
                    None => {
                        assert_ne!(verdict.outcome, Outcome::Approve, "{case}: {name}");
                        assert!(!oracle.must_vouch(node, name), "{case}: {name}");
                    }
                }
            }
            let is_admitted = match &verdict.admission {
                Some(Admission::Join { host, .. }) => oracle.may_join(node, host, request.created),
                Some(_) => oracle.may_recover(node),
                None => !asked.is_empty(),
            };
            if verdict.outcome == Outcome::Approve {
                assert!(is_admitted, "{case}");
                seen.extend(
                    node_approver_explain::grounds(verdict)
                        .split([' ', ':'])
                        .next()
                        .map(str::to_owned),
                );
            }
        }
    });
    let grounds = "Machine NodeClaim declared egress history rule joins automatic";
    assert_eq!(seen, parsed(grounds), "the random clusters must reach every ground");
}

#[test]
fn the_forecast_is_the_verdict_on_the_request_that_the_kubelet_then_sends() {
    let mut seen = BTreeSet::new();
    for_seeds(600, |seed, dice| {
        let (cluster, clock) = (dice.cluster(), dice.pick(&[0, 6 * MINUTE, 30 * MINUTE]));
        let mut world = cluster.read_at(clock);
        let open: Vec<ObjectKey> = verdicts(&world).into_keys().collect();
        dice.rng.choice(open).iter().for_each(|name| drop(world.claim(name)));
        let name = dice.pick(&NODES);
        let Some(node) = world.engine.facts().node(&name.parse().unwrap()).cloned() else { return };
        let forecast = loop {
            let forecast = Forecast::of(&world.engine, &node, world.now()).unwrap();
            if forecast.wants.is_empty() {
                break forecast;
            }
            forecast.wants.into_iter().for_each(|lookup| world.answer(answer_to(lookup)));
        };
        let mut addresses = Vec::from_iter(node.addresses.iter().map(Name::to_string));
        dice.rng.shuffle(&mut addresses);
        let request = world.serving(name, &addresses.join(" "));
        answer_lookups(&mut world);
        assert_eq!(world.verdict(&request), &forecast.verdict, "seed {seed}: {name}");
        assert!(!forecast.is_unknown, "seed {seed}: {name}");
        seen.insert(forecast.verdict.outcome);
    });
    assert_eq!(seen, [Outcome::Approve, Outcome::Hold, Outcome::Refuse].into());
}

#[test]
fn two_nodes_never_both_win_a_name_on_weak_witnesses() {
    let mut races = 0;
    for_seeds(600, |seed, dice| {
        let mut cluster = dice.cluster();
        cluster.objects.retain(|(source, _), _| *source != Source::Requests);
        let mut world = cluster.read_at(0);
        let wanted = dice.pick(&["192.0.2.1", "192.0.2.3", "a", "x"]);
        let name: Name = wanted.parse().unwrap();
        let mut requests = NODES.map(|node| world.serving(node, &format!("{node} {wanted}")));
        dice.rng.shuffle(&mut requests);
        answer_lookups(&mut world);
        let wins_weakly = |world: &World, request: &ObjectKey| {
            let verdict = world.verdict(request);
            // A node's very name is its own, even if it was given away before the Node existed.
            let node = world.engine.pending.named(request).unwrap().request.node.as_ref().unwrap();
            verdict.outcome == Outcome::Approve
                && node.as_str() != wanted
                && verdict
                    .vouched
                    .iter()
                    .any(|(vouched, by)| *vouched == name && is_weak(&name, by))
        };
        races += usize::from(requests.iter().filter(|r| wins_weakly(&world, r)).count() > 1);
        let winners = requests.iter().filter(|request| {
            world.claim(request);
            wins_weakly(&world, request)
        });
        let is_shared = cluster.settings.serving.shared_addresses.contains(&name);
        assert!(winners.count() <= 1 || is_shared, "seed {seed}: {name}");
    });
    assert!(races >= 30, "only {races} clusters had a race");
}

#[test]
fn an_approval_message_reads_back_to_the_same_grants() {
    let pool = "a a.corp.example rule history my_host 192.0.2.1 2001:db8:: ::1 2001:db8::a:1";
    let mut witnesses = vec![
        (Witness::Host(declared("egress", "", None)), Grant::DeclaredHost),
        (Witness::Egress, Grant::Egress),
        (Witness::History, Grant::History),
        (Witness::Rule(12), Grant::Rule),
        (Witness::Operator, Grant::Operator),
    ];
    let hosts = HostApi::APIS.iter().map(|&api| machine("declared", "").of(api));
    witnesses.extend(hosts.map(|host| (Witness::Host(host.into()), Grant::Machine)));
    for_seeds(200, |seed, dice| {
        let chosen: Vec<&str> = pool.split(' ').filter(|n| *n == "a" || dice.rng.bool()).collect();
        let names = chosen.join(" ");
        let grounds: BTreeMap<Name, _> =
            chosen.iter().map(|name| (name.parse().unwrap(), dice.pick(&witnesses))).collect();
        let vouched = grounds.iter().map(|(name, (by, _))| (name.clone(), by.clone())).collect();
        let verdict = Verdict { vouched, ..Verdict::of(Outcome::Approve, vec![]) };

        let mut world = World::new();
        world.node("a", "");
        let certificate = Some(node_certificate("a", &names, lifetime(0, DAY)));
        let message = node_approver_explain::approval_message(&verdict, &Default::default());
        let csr = approved(serving_csr("a", &names), &message, certificate);
        world.submit(csr);
        let learned = world.engine.next_unsaved_record().unwrap().record.serving.unwrap().names;
        let learned: Vec<_> = learned.into_iter().map(|name| (name.name, name.witness)).collect();
        let given: Vec<_> = grounds.into_iter().map(|(name, (_, grant))| (name, grant)).collect();
        assert_eq!(learned, given, "seed {seed}: {message}");
    });
}
