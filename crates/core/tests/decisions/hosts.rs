//! Serving requests on the word of a host: links, mirrors and hosts on their way out.

use std::sync::Arc;

use node_approver_core::HostApi::{
    BareMetalHost, ClusterApi, Gardener, Kubermatic, NodeClaim, OpenShift,
};
use node_approver_core::HostState::{Deleting, Failed};
use node_approver_core::{Host, IpsFrom, Lookup, Node, Object, Rule, Source};
use node_approver_explain::remedy_for;

use crate::objects::*;
use crate::world::{World, orders};

#[test]
fn a_machine_vouches_for_its_addresses_in_any_spelling_and_for_no_others() {
    let cloud = "ip-192-0-2-10.cloud.example";
    let all = "a a.public.example 10.0.0.1 192.0.2.1 2001:db8::1";
    for (addresses, node, asked, expected) in [
        ("Node-A.Corp.Example.", "node-a.corp.example", "node-a.corp.example", "approve"),
        (cloud, "db-01", cloud, "approve"),
        (all, "a", "2001:db8::1 192.0.2.1 a.public.example 10.0.0.1 a", "approve"),
        (all, "a", "a", "approve"),
        ("2001:db8:0:1:0:0:0:0", "a", "2001:db8:0:1::", "approve"),
        ("192.0.2.1", "192.0.2.1", "192.0.2.1", "approve"),
        (cloud, "db-01", "db-01", "name-not-on-host"),
        ("a 192.0.2.1", "a", "a 192.0.2.1 192.0.2.11", "name-not-on-host"),
        ("a.corp.example", "a.corp.example", "a", "near-match"),
        ("", "a", "a", "host-has-no-addresses"),
    ] {
        let mut world = World::new();
        world.host(machine("m", addresses).linked(node));
        let request = world.serving(node, asked);
        let verdict = world.verdict(&request);
        let said = verdict.reasons.first().map_or(verdict.outcome.as_str(), |r| r.code().as_str());
        assert_eq!(said, expected, "{asked} on {addresses}");
    }
}

#[test]
fn a_request_is_approved_the_moment_its_machine_has_addresses_in_any_order() {
    for order in orders(4) {
        let mut world = World::new();
        let (mut host, mut request) = (machine("m", ""), None);
        for step in &order {
            match step {
                0 => request = Some(world.serving("a", "a 192.0.2.1")),
                1 => world.node("a", "a 192.0.2.1"),
                2 => host = Host { link: host.link, ..machine("m", "a 192.0.2.1") },
                _ => host = host.linked("a"),
            }
            if *step >= 2 {
                world.host(host.clone());
            }
            if let Some(request) = &request {
                let is_approved = world.says(request) == "Machine fleet/m: a, 192.0.2.1";
                assert_eq!(is_approved, !host.addresses.is_empty(), "{order:?} at {step}");
            }
        }
    }
}

#[test]
fn domains_make_short_and_long_names_one_host() {
    let mut world = World::new();
    world.host(machine("m", "a.corp.example"));
    let short = world.serving("a", "a");
    assert_eq!(world.says(&short), "hold: near-match, no-witness");
    assert!(remedy_for(world.reason(&short)).contains("domains: [corp.example]"));
    world.domains("corp.example");
    assert_eq!(world.says(&short), "Machine fleet/m: a");
    assert_eq!(world.asks("a", "a.other.example"), "hold: name-not-on-host");

    // The other spelling is only implied, so it yields to a host that has it.
    world.host(machine("m", "a.corp.example").linked("a.corp.example"));
    world.host(Host { node_names: [].into(), ..machine("other", "a") });
    assert_eq!(world.asks("a.corp.example", "a"), "hold: name-taken");
}

