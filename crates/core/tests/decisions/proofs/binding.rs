//! A proof is good for one request, in one cluster, at one time.

use node_approver_core::Update;
use node_approver_explain::describe;

use super::last_certificate::{Ca, locked_out};
use super::*;
use crate::der;

/// For each kind of signature: a world in which it lets `a` back in.
fn one_of_each() -> [(World, Prover); 2] {
    let (mut world, (ssh, line)) = (World::taking_proofs(), ssh_key());
    world.heard_from("a", LAST_HEARD);
    world.enrol(machine("m", "a"), Some(&line), None);
    [(world, ssh), locked_out(&Ca::new())]
}

#[test]
fn a_proof_copied_to_another_request_or_key_is_held() {
    let changes: [fn(&mut Csr); 4] = [
        |csr| csr.name = "another".into(),
        |csr| {
            let key = der::sequence(&[der::algorithm(), der::bits(&[8; 32])]);
            let pkcs10 = der::request(der::node_subject("a"), key, &[]);
            csr.request = der::pem("CERTIFICATE REQUEST", &pkcs10).into();
        },
        |csr| csr.usages.push("key encipherment".into()),
        |csr| csr.expiration_seconds = Some(600),
    ];
    for (mut world, prover) in one_of_each() {
        for (row, change) in changes.iter().enumerate() {
            let mut csr = proving(agent_csr("a"), &prover);
            world.judge(csr.clone()).unwrap();
            world.remove(Source::Requests, &csr.name);
            change(&mut csr);
            assert_eq!(world.judge(csr), invalid(ProofError::Signature), "row {row}");
        }
    }
}

#[test]
fn a_proof_copied_to_another_cluster_is_held() {
    let other = KeyId::of(b"another cluster's CA");
    for (mut world, prover) in one_of_each() {
        world.put(Source::ApiServer, "ca", Object::ApiServerCa(vec![other]));
        assert_eq!(world.proves("a", &prover), invalid(ProofError::OtherCluster));
        let csr = agent_csr("a");
        let mut widened = proof_for(&csr, &prover);
        widened["cluster"] = json!([cluster(), other]);
        assert_eq!(world.judge(carrying(csr, widened)), invalid(ProofError::Signature));

        // While a CA is rotated, one that both know is enough.
        let both = Object::ApiServerCa(vec![other, cluster()]);
        world.apply(Update::Put(Source::ApiServer, "ca".into(), both));
        world.proves("a", &prover).unwrap();
    }
}

#[test]
fn a_late_replay_is_held_with_its_own_date_or_a_new_one() {
    for (mut world, prover) in one_of_each() {
        for (seconds, passes) in [(300, true), (-300, true), (301, false), (-301, false)] {
            let csr = Csr { created: at(seconds), ..proving(agent_csr("a"), &prover) };
            let late = ProofError::Time(jiff::SignedDuration::from_secs(301));
            assert_eq!(world.judge(csr).err(), (!passes).then_some(late.into()), "{seconds}");
        }
        let earlier = Csr { created: at(-DAY), ..agent_csr("a") };
        let mut redated = proof_for(&earlier, &prover);
        redated["time"] = json!(at(0));
        let replay = carrying(Csr { created: at(0), ..earlier }, redated);
        assert_eq!(world.judge(replay), invalid(ProofError::Signature));
    }
}

#[test]
fn claiming_a_key_takes_its_signature_and_a_bad_proof_costs_no_look_up() {
    for (mut world, prover) in one_of_each() {
        let csr = agent_csr("a");
        let mut forged = proof_for(&csr, &ssh_key().0);
        forged["proofs"][0]["claim"] = proof_for(&csr, &prover)["proofs"][0]["claim"].take();
        let request = world.submit(carrying(csr, &forged));
        assert_eq!(*world.reason(&request), ProofError::Signature.into());
        assert!(world.lookups().is_empty());
        forged["proofs"][0]["signature"] = json!("");
        assert_eq!(world.judge(carrying(agent_csr("a"), forged)), invalid(ProofError::Signature));
    }
}

#[test]
fn a_clone_of_a_live_node_is_held() {
    for (mut world, prover) in one_of_each() {
        // While the recorded certificate is valid, so that only the heartbeat is in the way.
        world.clock = LAST_HEARD + 39;
        assert_eq!(code(world.proves("a", &prover)), "node-exists");
        world.wait(1);
        world.proves("a", &prover).unwrap();
    }
}

#[test]
fn a_proof_replaces_no_other_check_of_a_recovery() {
    use node_approver_core::HostState::Deleting;
    let (mut world, prover) = locked_out(&Ca::new());
    let old = proving(Csr { created: at(-16 * MINUTE), ..agent_csr("a") }, &prover);
    assert_eq!(code(world.judge(old)), "node-locked-out");
    let long = Csr { expiration_seconds: Some(400 * DAY), ..agent_csr("a") };
    assert_eq!(code(world.judge(proving(long, &prover))), "lifetime-too-long");
    let stranger = Csr { username: "someone".into(), ..agent_csr("a") };
    assert_eq!(code(world.judge(proving(stranger, &prover))), "wrong-requester");
    world.host(machine("m", "a").linked("a").being(Deleting));
    assert!(describe(&world.proves("a", &prover).unwrap_err()).contains("is being deleted"));
}

#[test]
fn the_ask_only_identity_gets_nothing_without_a_proof_whatever_is_configured() {
    use node_approver_core::Requester;
    let (mut world, _) = locked_out(&Ca::new());
    world.configure(|settings| {
        settings.client.requesters = vec![Requester::User(ASK_ONLY.into())];
        settings.recovery.automatic = true;
    });
    world.host(machine("m", "new"));
    world.operator(|operator| operator.locked_out = parsed("a"));
    for node in ["a", "new"] {
        assert_eq!(world.judge(agent_csr(node)), missing(MissingProof::AskOnly));
    }
    world.enrol(machine("m", "new"), None, Some(ASK_ONLY));
    assert_eq!(code(world.judge(agent_csr("new"))), "proof-required");
}

#[test]
fn no_damage_proves_anything_new_or_shows_raw_text() {
    let mut random = fastrand::Rng::with_seed(12);
    for (mut world, prover) in one_of_each() {
        let (csr, other) = (agent_csr("a"), agent_csr("a"));
        let text = proof_for(&other, &prover).to_string();
        for _ in 0..1000 {
            let mut damaged: Vec<char> = text.chars().collect();
            let at = random.usize(..damaged.len());
            let character = random.choice("A/0f\"\\\u{1b}\u{202e}{[,".chars().collect::<Vec<_>>());
            match random.u8(..4) {
                0 => damaged[at] = character.unwrap(),
                1 => damaged.insert(at, character.unwrap()),
                2 => damaged.truncate(at),
                _ => drop(damaged.remove(at)),
            }
            let reason =
                world.judge(carrying(csr.clone(), String::from_iter(damaged))).unwrap_err();
            assert!(describe(&reason).chars().all(|c| matches!(c, ' '..='~')), "{reason:?}");
            world.remove(Source::Requests, &csr.name);
        }
    }
}
