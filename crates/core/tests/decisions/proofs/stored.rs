//! What released versions have stored. The samples are their own output, and must never be rewritten.

use node_approver_core::CsrState;
use node_approver_core::approval::Grounds;
use node_approver_core::quarantine::Quarantine;
use node_approver_core::record::{Grant, Record};
use node_approver_proof::Challenge;

use super::*;

const RECORD: &str = include_str!("../../../samples/record-v1-client-keys.json");
const QUARANTINE: &str = include_str!("../../../samples/quarantine.json");
const SSH: &str = include_str!("../../../samples/proof-v1-ssh.json");
const TPM: &str = include_str!("../../../samples/proof-v1-tpm.json");
const LAST_CERTIFICATE: &str = include_str!("../../../samples/proof-v1-last-certificate.json");

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn request(sample: &Value) -> Csr {
    let text = |key: &str| sample[key].as_str().unwrap();
    let (name, request) = (text("name").into(), text("request").into());
    let csr = Csr { name, request, expiration_seconds: Some(DAY), ..agent_csr("a") };
    carrying(csr, text("annotation"))
}

#[test]
fn a_record_opens_whole_and_its_key_proves() {
    assert_eq!(json(&Record::decode(RECORD).unwrap().encode()), json(RECORD));
    let mut world = World::taking_proofs();
    world.configure(|config| config.recovery.with_proof = true);
    world.heard_from("a", LAST_HEARD);
    world.record_text("a", RECORD);
    assert_eq!(world.judge(request(&json(LAST_CERTIFICATE))), recovers("last-certificate"));
}

#[test]
fn client_keys_that_cannot_be_read_leave_the_rest_of_the_record() {
    let whole = Record::decode(RECORD).unwrap();
    let damaged = Record::decode(&RECORD.replace("32f2aac1", "no hex")).unwrap();
    assert_eq!(damaged, Record { client_keys: Box::default(), ..whole });
}

#[test]
fn a_quarantine_opens_whole() {
    let quarantine = Quarantine::read("node-quarantine-a", Some(QUARANTINE)).unwrap();
    assert_eq!(quarantine.lifted, Some(at(-DAY)));
    assert_eq!(serde_json::to_value(quarantine).unwrap(), json(QUARANTINE));
}

#[test]
fn an_ssh_proof_verifies() {
    let (mut world, sample) = (World::taking_proofs(), json(SSH));
    world.enrol(machine("m", "a"), sample["key"].as_str(), None);
    assert_eq!(world.judge(request(&sample)), joins("ssh"));
}

#[test]
fn a_tpms_offer_challenge_and_answer_verify() {
    let (mut world, sample) = (World::taking_proofs(), json(TPM));
    world.enrol(machine("m", "a"), sample["key"].as_str(), None);
    let message = sample["challenge"].as_str().unwrap();
    let (offer, challenge) = (request(&sample["offer"]), Challenge::in_message(message).unwrap());
    // The agent names its second request after this text.
    assert_eq!(challenge.message(), message);
    let answer = MissingProof::Answer(challenge.endorsement_key);
    assert_eq!(world.judge(offer.clone()), missing(answer));
    world.submit(Csr { state: CsrState::Challenged(challenge.into()), ..offer });
    assert_eq!(world.judge(request(&sample["answer"])), joins("tpm"));
}

#[test]
fn the_grounds_of_an_approval_are_read_with_or_without_json() {
    let read = |message| Grounds::of(&approved(client_csr("a"), message, None).state).unwrap();
    let witnesses = parsed::<_, Vec<_>>("a 192.0.2.1 192.0.2.9").into_iter();
    let witnesses = witnesses.zip([Grant::Machine, Grant::Machine, Grant::Rule]).collect();
    let in_words = Grounds { witnesses, ..Grounds::default() };
    assert_eq!(read("node-approver: Machine fleet/m: a, 192.0.2.1; rule 1: 192.0.2.9"), in_words);
    assert_eq!(read("node-approver: joins as Machine fleet/m"), Grounds::default());
    assert_eq!(
        read(
            r#"node-approver: Machine fleet/m: a, 192.0.2.1; rule 1: 192.0.2.9; approved by "kubernetes-admin"; {"witnesses":{"a":"machine","192.0.2.1":"machine","192.0.2.9":"rule"},"nodeUID":"uid-a","unlisted":["192.0.2.9"],"by":"kubernetes-admin"}"#
        ),
        Grounds {
            node_uid: Some("uid-a".into()),
            unlisted: parsed("192.0.2.9"),
            by: Some("kubernetes-admin".into()),
            ..in_words
        }
    );
    let join = r#"node-approver: joins as Machine fleet/m, with the proof ssh; {"witnesses":{},"proof":"ssh"}"#;
    assert_eq!(read(join), Grounds { proof: Some("ssh".into()), ..Grounds::default() });
}
