//! Serving requests on the word of a rule.

use node_approver_core::IpsFrom::{Dns, DnsIfNamed, Node, Range};
use node_approver_core::{Answer, Config, Csr, Host, Lookup, Remedies, Rule, Unmatched};

use crate::objects::*;
use crate::world::World;

fn resolves(name: &str, addresses: Result<&str, &str>) -> Answer {
    Answer::Dns {
        name: name.parse().unwrap(),
        addresses: addresses.map(parsed).map_err(Into::into),
    }
}

#[test]
fn a_rule_allows_what_it_says_and_no_more() {
    let names = "{node} {node}.corp.example";
    let plain = |ips_from| rule(r"worker-\d", names, ips_from);
    let pattern = || Some(r".*\.example".parse().unwrap());
    for (rule, asked, expected) in [
        (plain(Node), "worker-1 192.0.2.1", "rule 1: worker-1, 192.0.2.1"),
        (plain(Node), "worker-1.corp.example", "rule 1: worker-1.corp.example"),
        (plain(Node), "worker-1.other.example", "hold: no-witness"),
        (plain(Node), "192.0.2.2", "hold: name-not-listed"),
        (plain(Node), "198.51.100.1", "hold: no-witness"),
        (plain(Range), "192.0.2.2", "rule 1: 192.0.2.2"),
        (plain(Range), "198.51.100.1", "hold: no-witness"),
        (plain(Dns), "192.0.2.1", "hold: dns-mismatch"),
        (plain(DnsIfNamed), "192.0.2.2", "rule 1: 192.0.2.2"),
        (plain(DnsIfNamed), "worker-1 192.0.2.2", "hold: dns-unanswered"),
        (rule("worker", names, Node), "worker-1", "hold: no-witness"),
        (rule(".*", "", Node), "worker-1", "hold: no-witness"),
        (Rule { dns_pattern: pattern(), ..plain(Node) }, "worker-1", "hold: no-witness"),
        (Rule { dns_pattern: pattern(), ..rule(".*", "", Node) }, "x.example", "rule 1: x.example"),
        (
            Rule { max_dns_names: Some(1), ..plain(Node) },
            "worker-1 worker-1.corp.example",
            "hold: no-witness, no-witness",
        ),
    ] {
        let mut world = World::with_rule(rule.clone());
        world.node("worker-1", "192.0.2.1 198.51.100.1");
        assert_eq!(world.asks("worker-1", asked), expected, "{asked} under {rule:?}");
    }
}

#[test]
fn a_rule_fills_in_what_the_machine_lacks() {
    let mut world = World::new();
    world.host(machine("m", "a 10.0.0.1"));
    let request = world.serving("a", "a 10.0.0.1 192.0.2.7");
    assert_eq!(world.says(&request), "hold: name-not-on-host");
    world.rules([rule("b", "", Range), rule("a", "", Node)]);
    assert_eq!(world.says(&request), "hold: name-not-listed");
    world.node("a", "192.0.2.7");
    assert_eq!(world.says(&request), "Machine fleet/m: a, 10.0.0.1; rule 2: 192.0.2.7");
}

#[test]
fn the_api_servers_names_need_a_rule_marked_for_them() {
    let plain = || rule(".*", "{node}.corp.example", Range);
    let mut world = World::with_rule(plain());
    world.api_server("api.corp.example 192.0.2.6");
    world.egress("api", "192.0.2.6");
    let request = world.serving("api", "api.corp.example 192.0.2.6");
    assert_eq!(world.says(&request), "hold: api-endpoint-name, api-endpoint-name");
    world.rules([plain(), Rule { api_endpoint: true, ..plain() }]);
    assert_eq!(world.says(&request), "rule 2: api.corp.example, 192.0.2.6");
}

#[test]
fn dns_is_asked_again_until_it_agrees() {
    let mut world = World::with_rule(rule("a", "{node}", Dns));
    let request = world.serving("a", "a 192.0.2.1");
    for (answer, expected, pause) in [
        (Err("timed out"), "hold: dns-unanswered", 1),
        (Ok(""), "hold: dns-mismatch", 2),
        (Ok("192.0.2.2"), "hold: dns-mismatch", 4),
    ] {
        assert_eq!(world.lookups(), [Lookup::Dns("a".parse().unwrap())].into());
        world.answer(resolves("a", answer));
        assert_eq!(world.says(&request), expected);
        world.wait(pause - 1);
        assert_eq!(world.lookups(), [].into());
        world.wait(1);
    }
    world.answer(resolves("a", Ok("192.0.2.2 ::ffff:192.0.2.1")));
    assert_eq!(world.says(&request), "rule 1: a, 192.0.2.1");

    world.wait(1);
    assert_eq!(world.asks("a", "a 192.0.2.1"), "hold: dns-unanswered", "older than the request");
    world.wait(MINUTE);
    assert_eq!(world.claim(&request), "hold: dns-unanswered", "too old to act on");
}

