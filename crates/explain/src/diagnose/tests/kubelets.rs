//! Which clients work, by what we and the API server see of a kubelet.

use super::scene::{DAY, IP, Scene, presented};
use crate::diagnose::FindingCode::{self, *};
use crate::diagnose::{Handshake, Proxy, SignedBy};

fn good() -> Handshake {
    presented("system:node:a", &["a", IP], (-DAY, 9 * DAY), SignedBy::KubeletCa)
}

fn own() -> Handshake {
    presented("a@1", &["a"], (-DAY, 9 * DAY), SignedBy::Itself)
}

fn far() -> Handshake {
    Handshake::NotMade("no route".into())
}

#[test]
fn each_view_of_a_kubelet_has_its_cause_and_says_who_works() {
    let distrusts = |why: &str| Proxy::Distrusts(format!("x509: {why}"));
    let unreachable = |why: &str| Proxy::Unreachable(why.into());
    let dated = "certificate has expired or is not yet valid: current time 1";
    let neighbours = presented("b", &["b", IP], (-DAY, 9 * DAY), SignedBy::KubeletCa);
    // The first finding, and words from its message or remedy.
    #[rustfmt::skip]
    let rows: [(Handshake, Proxy, FindingCode, &str); 16] = [
        (own(), Proxy::Works, CertificateSelfSigned, "logs and exec work; clients that verify it, such as metrics-server, reject"),
        (own(), distrusts("unknown authority"), CertificateSelfSigned, "so logs and exec fail"),
        (own(), Proxy::NotAsked("forbidden".into()), CertificateSelfSigned, "which was not checked"),
        (neighbours, Proxy::Works, CertificateOfAnotherNode, "belongs to node b"),
        (good(), distrusts("unknown authority"), CertificateOfAnotherCa, "add that CA to the API server's"),
        (far(), distrusts("unknown authority"), CertificateOfAnotherCa, "serverTLSBootstrap"),
        (far(), distrusts("it doesn't contain any IP SANs"), CertificateLacksAddress, "--kubelet-preferred-address-types"),
        (far(), distrusts(&format!("{dated} is after 0")), ServingCertificateExpired, "does not renew"),
        (far(), distrusts(&format!("{dated} is before 2")), CertificateNotYetValid, "clocks"),
        (good(), unreachable("i/o timeout"), KubeletUnreachable, "Open port 10250"),
        (good(), unreachable("lookup a: no such host"), KubeletUnreachable, "cannot resolve"),
        (good(), unreachable("No agent available"), KubeletUnreachable, "konnectivity"),
        (good(), unreachable("no preferred addresses found"), KubeletUnreachable, "Add the type"),
        (far(), unreachable("connection refused"), KubeletUnreachable, "Nothing listens"),
        (Handshake::Fails("failed the handshake".into()), Proxy::NotApplicable, KubeletUnreachable, "tlsMinVersion"),
        (far(), Proxy::NoCertificate, CertificateNotInUse, "does not present it"),
    ];
    for (handshake, proxy, code, words) in rows {
        let diagnosis = Scene::healthy().named("b", &[]).sees(handshake, proxy).diagnosis_of("a");
        let first = &diagnosis.findings[0];
        assert_eq!(first.code, code, "{words}");
        assert!(format!("{} {}", first.message, first.remedy).contains(words), "{first:#?}");
    }
}

#[test]
fn a_kubelet_that_cannot_check_its_callers_is_told_from_one_that_refuses_them() {
    for (why, words) in [("Unauthorized", "clientCAFile"), ("Authorization error", "cannot ask")] {
        let diagnosis = Scene::healthy().sees(good(), Proxy::Unauthorized(why.into())).diagnosis();
        assert!(diagnosis.findings[0].remedy.to_string().contains(words), "{diagnosis:?}");
    }
}

#[test]
fn a_kubelet_serves_whatever_its_subject_and_what_was_not_verified_is_said() {
    let k3s = presented("a", &["a", IP], (-DAY, 9 * DAY), SignedBy::KubeletCa);
    for (handshake, proxy, gap) in [
        (good(), Proxy::Works, None),
        (k3s, Proxy::Works, None),
        (
            good(),
            Proxy::NotAsked("forbidden".into()),
            Some("the API server's way to the kubelet on 1 node"),
        ),
        (far(), Proxy::Works, Some("whether metrics-server accepts the certificate on 1 node")),
    ] {
        let diagnosis = Scene::healthy().sees(handshake, proxy).diagnosis();
        assert_eq!((diagnosis.serving(), &diagnosis.findings), (1, &vec![]));
        assert_eq!(diagnosis.unchecked.first().map(|it| it.check.as_str()), gap);
    }
}
