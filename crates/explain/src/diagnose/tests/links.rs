//! Breaks a healthy node at each link, and at any two at once, with errors that nobody has seen.

use node_approver_core::Kind::{self, Client, Serving};
use node_approver_core::{Csr, CsrCondition, CsrState, Node};

use super::scene::{DAY, IP, Scene, at, presented, request};
use crate::diagnose::Link::{self, *};
use crate::diagnose::{Finding, Handshake, Probe, Proxy, SignedBy, State};

/// Breaks one link of node `a`, and has the cluster say this about it.
type Break = for<'s> fn(&'s mut Scene, &str) -> &'s mut Scene;

fn says<'s>(scene: &'s mut Scene, object: &str, text: &str) -> &'s mut Scene {
    scene.seen.messages.objects.entry(object.into()).or_default().status.push(text.into());
    scene
}

fn node_says<'s>(scene: &'s mut Scene, text: &str) -> &'s mut Scene {
    says(scene, "Node a", text)
}

fn silent(scene: &mut Scene) -> &mut Scene {
    scene.node(-60).change_node(|a| Node { ready: false, is_unreachable: true, ..a })
}

/// Unless another break has already changed what is seen of the kubelet.
fn unseen(scene: &mut Scene) -> &mut Scene {
    if scene.seen.unprobed.proxy == Proxy::Works {
        scene.probe(Probe::skipped("no route"));
    }
    scene
}

fn bare(scene: &mut Scene) -> &mut Scene {
    scene.issue(Serving, "a", -DAY, -9).sees(Handshake::NoCertificate, Proxy::NoCertificate)
}

fn denied(kind: Kind, text: &str) -> Csr {
    let condition = CsrCondition { message: text.into(), ..CsrCondition::default() };
    let names: &[&str] = if kind == Serving { &["a", IP] } else { &[] };
    Csr { state: CsrState::Denied(condition), ..request(kind, "a", names, -2) }
}

fn good() -> Handshake {
    presented("system:node:a", &["a", IP], (-DAY, 9 * DAY), SignedBy::KubeletCa)
}

fn shared(scene: &mut Scene) -> &mut Scene {
    let boots = vec![("one".into(), at(-9), at(-1)), ("two".into(), at(-8), at(0))];
    scene.seen.messages.objects.entry("Node a".into()).or_default().boots = boots;
    scene
}

#[rustfmt::skip]
const BREAKS: [(Link, Break); 16] = [
    (Machine, |s, text| says(unseen(silent(s)).failed_machine("a"), "Machine a", text)),
    (ReachesApi, |s, text| node_says(silent(s), text)),
    (ClientRequest, |s, text| node_says(s.node(-DAY).issue(Client, "a", -9 * DAY, -60), text)),
    (ClientApproved, |s, text| unseen(silent(s)).submit(denied(Client, text))),
    (ClientIssued, |s, text| node_says(silent(s).approve(Client, "a", -5), text)),
    (ClientInUse, |s, text| node_says(s.node(-DAY).issue(Client, "a", 60, DAY), text)),
    (Link::Node, |s, text| node_says(shared(s), text)),
    (Heartbeat, |s, text| node_says(unseen(silent(s)), text)),
    (Addresses, |s, text| node_says(unseen(s.named("a", &[])), text)),
    (ServingRequest, |s, text| node_says(bare(s), text)),
    (ServingApproved, |s, text| bare(s).submit(denied(Serving, text))),
    (ServingIssued, |s, text| node_says(bare(s).approve(Serving, "a", -5), text)),
    (Presented, |s, text| node_says(s.sees(Handshake::NoCertificate, Proxy::NoCertificate), text)),
    (Trusted, |s, text| s.sees(good(), Proxy::Distrusts(format!("x509: {text}")))),
    (Reachable, |s, text| s.sees(good(), Proxy::Unreachable(text.into()))),
    (Authorized, |s, text| s.sees(good(), Proxy::Unauthorized(text.into()))),
];

