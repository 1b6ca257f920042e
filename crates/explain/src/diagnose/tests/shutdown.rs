//! Until when the cluster may stay off. Node `a`'s certificates expire in 20 days, the CA in 1,000.

use node_approver_core::{Config, Csr, Kind};
use node_approver_proof::DRILL_SIGNER;
use serde_json::{Value, json};

use super::scene::{DAY, Scene, at, request};
use crate::diagnose::ClusterView;

fn scene(drill: Value) -> Scene {
    let (mut scene, mut config) = (Scene::healthy(), Config::default());
    config.recovery.with_proof = true;
    scene.engine.reconfigure(config);
    scene.record(&json!({"version": 1, "node": "a", "nodeUID": "uid", "drill": drill}).to_string());
    scene.api_server(65 * DAY);
    scene
}

#[test]
fn the_first_thing_to_end_sets_the_date() {
    let passed = |hours: i64| json!({"at": at(-60 * hours), "asAgent": true});
    let with = |key: &str, value: Value| {
        let mut drill = json!({"at": at(0), "asAgent": true, "renewsControlPlane": true});
        drill[key] = value;
        drill
    };
    for (drill, days, set_by, why_not) in [
        (Value::Null, 20, "the client certificate of a", "no agent has passed"),
        (passed(26), 20, "the client certificate of a", "has not drilled since"),
        (with("trouble", "no\u{1b}pe".into()), 20, "the client certificate of a", r"no\u{1b}pe"),
        (passed(24), 65, "the API server's certificate", ""),
        (with("asAgent", true.into()), 420, "history.maxAge", ""),
        (with("limit", json!({"at": at(99 * DAY), "of": "etcd's CA"})), 99, "etcd's CA on a", ""),
    ] {
        let scene = scene(drill);
        let view = ClusterView::new(&scene.engine, &scene.log, &scene.seen, at(0));
        let (until, limit) = view.shutdown_limit().unwrap();
        assert!(
            until == Some(at(days * DAY)) && limit.contains(set_by),
            "{set_by}: {until:?} {limit}"
        );
        let found = String::from_iter(view.unattended().iter().map(|it| it.text()));
        assert!(found.contains(why_not) && found.is_empty() == why_not.is_empty(), "{found}");
    }
}

/// Its etcd may be needed for a quorum.
#[test]
fn a_node_without_a_drill_may_be_of_the_control_plane() {
    let mut scene = scene(json!({"at": at(0), "asAgent": true, "renewsControlPlane": true}));
    scene.named("b", &["b"]).issue(Kind::Client, "b", -DAY, 200 * DAY);
    let (until, limit) = scene.view().shutdown_limit().unwrap();
    assert!(until == Some(at(65 * DAY)) && limit.contains("of b"), "{until:?} {limit}");
}

#[test]
fn a_held_drill_does_not_hide_a_later_report() {
    let mut scene = scene(json!({"at": at(-1), "asAgent": false, "trouble": "stopped"}));
    for (created, why) in [(-2, "reports: stopped"), (0, "its drill is held")] {
        let (signer, drill) = (Some(DRILL_SIGNER.into()), Some(Box::default()));
        scene.submit(Csr { signer, drill, ..request(Kind::Client, "a", &[], created) });
        let found = scene.view().unattended()[0].text();
        assert!(found.contains(why), "{found}");
    }
}
