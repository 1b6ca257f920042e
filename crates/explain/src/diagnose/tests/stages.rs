use std::collections::HashSet;

use node_approver_core::Kind::{Client, Serving};
use node_approver_core::{Csr, CsrState, Node, Operator};

use super::scene::{DAY, Scene, no_certificate, proxied, renewal, request, ruled};
use crate::diagnose::{Probe, Proxy};

type Events = fn(&mut Scene) -> &mut Scene;

fn bare(scene: &mut Scene) -> &mut Scene {
    scene.issue(Serving, "a", -DAY, -9).probe(no_certificate())
}

fn locked_out(scene: &mut Scene) -> &mut Scene {
    scene.node(-60).ask(Client, "a", &[], -2)
}

fn confirmed(scene: &mut Scene) -> &mut Scene {
    let operator = Operator { locked_out: ["a".parse().unwrap()].into(), ..Operator::default() };
    let noticed = |node| Node { is_unreachable: true, ..node };
    locked_out(scene).change_node(noticed).engine.set_operator(operator);
    scene
}

/// A command watches an approver that recovers nodes by itself.
fn automatic(scene: &mut Scene) -> &mut Scene {
    scene.engine.set_operator(Operator { is_present: true, ..Operator::default() });
    scene.configure(|settings| settings.recovery.automatic = true).node(-60)
}

fn explained() -> Csr {
    let published_reason = Some("node-locked-out: why.\nRemedy: So.\n(request 7)".into());
    Csr { uid: "7".into(), published_reason, ..request(Client, "a", &[], -2) }
}

/// What has happened, to which node, and its first link that does not hold, with how the message begins.
#[rustfmt::skip]
const STAGES: &[(Events, &str, &str)] = &[
    (|s| s, "b", "node: it has no Node and no pending client request"),
    (|s| s.machine("b", -1, None), "b", "client-request: it has no Node and no pending client request"),
    (|s| s.ask(Client, "b", &[], 0), "b", "client-approved: no Machine or declared host"),
    (|s| s.ask(Client, "b", &[], 0).machine("b", -1, None), "b", "client-approved: client request waits for approval"),
    (|s| s.approve(Client, "b", 0), "b", "client-issued: client request is approved and waits for the signer"),
    (|s| s.issue(Client, "b", 0, DAY), "b", "node: it has a client certificate, but no Node yet"),
    (bare, "a", "serving-request: it presents no serving certificate"),
    (|s| bare(s).ask(Serving, "a", &["x"], 0), "a", "serving-approved: x is not an address"),
    (|s| bare(s).ask(Serving, "a", &["a"], 0), "a", "serving-approved: serving request waits for approval"),
    (|s| bare(s).approve(Serving, "a", 0), "a", "serving-issued: serving request is approved and waits"),
    (|s| s.probe(proxied(Proxy::Unreachable("refused".into()))), "a", "reachable: its kubelet cannot be reached"),
    (|s| s.probe(Probe::skipped("forbidden")), "a", "unknown"),
    (|s| bare(s).issue(Client, "a", 0, DAY), "a", "serving-request: it presents no serving certificate yet"),
    (|s| bare(s).issue(Serving, "a", 0, DAY), "a", "presented: its kubelet presents no certificate"),
    (|s| bare(s).submit(ruled(CsrState::Denied, -1)), "a", "serving-approved: the serving request csr-4"),
    (|s| s.node(-DAY).issue(Client, "a", -9 * DAY, -60), "a", "client-request: it has been silent since"),
    (|s| automatic(s).ask(Client, "a", &[], -2), "a", "client-approved: client request waits for approval"),
    (|s| automatic(s).submit(explained()), "a", "client-approved: the approver says node-locked-out: why"),
    (|s| s, "a", "serves"),
    // Neither a renewal nor an impostor stops a working node.
    (|s| s.ask(Serving, "a", &["x"], 0), "a", "serves"),
    (|s| s.submit(renewal("a", 0)).approve(Client, "a", 0), "a", "serves"),
    (|s| s.ask(Client, "a", &[], 0), "a", "serves"),
    // Its port answers and its recorded certificate is valid, but it is silent and asks.
    (locked_out, "a", "client-approved: Node a exists and is silent"),
    (confirmed, "a", "client-approved: client request waits for approval"),
    (|s| locked_out(s).approve(Client, "a", 0), "a", "client-issued: client request is approved and waits"),
    (|s| locked_out(s).issue(Client, "a", 0, DAY), "a", "serves"),
];

#[test]
fn a_node_is_at_the_first_link_that_does_not_hold() {
    let mut wrong = Vec::new();
    for (row, (events, node, words)) in STAGES.iter().enumerate() {
        let chain = events(&mut Scene::healthy()).view().chain(&node.parse().unwrap());
        let said = match &chain.obstacle {
            Some(it) if it.remedy.0.is_empty() => "no remedy".to_owned(),
            Some(it) => format!("{}: {}", it.link.unwrap(), it.message),
            None => if chain.works() { "serves" } else { "unknown" }.to_owned(),
        };
        wrong.extend((!said.starts_with(words)).then_some((row, said)));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn newcomers_are_those_admitted_and_not_those_who_only_ask() {
    let mut scene = Scene::healthy();
    scene.ask(Client, "leaked", &[], 0).issue(Client, "deleted", -30, DAY);
    scene.ask(Client, "welcome", &[], 0).machine("welcome", -1, None);
    scene.approve(Client, "approved", 0).issue(Client, "issued", -1, DAY);
    let cluster = scene.view();
    let newcomers: HashSet<&str> = cluster.joining().map(|node| node.as_str()).collect();
    assert_eq!(newcomers, ["welcome", "approved", "issued"].into());
}
