//! A cluster in miniature around an [`Engine`]. Verdicts are only ever read, never asked for anew,
//! so every test also shows that a change wakes the requests it concerns.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use node_approver_core::quarantine::Quarantine;
use node_approver_core::record::{Record, StoredRecord, object_name_of};
use node_approver_core::{
    Answer, Config, Csr, EgressAssignment, Engine, Heartbeat, Host, HostApi, Inventory, Lookup,
    Node, Object, ObjectKey, Objection, Operator, Outcome, Reason, Rule, Skippable, Source, Update,
    Verdict,
};
use node_approver_explain::{describe, remedy_for};
use node_approver_types::{CaBundle, Name};

use crate::objects::*;

pub struct World {
    pub engine: Engine,
    /// Seconds since the start.
    pub clock: i64,
    requests: u64,
}

/// With every kind of inventory switched on.
pub fn settings() -> Config {
    let inventories = HostApi::APIS.iter().map(|&api| Arc::new(Inventory::all_of(api))).collect();
    Config { machines: inventories, ..Config::default() }
}

pub fn sources() -> impl Iterator<Item = Source> {
    Source::ALWAYS.iter().cloned().chain(HostApi::APIS.iter().copied().map(inventory))
}

impl World {
    /// Every source is listed, and empty.
    pub fn new() -> Self {
        Self::without(&[])
    }

    /// These sources are still unknown.
    pub fn without(unknown: &[Source]) -> Self {
        let engine = Engine::start(settings(), at(0));
        let mut world = Self { engine, clock: 0, requests: 0 };
        for source in sources().filter(|source| !unknown.contains(source)) {
            world.list(source, []);
        }
        world
    }

    /// As [`Self::without`], under the role of a program that we replace.
    pub fn drop_in_without(unknown: &[Source]) -> Self {
        let mut world = Self::without(unknown);
        world.engine.set_skippable(Skippable::UnderDropIn);
        world
    }

    pub fn with_rule(rule: Rule) -> Self {
        let mut world = Self::new();
        world.rules([rule]);
        world
    }

    pub fn now(&self) -> Timestamp {
        at(self.clock)
    }

