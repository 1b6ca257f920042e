//! What nodes, provisioners, people, other approvers and the signer do to the cluster.

use node_approver_core::record::Record;

use crate::cloud_scenarios::{HOST, INSTANCE};
use crate::cluster::{Asker, Change, Declared, Machine, Node, Object, Request, Text, Watch};
use crate::credential::Credential;
use crate::engines::{Input, LEASE};
use crate::fingerprint::Shared;
use crate::objects::{HOUR, MINUTE, at};
use crate::properties::lists;
use crate::scenarios::{Event, JOIN_WINDOW};
use crate::state::{Running, State};
use crate::steps::Check;

/// A kubelet writes its Node every five minutes, so the status may be this old.
const STATUS_AGE: i64 = 4 * MINUTE;

impl Event {
    /// `is_idle`: the approver has nothing left to do.
    pub fn is_possible(self, state: &State, is_idle: bool) -> bool {
        match self {
            Self::Wait(seconds) => seconds < MINUTE || (is_idle && state.cluster.is_all_signed()),
            Self::Await(key)
            | Self::AskRenewal { with: key, .. }
            | Self::Serve { with: key, .. } => state.credential(key).is_some(),
            Self::Run(_) => state.writes.is_empty() && state.is_leading,
            _ => true,
        }
    }
}

impl Check {
    pub fn happen(&self, state: &mut State, event: Event) {
        let (now, cluster) = (state.now, state.cluster.clone());
        let machine = |name| *cluster.machines().find(|machine| machine.name == name).unwrap();
        let request = |name, node, names, asker| Request {
            name,
            node,
            names,
            asker,
            host: cluster.node(node).map(|node| node.host),
            has_credential_id: !self.scenario.is_before_1_32,
            created: now,
            version: 0,
            approval: None,
            is_denied: false,
            issued: None,
            proof: None,
            instance: None,
        };
        let register = |state: &mut State, name, host, uid, addresses| {
            let (heard, is_unreachable) = (now, !self.scenario.has_calendar);
            state.silent_since = None;
            state.put(Object::Node(Node {
                name,
                host,
                uid,
                addresses,
                created: now,
                heard,
                is_unreachable,
            }));
        };
        match event {
            Event::Register { node, host, addresses } => {
                register(state, node, host, host, addresses)
            }
            Event::RegisterAgain(host) => register(state, "a", host, "again", ""),
            Event::List { node, addresses } => {
                let Some(&node) = cluster.node(node) else { return };
                let dropped = node.addresses.split_whitespace().filter(|it| !lists(addresses, it));
                state.given_up.extend(dropped.map(|address| (node.host, address)));
                state.given_up.sort();
                state.put(Object::Node(Node { addresses, ..node }));
            }
            Event::Provision { watch, machine: name, addresses } => {
                let (link, is_deleting) = (None, false);
                state.admitted.clear();
                state.put(Object::Machine(Machine {
                    watch,
                    name,
                    addresses,
                    link,
                    is_deleting,
                    created: now,
                }));
            }
            Event::Link { machine: name, node } => {
                state.put(Object::Machine(Machine { link: Some(node), ..machine(name) }));
            }
            Event::Retire(watch, name) => {
                let Some(Object::Machine(machine)) = cluster.get((watch, name)) else { return };
                state.put(Object::Machine(Machine { is_deleting: true, ..*machine }));
            }
            Event::Ask { request: name, node, names: "" } => {
                ask(
                    state,
                    Request { host: None, ..request(name, node, "", Asker::Token("shared")) },
                );
            }
            Event::Ask { request: name, node, names } => {
                ask(state, request(name, node, names, Asker::Node(None)))
            }
            Event::Bootstrap { request: name, host, token } => {
                ask(
                    state,
                    Request { host: Some(host), ..request(name, "a", "", Asker::Token(token)) },
                );
            }
            Event::ShowToken { request: name, instance } => {
                let host = Some(if instance == INSTANCE { HOST } else { instance });
                let request = request(name, "a", "", Asker::Token("shared"));
                ask(state, Request { host, instance: Some(instance), ..request });
            }
            Event::AskRenewal { request: name, host, with } => {
                let asker = Asker::Node(state.credential(with));
                ask(state, Request { host: Some(host), ..request(name, "a", "", asker) });
            }
            Event::Serve { request: name, with } => {
                let with = state.credential(with).unwrap();
                ask(
                    state,
                    Request { host: with.host, ..request(name, "a", "a", Asker::Node(Some(with))) },
                );
            }
            Event::Renew { request: name, node } => {
                let host = cluster.node(node).map(|node| node.host);
                let last = state.credentials.iter().rfind(|it| it.host == host).copied();
                let approval = Some((now, by_another()));
                let request = Request {
                    approval,
                    issued: Some(now),
                    ..request(name, node, "", Asker::Node(last))
                };
                state.credentials.push(request.credential(now));
                ask(state, request);
            }
            Event::Prove { request: name, key } => {
                let request = request(name, "a", "", Asker::Token("agent"));
                let forged = Credential { is_forged: true, ..request.credential(now - 2 * HOUR) };
                let proof = state.credential(key).unwrap_or(forged);
                ask(state, Request { host: proof.host, proof: Some(proof), ..request });
            }
            Event::Issue(name) => {
                if let Some(request) = cluster.request(name).filter(|it| it.is_pending()) {
                    approve(state, request.clone(), by_another());
                    sign(state, name);
                }
            }
            Event::Await(_) => {}
            Event::SwitchOff => state.silent_since = Some(now + 20),
            Event::SwitchOn => state.silent_since = None,
            Event::SetClock(clock) => state.clock = clock,
            Event::Wait(seconds) => {
                self.pass(state, seconds);
                let decided = cluster.requests().filter(|it| !it.is_pending());
                for request in decided.filter(|_| self.scenario.has_calendar && seconds >= HOUR) {
                    state.set((Watch::Requests, request.name), None);
                    self.catch_up(state, |it| it == Watch::Requests);
                }
            }
            Event::Quarantine => state.put(Object::Quarantine { lifted: None }),
            Event::Lift => state.put(Object::Quarantine { lifted: Some(now) }),
            Event::Declare => {
                let (join_until, status) = (now + JOIN_WINDOW, "{}".into());
                state.put(Object::Declared(Declared {
                    join_until,
                    window: (now, join_until),
                    is_reopened: false,
                    status,
                }));
            }
            Event::Reopen => {
                let (declared, until) = (cluster.declared().unwrap(), now + JOIN_WINDOW);
                let reopened = declared.with_status_of(&declared.declaration().reopened(at(until)));
                state.admitted.clear();
                state.put(Object::Declared(Declared {
                    window: (now, until),
                    is_reopened: true,
                    ..reopened
                }));
            }
            Event::InstallGate => state.put(Object::Gate),
            Event::Forbid(watch) => {
                state.unreadable = Some(watch);
                state
                    .processes()
                    .for_each(|it| it.send(watch, vec![Change::Forbidden(watch)].into()));
            }
            Event::Allow(watch) => {
                state.unreadable = None;
                for process in state.processes() {
                    // A watch counts as recovered only once it has brought what it missed.
                    match process.engine.facts().is_listed(&watch.source()) {
                        true => process.send(watch, vec![Change::Recovered(watch)].into()),
                        false => process.list(watch, &cluster),
                    }
                }
            }
            Event::Run(running) => {
                (state.running, state.standby) = (running, None);
                self.start(state);
                if running == Running::Recover {
                    // The person takes a moment to answer.
                    state.now += 1;
                    state.admitted.clear();
                }
            }
            Event::Authorities => {
                [Object::ApiServerCa, Object::ClientCa].into_iter().for_each(|it| state.put(it))
            }
            Event::Assign { address, node } => state.put(Object::Egress { node, address }),
            Event::ServiceRange(range) => state.put(Object::ServiceRange(range)),
            Event::ApiServerName(name) => state.put(Object::ApiServerName(name)),
            // An issued request is left to the cleaner.
            Event::Delete(_, name)
                if cluster.request(name).is_some_and(|it| it.issued.is_some()) => {}
            Event::Delete(watch, name) => {
                state.set((watch, name), None);
                match watch {
                    // The garbage collector takes its record, unless that is a predecessor's without an owner.
                    Watch::Nodes
                        if let Some(Object::Record { text, .. }) =
                            cluster.get((Watch::Records, name))
                            && Record::decode(text).unwrap().details().removed.is_none() =>
                    {
                        state.set((Watch::Records, name), None)
                    }
                    Watch::Requests => state.grants.retain(|it| it.request != name),
                    _ => {}
                }
            }
        }
    }

