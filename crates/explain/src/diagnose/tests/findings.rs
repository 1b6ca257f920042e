use std::collections::BTreeSet;

use node_approver_core::Kind::{self, Client, Serving};
use node_approver_core::{CsrState, Node, Rule};

use super::scene::{DAY, IP, Scene, no_certificate, presented, proxied, renewal, ruled};
use crate::diagnose::FindingCode::{self, *};
use crate::diagnose::SignedBy::{self, KubeletCa};
use crate::diagnose::{ApproverState, Probe, Proxy};

type Trouble = fn(&mut Scene) -> &mut Scene;

fn approver(scene: &mut Scene, presence: ApproverState) -> &mut Scene {
    scene.seen.approver = presence;
    scene
}

fn paused_with_proofs(scene: &mut Scene) -> &mut Scene {
    let mut config = scene.engine.config().clone();
    (config.recovery.with_proof, config.client.paused_because) = (true, Some("for repairs".into()));
    scene.engine.reconfigure(config);
    scene
}

fn bypassed(scene: &mut Scene) -> &mut Scene {
    scene.seen.auto_approve_bindings = Some(Ok(vec!["auto".into()]));
    scene
}

fn any_address() -> Rule {
    Rule { ip_ranges: vec![Default::default()], nodes: ".*".parse().unwrap(), ..Rule::default() }
}

fn unknown() -> ApproverState {
    ApproverState::Unknown("forbidden".into())
}

fn unchecked() -> Probe {
    Probe::skipped("no route")
}

fn misconfigured(scene: &mut Scene) -> &mut Scene {
    scene.seen.config_error = Some("line 2".into());
    scene
}

fn redacted(scene: &mut Scene) -> &mut Scene {
    scene.log.note_redacted(&ruled(|_| CsrState::Pending, -1));
    scene
}

/// A certificate a minute, the last at `end`.
fn issued_often<'s>(
    scene: &'s mut Scene,
    kind: Kind,
    node: &str,
    end: i64,
    life: i64,
) -> &'s mut Scene {
    (end - 3..=end).fold(scene, |scene, time| scene.issue(kind, node, time, time + life))
}

const VALID: (i64, i64) = (-DAY, 9 * DAY);

fn shows<'s>(
    scene: &'s mut Scene,
    node: &str,
    names: &[&str],
    lifetime: (i64, i64),
    by: SignedBy,
) -> &'s mut Scene {
    scene.sees(presented(&format!("system:node:{node}"), names, lifetime, by), Proxy::NotApplicable)
}

