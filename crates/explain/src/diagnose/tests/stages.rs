use std::collections::HashSet;
use std::mem::discriminant;

use node_approver_core::model::Kind::{Client, Serving};
use node_approver_core::model::Node;
use node_approver_core::model::{Csr, CsrState};
use node_approver_core::trust::Operator;

use super::scene::{DAY, Scene, at, no_certificate, proxied, renewal, request, ruled};
use crate::diagnose::{Probe, Proxy, Stage};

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

/// What has happened, to which node, and how its stage begins.
#[rustfmt::skip]
const STAGES: &[(Events, &str, &str)] = &[
    (|s| s, "b", "has no Node and no pending client request"),
    (|s| s.ask(Client, "b", &[], 0), "b", "client request waits (no-host)"),
    (|s| s.ask(Client, "b", &[], 0).machine("b", -1, None), "b", "client request waits for approval"),
    (|s| s.approve(Client, "b", 0), "b", "client request is approved and waits for the signer"),
    (|s| s.issue(Client, "b", 0, DAY), "b", "has a client certificate, but no Node yet"),
    (bare, "a", "presents no serving certificate"),
    (|s| bare(s).ask(Serving, "a", &["x"], 0), "a", "serving request waits (name-not-on-host)"),
    (|s| bare(s).ask(Serving, "a", &["a"], 0), "a", "serving request waits for approval"),
    (|s| bare(s).approve(Serving, "a", 0), "a", "serving request is approved and waits"),
    (|s| s.probe(proxied(Proxy::Unreachable("refused".into()))), "a", "cannot be reached: refused"),
    (|s| s.probe(Probe::skipped("forbidden")), "a", "cannot be checked: forbidden"),
    (|s| bare(s).issue(Client, "a", 0, DAY), "a", "presents no serving certificate yet, but has just got"),
    (|s| bare(s).issue(Serving, "a", 0, DAY), "a", "has just got its serving certificate"),
    (|s| bare(s).submit(ruled(CsrState::Denied, -1)), "a", "the serving request csr-4"),
    (|s| s.node(-DAY).issue(Client, "a", -9 * DAY, -60), "a", "it has been silent since"),
    (|s| automatic(s).ask(Client, "a", &[], -2), "a", "client request waits for approval"),
    (|s| automatic(s).submit(explained()), "a", "client request waits; the approver says node-locked-out: why"),
    (|s| s, "a", "serves"),
    // Neither a renewal nor an impostor stops a working node.
    (|s| s.ask(Serving, "a", &["x"], 0), "a", "serves"),
    (|s| s.submit(renewal("a", 0)).approve(Client, "a", 0), "a", "serves"),
    (|s| s.ask(Client, "a", &[], 0), "a", "serves"),
    // Its port answers and its recorded certificate is valid, but it is silent and asks.
    (locked_out, "a", "client request waits (node-locked-out)"),
    (confirmed, "a", "client request waits for approval"),
    (|s| locked_out(s).approve(Client, "a", 0), "a", "client request is approved and waits"),
    (|s| locked_out(s).issue(Client, "a", 0, DAY), "a", "serves"),
];

#[test]
fn a_node_is_at_the_first_step_that_it_has_not_taken() {
    let mut scene = Scene::healthy();
    let unseen = Stage::of(&"a".parse().unwrap(), None, &scene.view());
    assert_eq!(unseen, Stage::Checking);

    let mut shown = HashSet::from([discriminant(&unseen)]);
    for (row, (events, node, words)) in STAGES.iter().enumerate() {
        scene = Scene::healthy();
        let (node, cluster) = (node.parse().unwrap(), events(&mut scene).view());
        let stage = Stage::of(&node, Some(cluster.observed.probe(&node)), &cluster);
        assert!(stage.to_string().starts_with(words), "row {row}: {stage}");
        assert_eq!(stage.remedy(&node, &cluster).is_empty(), stage == Stage::Serving, "row {row}");
        shown.insert(discriminant(&stage));
    }
    assert_eq!(shown.len(), 11, "a stage has no row");
}

#[test]
fn newcomers_are_those_admitted_and_not_those_who_only_ask() {
    let mut scene = Scene::healthy();
    scene.ask(Client, "leaked", &[], 0).issue(Client, "deleted", -30, DAY);
    scene.ask(Client, "welcome", &[], 0).machine("welcome", -1, None);
    scene.approve(Client, "approved", 0).issue(Client, "issued", -1, DAY);
    let pending = scene.view().requests;
    let newcomers: HashSet<&str> = pending.joining_nodes(at(0)).map(|node| node.as_str()).collect();
    assert_eq!(newcomers, ["welcome", "approved", "issued"].into());
}
