//! SSH keys and requesters that are enrolled on a host.

use node_approver_core::{BoundToken, HostApi, Inventory, SourceStatus, Update};
use node_approver_explain::describe;

use super::last_certificate::{Ca, locked_out};
use super::*;

fn from_token(node: &str, id: &str) -> Csr {
    Csr { username: format!("system:bootstrap:{id}"), ..client_csr(node) }
}

#[test]
fn every_type_of_ssh_key_serves_a_join_and_a_recovery() {
    let types =
        [("ed25519", "256"), ("ecdsa", "256"), ("ecdsa", "384"), ("ecdsa", "521"), ("rsa", "2048")];
    for (kind, bits) in types {
        let (private, public) = ssh_keygen(&["-t", kind, "-b", bits]);
        let (mut world, (prover, line)) =
            (World::taking_proofs(), node_approver_proof::ssh::prover(&private).unwrap());
        assert_eq!(format!("{line} root@a host\n"), public);
        world.enrol(machine("m", "a"), Some(&public), None);
        assert_eq!(world.proves("a", &prover), joins("ssh"), "{kind} {bits}");
        world.heard_from("a", LAST_HEARD);
        world.wait(DAY);
        assert_eq!(world.proves("a", &prover), recovers("ssh"), "{kind} {bits}");
    }
}

#[test]
fn a_request_is_woken_by_the_enrolment_and_still_needs_an_open_window() {
    let (mut world, (prover, line)) = (World::taking_proofs(), ssh_key());
    world.configure(|settings| settings.hosts = vec![declared("a", "", Some(MINUTE))]);
    let request = world.submit(proving(agent_csr("a"), &prover));
    assert_eq!(world.says(&request), "hold: proof-invalid");
    let enrolment = Enrolment::read(Some(&line), None).unwrap();
    world.configure(|config| Arc::make_mut(&mut config.hosts[0]).enrolment = Some(enrolment));
    assert_eq!(world.says(&request), "joins as declared host a, with the proof ssh");
    world.wait(2 * MINUTE);
    assert_eq!(world.says(&request), "hold: join-window-closed");
}

#[test]
fn a_host_with_keys_takes_nothing_else() {
    let (mut world, last_certificate) = locked_out(&Ca::new());
    world.configure(|settings| settings.recovery.automatic = true);
    world.judge(client_csr("a")).unwrap();
    world.enrol(machine("m", "a"), Some(&ssh_key().1), None);
    world.enrol(machine("m2", "new"), Some(&ssh_key().1), None);
    world.operator(|operator| operator.locked_out = parsed("a"));
    assert_eq!(code(world.judge(client_csr("a"))), "proof-required");
    assert_eq!(code(world.judge(client_csr("new"))), "proof-required");
    assert_eq!(code(world.proves("a", &last_certificate)), "proof-required");

    world.enrol(machine("m2", "new"), Some("ssh-ed25519 AAAAC3"), None);
    let reason = describe(&world.judge(client_csr("new")).unwrap_err());
    assert!(reason.starts_with("the keys of Machine fleet/m2 cannot be read"), "{reason}");
}

#[test]
fn another_nodes_key_is_held() {
    let (mut world, (prover, line)) = (World::taking_proofs(), ssh_key());
    let not_enrolled = invalid(WrongIdentity::NotEnrolled(line.parse().unwrap()));
    world.enrol(machine("other", "b"), Some(&line), None);
    world.enrol(machine("m", "a"), Some(&ssh_key().1), None);
    assert_eq!(world.proves("a", &prover), not_enrolled);
    // A link is made from what a guest reports, so it does not make the key that node's.
    world.heard_from("hostless", LAST_HEARD);
    world.enrol(machine("other", "b").linked("hostless"), Some(&line), None);
    assert_eq!(world.proves("hostless", &prover), not_enrolled);
}

#[test]
fn a_key_that_hosts_share_proves_nothing() {
    let (mut world, (cloned, line), (own, own_line)) =
        (World::taking_proofs(), ssh_key(), ssh_key());
    world.enrol(machine("m", "a"), Some(&format!("{line}\n{own_line}")), None);
    world.enrol(machine("clone", "b"), Some(&line), None);
    let request = world.submit(proving(agent_csr("a"), &cloned));
    assert_eq!(*world.reason(&request), WrongIdentity::SharedKey.into());

    let (csr, again) = (agent_csr("a"), [cloned, own]);
    let both = annotate(csr.signed(), &[cluster()], at(0), &again).unwrap();
    assert_eq!(world.judge(carrying(csr, both)), joins("ssh"));
    world.remove(inventory(HostApi::OpenShift), "clone");
    assert_eq!(Ok(world.says(&request)), joins("ssh"));
}

#[test]
fn a_token_serves_its_own_host_alone() {
    let mut world = World::taking_proofs();
    world.enrol(machine("m", "a"), None, Some("system:bootstrap:aaaaaa"));
    world.enrol(machine("mb", "b"), None, Some("system:bootstrap:bbbbbb"));
    world.host(machine("mc", "c"));
    assert_eq!(world.judge(from_token("a", "aaaaaa")), joins("requester"));
    assert_eq!(code(world.judge(from_token("a", "shared"))), "proof-required");
    assert_eq!(code(world.judge(from_token("b", "aaaaaa"))), "proof-required");
    assert_eq!(world.judge(from_token("c", "aaaaaa")), invalid(WrongIdentity::OtherHostsRequester));
    world.judge(from_token("c", "shared")).unwrap();

    world.enrol(machine("mb", "b"), None, Some("system:bootstrap:aaaaaa"));
    assert_eq!(world.judge(from_token("a", "aaaaaa")), invalid(WrongIdentity::SharedRequester));
}