/// The first broken link as `wait` has it, which `doctor` must have too, and all that `doctor` lists.
fn account(scene: &mut Scene) -> (Finding, Vec<Finding>) {
    let cluster = scene.view();
    let (chain, mut diagnosis) = (cluster.chain(&"a".parse().unwrap()), cluster.diagnose());
    assert!(!chain.works());
    assert_eq!(chain.obstacle, diagnosis.chains[0].obstacle);
    diagnosis.findings.retain(|it| it.is_break);
    assert_eq!(chain.obstacle.as_ref(), diagnosis.findings.first());
    for finding in &diagnosis.findings {
        let remedy = finding.remedy.to_string();
        let harm = ["kubectl delete node", "quarantine", "delete the Machine"];
        assert!(!remedy.is_empty() && !harm.iter().any(|it| remedy.contains(it)), "{finding:#?}");
    }
    (chain.obstacle.unwrap(), diagnosis.findings)
}

fn never_seen(rng: &mut fastrand::Rng) -> String {
    format!("E{}: {}", rng.u32(..), String::from_iter((0..12).map(|_| rng.uppercase())))
}

#[test]
fn every_link_of_a_healthy_node_holds() {
    let chain = Scene::healthy().sees(good(), Proxy::Works).view().chain(&"a".parse().unwrap());
    assert!(Link::ALL.iter().all(|link| *chain.state(*link) == State::Holds), "{chain:#?}");
}

#[test]
fn a_break_is_named_by_its_link_and_quoted_whatever_it_says() {
    assert!(BREAKS.iter().map(|(link, _)| link).eq(Link::ALL));
    let mut rng = fastrand::Rng::with_seed(1);
    for (link, break_it) in BREAKS {
        let text = never_seen(&mut rng);
        let (first, _) = account(break_it(&mut Scene::healthy(), &text));
        assert_eq!(first.link, Some(link), "{first:#?}");
        assert!(first.text().contains(&text), "{first:#?}");
        let is_hedged = first.remedy.to_string().contains("not one that we know");
        assert_eq!(is_hedged, matches!(link, Trusted | Reachable | Authorized), "{first:#?}");
    }
}

#[test]
fn of_two_breaks_the_earlier_is_the_finding_and_its_remedy_mends_both() {
    let (mut rng, mut both_shown) = (fastrand::Rng::with_seed(2), 0);
    for (index, (early, break_early)) in BREAKS.into_iter().enumerate() {
        // Two breaks of one certificate mostly rule each other out: a request is denied or approved.
        let is_other = |link: &Link| {
            (early < Addresses && *link >= Addresses) || early == Addresses || early == Link::Node
        };
        for (late, break_late) in BREAKS.into_iter().skip(index + 1).filter(|it| is_other(&it.0)) {
            let [one, other] = [(); 2].map(|()| never_seen(&mut rng));
            let (first, all) =
                account(break_early(break_late(&mut Scene::healthy(), &other), &one));
            // A silent node whose kubelet is seen to answer has failed earlier than at its heartbeat.
            let is_earlier = first.link == Some(ReachesApi) && early == Heartbeat;
            let is_unseen =
                first.link == Some(Heartbeat) && early == ReachesApi && late == Addresses;
            assert!(
                first.link == Some(early) || is_earlier || is_unseen,
                "{early}, {late}: {all:#?}"
            );
            assert!(first.text().contains(&one), "{early}, {late}: {first:#?}");
            let mut steps = all.iter().flat_map(|it| &it.remedy.0);
            assert!(steps.all(|step| first.remedy.0.contains(step)), "{early}, {late}: {all:#?}");
            // A kubelet that is down cannot be blamed for what it does not list, ask for or present.
            let is_shown = all.iter().any(|it| it.link == Some(late));
            assert!(
                is_shown || matches!(late, Addresses | ServingRequest),
                "{early}, {late}: {all:#?}"
            );
            both_shown += usize::from(is_shown);
        }
    }
    assert!(both_shown > 50, "{both_shown}");
}
