//! Keys as people paste them, and the limits of the annotation.

use node_approver_explain::describe;
use node_approver_proof::{HostKey, HostKeyError, ProverError};

use super::*;

#[test]
fn limits_and_versions_are_named() {
    let annotation = |proofs: &[Value]| {
        json!({"version": 1, "time": at(0), "cluster": [cluster()], "proofs": proofs}).to_string()
    };
    let ssh = json!({"claim": {"ssh": "AAAA"}, "signature": ""});
    let certificate = json!({"claim": {"lastCertificate": "AAAA"}, "signature": ""});
    let padded = |length| format!("{:length$}", annotation(std::slice::from_ref(&ssh)));
    let mut world = World::taking_proofs();
    world.host(machine("m", "a"));
    for (text, expected) in [
        (padded(16_384), "is not enrolled"),
        (padded(16_385), "16385 bytes, past the limit"),
        (annotation(&vec![ssh.clone(); 8]), "is not enrolled"),
        (annotation(&vec![ssh.clone(); 9]), "9 proofs"),
        (annotation(&[]), "0 proofs"),
        (annotation(&[certificate]), "the certificate in the proof cannot be read"),
        (r#"{"version":2,"proofs":"of a new form"}"#.into(), "has version 2"),
    ] {
        let reason = world.judge(carrying(client_csr("a"), text)).unwrap_err();
        assert!(describe(&reason).contains(expected), "{reason:?}");
        assert_eq!(reason.code().as_str(), "proof-invalid");
    }

    let authorities: Vec<_> = (0..=255).map(|byte| KeyId::of(&[byte])).collect();
    let made = annotate(agent_csr("a").signed(), &authorities, at(0), &[ssh_key().0]);
    assert!(matches!(made, Err(ProofError::TooLarge(_))));
}

#[test]
fn keys_in_an_annotation_are_read_as_people_write_them() {
    let [a, b] = [ssh_key().1, ssh_key().1];
    let both = Ok(vec![a.parse().unwrap(), b.parse().unwrap()]);
    for (text, expected) in [
        (format!("{a} root@a, b\r\n\r\n{b}\r\n"), both.clone()),
        (format!("[\"{a}\", '{b}']"), both.clone()),
        (format!("# a:22 SSH-2.0\na,192.0.2.1 {a}\n[a]:22 {b}"), both),
        (format!("{a}\nssh-ed25519 AAAAC3"), Err(HostKeyError::Damaged)),
        (String::new(), Err(HostKeyError::Unknown)),
    ] {
        assert_eq!(Enrolment::read(Some(&text), None).unwrap().keys, expected, "{text}");
    }
}

#[test]
fn a_host_key_is_read_as_people_paste_it() {
    let (private, public) = ssh_keygen(&["-t", "ed25519"]);
    let key = public.parse::<HostKey>().unwrap();
    let bare = public.replace(" root@a host\n", "");
    let id = KeyId::of(b"an endorsement key");
    for (text, expected) in [
        (bare.clone(), Ok(key)),
        (format!("\u{feff}  {}\r\n", bare.replace(' ', "\t")), Ok(key)),
        (format!("# a:22 SSH-2.0-OpenSSH_9.2\n[a]:2222,192.0.2.1 {bare}\n"), Ok(key)),
        (HostKey::tpm(id).to_string(), Ok(HostKey::tpm(id))),
        (format!(" tpm-ek:sha256:{id}\n").to_uppercase(), Ok(HostKey::tpm(id))),
        ("tpm-ek:sha256:9f2c".into(), Err(HostKeyError::TpmHash)),
        (format!("tpm-ek:sha1:{id}"), Err(HostKeyError::TpmHash)),
        (String::new(), Err(HostKeyError::Unknown)),
        ("SHA256:uNiVztksCsDhcc0u9e8BujQXVUpKZIDTMczCvj3tD2s".into(), Err(HostKeyError::Unknown)),
        (private, Err(HostKeyError::Private)),
        (format!("{bare} {bare}"), Err(HostKeyError::Several)),
        (format!("{bare}\ntpm-ek:sha256:{id}"), Err(HostKeyError::Several)),
        (bare.get(..60).unwrap().into(), Err(HostKeyError::Damaged)),
        (bare.replace("ssh-ed25519", "ssh-rsa"), Err(HostKeyError::Damaged)),
        (ssh_keygen(&["-t", "rsa", "-b", "1024"]).1, Err(HostKeyError::RsaSize(1024))),
    ] {
        assert_eq!(text.parse::<HostKey>(), expected, "{text}");
    }
}

#[test]
fn a_private_key_that_cannot_sign_says_why() {
    let (private, public) = ssh_keygen(&["-t", "ed25519"]);
    for (text, expected) in [
        (format!("\n{}\n", private.replace('\n', " \r\n")), None),
        (public, Some(ProverError::Public)),
        (ssh_keygen(&["-t", "ed25519", "-N", "a phrase"]).0, Some(ProverError::Encrypted)),
        (ssh_keygen(&["-t", "rsa", "-b", "1024"]).0, Some(HostKeyError::RsaSize(1024).into())),
        (private.get(..200).unwrap().into(), Some(ProverError::NotOpenSsh)),
    ] {
        assert_eq!(node_approver_proof::ssh::prover(&text).err(), expected);
    }
}
