use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use node_approver_core::{
    Config, Csr, CsrState, Engine, Host, HostApi, HostState, Inventory, JoinUntil, Kind, Node,
    Object, Outcome, Source, Update,
};
use node_approver_explain::{Observations, RequestLog};
use node_approver_types::{Name, NodeName};
use proptest::prelude::*;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

use super::*;
use crate::config;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

#[derive(Debug, Default)]
struct Observed {
    nodes: Vec<Node>,
    hosts: Vec<ObservedHost>,
    /// The names in each node's pending serving request.
    requested: BTreeMap<NodeName, Vec<Name>>,
    /// Someone has approved those requests.
    is_approved: bool,
    api_server_names: Vec<Name>,
    service_ranges: Vec<IpNet>,
    unread: Vec<String>,
}

#[derive(Debug)]
struct ObservedHost {
    host: Arc<Host>,
    cluster: Option<String>,
}

/// Reads every inventory API, as `config init` does.
fn draft(observed: &Observed, with_hosts: bool) -> String {
    let machines = HostApi::APIS.iter().map(|api| Inventory::all_of(*api).into()).collect();
    let mut trial = Trial::under(observed, Config { machines, ..Config::default() });
    let (log, mut seen) = (RequestLog::default(), Observations::default());
    for ObservedHost { host, cluster } in &observed.hosts {
        let messages = seen.messages.objects.entry(host.to_string()).or_default();
        messages.cluster = cluster.clone().unwrap_or_default();
    }
    let (reason, message) = Default::default();
    let approved = CsrState::Approved { at: NOW, reason, message, certificate: None };
    let state = if observed.is_approved { approved } else { CsrState::Pending };
    observed.requested.iter().for_each(|(node, names)| trial.ask(node, names, state.clone()));
    super::draft(&ClusterView::new(&trial.0, &log, &seen, NOW), &observed.unread, false, with_hosts)
}

fn names<C: FromIterator<Name>>(list: &str) -> C {
    list.split_whitespace().map(|name| name.parse().unwrap()).collect()
}

fn node(name: &str, addresses: &str) -> Node {
    Node {
        name: name.parse().unwrap(),
        uid: name.into(),
        created: NOW,
        addresses: names(addresses),
        provider_id: Some(format!("cloud://{name}").into()),
        kubelet_port: 10250,
        ready: true,
        is_unreachable: false,
        last_heartbeat: None,
        clock_lead: None,
    }
}

fn host(api: HostApi, cluster: Option<&str>, node: &str, addresses: &str) -> ObservedHost {
    let is_foreign = cluster == Some("other");
    let host = Host {
        api,
        namespace: (api != HostApi::NodeClaim).then(|| "fleet".into()),
        name: format!("{}-{node}", cluster.unwrap_or("m")).into(),
        created: Some(NOW),
        node_names: Box::default(),
        addresses: names(addresses),
        link: node.parse().ok(),
        provider_id: Some(format!("{}://{node}", if is_foreign { "far" } else { "cloud" }).into()),
        state: HostState::Live,
        is_control_plane: false,
        join_until: JoinUntil::Unset,
        enrolment: None,
        serving_requester: None,
        declaration: None,
    };
    ObservedHost { host: host.into(), cluster: cluster.map(Into::into) }
}

/// The controller, running on the observed cluster under a drafted file.
struct Trial(Engine);

impl Trial {
    fn new(observed: &Observed, file: &str) -> Self {
        Self::under(observed, config::Loaded::parse(file.as_bytes(), "draft.yaml").unwrap().config)
    }

    fn under(observed: &Observed, settings: Config) -> Self {
        let mut trial = Self(Engine::start(settings.clone(), NOW));
        let inventories = settings.machines.iter().cloned().map(Source::Inventory);
        for source in Source::ALWAYS.iter().cloned().chain(inventories) {
            trial.0.apply(Update::Listing(source.clone()), NOW);
            trial.0.apply(Update::Listed(source), NOW);
        }
        trial.put(Source::ApiServer, "", Object::ApiServerNames(observed.api_server_names.clone()));
        trial.put(Source::ServiceCidrs, "", Object::ServiceRanges(observed.service_ranges.clone()));
        for node in &observed.nodes {
            trial.put(Source::Nodes, node.name.as_str(), Object::Node(Box::new(node.clone())));
        }
        for ObservedHost { host, cluster } in &observed.hosts {
            let mut scopes = settings.machines.iter();
            if let Some(scope) =
                scopes.find(|s| s.api == host.api && (s.cluster.is_none() || s.cluster == *cluster))
            {
                trial.put(Source::Inventory(scope.clone()), &host.name, Object::Host(host.clone()));
            }
        }
        trial
    }