    /// Time passes.
    pub fn pass(&self, state: &mut State, seconds: i64) {
        let is_long = self.scenario.has_calendar && seconds >= MINUTE;
        // In a story of days, its watches are not behind for all that time.
        self.catch_standby_up(state, |_| is_long);
        state.now += seconds;
        if let Some(&node) = state.cluster.node("a").filter(|_| is_long) {
            let last = state.silent_since.unwrap_or(state.now).min(state.now);
            let lead = if state.clock.is_stamped { 0 } else { state.clock.lead };
            let heard = node.heard.max(last - STATUS_AGE + lead);
            state.put(Object::Node(Node {
                heard,
                is_unreachable: last + LEASE < state.now,
                ..node
            }));
            self.catch_up(state, |it| it == Watch::Nodes);
        }
        self.catch_standby_up(state, |_| is_long);
        if state.running != Running::Nothing {
            self.input(state, Input::Tidy);
        }
    }

    pub fn catch_standby_up(&self, state: &mut State, on: impl Fn(Watch) -> bool) {
        if let Some(standby) = state.standby.take_if(|it| it.is_behind(&on)) {
            let leader = std::mem::replace(&mut state.approver, standby);
            self.catch_up(state, on);
            state.standby = Some(std::mem::replace(&mut state.approver, leader));
        }
    }
}

fn by_another() -> Shared<String> {
    String::from("by Kubernetes").into()
}

fn ask(state: &mut State, request: Request) {
    state.used.extend(request.made_with().map(|it| (it.key, request.host)));
    state.used.sort();
    state.put(Object::Request(request));
}

pub fn approve(state: &mut State, request: Request, message: Shared<String>) -> Request {
    let request = Request { approval: Some((state.now, message)), version: 1, ..request };
    state.admitted.extend(request.token().map(|_| request.clone().into()));
    state.put(Object::Request(request.clone()));
    request
}

pub fn sign(state: &mut State, name: Text) {
    let request = state.cluster.request(name).unwrap().clone();
    let namesakes = state.cluster.requests().filter(|other| other.node == request.node);
    let version = namesakes.map(|other| other.version).max().unwrap() + 1;
    // A kubelet has one certificate at a time.
    state.grants.retain(|grant| !grant.is_issued || grant.host != request.host);
    state.grants.iter_mut().filter(|it| it.request == name).for_each(|it| it.is_issued = true);
    state.credentials.extend(request.names.is_empty().then(|| request.credential(state.now)));
    state.credentials.sort_by_key(|it| it.asked);
    state.put(Object::Request(Request { version, issued: Some(state.now), ..request }));
}
