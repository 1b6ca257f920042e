//! Sources that are unknown, skipped, absent or failing.

use node_approver_core::HostApi::{ClusterApi, OpenShift};
use node_approver_core::{Answer, IpsFrom, Lookup, Object, Reason, Source, SourceStatus, Update};

use crate::objects::*;
use crate::world::{World, sources};

const UNKNOWN: &str = "hold: source-unknown";

#[test]
fn each_witness_waits_for_just_the_sources_that_could_overrule_it() {
    use Source::*;
    let ranges = [ServiceCidrs, KubernetesService, Network];
    let by_machine = [Requests, Records, ApiServer];
    let weak = sources()
        .filter(|s| matches!(s, Inventory(_) | DeclaredHosts | Records | Requests | ApiServer));
    let weak: Vec<Source> = weak.collect();
    for (name, waits_for) in [
        ("a", by_machine.to_vec()),
        ("a.svc.corp.example", by_machine.to_vec()),
        ("10.0.0.1", [&ranges[..], &by_machine].concat()),
        ("10.0.0.2", [&ranges[..], &[ApiServer]].concat()),
        ("a.corp.example", weak.clone()),
        ("192.0.2.1", [&ranges[..], &weak, &[HostSubnets, EgressIps]].concat()),
    ] {
        for source in sources() {
            let mut world = World::without(std::slice::from_ref(&source));
            world.rules([rule("a", "{node}.corp.example", IpsFrom::Range)]);
            world.host(machine("m", "a a.svc.corp.example 10.0.0.1"));
            world.egress("a", "10.0.0.2");
            let request = world.serving("a", name);
            let waits = matches!(source, Nodes | Quarantines) || waits_for.contains(&source);
            let expected = Vec::from_iter(waits.then(|| Reason::SourceUnknown(source.clone())));
            assert_eq!(world.verdict(&request).reasons, expected, "{name} without {source}");
        }
    }
}

#[test]
fn waiting_ends_when_a_source_is_listed_or_absent_but_not_when_it_is_denied_or_fails() {
    let source = || inventory(ClusterApi);
    for (update, expected) in [
        (Update::Listed(source()), ["rule 1: a", "hold: no-host"]),
        (Update::Status(source(), SourceStatus::Absent), ["rule 1: a", "hold: no-host"]),
        (Update::Status(source(), SourceStatus::Skipped("forbidden".into())), [UNKNOWN, UNKNOWN]),
        (Update::Status(source(), SourceStatus::Failing("refused".into())), [UNKNOWN, UNKNOWN]),
        (Update::Listing(source()), [UNKNOWN, UNKNOWN]),
    ] {
        let mut world = World::without(&[source()]);
        world.rules([rule("a", "{node}", IpsFrom::Node)]);
        let requests = [world.serving("a", "a"), world.client("b")];
        world.apply(update.clone());
        assert_eq!(requests.map(|request| world.says(&request)), expected, "{update:?}");
    }
}

#[test]
fn a_join_waits_for_every_inventory() {
    let mut world = World::without(&[inventory(ClusterApi)]);
    world.host(machine("m", "a"));
    world.configure(|settings| settings.hosts = vec![declared("b", "", Some(HOUR))]);
    let requests = [world.client("a"), world.client("b")];
    assert_eq!(requests.each_ref().map(|request| world.says(request)), [UNKNOWN, UNKNOWN]);
    world.apply(Update::Status(inventory(ClusterApi), SourceStatus::Absent));
    assert!(requests.iter().all(|request| world.says(request).starts_with("joins as")));
}

#[test]
fn nothing_is_approved_without_the_nodes() {
    let mut world = World::without(&[Source::Nodes]);
    world.host(machine("m", "a"));
    world.apply(Update::Status(Source::Nodes, SourceStatus::Skipped("forbidden".into())));
    assert_eq!([world.joins("a"), world.asks("a", "a")], [UNKNOWN, UNKNOWN]);
}

#[test]
fn a_list_counts_when_complete_and_stands_through_an_outage() {
    let source = || inventory(OpenShift);
    let mut world = World::new();
    world.apply(Update::Status(source(), SourceStatus::Absent));
    let request = world.client("a");
    world.apply(Update::Listing(source()));
    world.host(machine("m", "a"));
    assert_eq!(world.says(&request), "hold: no-host");
    world.apply(Update::Listed(source()));
    assert_eq!(world.says(&request), "joins as Machine fleet/m");

    world.apply(Update::Status(source(), SourceStatus::Failing("refused".into())));
    world.apply(Update::Listing(source()));
    world.host(machine("from-a-list-that-broke-off", "a"));
    assert_eq!(world.says(&request), UNKNOWN, "the Machine may have keys by now");
    assert_eq!(world.asks("a", "a"), "Machine fleet/m: a");
    world.list(source(), []);
    assert_eq!(world.says(&request), "hold: no-host");
}

#[test]
fn an_inventory_that_is_configured_away_is_forgotten_with_its_late_news() {
    let mut world = World::new();
    world.host(machine("m", "a"));
    let request = world.client("a");
    world.configure(|settings| settings.machines.clear());
    assert_eq!(world.says(&request), "hold: no-host");
    world.host(machine("n", "a"));
    assert_eq!(world.says(&request), "hold: no-host");
}

#[test]
fn a_service_range_that_appears_withdraws_an_approval() {
    let mut world = World::new();
    world.host(machine("m", "a 10.96.0.1"));
    let request = world.serving("a", "10.96.0.1");
    world.put(Source::KubernetesService, "k", Object::ServiceRanges(parsed("10.96.0.1/32")));
    assert_eq!(world.says(&request), "refuse: protected-name");
}

#[test]
fn a_host_subnet_that_cannot_be_watched_is_read_on_demand() {
    let mut world = World::without(&[Source::HostSubnets]);
    world.apply(Update::Status(
        Source::HostSubnets,
        SourceStatus::Skipped("only get is allowed".into()),
    ));
    let (own, other) = (world.serving("a", "192.0.2.1"), world.serving("a", "192.0.2.2"));
    assert_eq!(world.lookups(), [Lookup::HostSubnet("a".parse().unwrap())].into());
    let egress = Ok(parsed("192.0.2.1"));
    world.answer(Answer::HostSubnet { node: "a".parse().unwrap(), egress });
    assert_eq!(world.says(&own), "egress assignment: 192.0.2.1");
    assert_eq!(world.says(&other), "hold: no-witness");
    world.wait(31);
    assert_eq!(world.claim(&own), "hold: no-witness", "too old to act on");
}
