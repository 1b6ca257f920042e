//! Random clusters, made of so few names that they keep running into each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use jiff::SignedDuration;
use node_approver_core::record::{Grant, Record, StoredRecord};
use node_approver_core::{
    Answer, Config, Csr, EgressAssignment, Heartbeat, HostApi, HostState, IpsFrom, Lookup, Node,
    Object, ObjectKey, Rule, Source,
};

use crate::objects::*;
use crate::world::{World, settings, sources};

pub const NODES: [&str; 5] = ["a", "b", "c", "a.east", "a.west"];
const ADDRESSES: [&str; 4] = ["192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"];
const ODD_NAMES: [&str; 4] = ["api", "x", "b.east", "10.96.0.1"];

pub type Place = (Source, ObjectKey);

/// All that a fresh start would find.
#[derive(Debug, Clone)]
pub struct Cluster {
    pub settings: Config,
    pub objects: BTreeMap<Place, Object>,
}

impl Cluster {
    pub fn contents(&self, wanted: &Source) -> Vec<(ObjectKey, Object)> {
        let objects = self.objects.iter().filter(|((source, _), _)| source == wanted);
        objects.map(|((_, key), object)| (key.clone(), object.clone())).collect()
    }

    /// An approver that reads it all at `clock`.
    pub fn read_at(&self, clock: i64) -> World {
        let mut world = World::without(&sources().collect::<Vec<_>>());
        world.clock = clock;
        world.configure(|settings| *settings = self.settings.clone());
        sources().for_each(|source| world.list(source.clone(), self.contents(&source)));
        answer_lookups(&mut world);
        world
    }
}

pub struct Dice {
    pub rng: Rng,
    /// Compiled once, since that would otherwise be most of the work.
    rules: Vec<Rule>,
}