#[test]
fn only_names_that_the_rule_allows_are_resolved_and_only_so_many() {
    let mut world = World::with_rule(rule("a", "*.corp.example", Dns));
    world.asks("a", "elsewhere.example 192.0.2.1");
    assert_eq!(world.lookups(), [].into());
    let names: String = (0..100).map(|number| format!("n{number}.corp.example ")).collect();
    world.asks("a", &format!("{names} 192.0.2.1"));
    assert_eq!(world.lookups().len(), 16);
}

#[test]
fn a_name_that_must_resolve_does_so_within_the_ranges_only() {
    for (addresses, expected) in [
        ("192.0.2.1", "rule 1: a"),
        ("", "hold: dns-mismatch"),
        ("192.0.2.1 198.51.100.1", "hold: dns-mismatch"),
    ] {
        let mut world = World::with_rule(Rule { must_resolve: true, ..rule("a", "{node}", Node) });
        let request = world.serving("a", "a");
        world.answer(resolves("a", Ok(addresses)));
        assert_eq!(world.says(&request), expected, "{addresses}");
    }
}

#[test]
fn unmatched_names_can_be_refused_but_never_those_that_may_yet_pass() {
    let mut world = World::with_rule(rule("a", "{node}", Dns));
    world.configure(|settings| settings.serving.unmatched = Unmatched::Refuse);
    assert_eq!(world.asks("a", "a x 192.0.2.1"), "refuse: name-not-allowed, dns-unanswered");
    assert_eq!(world.lookups(), [].into());
    assert_eq!(world.asks("a", "a 192.0.2.1"), "hold: dns-unanswered");
}

#[test]
fn a_remedy_in_flags_names_every_flag_that_stands_in_the_way() {
    let dns_pattern = Some("a.*".parse().unwrap());
    let flags = Rule { dns_pattern, max_dns_names: Some(1), ..rule(".*", "{node}", DnsIfNamed) };
    let mut world = World::with_rule(flags);
    world.configure(|config| config.remedies = Remedies::KubeletCsrApprover);
    world.api_server("192.0.2.9");
    world.node("other", "192.0.2.7");
    world.node("a", "192.0.2.7");
    for (names, expected) in [
        ("198.51.100.1", &["198.51.100.1/32 to --provider-ip-prefixes"][..]),
        ("b", &["--provider-regex match b", "--bypass-hostname-check"]),
        ("a a1 a2", &["--allowed-dns-names to 3"]),
        ("192.0.2.9", &["--api-endpoint-nodes"]),
        ("a 192.0.2.1", &["dnsConfig"]),
        ("192.0.2.7", &["--node-ip", "sharedAddresses", "has no flag"]),
    ] {
        let name = world.serving("a", names);
        let request = &world.engine.pending.named(&name).unwrap().request;
        let pending = (request, world.verdict(&name));
        let remedy =
            node_approver_explain::explained(&world.engine, pending).next().unwrap().remedy;
        assert!(expected.iter().all(|part| remedy.contains(part)), "{names}: {remedy}");
        assert_eq!(remedy.matches(" --").count(), expected.concat().matches("--").count());
    }
}