    fn put(&mut self, source: Source, key: &str, object: Object) {
        self.0.apply(Update::Put(source, key.into(), object), NOW);
    }

    fn ask(&mut self, node: &NodeName, names: &[Name], state: CsrState) {
        static KEY: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate().unwrap());
        let username = format!("system:node:{node}");
        let names: Vec<String> = names.iter().map(Name::to_string).collect();
        let mut request = CertificateParams::new(names).unwrap();
        request.distinguished_name = DistinguishedName::new();
        request.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        request.distinguished_name.push(DnType::CommonName, &username);
        let csr = Csr {
            name: "trial".into(),
            signer: Some(Kind::Serving.signer().into()),
            username,
            groups: vec!["system:nodes".into()],
            usages: vec!["digital signature".into(), "server auth".into()],
            request: request.serialize_request(&*KEY).unwrap().pem().unwrap().into_bytes(),
            state,
            ..Csr::default()
        };
        self.put(Source::Requests, "trial", Object::Request(Box::new(csr)));
        self.0.decide_all(NOW);
    }

    fn approves(&mut self, node: &NodeName, names: &[Name]) -> bool {
        self.ask(node, names, CsrState::Pending);
        let outcome = self.0.pending.named("trial").unwrap().verdict.as_ref().unwrap().outcome;
        self.0.apply(Update::Remove(Source::Requests, "trial".into()), NOW);
        outcome == Outcome::Approve
    }

    /// The node lists the name first, as one would that is after it.
    fn approves_claim(&mut self, node: &Node, name: &Name) -> bool {
        let claiming = Node { addresses: [name.clone()].into(), ..node.clone() };
        self.put(Source::Nodes, node.name.as_str(), Object::Node(Box::new(claiming)));
        let approved = self.approves(&node.name, std::slice::from_ref(name));
        self.put(Source::Nodes, node.name.as_str(), Object::Node(Box::new(node.clone())));
        approved
    }
}

#[test]
fn a_mixed_cluster_gets_a_tight_file_that_says_what_it_rests_on() {
    let observed = Observed {
        nodes: vec![
            node("cp-1", "192.0.2.2 cp-1 cp-1.mgmt.example"),
            node("worker-1.corp", "192.0.2.10 worker-1.corp worker-1"),
            node("worker-2.corp", "192.0.2.11 worker-2.corp worker-2"),
            node("worker-10.corp", "2001:db8::a worker-10.corp worker-10"),
            node("db", "192.0.2.20 db postgres.example"),
            node("vip-a", "192.0.2.30 192.0.2.5"),
            node("vip-b", "192.0.2.31 192.0.2.5"),
            node("greedy", "10.96.0.1 kubernetes cache 198.51.100.1"),
            node("cache", "192.0.2.40"),
            node("managed", "198.51.100.1 managed"),
            node("managed-vlan", "198.51.100.2 203.0.113.2"),
            node("spot", "198.51.100.9 spot"),
        ],
        hosts: vec![
            host(HostApi::ClusterApi, Some("prod"), "managed", "198.51.100.1 managed"),
            host(HostApi::ClusterApi, Some("prod"), "managed-vlan", "198.51.100.2"),
            host(HostApi::ClusterApi, Some("other"), "db", "192.0.2.20"),
            host(HostApi::NodeClaim, None, "spot", ""),
        ],
        requested: [("db".parse().unwrap(), names("db 192.0.2.21 192.0.2.10"))].into(),
        is_approved: false,
        api_server_names: names("kubernetes 10.96.0.1 cp-1 192.0.2.2"),
        service_ranges: vec!["10.96.0.0/12".parse().unwrap()],
        unread: vec!["egressips: forbidden\ndeny: true".into()],
    };
    let file = draft(&observed, false);
    insta::assert_snapshot!(file);
    let mut trial = Trial::new(&observed, &file);
    assert!(!trial.0.config().deny);
    for Node { name, addresses, .. } in &observed.nodes {
        let has_left_out = matches!(name.as_str(), "vip-a" | "vip-b" | "greedy" | "cache");
        assert_eq!(trial.approves(name, addresses), !has_left_out, "{name}");
    }
    assert!(trial.approves(&"db".parse().unwrap(), &names::<Vec<_>>("db 192.0.2.21")));
}