#[test]
fn a_stolen_link_gives_the_thief_nothing_and_the_victim_still_joins() {
    for order in orders(3) {
        let mut world = World::new();
        for step in &order {
            match step {
                0 => world.host(machine("ma", "a 192.0.2.1").linked("a")),
                1 => world.host(machine("mb", "b 192.0.2.2").linked("a")),
                _ => world.node("a", "a 192.0.2.1 192.0.2.2"),
            }
        }
        assert_eq!(world.asks("a", "b 192.0.2.2"), "hold: name-taken, name-taken", "{order:?}");
        assert_eq!(world.asks("a", "a 192.0.2.1"), "Machine fleet/ma: a, 192.0.2.1");
        assert_eq!(world.joins("b"), "joins as Machine fleet/mb");
        assert_eq!(world.asks("b", "b 192.0.2.2"), "Machine fleet/mb: b, 192.0.2.2");
    }
}

#[test]
fn a_link_waits_for_an_inventory_that_could_overrule_it() {
    let mut world = World::without(&[inventory(ClusterApi)]);
    world.host(machine("mb", "b 192.0.2.2").linked("a"));
    let theft = world.serving("a", "192.0.2.2");
    assert_eq!(world.says(&theft), "hold: source-unknown");
    let own = Object::Host(Arc::new(machine("ma", "a").of(ClusterApi)));
    world.list(inventory(ClusterApi), [("ma".into(), own)]);
    assert_eq!(world.says(&theft), "hold: name-taken");
}

#[test]
fn of_two_links_the_first_stands_until_its_machine_goes() {
    let mut world = World::new();
    world.host(machine("m2", "192.0.2.2").linked("a"));
    world.host(machine("m1", "192.0.2.1").linked("a"));
    world.host(machine("m2", "192.0.2.2 192.0.2.22").linked("a"));
    let (later, first) = (world.serving("a", "192.0.2.1"), world.serving("a", "192.0.2.2"));
    assert_eq!(world.says(&first), "Machine fleet/m2: 192.0.2.2");
    assert_eq!(world.says(&later), "hold: name-taken");
    world.remove(inventory(OpenShift), "m2");
    assert_eq!(world.says(&later), "Machine fleet/m1: 192.0.2.1");
}

#[test]
fn links_that_one_list_shows_are_told_apart_by_age_and_provider_or_not_at_all() {
    let m1 = || machine("m1", "192.0.2.1").linked("a");
    let m2 = || machine("m2", "192.0.2.2").linked("a");
    let (old, won) = (-2 * DAY, "Machine fleet/m2: 192.0.2.2");
    for (hosts, expected) in [
        ([m1(), m2().created(old)], won),
        ([m1().provided("p1").created(old), m2().provided("p2").created(old)], won),
        ([m1(), m2()], "hold: ambiguous-host"),
    ] {
        // At the start, and after an outage.
        for mut world in [World::without(&[inventory(OpenShift)]), World::new()] {
            world.put_node(Node { provider_id: Some("p2".into()), ..node("a", "") });
            let objects = hosts.clone().map(|host| (host.name.clone(), Object::Host(host.into())));
            world.list(inventory(OpenShift), objects);
            assert_eq!(world.asks("a", "192.0.2.2"), expected);
        }
    }
}

#[test]
fn a_host_that_bears_the_name_but_is_another_nodes_does_not_vouch() {
    let mut world = World::new();
    world.host(machine("m", "a b 192.0.2.1").linked("b"));
    assert_eq!(world.asks("a", "192.0.2.1"), "hold: name-taken");
}

#[test]
fn two_hosts_of_one_name_vouch_for_nothing_but_leave_room_for_history() {
    let mut world = World::new();
    world.kubelet_ca(&ca_certificate("ca", lifetime(-DAY, DAY)));
    world.node("a", "");
    world.host(machine("m1", "a 192.0.2.1"));
    world.host(machine("m2", "a 192.0.2.2"));
    let request = world.serving("a", "a 192.0.2.1");
    assert_eq!(world.says(&request), "hold: ambiguous-host");
    assert_eq!(world.lookups(), [Lookup::Handshake("a".parse().unwrap())].into());
    world.host(machine("m1", "a 192.0.2.1").linked("a"));
    assert_eq!(world.says(&request), "Machine fleet/m1: a, 192.0.2.1");
}