#[test]
fn a_join_needs_both_the_requester_and_a_key_where_both_are_enrolled() {
    let (mut world, (prover, line)) = (World::taking_proofs(), ssh_key());
    world.enrol(machine("m", "a"), Some(&line), Some("system:bootstrap:aaaaaa"));
    assert_eq!(code(world.judge(from_token("a", "aaaaaa"))), "proof-required");
    assert_eq!(code(world.proves("a", &prover)), "proof-required");
    let csr = Csr { name: "both".into(), ..from_token("a", "aaaaaa") };
    assert_eq!(world.judge(proving(csr, &prover)), joins("ssh"));
}

#[test]
fn a_requester_lets_no_node_back_in_and_stops_no_signature() {
    let (mut world, last_certificate) = locked_out(&Ca::new());
    world.enrol(machine("m", "a"), None, Some("system:bootstrap:aaaaaa"));
    assert_eq!(code(world.judge(from_token("a", "aaaaaa"))), "node-locked-out");
    assert_eq!(world.proves("a", &last_certificate), recovers("last-certificate"));
    world.configure(|settings| settings.recovery.automatic = true);
    assert_eq!(code(world.judge(from_token("a", "shared"))), "proof-required");
    world.judge(from_token("a", "aaaaaa")).unwrap();
}

#[test]
fn require_proof_holds_every_request_that_has_none() {
    let (mut world, last_certificate) = locked_out(&Ca::new());
    world.configure(|settings| settings.recovery.automatic = true);
    world.host(machine("m", "new"));
    world.configure(|config| config.client.require_proof = true);
    for node in ["a", "new"] {
        assert_eq!(world.judge(client_csr(node)), missing(MissingProof::Any));
    }
    assert_eq!(world.proves("a", &last_certificate), recovers("last-certificate"));
}

#[test]
fn bind_tokens_gives_each_machine_the_token_of_its_kubeadm_config() {
    let mut world = World::taking_proofs();
    let scope = Arc::new(Inventory { bind_tokens: true, ..Inventory::all_of(HostApi::ClusterApi) });
    let tokens = Source::Tokens(scope.clone());
    let token = |namespace: &str, id| {
        let (namespace, requester) =
            (Some(namespace.into()), format!("system:bootstrap:{id}").into());
        let token =
            BoundToken { inventory: scope.clone(), namespace, machine: "m".into(), requester };
        Object::Token(token.into())
    };
    world.host(machine("m", "a").of(HostApi::ClusterApi));
    world.host(machine("mb", "b").of(HostApi::ClusterApi));
    // The hosts outlast the reload, and come under the new flag.
    world.configure(|config| config.machines = vec![scope.clone()]);
    let request = world.submit(from_token("a", "aaaaaa"));
    assert_eq!(world.says(&request), "hold: source-unknown");
    world.apply(Update::Status(tokens.clone(), SourceStatus::Skipped("forbidden".into())));
    assert_eq!(world.says(&request), "hold: source-unknown");
    world.list(tokens.clone(), [("elsewhere/m".into(), token("elsewhere", "eeeeee"))]);
    assert_eq!(world.says(&request), "hold: proof-required");
    world.put(tokens.clone(), "fleet/m", token("fleet", "aaaaaa"));
    assert_eq!(Ok(world.says(&request)), joins("requester"));
    assert_eq!(code(world.judge(from_token("b", "aaaaaa"))), "proof-required");
    assert_eq!(code(world.judge(from_token("a", "eeeeee"))), "proof-required");
    world.remove(tokens, "fleet/m");
    assert_eq!(world.says(&request), "hold: proof-required");
    world.configure(|config| config.machines = vec![Inventory::all_of(HostApi::ClusterApi).into()]);
    assert_eq!(world.says(&request), "joins as Machine fleet/m");
}

#[test]
fn the_outlook_says_who_could_come_back() {
    use node_approver_core::RecoveryGap;
    use node_approver_proof::ProofKind;
    let mut world = World::taking_proofs();
    world.heard_from("a", LAST_HEARD);
    let outlook = |world: &World| {
        let node = world.engine.facts().node(&"a".parse().unwrap()).unwrap();
        world.engine.query(world.now()).recovery_proof(node)
    };
    assert_eq!(outlook(&world), Err(RecoveryGap::NoProof));
    world.configure(|config| config.recovery.with_proof = true);
    assert_eq!(outlook(&world), Ok(ProofKind::LastCertificate));
    world.enrol(machine("m", "a"), Some("mistyped"), None);
    assert!(matches!(outlook(&world), Err(RecoveryGap::Held(Reason::ProofRequired(_)))));
    let (_, key) = ssh_key();
    world.enrol(machine("m", "a"), Some(&key), None);
    assert_eq!(outlook(&world), Ok(ProofKind::Ssh));
    world.enrol(machine("clone", "b"), Some(&key), None);
    assert_eq!(outlook(&world), Err(RecoveryGap::Held(WrongIdentity::SharedKey.into())));
    world.enrol(machine("clone", "a"), None, None);
    assert!(matches!(outlook(&world), Err(RecoveryGap::UncertainHost(_))));
}

#[test]
fn no_proof_of_a_host_counts_while_its_node_is_in_quarantine() {
    let (mut world, (prover, line)) = (World::taking_proofs(), ssh_key());
    world.enrol(machine("m", "a"), Some(&line), None);
    world.enrol(machine("m2", "b"), None, Some("system:bootstrap:bbbbbb"));
    for node in ["a", "b"] {
        world.quarantine(node, None);
    }
    assert_eq!(code(world.judge(from_token("b", "bbbbbb"))), "quarantined");
    assert_eq!(code(world.proves("a", &prover)), "quarantined");
    world.heard_from("a", LAST_HEARD);
    assert_eq!(code(world.proves("a", &prover)), "quarantined");
}
