//! The logic of a TPM's two rounds. Knowing the secret stands for having opened the challenge.

use node_approver_core::CsrState;
use node_approver_proof::tpm::Offer;
use node_approver_proof::{Challenge, HostKey};
use rcgen::{KeyPair, PublicKeyData};

use super::*;
use crate::der;

const SECRET: [u8; 32] = [1; 32];
/// The attributes of an attestation key that cannot leave its TPM.
const BOUND: u32 = 0x0005_0072;

fn endorsement_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap()
}

fn offer(endorsement_key: &KeyPair, attributes: u32) -> Prover {
    let attestation_key = [[0x00, 0x23, 0x00, 0x0b], attributes.to_be_bytes()].concat();
    Offer::new(endorsement_key.subject_public_key_info(), attestation_key).prover()
}

impl World {
    fn enrol_tpm(&mut self, name: &str, node: &str, key: KeyPair) -> KeyPair {
        let line = HostKey::tpm(KeyId::of(&key.subject_public_key_info())).to_string();
        self.enrol(machine(name, node), Some(&line), None);
        key
    }

    /// The first round, and the denied request that the watch is yet to bring.
    fn challenged(&mut self, node: &str, key: &KeyPair) -> (Csr, Challenge) {
        let csr = proving(agent_csr(node), &offer(key, BOUND));
        assert_eq!(code(self.judge(csr.clone())), "proof-required");
        let pending = self.engine.pending.named(&csr.name).unwrap();
        let tpm = self.verdict(&csr.name).tpm_to_challenge().unwrap();
        let message = pending.request.proofs.challenge(tpm, &SECRET).unwrap().message();
        let challenge = Challenge::in_message(&message).unwrap();
        (Csr { state: CsrState::Challenged(challenge.clone().into()), ..csr }, challenge)
    }
}

#[test]
fn the_answer_is_woken_by_its_challenge_and_ends_with_it() {
    let mut world = World::taking_proofs();
    let key = world.enrol_tpm("m", "a", endorsement_key());
    let (first, challenge) = world.challenged("a", &key);
    let answer = node_approver_proof::tpm::answer(&first.name, &challenge, &SECRET).unwrap();
    let second = world.submit(proving(agent_csr("a"), &answer));
    assert_eq!(*world.reason(&second), ProofError::NoChallenge.into());
    let first = world.submit(first);
    assert_eq!(Ok(world.says(&second)), joins("tpm"));
    world.remove(Source::Requests, &first);
    assert_eq!(*world.reason(&second), ProofError::NoChallenge.into());
}

#[test]
fn a_flood_of_challenges_pushes_out_the_oldest() {
    let mut world = World::taking_proofs();
    let key = world.enrol_tpm("m", "a", endorsement_key());
    let (first, challenge) = world.challenged("a", &key);
    let names = Vec::from_iter((0..5000).map(|number| format!("challenged-{number:04}")));
    for name in &names {
        world.submit(Csr { name: name.as_str().into(), ..first.clone() });
    }
    for (name, expected) in [(0, invalid(ProofError::NoChallenge)), (4999, joins("tpm"))] {
        let answer = node_approver_proof::tpm::answer(&names[name], &challenge, &SECRET).unwrap();
        assert_eq!(world.judge(proving(agent_csr("a"), &answer)), expected);
    }
}

#[test]
fn an_answer_from_another_tpm_for_another_key_or_too_late_is_held() {
    use ProofError::{NoChallenge, OtherChallenge, Signature};
    let mut world = World::taking_proofs();
    let [(ours, challenge), (theirs, _)] = [("m", "a"), ("mb", "b")].map(|(name, node)| {
        let key = world.enrol_tpm(name, node, endorsement_key());
        let (first, challenge) = world.challenged(node, &key);
        (world.submit(first), challenge)
    });
    let key = der::sequence(&[der::algorithm(), der::bits(&[8; 32])]);
    let request = der::pem("CERTIFICATE REQUEST", &der::request(der::node_subject("a"), key, &[]));
    for (csr, first, secret, expected) in [
        (agent_csr("a"), &ours, [3; 32], Signature),
        // The impostor's own TPM has opened a challenge, and it claims the victim's.
        (agent_csr("a"), &theirs, SECRET, OtherChallenge),
        (Csr { request: request.into(), ..agent_csr("a") }, &ours, SECRET, OtherChallenge),
        (Csr { created: at(31 * MINUTE), ..agent_csr("a") }, &ours, SECRET, NoChallenge),
    ] {
        let answer = node_approver_proof::tpm::answer(first, &challenge, &secret).unwrap();
        assert_eq!(world.judge(proving(csr, &answer)), invalid(expected));
    }
}

#[test]
fn only_an_enrolled_tpm_with_a_bound_key_is_challenged() {
    let mut world = World::taking_proofs();
    let key = world.enrol_tpm("m", "a", endorsement_key());
    for bit in [1, 4, 5, 16, 18] {
        let unbound = offer(&key, BOUND & !(1 << bit));
        assert_eq!(world.proves("a", &unbound), invalid(ProofError::UnfitTpmKeys), "bit {bit}");
    }
    let p384 = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let p384 = world.enrol_tpm("m", "a", p384);
    assert_eq!(world.proves("a", &offer(&p384, BOUND)), invalid(ProofError::UnfitTpmKeys));
    assert_eq!(code(world.proves("a", &offer(&key, BOUND))), "proof-invalid");
    assert!(
        world.engine.pending.verdicts().all(|(_, verdict)| verdict.tpm_to_challenge().is_none())
    );
}

#[test]
fn an_endorsement_key_that_may_only_sign_is_unfit() {
    let rsassa_pss = der::tagged(0x06, [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 10]);
    let bits = der::tagged(0x03, [&[0], endorsement_key().public_key_raw()].concat());
    let key = der::sequence(&[der::sequence(&[rsassa_pss]), bits]);
    let mut world = World::taking_proofs();
    world.enrol(machine("m", "a"), Some(&HostKey::tpm(KeyId::of(&key)).to_string()), None);
    let attestation_key = [[0x00, 0x23, 0x00, 0x0b], BOUND.to_be_bytes()].concat();
    let offer = Offer::new(key, attestation_key).prover();
    assert_eq!(world.proves("a", &offer), invalid(ProofError::UnfitTpmKeys));
}

#[test]
fn a_challenge_on_a_serving_request_counts_for_nothing() {
    let mut world = World::taking_proofs();
    let key = world.enrol_tpm("m", "a", endorsement_key());
    let (first, challenge) = world.challenged("a", &key);
    world.submit(Csr { name: "forged".into(), state: first.state, ..serving_csr("a", "a") });
    let answer = node_approver_proof::tpm::answer("forged", &challenge, &SECRET).unwrap();
    assert_eq!(world.judge(proving(agent_csr("a"), &answer)), invalid(ProofError::NoChallenge));
}