/// A trouble, its findings in their order, and words from the first of them.
#[rustfmt::skip]
const TROUBLES: &[(Trouble, &[FindingCode], &str)] = &[
    (paused_with_proofs, &[NoUnattendedRecovery], "for repairs"),
    (|s| s.ca(-1), &[SignerExpired], "issues nothing"),
    (|s| s.ca(-9).approve(Serving, "a", -5), &[SignerExpired, ApprovedNotIssued], "expired at"),
    (|s| s.ca(3 * DAY), &[SignerExpiring], "expires in 3d"),
    (|s| s.api_server(30 * DAY), &[ControlPlaneExpiring], "expires in 30d"),
    (|s| s.approve(Client, "b", -5).approve(Client, "c", -1), &[ApprovedNotIssued], "2 approved requests"),
    (|s| approver(s, ApproverState::NotRunning("it left".into())), &[ApproverNotRunning], "it left"),
    (|s| approver(s, unknown()).ask(Serving, "a", &["a"], -1), &[ApproverNotRunning], "1 request could"),
    (|s| s.ask(Serving, "a", &["a"], -1), &[ApproverStalled], "pod leads"),
    (bypassed, &[ApproverBypassed], "auto lets"),
    (|s| s.impostor().issue(Client, "a", -1, DAY), &[SecondHolder], "from a bootstrap request"),
    (|s| s.ask(Serving, "a", &["a", "192.0.2.9"], -9).ask(Serving, "a", &["a", IP], -5).ask(Serving, "a", &["a", "192.0.2.9"], 0),
        &[ApproverStalled, NodeShared, RequestHeld], "pod leads"),
    (|s| s.node(-60).ask(Client, "a", &[], -1), &[NodeLockedOut], "is silent"),
    (|s| s.submit(renewal("a", -1)), &[RenewalNotApproved], "is 1m old"),
    (|s| s.ask(Client, "b", &[], -30).ask(Client, "b", &[], -15), &[UnknownHostRetrying], "2 times in 30m"),
    (|s| s.ask(Client, "b", &[], -1), &[RequestHeld], "bears the name b"),
    (|s| s.ask(Client, "a", &[], -1), &[RequestHeld], "impostor"),
    (|s| s.ask(Serving, "a", &["kubernetes.default"], -1), &[RequestRefused], "kubernetes.default"),
    (|s| s.machine("a", -DAY, None), &[MachineNotLinked], "not linked to Node a"),
    (|s| s.machine("b", -DAY, None), &[MachineNotLinked], "has no Node after 1d"),
    (|s| s.record(r#"{"version": 99}"#), &[RecordUnusable], "version 99"),
    (|s| s.probe(no_certificate()), &[CertificateNotInUse, NoServingCertificate], "does not present it"),
    (|s| s.probe(no_certificate()).issue(Serving, "a", 0, DAY), &[NoServingCertificate], "presents no certificate"),
    (|s| s.probe(no_certificate()).issue(Serving, "a", -DAY, -9), &[KubeletNotAsking, NoServingCertificate], "has no request"),
    (|s| s.probe(proxied(Proxy::Distrusts("x509: unknown authority".into()))), &[CertificateOfAnotherCa, NoServingCertificate], "x509"),
    (|s| shows(s, "a", &["a"], VALID, SignedBy::Itself), &[CertificateSelfSigned, NoServingCertificate], "is self-signed"),
    (|s| shows(s, "a", &["a", IP], VALID, SignedBy::Another("is odd".into())), &[CertificateOfAnotherCa, NoServingCertificate], "that is odd"),
    (|s| shows(s, "b", &["b", IP], VALID, KubeletCa), &[CertificateOfAnotherNode, NoServingCertificate], "belongs to node b"),
    (|s| shows(s, "a", &["a", IP], (-DAY, -1), KubeletCa), &[ServingCertificateExpired, NoServingCertificate], "expired at"),
    (|s| shows(s, "a", &["a", IP], (9, DAY), KubeletCa), &[CertificateNotYetValid, NoServingCertificate], "not valid before"),
    (|s| shows(s, "a", &["a"], VALID, KubeletCa), &[CertificateLacksAddress, NoServingCertificate], "lacks 192.0.2.1"),
    (|s| shows(s, "a", &[IP], VALID, KubeletCa), &[CertificateLacksHostname], "those that dial its hostname"),
    (|s| s.named("a", &["192.0.2.9"]), &[CertificateLacksAddress, RenewalWouldWait], "last known certificate lacks"),
    (|s| s.named("a", &[IP, "x"]), &[RenewalWouldWait], "would be held: x is not"),
    (|s| s.named("a", &[IP, "kubernetes"]), &[RenewalWouldWait], "would be refused"),
    (|s| s.named("a", &[]).probe(unchecked()), &[NodeHasNoAddress], "lists no address"),
    (|s| s.named("a", &["a"]).probe(no_certificate()), &[NodeHasNoAddress, NoServingCertificate], "no IP address"),
    (|s| s.sees(presented("a", &["a", IP], VALID, KubeletCa), Proxy::Unauthorized("401".into())), &[KubeletRejectsApiServer], "401"),
    (|s| s.change_node(|a| Node { ready: false, ..a }).probe(unchecked()), &[NodeNotReady], "not Ready"),
    (|s| s.named("b", &[IP]), &[NodeAddressShared, NodeAddressShared, RenewalWouldWait], "Node b is at 192.0.2.1 too"),
    (|s| s.node(-60), &[NodeSilent], "has been silent since"),
    (|s| s.submit(ruled(CsrState::Denied, -2)).submit(ruled(CsrState::Denied, -1)), &[RequestDenied], "2 serving requests, csr-4"),
    (|s| s.submit(ruled(CsrState::Failed, -1)), &[RequestFailed], r#"by rival (No: "why")"#),
    (redacted, &[RequestRedacted], "is redacted"),
    (|s| s.configure(|it| it.client.enabled = false).ask(Client, "b", &[], -1), &[JoinNotApproved], "is 1m old"),
    (|s| s.failed_machine("b"), &[MachineFailed], "has failed"),
    (|s| s.machine("b", -DAY, Some("b")), &[NodeMissing], "no such Node"),
    (|s| s.machine("b", -20, None).issue(Client, "b", -10, DAY), &[NodeMissing], "has a client certificate, but no Node"),
    (|s| issued_often(s, Serving, "a", 0, DAY).probe(no_certificate()), &[KubeletKeepsAsking, NoServingCertificate], "4 like serving"),
    (|s| shows(issued_often(s, Serving, "a", 0, DAY), "a", &["a", IP], (-3 * DAY, DAY), KubeletCa), &[KubeletKeepsAsking], "4 like serving"),
    (|s| issued_often(s, Client, "a", 0, DAY), &[KubeletKeepsAsking], "4 like client"),
    (|s| issued_often(s, Client, "b", 0, DAY), &[KubeletKeepsAsking], "4 like client"),
    (misconfigured, &[ConfigInvalid], "line 2"),
    (|s| s.probe(unchecked()).issue(Serving, "a", -DAY, -1).ask(Serving, "a", &["x"], -1),
        &[RequestHeld, NoServingCertificate], "x is not"),
    (|s| s.probe(unchecked()).issue(Serving, "a", -DAY, -9).approve(Serving, "a", -1),
        &[ApprovedNotIssued, NoServingCertificate], "the signer is at fault"),
    (|s| s.probe(proxied(Proxy::Unreachable("refused".into()))), &[KubeletUnreachable], "refused"),
    (|s| s.issue(Serving, "a", -9 * DAY, 60), &[CertificateExpiring], "serving certificate expires in 1h"),
    (|s| s.node(-DAY).issue(Client, "a", -9 * DAY, -60), &[ClientCertificateExpired, CertificateExpiring], "client certificate expired"),
    (|s| s.node(60), &[NodeClockAhead], "1h ahead"),
    (|s| s.node(-DAY).issue(Client, "a", 60, DAY), &[CertificateNotYetValid], "client certificate is not valid before"),
    (|s| s.quarantine(), &[RenewalWouldWait, NodeQuarantined], "a is in quarantine"),
    (|s| s.configure(|it| it.serving.rules.push(any_address())), &[RuleTooWide], "rule 1"),
    (|s| s.configure(|it| it.client.join_window *= 360), &[JoinWindowTooWide], "is 30d"),
];

#[test]
fn each_trouble_has_its_findings_with_the_cause_first() {
    let mut wrong = Vec::new();
    for (trouble, codes, words) in TROUBLES {
        let findings = trouble(&mut Scene::healthy()).findings();
        let is_right = findings.iter().map(|each| &each.code).eq(*codes)
            && findings[0].message.contains(words)
            && findings.iter().all(|finding| !finding.remedy.0.is_empty());
        wrong.extend(
            (!is_right)
                .then(|| (words, Vec::from_iter(findings.iter().map(|it| (it.code, it.text()))))),
        );
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    let shown: BTreeSet<_> = TROUBLES.iter().flat_map(|(_, codes, _)| *codes).collect();
    assert_eq!(shown, FindingCode::ALL.iter().collect());
}

#[test]
fn what_is_under_way_or_over_is_no_finding() {
    let harmless: [Trouble; 17] = [
        |s| s,
        |s| issued_often(s, Client, "a", -3, DAY),
        |s| issued_often(s, Client, "a", 0, 2),
        |s| shows(issued_often(s, Serving, "a", 0, DAY), "a", &["a", IP], (-5, DAY), KubeletCa),
        |s| shows(issued_often(s, Serving, "a", 0, DAY), "a", &["a", IP], VALID, KubeletCa),
        |s| s.machine("b", -20, None).issue(Client, "b", -1, DAY),
        |s| s.issue(Client, "scaled-down", -10, DAY),
        |s| s.node(-2),
        |s| s.change_node(|a| Node { ready: false, ..a }),
        |s| s.submit(ruled(CsrState::Denied, -3)).issue(Serving, "a", -1, DAY),
        |s| s.approve(Serving, "a", 0),
        |s| s.ask(Serving, "a", &["a"], 0),
        |s| s.machine("b", -10, None),
        |s| s.submit(renewal("a", 0)),
        |s| s.submit(renewal("a", -3)).issue(Client, "a", -1, DAY),
        |s| s.issue(Client, "a", -9 * DAY, -60),
        |s| bypassed(s).configure(|settings| settings.client.enabled = false),
    ];
    for (row, change) in harmless.into_iter().enumerate() {
        assert_eq!(change(&mut Scene::healthy()).findings(), [], "row {row}");
    }
}

#[test]
fn a_request_that_its_node_has_left_behind_is_called_that() {
    let rows: [(Trouble, bool); 6] = [
        (|s| s.ask(Client, "a", &[], -30).issue(Client, "a", -15, DAY), true),
        (|s| s.ask(Client, "a", &[], -9).issue(Client, "a", -8, DAY), false),
        (|s| s.ask(Client, "a", &[], -30), false),
        (|s| s.ask(Serving, "a", &["x"], -9).issue(Serving, "a", -8, DAY), true),
        (
            |s| s.named("a", &[IP, "x"]).ask(Serving, "a", &["x"], -9).issue(Serving, "a", -8, DAY),
            false,
        ),
        (|s| s.ask(Serving, "a", &["x"], -9), false),
    ];
    for (row, (events, is_left_over)) in rows.into_iter().enumerate() {
        let finding = events(&mut Scene::healthy()).findings().remove(0);
        assert_eq!(finding.code, RequestHeld, "row {row}");
        assert_eq!(
            finding.remedy.to_string().ends_with("delete csr csr-3`."),
            is_left_over,
            "row {row}: {finding:?}"
        );
    }
}

#[test]
fn a_remedy_begins_and_ends_with_what_the_rest_of_the_cluster_suggests() {
    #[rustfmt::skip]
    let rows: [(Trouble, &str, &str); 8] = [
        (|s| s.ask(Client, "b", &[], -10), "Wait for", "ipRanges: ['192.0.2.0/24']}`."),
        (|s| s.ask(Client, "b", &[], -20), "Wait for", "deletes the request within a day."),
        (|s| s.ask(Serving, "b", &["b"], -20), "If it is the node's", "deletes the request within a day."),
        (|s| s.ask(Client, "a.lan", &[], -1), "One host is one node", "once it is silent."),
        (|s| s.named("b", &[]).ask(Client, "b.lan", &[], -1), "Wait for", "]}`."),
        (|s| s.node(-60).named("b", &[]).ask(Client, "b.lan", &[], -1), "Node b is silent, and b.lan seems", "shut it down."),
        (|s| s.ask(Client, "localhost.localdomain", &[], -1), "The machine had no hostname", "restart the kubelet."),
        (|s| s.named("b", &[IP, "b"]).ask(Serving, "b", &["b", IP], -1), "If two machines have it", "1 more reason."),
    ];
    for (events, start, end) in rows {
        let findings = events(&mut Scene::healthy()).findings();
        let remedy = &findings.iter().find(|it| it.code == RequestHeld).unwrap().remedy.to_string();
        assert!(remedy.starts_with(start) && remedy.ends_with(end), "{remedy}");
    }
}

#[test]
fn what_cannot_be_checked_is_said_and_not_counted_as_serving() {
    let mut scene = Scene::healthy();
    let healthy = shows(&mut scene, "a", &["a", IP], VALID, KubeletCa).diagnosis();
    assert_eq!((healthy.serving(), healthy.unchecked), (1, vec![]));

    scene.seen.auto_approve_bindings = Some(Err("forbidden".into()));
    let blind = approver(&mut scene, unknown()).probe(unchecked()).diagnosis();
    assert_eq!((blind.serving(), &blind.findings), (0, &vec![]));
    assert_eq!(
        Vec::from_iter(blind.unchecked.iter().map(|gap| &gap.check)),
        ["whether the approver runs", "auto-approve bindings", "the kubelet on 1 node"]
    );
}

#[test]
fn of_several_machines_for_one_node_the_same_is_always_named() {
    let messages = || {
        let mut scene = Scene::healthy();
        for machine in ["m1", "m2", "m3", "m4"] {
            scene.machine(machine, -600, Some("gone"));
        }
        Vec::from_iter(scene.findings().into_iter().map(|it| it.message))
    };
    let first = messages();
    assert!(first.iter().any(|it| it.contains("Machine m")), "{first:?}");
    assert!((0..20).all(|_| messages() == first));
}