#[test]
fn several_objects_can_be_one_host() {
    let second = |name, addresses, api| machine(name, addresses).of(api);
    for (other, is_one) in [
        (second("m", "a 192.0.2.2", ClusterApi), true),
        (second("m", "192.0.2.2", ClusterApi), true),
        (second("n", "a 192.0.2.2", ClusterApi).provided("p"), true),
        (second("n", "a 192.0.2.2", BareMetalHost), true),
        (second("n", "a 192.0.2.2", ClusterApi), false),
        (second("m", "a 192.0.2.2", Gardener), false),
        (second("m", "a 192.0.2.2", ClusterApi).provided("q"), false),
        (second("n", "a 192.0.2.2", OpenShift).provided("p"), false),
    ] {
        let mut world = World::new();
        world.host(machine("m", "a 192.0.2.1").provided("p"));
        world.host(other.clone());
        let both = format!("Machine fleet/m: 192.0.2.1; {other}: 192.0.2.2");
        let expected = if is_one { &both } else { "hold: ambiguous-host" };
        assert_eq!(world.asks("a", "192.0.2.1 192.0.2.2"), expected, "{other:?}");
    }
}

#[test]
fn a_declaration_adds_to_its_machine() {
    let mut world = World::new();
    world.host(machine("m", "a 192.0.2.1"));
    let request = world.serving("a", "a 192.0.2.9");
    world.configure(|settings| settings.hosts = vec![declared("a", "192.0.2.9", None)]);
    assert_eq!(world.says(&request), "Machine fleet/m: a; declared host a: 192.0.2.9");
    world.configure(|settings| settings.hosts.clear());
    assert_eq!(world.says(&request), "hold: name-not-on-host");
}

#[test]
fn a_shared_address_does_not_make_two_hosts_one() {
    let mut world = World::new();
    world.configure(|settings| {
        settings.hosts = vec![declared("a", "192.0.2.5", None)];
        settings.serving.shared_addresses = parsed("192.0.2.5");
    });
    world.host(machine("mb", "b 192.0.2.2 192.0.2.5").linked("a"));
    assert_eq!(world.asks("a", "192.0.2.2"), "hold: name-taken");
    assert_eq!(world.joins("b"), "joins as Machine fleet/mb");
}

#[test]
fn a_departing_host_vouches_weakly_and_hides_no_replacement() {
    for state in [Deleting, Failed] {
        let mut world = World::new();
        world.host(machine("old", "a 192.0.2.1").linked("a").being(state));
        let request = world.serving("a", "192.0.2.1");
        assert_eq!(world.says(&request), "hold: no-witness", "its Node is gone");
        world.node("a", "192.0.2.1");
        assert_eq!(world.says(&request), "Machine fleet/old: 192.0.2.1");
        world.host(machine("mb", "b 192.0.2.1"));
        assert_eq!(world.says(&request), "hold: name-taken");
        world.remove(inventory(OpenShift), "mb");
        world.host(machine("new", "a 192.0.2.3"));
        assert_eq!(world.says(&request), "hold: name-not-on-host");
        assert_eq!(world.asks("a", "192.0.2.3"), "Machine fleet/new: 192.0.2.3");
    }
}

#[test]
fn a_node_claim_vouches_for_the_nodes_name_and_satisfies_a_rule() {
    let mut world = World::with_rule(Rule { require_host: true, ..rule(".*", "", IpsFrom::Node) });
    world.node("a", "192.0.2.1");
    let request = world.serving("a", "a 192.0.2.1");
    assert_eq!(world.says(&request), "hold: no-witness, rule-needs-host");
    world.host(machine("c", "").of(NodeClaim).linked("a").created(-DAY));
    assert_eq!(world.says(&request), "NodeClaim fleet/c: a; rule 1: 192.0.2.1");

    // The link is the node's own word, which is not enough for the API server's name.
    world.api_server("a");
    assert_eq!(world.says(&request), "hold: name-not-on-host");
}