#[test]
fn a_stated_requester_asks_for_its_rules_nodes_and_names_and_no_others() {
    const USER: &str = "system:serviceaccount:edge:kubelet";
    let plain = rule(r"virtual-\d", "{node}", Node);
    let stated = Rule { requester: Some(USER.into()), ..plain.clone() };
    let refused = "refuse: wrong-requester";
    let ask = |world: &mut World, user: &str, csr| {
        let request = world.submit(Csr { username: user.into(), groups: Vec::new(), ..csr });
        world.says(&request)
    };
    for (rule, user, node, names, expected) in [
        (&stated, USER, "virtual-1", "192.0.2.1", "rule 1: 192.0.2.1"),
        (&plain, USER, "virtual-1", "virtual-1 192.0.2.1", refused),
        (&stated, "system:serviceaccount:edge:other", "virtual-1", "virtual-1", refused),
        (&stated, "system:node:worker", "virtual-1", "virtual-1", refused),
        // Another rule and the node's own Machine vouch for these, which is no leave to ask.
        (&stated, USER, "worker", "worker", refused),
        (&stated, USER, "virtual-1", "virtual-1 198.51.100.1", refused),
        (&stated, USER, "virtual-1", "192.0.2.3", "hold: name-not-listed"),
        (&stated, USER, "virtual-1", "192.0.2.2", "hold: name-taken"),
        (&stated, USER, "virtual-1", "192.0.2.9", "hold: api-endpoint-name"),
        (&stated, USER, "virtual-2", "virtual-2", "hold: quarantined"),
    ] {
        let mut world = World::new();
        world.rules([rule.clone(), crate::objects::rule("worker", "{node}", Node)]);
        world.api_server("192.0.2.9");
        world.node("virtual-1", "192.0.2.1 192.0.2.9");
        world.host(machine("virtual-1", "virtual-1 198.51.100.1"));
        world.host(machine("worker", "worker 192.0.2.2"));
        world.quarantine("virtual-2", None);
        assert_eq!(ask(&mut world, user, serving_csr(node, names)), expected, "{user} {names}");
        assert_eq!(ask(&mut world, user, client_csr("virtual-3")), refused);
    }
}

#[test]
fn no_other_witness_takes_a_stated_requester_past_its_rule() {
    let stated = Rule { requester: Some("edge".into()), ..rule(".*", "{node}", Node) };
    let said = [
        (stated.clone(), "master", "192.0.2.9"),
        (stated.clone(), "virtual", "192.0.2.3"),
        (Rule { require_host: true, ..stated.clone() }, "virtual", "virtual"),
        (Rule { max_dns_names: Some(0), ..stated.clone() }, "master", "master"),
        (stated, "master", "master"),
    ]
    .map(|(stated, node, names)| {
        let mut world = World::new();
        world.rules([rule(".*", "{node}", Range), stated]);
        world.api_server("192.0.2.9");
        world.node("master", "192.0.2.9");
        world.host(Host { is_control_plane: true, ..machine("m", "master 192.0.2.9") });
        let own = world.asks(node, names);
        assert!(own.ends_with(names), "{own}");
        let request = world.submit(Csr { username: "edge".into(), ..serving_csr(node, names) });
        world.says(&request)
    });
    let expected = [
        "hold: api-endpoint-name",
        "hold: name-not-listed",
        "hold: rule-needs-host",
        "refuse: wrong-requester",
        "Machine fleet/m: master",
    ];
    assert_eq!(said, expected);
}

#[test]
fn a_declared_host_can_state_who_asks_for_its_own_names_and_no_others() {
    let config = serde_json::json!({"hosts": [
        {"name": "virtual", "addresses": ["192.0.2.1", "alias", "10.96.0.1"], "servingRequester": "edge"},
        {"name": "plain", "requester": "edge"},
    ]});
    let refused = "refuse: wrong-requester";
    for (user, node, names, expected) in [
        ("edge", "virtual", "virtual 192.0.2.1", "declared host virtual: virtual, 192.0.2.1"),
        ("other", "virtual", "virtual", refused),
        // The credential that a host joins with is no leave to ask for this.
        ("edge", "plain", "plain", refused),
        ("edge", "alias", "alias", refused),
        // The node itself would get this address, by the rule.
        ("edge", "virtual", "virtual 192.0.2.2", refused),
        ("edge", "virtual", "10.96.0.1", "refuse: protected-name"),
    ] {
        let mut world = World::with_rule(rule(".*", "{node}", Range));
        let read: Config = serde_json::from_value(config.clone()).unwrap();
        world.configure(|config| config.hosts = read.hosts);
        world.configure(|config| config.serving.service_ranges = parsed("10.96.0.0/12"));
        let request = world.submit(Csr { username: user.into(), ..serving_csr(node, names) });
        assert_eq!(world.says(&request), expected, "{user} {node} {names}");
        let join = world.submit(Csr { username: user.into(), groups: vec![], ..client_csr(node) });
        assert_eq!(world.says(&join), refused);
        world.quarantine(node, None);
        assert_ne!(world.verdict(&request).outcome.as_str(), "approve");
    }
}