impl Dice {
    pub fn new() -> Self {
        let rules = vec![
            rule(".*", "{node} {short}", IpsFrom::Node),
            rule("a.*|b", "*", IpsFrom::Range),
            rule(".*", "{node} {node}.east", IpsFrom::Dns),
            Rule { api_endpoint: true, ..rule("c", "api", IpsFrom::Node) },
        ];
        Self { rng: Rng::with_seed(0), rules }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    pub fn cluster(&mut self) -> Cluster {
        let objects = places().into_iter().filter_map(|p| Some((p.clone(), self.object(&p)?)));
        Cluster { objects: objects.collect(), settings: self.settings() }
    }

    pub fn settings(&mut self) -> Config {
        let mut settings = settings();
        let policy = &mut settings;
        policy.serving.rules = self.rules.iter().filter(|_| self.rng.bool()).cloned().collect();
        policy.domains = parsed(self.pick(&["", "east", "east west"]));
        policy.serving.shared_addresses = parsed(self.pick(&["", "", "192.0.2.3"]));
        policy.history.max_age = SignedDuration::from_secs(HOUR + 20 * MINUTE);
        policy.recovery.automatic = !self.one_in(4);
        policy.recovery.within = SignedDuration::from_mins(self.pick(&[10, 60]));
        if self.one_in(3) {
            let (node, until) = (self.pick(&NODES), self.pick(&[None, Some(-1), Some(HOUR)]));
            settings.hosts.push(declared(node, &self.names(node), until));
        }
        settings
    }

    /// What may stand in this place, if anything.
    pub fn object(&mut self, (source, key): &Place) -> Option<Object> {
        let is_there = match source {
            Source::Nodes | Source::Requests | Source::ServiceCidrs => !self.one_in(4),
            Source::Inventory(_) => self.one_in(3),
            _ => self.rng.bool(),
        };
        let someone = self.pick(&NODES);
        is_there.then(|| match source {
            Source::Nodes => Object::Node(Box::new(self.node(key))),
            Source::Requests => Object::Request(Box::new(self.request(key, someone))),
            Source::Records => Object::Record(Box::new(self.record(key))),
            Source::Inventory(inventory) => self.host(inventory.api, key, someone),
            Source::EgressIps => Object::Egress(vec![EgressAssignment {
                node: someone.parse().unwrap(),
                address: self.pick(&ADDRESSES).parse().unwrap(),
            }]),
            Source::ApiServer => Object::ApiServerNames(parsed("api 192.0.2.4")),
            _ => Object::ServiceRanges(parsed("10.96.0.0/12")),
        })
    }

    pub fn names(&mut self, node: &str) -> String {
        let mut names = vec![self.pick(&ADDRESSES)];
        names.extend(self.rng.bool().then_some(node));
        names.extend(self.one_in(6).then(|| self.pick(&NODES)));
        names.extend(self.one_in(6).then(|| self.pick(&ODD_NAMES)));
        names.sort_unstable();
        names.dedup();
        names.join(" ")
    }

    pub fn node(&mut self, name: &str) -> Node {
        let uid = if self.one_in(8) { "successor".into() } else { format!("uid-{name}").into() };
        let last_heartbeat = Some(at(self.pick(&[-2 * HOUR, -2 * HOUR, 0])));
        Node { uid, last_heartbeat, is_unreachable: true, ..node(name, &self.names(name)) }
    }

    fn request(&mut self, name: &ObjectKey, node: &str) -> Csr {
        let is_client = self.one_in(3);
        let csr = if is_client { client_csr(node) } else { serving_csr(node, &self.names(node)) };
        Csr { name: name.clone(), uid: self.rng.u64(..).to_string().into(), ..csr }
    }

    fn record(&mut self, key: &str) -> StoredRecord {
        let node = key.strip_prefix("node-record-").unwrap();
        let grant = self.pick(&[Grant::Machine, Grant::Observed, Grant::Rule]);
        let client = Some(lifetime(-DAY, self.pick(&[-HOUR, -HOUR, 5 * MINUTE])));
        let record = Record { client, ..record(node, &self.names(node), grant) };
        StoredRecord { resource_version: "1".into(), content: Ok(record) }
    }

    fn host(&mut self, api: HostApi, name: &str, node: &str) -> Object {
        let addresses = if api == HostApi::NodeClaim { String::new() } else { self.names(node) };
        let mut host = machine(name, &addresses).of(api);
        host = host.created(self.pick(&[-2 * DAY, -MINUTE, -MINUTE, MINUTE]));
        if self.one_in(5) {
            host = host.being(self.pick(&[HostState::Deleting, HostState::Failed]));
        }
        if self.one_in(4) {
            host = host.open_until(self.pick(&[-1, 10 * MINUTE]));
        }
        if self.rng.bool() {
            host = host.linked(if self.one_in(3) { self.pick(&NODES) } else { node });
        }
        Object::Host(Arc::new(host))
    }
}

pub fn places() -> Vec<Place> {
    let records = NODES.map(|node| format!("node-record-{node}")).join(" ");
    let groups = [
        (Source::Nodes, &*NODES.join(" ")),
        (Source::Records, &records),
        (Source::Requests, "r1 r2 r3 r4 r5 r6 r7 r8"),
        (inventory(HostApi::OpenShift), "m1 m2 m3"),
        (inventory(HostApi::ClusterApi), "m1 m4"),
        (inventory(HostApi::NodeClaim), "claim"),
        (Source::EgressIps, "e"),
        (Source::ApiServer, "names"),
        (Source::ServiceCidrs, "ranges"),
    ];
    let keys = |(source, keys): &(Source, &str)| {
        keys.split(' ').map(|key| (source.clone(), key.into())).collect::<Vec<_>>()
    };
    groups.iter().flat_map(keys).collect()
}

/// The address that DNS has for a name.
pub fn address_of(name: &str) -> &'static str {
    ADDRESSES[usize::from(name.as_bytes()[0]) % ADDRESSES.len()]
}

/// When a node last renewed its Lease.
pub fn lease_renewed(node: &str) -> i64 {
    if node == "c" { MINUTE } else { -2 * HOUR }
}

pub fn answer_lookups(world: &mut World) {
    for _ in 0..10 {
        let lookups = world.lookups();
        if lookups.is_empty() {
            return;
        }
        lookups.into_iter().for_each(|lookup| world.answer(answer_to(lookup)));
    }
    panic!("the look-ups never end");
}

pub fn answer_to(lookup: Lookup) -> Answer {
    match lookup {
        Lookup::Dns(name) => Answer::Dns { addresses: Ok(parsed(address_of(name.as_str()))), name },
        Lookup::Heartbeat(node) => {
            let renewed = at(lease_renewed(node.as_str()));
            let duration = SignedDuration::from_secs(40);
            Answer::Heartbeat {
                node,
                lease: Ok(Some(Heartbeat { renewed, stamp: Some(renewed), duration })),
            }
        }
        other => panic!("nothing here calls for {other:?}"),
    }
}