#[test]
fn no_host_vouches_for_a_service_or_for_another_nodes_name() {
    for (name, expected) in [
        ("kubernetes", "refuse: protected-name"),
        ("kubernetes.default", "refuse: protected-name"),
        ("openshift.default.svc", "refuse: protected-name"),
        ("kubernetes.default.svc.anywhere", "refuse: protected-name"),
        ("db.shop.svc.cluster.local", "refuse: protected-name"),
        ("10-0-0-1.shop.pod.cluster.local", "refuse: protected-name"),
        ("db.shop.svc.own.example", "refuse: protected-name"),
        ("10.96.0.1", "refuse: protected-name"),
        ("::ffff:10.96.0.1", "refuse: protected-name"),
        ("172.30.0.10", "refuse: protected-name"),
        ("b", "hold: name-taken"),
        ("b.corp.example", "hold: name-taken"),
        ("192.0.2.77", "hold: name-taken"),
        ("a.svc.corp.example", "Machine fleet/m: a.svc.corp.example"),
        ("api.corp.example", "hold: api-endpoint-name"),
    ] {
        let mut world = World::new();
        world.domains("corp.example");
        world.configure(|s| s.serving.service_ranges = parsed("172.30.0.0/16"));
        world.put(Source::ServiceCidrs, "k", Object::ServiceRanges(parsed("10.96.0.0/12")));
        world.api_server("api.corp.example kubernetes.default.svc.own.example");
        world.node("b", "");
        world.node("192.0.2.77", "");
        world.node("a", name);
        world.host(machine("m", name).linked("a").created(-DAY));
        assert_eq!(world.asks("a", name), expected, "{name}");
    }
}

#[test]
fn a_declaration_does_not_follow_its_machines_link_to_another_node() {
    let mut world = World::new();
    world.configure(|settings| settings.hosts = vec![declared("a", "192.0.2.9", None)]);
    world.host(machine("m", "a 192.0.2.1").linked("b"));
    let (own, stolen) = (world.serving("a", "a 192.0.2.9"), world.serving("b", "192.0.2.9"));
    assert_eq!(world.says(&own), "declared host a: a, 192.0.2.9");
    assert_eq!(world.verdict(&stolen).reasons[0].code().as_str(), "name-taken");
}

#[test]
fn a_machine_that_knows_no_name_vouches_for_that_of_its_linked_node() {
    for (api, own_name) in
        [(Kubermatic, "Machine fleet/m: a, 192.0.2.1"), (ClusterApi, "hold: name-not-on-host")]
    {
        let mut world = World::new();
        world.node("a", "");
        world.host(machine("m", "192.0.2.1").of(api).linked("a").created(-DAY));
        assert_eq!(world.asks("a", "a 192.0.2.1"), own_name);
        assert_eq!(world.asks("a", "a.example"), "hold: name-not-on-host");
        world.api_server("a");
        assert_eq!(world.asks("a", "a"), "hold: name-not-on-host");
    }
}

#[test]
fn a_node_without_a_host_cannot_attract_a_new_machine() {
    let mut world = World::new();
    world.put_node(Node { created: at(-HOUR), ..node("a", "192.0.2.2") });
    world.host(machine("m", "b 192.0.2.2").linked("a"));
    assert_eq!(world.asks("a", "192.0.2.2"), "hold: name-taken");

    // Its own Machine is as new after a move to another management cluster.
    world.record(&record("a", "192.0.2.2", node_approver_core::record::Grant::Machine));
    assert_eq!(world.asks("a", "192.0.2.2"), "Machine fleet/m: 192.0.2.2");
}

#[test]
fn a_host_that_does_not_decode_vouches_for_nothing() {
    let keys = Err(node_approver_proof::HostKeyError::Undecodable("cause".into()));
    let enrolment = Some(node_approver_proof::Enrolment { keys, requester: None }.into());
    let mut world = World::new();
    world.host(node_approver_core::Host { enrolment, ..machine("m", "a") });
    assert_eq!(world.asks("a", "a"), "hold: name-not-on-host");
}