    pub fn wait(&mut self, seconds: i64) {
        self.clock += seconds;
        self.decide();
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Config)) {
        let mut settings = Config::clone(self.engine.config());
        change(&mut settings);
        self.engine.reconfigure(settings);
        self.decide();
    }

    pub fn operator(&mut self, change: impl FnOnce(&mut Operator)) {
        let mut operator = self.engine.operator().clone();
        change(&mut operator);
        self.engine.set_operator(operator);
        self.decide();
    }

    pub fn rules(&mut self, rules: impl Into<Vec<Rule>>) {
        self.configure(|settings| settings.serving.rules = rules.into());
    }

    pub fn domains(&mut self, domains: &str) {
        self.configure(|settings| settings.domains = parsed(domains));
    }

    pub fn apply(&mut self, update: Update) {
        self.engine.apply(update, self.now());
        self.decide();
    }

    pub fn put(&mut self, source: Source, key: &str, object: Object) {
        self.apply(Update::Put(source, key.into(), object));
    }

    pub fn remove(&mut self, source: Source, key: &str) {
        self.apply(Update::Remove(source, key.into()));
    }

    pub fn list(&mut self, source: Source, objects: impl IntoIterator<Item = (ObjectKey, Object)>) {
        self.apply(Update::Listing(source.clone()));
        for (key, object) in objects {
            self.put(source.clone(), &key, object);
        }
        self.apply(Update::Listed(source));
    }

    pub fn node(&mut self, name: &str, addresses: &str) {
        self.put_node(node(name, addresses));
    }

    pub fn put_node(&mut self, node: Node) {
        self.put(Source::Nodes, &node.name.to_string(), Object::Node(Box::new(node)));
    }

    pub fn host(&mut self, host: Host) {
        self.put(inventory(host.api), &host.name.clone(), Object::Host(Arc::new(host)));
    }

    /// The one EgressIP object now has its address on this node.
    pub fn egress(&mut self, node: &str, address: &str) {
        let (node, address) = (node.parse().unwrap(), address.parse().unwrap());
        self.put(Source::EgressIps, "e", Object::Egress(vec![EgressAssignment { node, address }]));
    }

    pub fn api_server(&mut self, names: &str) {
        self.put(Source::ApiServer, "names", Object::ApiServerNames(parsed(names)));
    }

    pub fn kubelet_ca(&mut self, pem: &str) {
        let bundle = CaBundle::from_pem("a test".into(), pem.as_bytes()).unwrap();
        self.put(Source::KubeletCa, "ca", Object::KubeletCa(Arc::new(bundle)));
    }

    /// With `lifted`, it ended then.
    pub fn quarantine(&mut self, node: &str, lifted: Option<i64>) {
        let quarantine =
            Quarantine { lifted: lifted.map(at), ..Quarantine::of(node.parse().unwrap()) };
        self.put(Source::Quarantines, node, Object::Quarantine(quarantine.into()));
    }

    pub fn record(&mut self, record: &Record) {
        self.record_text(record.node.as_str(), &record.encode());
    }

    pub fn record_text(&mut self, node: &str, text: &str) {
        let key = object_name_of(&node.parse().unwrap());
        self.put(
            Source::Records,
            &key,
            Object::Record(Box::new(StoredRecord::read(&key, "7", Some(text)))),
        );
    }

    /// Returns the request's name, which is made up unless it has one.
    pub fn submit(&mut self, mut csr: Csr) -> ObjectKey {
        self.requests += 1;
        if csr.name.is_empty() {
            csr.name = format!("csr-{}", self.requests).into();
        }
        csr.resource_version = self.requests.to_string().into();
        let name = csr.name.clone();
        self.put(Source::Requests, &name, Object::Request(Box::new(csr)));
        name
    }

    pub fn serving(&mut self, node: &str, names: &str) -> ObjectKey {
        self.submit(Csr { created: self.now(), ..serving_csr(node, names) })
    }

    pub fn client(&mut self, node: &str) -> ObjectKey {
        self.submit(Csr { created: self.now(), ..client_csr(node) })
    }

    /// What a new serving request gets.
    pub fn asks(&mut self, node: &str, names: &str) -> String {
        let request = self.serving(node, names);
        self.says(&request)
    }

    /// What a new client request gets.
    pub fn joins(&mut self, node: &str) -> String {
        let request = self.client(node);
        self.says(&request)
    }

    /// Does what the controller does just before it writes an approval.
    pub fn claim(&mut self, request: &str) -> String {
        self.engine.approve(self.engine.pending.named(request).unwrap().id, self.now());
        let said = self.says(request);
        self.decide();
        said
    }

    /// The message that the controller would write on the request.
    pub fn approval(&mut self, request: &str) -> String {
        let id = self.engine.pending.named(request).unwrap().id;
        let approval = self.engine.approve(id, self.now()).1.unwrap();
        node_approver_explain::approval_message(self.verdict(request), &approval.grounds)
    }

    pub fn lookups(&mut self) -> BTreeSet<Lookup> {
        self.engine.take_lookups()
    }

    pub fn answer(&mut self, answer: Answer) {
        self.engine.answer(answer, self.now());
        self.decide();
    }

    pub fn read_lease(&mut self, node: &str, lease: Heartbeat) {
        self.answer(Answer::Heartbeat { node: node.parse().unwrap(), lease: Ok(Some(lease)) });
    }

    pub fn verdict(&self, request: &str) -> &Verdict {
        self.engine.pending.named(request).unwrap().verdict.as_ref().unwrap()
    }

    pub fn reason(&self, request: &str) -> &Reason {
        &self.verdict(request).reasons[0]
    }

    /// The grounds of an approval; else the outcome and the codes, as in `hold: name-taken`.
    pub fn says(&self, request: &str) -> String {
        let verdict = self.verdict(request);
        assert_eq!(verdict.outcome.is_objection(), !verdict.reasons.is_empty());
        let asked = self.engine.pending.named(request).unwrap().request.names.as_deref();
        for reason in &verdict.reasons {
            assert_shows_no_other_address(reason, asked.unwrap_or_default());
        }
        let codes: Vec<_> = verdict.reasons.iter().map(|reason| reason.code().as_str()).collect();
        match verdict.outcome {
            Outcome::Approve => node_approver_explain::grounds(verdict),
            Outcome::Ignore => "ignore".into(),
            outcome => format!("{outcome}: {}", codes.join(", ")),
        }
    }

    fn decide(&mut self) {
        self.engine.decide_all(self.now());
    }
}

/// Every node can read a reason.
pub fn assert_shows_no_other_address(reason: &Reason, asked: &[Name]) {
    let mut text = format!("{} {}", describe(reason), remedy_for(reason));
    if let Reason::Name { objection: Objection::InServiceRange(range), .. } = reason {
        text = text.replace(&range.to_string(), "");
    }
    let words = text.split(|c: char| !c.is_ascii_hexdigit() && c != '.' && c != ':');
    for address in words.filter_map(|word| word.trim_end_matches('.').parse::<IpAddr>().ok()) {
        assert!(asked.contains(&address.into()), "{address} is given away: {text}");
    }
}

/// Every order of `0..count`.
pub fn orders(count: usize) -> Vec<Vec<usize>> {
    (0..count).fold(vec![vec![]], |orders, next| {
        let insertions = |order: Vec<usize>| {
            (0..=next).map(move |place| [&order[..place], &[next], &order[place..]].concat())
        };
        orders.into_iter().flat_map(insertions).collect()
    })
}