#[test]
fn an_earlier_approval_gives_no_node_a_rule_for_an_address_that_another_lists() {
    let observed = Observed {
        nodes: vec![node("rogue", "192.0.2.1 192.0.2.2"), node("victim", "192.0.2.2")],
        requested: [("rogue".parse().unwrap(), names("192.0.2.1 192.0.2.2"))].into(),
        is_approved: true,
        ..Observed::default()
    };
    for with_hosts in [false, true] {
        let file = draft(&observed, with_hosts);
        let settings = String::from_iter(file.lines().filter(|line| !line.starts_with('#')));
        assert!(settings.contains("192.0.2.1") && !settings.contains("192.0.2.2"), "{file}");
    }
}

#[test]
fn a_node_gets_no_rule_by_being_named_after_what_another_lists() {
    for name in ["192.0.2.2", "db.example"] {
        let rogue = node(name, &format!("192.0.2.1 {name}"));
        let victim = node("victim", &format!("victim {name}"));
        let observed = Observed { nodes: vec![rogue, victim], ..Observed::default() };
        for with_hosts in [false, true] {
            let file = draft(&observed, with_hosts);
            let mut trial = Trial::new(&observed, &file);
            assert!(!trial.approves(&name.parse().unwrap(), &names::<Vec<_>>(name)), "{file}");
            assert!(trial.approves(&"victim".parse().unwrap(), &names::<Vec<_>>("victim")));
        }
    }
}

#[test]
fn an_empty_and_a_large_cluster_get_valid_files() {
    Trial::new(&Observed::default(), &draft(&Observed::default(), false));
    let worker = |n: u32| node(&format!("w-{n}"), &format!("10.0.{}.{} w-{n}", n / 256, n % 256));
    let observed = Observed { nodes: (0..1000).map(worker).collect(), ..Observed::default() };
    let mut trial = Trial::new(&observed, &draft(&observed, false));
    assert_eq!(trial.0.config().serving.rules.len(), 5);
    assert!(trial.approves(&observed.nodes[999].name, &observed.nodes[999].addresses));
}

/// Nodes with names that are prefixes of each other, look like YAML or are addresses. No two
/// share a name.
fn clusters() -> impl Strategy<Value = Observed> {
    let pool = ["w", "w-1", "w-10", "w-1-1", "x-1.corp", "x-2.corp", "x.2", "null", "192.0.2.200"];
    let traits = prop::collection::vec(any::<[bool; 6]>(), pool.len());
    (prop::sample::subsequence(pool.to_vec(), 1..pool.len()), traits).prop_map(
        |(chosen, traits)| {
            let mut observed = Observed::default();
            for (n, (name, traits)) in chosen.into_iter().zip(traits).enumerate() {
                let [qualified, literal, v6, control_plane, machine, claim] = traits;
                let own = format!("192.0.2.{n} {name}");
                let extras = [
                    (qualified, format!(" {name}.example")),
                    (literal, format!(" public_{n}.example")),
                    (v6, format!(" 2001:db8::{n}")),
                ];
                let extras: String = extras.into_iter().filter(|e| e.0).map(|e| e.1).collect();
                observed.nodes.push(node(name, &format!("{own}{extras}")));
                if control_plane {
                    observed.api_server_names.extend(names::<Vec<_>>(&own));
                }
                if machine {
                    observed.hosts.push(host(HostApi::ClusterApi, Some("prod"), name, &own));
                } else if claim {
                    observed.hosts.push(host(HostApi::NodeClaim, None, name, ""));
                }
                observed.hosts.push(host(HostApi::ClusterApi, Some("other"), name, "192.0.2.99"));
            }
            observed
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_draft_approves_the_present_nodes_and_nothing_more(observed in clusters(), with_hosts: bool) {
        let file = draft(&observed, with_hosts);
        let mut trial = Trial::new(&observed, &file);
        for (index, node) in observed.nodes.iter().enumerate() {
            prop_assert!(trial.approves(&node.name, &node.addresses), "{}\n{}", node.name, file);
            let unseen: Vec<Name> = names("192.0.2.99 192.0.2.9 2001:db8::9 other.example");
            let neighbours = observed.nodes.get(index + 1).into_iter().flat_map(|n| &n.addresses);
            for name in unseen.iter().chain(neighbours) {
                prop_assert!(!trial.approves_claim(node, name), "{} {}\n{}", node.name, name, file);
            }
        }
        for name in ["w-2", "w-100", "x-1xcorp", "x-3.corp"] {
            let stranger = node(name, name);
            prop_assert!(!trial.approves_claim(&stranger, &stranger.addresses[0]), "{}", file);
        }
    }
}
