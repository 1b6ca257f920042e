//! The key of a node's last client certificate, recorded or not.

use std::time::Duration;

use node_approver_core::record::{Record, StoredRecord, object_name_of};
use node_approver_core::{SourceStatus, Update};
use node_approver_types::CaBundle;
use rcgen::ExtendedKeyUsagePurpose::{self, ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;

const ISSUED: i64 = -30 * DAY;
const EXPIRY: i64 = -HOUR;

pub struct Ca(CertifiedIssuer<'static, KeyPair>);

/// A node's certificate, as a signer would date it, and its key.
pub struct Credential {
    node: String,
    issued: i64,
    pub certificate: String,
    pub prover: Prover,
}

impl Ca {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn issue(&self, node: &str, issued: i64, expiry: i64) -> Credential {
        self.issue_for(&KeyPair::generate().unwrap(), ClientAuth, node, issued, expiry)
    }

    pub fn issue_for(
        &self,
        key: &KeyPair,
        usage: ExtendedKeyUsagePurpose,
        node: &str,
        issued: i64,
        expiry: i64,
    ) -> Credential {
        let time = |seconds| {
            rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(at(seconds).as_second() as u64)
        };
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
        (params.not_before, params.not_after) = (time(issued - 5 * MINUTE), time(expiry));
        params.extended_key_usages = vec![usage];
        let certificate = params.signed_by(key, &self.0).unwrap().pem();
        let pem = certificate.clone() + &key.serialize_pem();
        let prover = node_approver_proof::last_certificate::prover(pem.as_bytes()).unwrap();
        Credential { node: node.into(), issued, certificate, prover }
    }
}

impl World {
    /// Node `a` is silent, and has no record.
    pub fn trusting(ca: &Ca) -> Self {
        let mut world = Self::taking_proofs();
        world.configure(|config| config.recovery.with_proof = true);
        let bundle = CaBundle::from_pem("a test".into(), ca.0.pem().as_bytes()).unwrap();
        world.list(Source::ClientCa, [("ca".into(), Object::ClientCa(bundle.into()))]);
        world.heard_from("a", LAST_HEARD);
        world
    }

    pub fn sees(&mut self, Credential { node, issued, certificate, .. }: &Credential) {
        let (created, username) = (at(*issued), format!("system:node:{node}"));
        let renewal = Csr { created, username, ..client_csr(node) };
        self.submit(approved(renewal, "", Some(certificate.clone())));
    }

    pub fn unsaved_text(&mut self) -> String {
        self.engine.next_unsaved_record().unwrap().record.encode()
    }

    pub fn stores(&mut self, text: &str) {
        let key = object_name_of(&"a".parse().unwrap());
        self.put(
            Source::Records,
            &key,
            Object::Record(Box::new(StoredRecord::read(&key, "7", Some(text)))),
        );
    }
}

/// Node `a` fell silent, and then its recorded certificate expired.
pub fn locked_out(ca: &Ca) -> (World, Prover) {
    let (mut world, last) = (World::trusting(ca), ca.issue("a", ISSUED, EXPIRY));
    world.sees(&last);
    (world, last.prover)
}

#[test]
fn a_recorded_key_of_any_type_needs_no_ca_and_no_window() {
    use rcgen::{PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_ED25519, PKCS_RSA_SHA256};
    for kind in [&PKCS_ECDSA_P256_SHA256, &PKCS_ECDSA_P384_SHA384, &PKCS_ED25519, &PKCS_RSA_SHA256]
    {
        let (mut world, key) = (World::trusting(&Ca::new()), KeyPair::generate_for(kind).unwrap());
        let last = Ca::new().issue_for(&key, ClientAuth, "a", ISSUED, EXPIRY);
        world.sees(&last);
        world.wait(399 * DAY);
        assert_eq!(world.proves("a", &last.prover), recovers("last-certificate"));
        world.wait(DAY);
        assert_eq!(world.proves("a", &last.prover), invalid(WrongIdentity::TooOld(at(EXPIRY))));
    }
}

#[test]
fn it_is_off_until_turned_on_and_serves_no_join() {
    let (mut world, prover) = locked_out(&Ca::new());
    world.configure(|config| config.recovery.with_proof = false);
    assert_eq!(world.proves("a", &prover), missing(MissingProof::LastCertificateIsOff));
    let bootstrap = Csr { name: "bootstrap".into(), ..client_csr("a") };
    assert_eq!(code(world.judge(proving(bootstrap, &prover))), "node-locked-out");

    world.configure(|config| config.recovery.with_proof = true);
    assert_eq!(code(world.judge(client_csr("a"))), "node-locked-out", "no proof");
    world.remove(Source::Nodes, "a");
    world.host(machine("m", "a"));
    assert_eq!(world.proves("a", &prover), missing(MissingProof::AskOnly));
}

#[test]
fn another_nodes_key_and_a_shared_one_are_held() {
    let (ca, key) = (Ca::new(), KeyPair::generate().unwrap());
    let mut world = World::trusting(&ca);
    let [a, b] = ["a", "b"].map(|node| ca.issue_for(&key, ClientAuth, node, ISSUED, EXPIRY));
    world.heard_from("b", LAST_HEARD);
    assert_eq!(world.proves("a", &b.prover), invalid(WrongIdentity::OtherNode));
    world.sees(&b);
    assert_eq!(world.proves("a", &b.prover), invalid(WrongIdentity::OtherNode));
    world.sees(&a);
    assert_eq!(world.proves("a", &a.prover), invalid(WrongIdentity::SharedKey));
}

#[test]
fn a_key_that_was_rotated_out_is_held_but_not_one_whose_successor_was_never_collected() {
    let ca = Ca::new();
    for (renewed, expected) in [
        (LAST_HEARD - 11, invalid(WrongIdentity::RotatedOut)),
        (LAST_HEARD + 1, recovers("last-certificate")),
    ] {
        let ((mut world, old), new) = (locked_out(&ca), ca.issue("a", renewed, -MINUTE));
        world.sees(&new);
        assert_eq!(world.proves("a", &old), expected);
        assert_eq!(world.proves("a", &new.prover), recovers("last-certificate"));
    }
}

#[test]
fn a_key_that_has_left_the_record_does_not_come_back_as_a_certificate() {
    let ca = Ca::new();
    let (mut world, first) = locked_out(&ca);
    (1..=4).for_each(|day| world.sees(&ca.issue("a", ISSUED + day * DAY, EXPIRY)));
    assert_eq!(world.unsaved_text().matches("sha256").count(), 4);
    assert_eq!(world.proves("a", &first), invalid(WrongIdentity::RotatedOut));
}

#[test]
fn a_renewal_that_we_missed_ends_the_recorded_key_and_stands_in_for_it() {
    let ca = Ca::new();
    let (mut world, old) = locked_out(&ca);
    world.heard_from("a", EXPIRY + MINUTE);
    assert_eq!(world.proves("a", &old), invalid(WrongIdentity::RotatedOut));
    assert_eq!(world.proves("a", &ca.issue("a", -DAY, -1).prover), recovers("last-certificate"));
}

#[test]
fn a_certificate_stands_in_only_if_it_is_the_clusters_and_was_in_use() {
    use WrongIdentity::{EarlierNode, NeverUsed, NotIssued, RotatedOut};
    let (ca, key) = (Ca::new(), KeyPair::generate().unwrap());
    for (last, expected) in [
        (ca.issue("a", ISSUED, EXPIRY), recovers("last-certificate")),
        (ca.issue("a", -100 * DAY - HOUR, EXPIRY), recovers("last-certificate")),
        (ca.issue("a", -100 * DAY - HOUR - 1, EXPIRY), invalid(EarlierNode)),
        (ca.issue("a", ISSUED, LAST_HEARD - 11), invalid(RotatedOut)),
        (ca.issue("a", LAST_HEARD + HOUR, -1), invalid(NeverUsed)),
        (Ca::new().issue("a", ISSUED, EXPIRY), invalid(NotIssued)),
        (ca.issue_for(&key, ServerAuth, "a", ISSUED, EXPIRY), invalid(NotIssued)),
    ] {
        assert_eq!(World::trusting(&ca).proves("a", &last.prover), expected);
    }
}

#[test]
fn no_certificate_stands_in_while_the_record_or_the_ca_cannot_be_read() {
    let ca = Ca::new();
    let last = ca.issue("a", ISSUED, EXPIRY);
    let mut world = World::trusting(&ca);
    world.stores(r#"{"version":2}"#);
    assert_eq!(code(world.proves("a", &last.prover)), "record-unusable");

    let mut world = World::without(&[Source::Records]);
    world.configure(|config| config.recovery.with_proof = true);
    world.heard_from("a", LAST_HEARD);
    world.apply(Update::Status(Source::Records, SourceStatus::Skipped("forbidden".into())));
    assert_eq!(world.proves("a", &last.prover), Err(Reason::SourceUnknown(Source::Records)));
    world.list(Source::Records, []);
    assert_eq!(world.proves("a", &last.prover), Err(Reason::SourceUnknown(Source::ClientCa)));
}

#[test]
fn a_proof_for_a_node_that_was_deleted_and_made_again_is_held() {
    let (mut world, prover) = locked_out(&Ca::new());
    let text = world.unsaved_text();
    world.stores(&text);
    let last_heartbeat = Some(at(LAST_HEARD));
    world.put_node(Node { uid: "another".into(), last_heartbeat, ..node("a", "") });
    assert_eq!(world.proves("a", &prover), invalid(WrongIdentity::EarlierNode));
}

#[test]
fn stored_keys_count_after_a_restart_and_end_with_a_renewal_during_a_roll_back() {
    let (ca, stranger) = (Ca::new(), Ca::new());
    let (mut before, old) = locked_out(&ca);
    let text = before.unsaved_text();
    before.stores(&text);
    assert!(before.engine.next_unsaved_record().is_none());

    let mut restarted = World::trusting(&stranger);
    restarted.stores(&text);
    assert_eq!(restarted.proves("a", &old), recovers("last-certificate"));

    // A release that does not know the keys writes the record without them.
    let new = ca.issue("a", -DAY, -1);
    let client = Some(lifetime(-DAY - 5 * MINUTE, -1));
    let mut upgraded = World::trusting(&ca);
    upgraded.stores(
        &Record { client, client_keys: Box::default(), ..Record::decode(&text).unwrap() }.encode(),
    );
    assert_eq!(upgraded.proves("a", &old), invalid(WrongIdentity::RotatedOut));
    assert_eq!(upgraded.proves("a", &new.prover), recovers("last-certificate"));
}

#[test]
fn a_fresh_list_is_awaited_since_it_may_show_a_newer_key_or_node() {
    for source in Source::ESSENTIAL {
        let (mut world, prover) = locked_out(&Ca::new());
        world.apply(Update::Listing(source.clone()));
        assert_eq!(world.proves("a", &prover), Err(Reason::SourceUnknown(source.clone())));
        world.heard_from("a", LAST_HEARD);
        world.apply(Update::Listed(source));
        assert_eq!(world.proves("a", &prover), recovers("last-certificate"));
    }
}

#[test]
fn every_certificate_that_waited_for_a_list_ends_the_key_before_it() {
    let ca = Ca::new();
    let (mut world, first) = locked_out(&ca);
    world.apply(Update::Listing(Source::Nodes));
    let second = ca.issue("a", -DAY, EXPIRY);
    world.sees(&ca.issue("a", -MINUTE, DAY));
    world.sees(&second);
    world.heard_from("a", LAST_HEARD);
    world.apply(Update::Listed(Source::Nodes));
    assert_eq!(world.proves("a", &first), invalid(WrongIdentity::RotatedOut));
    assert_eq!(world.proves("a", &second.prover), recovers("last-certificate"));
}

#[test]
fn a_quarantine_voids_the_key_whether_it_is_recorded_or_not() {
    let ca = Ca::new();
    let unrecorded = (World::trusting(&ca), ca.issue("a", ISSUED, EXPIRY).prover);
    for (mut world, prover) in [locked_out(&ca), unrecorded] {
        assert_eq!(world.proves("a", &prover), recovers("last-certificate"));
        for lifted in [None, Some(0)] {
            world.quarantine("a", lifted);
            assert_eq!(code(world.proves("a", &prover)), "quarantined");
        }
    }
}

#[test]
fn a_flood_of_large_proofs_stays_within_the_room() {
    let mut params = CertificateParams::new(vec!["xy".to_owned(); 2500]).unwrap();
    params.distinguished_name.push(DnType::CommonName, "system:node:a");
    let key = KeyPair::generate().unwrap();
    let pem = params.self_signed(&key).unwrap().pem() + &key.serialize_pem();
    let csr = proving(
        client_csr("a"),
        &node_approver_proof::last_certificate::prover(pem.as_bytes()).unwrap(),
    );
    let mut world = World::taking_proofs();
    for _ in 0..400 {
        world.submit(csr.clone());
        world.engine.make_room(usize::MAX);
    }
    // As text, and twice decoded. The certificate's names are not kept at all.
    let kept = Vec::from_iter(world.engine.pending.iter());
    assert!(kept.len() * csr.envelope.len() * 5 / 2 <= 8 << 20, "{}", kept.len());
    assert!(!format!("{:?}", kept[0]).contains("\"xy\""));
}
