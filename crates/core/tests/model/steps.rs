//! What can happen next, and what comes of it.

use node_approver_core::engine::Engine;
use node_approver_core::model::Source;
use node_approver_core::verdict::Admission;

use crate::cluster::{Change, Cluster, Machine, Node, Object, Request, Text, Watch};
use crate::credential::Credential;
use crate::engines::{Engines, Input, Output, would_approve};
use crate::fingerprint::Shared;
use crate::objects::{DAY, HOUR, MINUTE, at};
use crate::properties::{RUNNING, lists};
use crate::scenarios::{Event, Fault, Scenario};
use crate::state::{Grant, Process, State, Write};

/// Longer than an approval's claim lasts by itself.
pub const PAUSE: i64 = 6 * MINUTE;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Step {
    Actor(usize, Event),
    Deliver(Watch),
    ReadLease,
    Approve(Text),
    Write(Text),
    WriteAndLoseReply(Text),
    LoseWrite(Text),
    /// Nothing depends on it: the signer may be slow, or down for good.
    Sign(Text),
    SaveRecord,
    CleanUp(Text),
    Pause,
    Relist(Watch),
    Restart,
    StopLeader,
    TakeOver,
}

pub struct Check {
    pub scenario: Scenario,
    faults: Vec<Fault>,
    pub engines: Engines,
    blank: Shared<Engine>,
}

impl Check {
    pub fn new(scenario: Scenario, faults: &[Fault]) -> Self {
        let engines = Engines::default();
        let blank = engines.share(Engine::start(scenario.config(), at(0)));
        Self { scenario, faults: faults.to_vec(), engines, blank }
    }

    pub fn first_state(&self) -> State {
        let mut state = State {
            now: -DAY,
            cluster: Cluster::default().into(),
            progress: [0; 4],
            faults: self.faults.clone(),
            approver: Process::new(self.new_engine(0)),
            is_leading: true,
            standby: None,
            writes: Vec::new(),
            silent_since: None,
            credentials: Vec::new(),
            grants: Vec::new(),
            given_up: Vec::new(),
            notes: Vec::new(),
        };
        self.scenario.given.iter().for_each(|event| happen(&mut state, *event));
        state.now = 0;
        state.approver = self.start(&state);
        while let Some((watch, _)) =
            state.approver.queue.first().filter(|_| !self.scenario.is_cold_start)
        {
            let watch = *watch;
            self.deliver(&mut state, watch);
        }
        state.standby = self.faults.contains(&Fault::Handover).then(|| state.approver.clone());
        state
    }

    /// What the approver does of its own accord, and so does in the end.
    pub fn duties(&self, state: &State) -> Vec<Step> {
        let State { approver: Process { engine, queue, wants_lease }, writes, .. } = state;
        let mut steps: Vec<_> = queue.iter().map(|(watch, _)| Step::Deliver(*watch)).collect();
        steps.dedup();
        steps.extend(wants_lease.then_some(Step::ReadLease));
        steps.extend(writes.iter().map(|write| Step::Write(write.grant.request)));
        if !state.is_leading {
            steps.push(Step::TakeOver);
            return steps;
        }
        let is_sent = |request| writes.iter().any(|write| write.grant.request == request);
        let requests = self.scenario.requests();
        steps.extend(
            requests.filter(|it| !is_sent(*it) && would_approve(engine, it)).map(Step::Approve),
        );
        if engine.facts().has_unsaved_records() && engine.facts().is_listed(&Source::Records) {
            steps.push(Step::SaveRecord);
        }
        steps
    }

    pub fn steps(&self, state: &State) -> Vec<Step> {
        let State { approver, writes, faults, .. } = state;
        let mut steps = self.duties(state);
        let is_idle = steps.is_empty();
        // An approval is tried within seconds, and again until the API server has answered.
        let is_writing = steps.iter().any(|step| matches!(step, Step::Approve(_) | Step::Write(_)));
        for (actor, events) in self.scenario.actors.iter().enumerate() {
            steps.extend(
                events.get(state.progress[actor] as usize).map(|it| Step::Actor(actor, *it)),
            );
        }
        for Write { grant, .. } in writes {
            steps.extend([Step::WriteAndLoseReply(grant.request), Step::LoseWrite(grant.request)]);
        }
        for request in state.cluster.requests().filter(|request| request.approval.is_some()) {
            if request.issued.is_none() {
                steps.push(Step::Sign(request.name));
            // The cleaner waits for an hour, by when every watch has caught up.
            } else if faults.contains(&Fault::Cleaner)
                && request.issued < Some(state.now)
                && is_idle
                && state.standby.is_none()
            {
                steps.push(Step::CleanUp(request.name));
            }
        }
        if faults.contains(&Fault::Pause)
            && !is_writing
            && !approver.is_relisting_requests()
            && !approver.is_behind(|it| it != Watch::Requests)
        {
            steps.push(Step::Pause);
        }
        if faults.contains(&Fault::Relist) {
            let watches = self.scenario.watches.iter().copied();
            steps.extend(
                watches.filter(|it| approver.is_behind(|other| other == *it)).map(Step::Relist),
            );
        }
        if writes.is_empty() && state.is_leading {
            steps.extend(faults.contains(&Fault::Restart).then_some(Step::Restart));
            steps.extend(state.standby.is_some().then_some(Step::StopLeader));
        }
        steps
    }

    pub fn take(&self, state: &mut State, step: Step) {
        state.notes.clear();
        match step {
            Step::Actor(actor, event) => {
                state.progress[actor] += 1;
                happen(state, event);
            }
            Step::Deliver(watch) => self.deliver(state, watch),
            Step::ReadLease => {
                let renewed = state
                    .cluster
                    .node("a")
                    .map(|_| state.now.min(state.silent_since.unwrap_or(i64::MAX)));
                state.notes.extend(state.silent_since.is_none().then_some(RUNNING));
                state.approver.wants_lease = false;
                self.input(state, Input::Lease(renewed));
            }
            Step::Approve(request) => self.approve(state, request),
            Step::Write(request) => {
                let change = write(state, request);
                if state.approver.engine.pending().named(request).is_some() {
                    self.input(state, Input::Changes(&vec![change].into()));
                }
            }
            Step::WriteAndLoseReply(request) => drop(write(state, request)),
            Step::LoseWrite(request) => state.writes.retain(|it| it.grant.request != request),
            Step::Sign(request) => sign(state, request),
            Step::SaveRecord => self.save_record(state),
            Step::CleanUp(request) => state.set((Watch::Requests, request), None),
            Step::Pause => {
                state.spend(Fault::Pause);
                state.now += PAUSE;
                for grant in &mut state.grants {
                    let node = state.cluster.nodes().find(|node| Some(node.host) == grant.host);
                    grant.is_unlisted |= node.is_some_and(|it| !lists(it.addresses, grant.names));
                }
                self.input(state, Input::Tidy);
            }
            Step::Relist(watch) => {
                state.spend(Fault::Relist);
                state.approver.list(watch, &state.cluster);
            }
            Step::Restart => {
                state.spend(Fault::Restart);
                state.approver = self.start(state);
            }
            Step::StopLeader => {
                (state.approver, state.is_leading) = (state.standby.take().unwrap(), false);
            }
            Step::TakeOver => {
                state.is_leading = true;
                let watches = self.scenario.watches.iter().copied();
                for watch in watches.filter(|watch| Source::ESSENTIAL.contains(&watch.source())) {
                    state.approver.list(watch, &state.cluster);
                    self.input(state, Input::Changes(&vec![Change::Listing(watch)].into()));
                }
            }
        }
    }

    fn new_engine(&self, now: i64) -> Shared<Engine> {
        let Scenario { watches, forbidden, .. } = self.scenario;
        self.engines.step(&self.blank, Input::Start { watches, forbidden }, now).engine
    }

    fn start(&self, state: &State) -> Process {
        let mut process = Process::new(self.new_engine(state.now));
        self.scenario.watches.iter().for_each(|watch| process.list(*watch, &state.cluster));
        process
    }

    fn input(&self, state: &mut State, input: Input) -> Option<Output> {
        let step = self.engines.step(&state.approver.engine, input, state.now);
        state.approver.engine = step.engine;
        state.approver.wants_lease |= step.wants_lease;
        step.output
    }

    fn deliver(&self, state: &mut State, watch: Watch) {
        let queue = &mut state.approver.queue;
        let (_, changes) = queue.remove(queue.partition_point(|(other, _)| *other < watch));
        self.input(state, Input::Changes(&changes));
    }

    fn approve(&self, state: &mut State, name: Text) {
        let before = state.approver.engine.clone();
        let Some(Output::Approval { message, verdict }) = self.input(state, Input::Approve(name))
        else {
            return;
        };
        let cluster = state.cluster.clone();
        let request = cluster.request(name).filter(|request| request.approval.is_none());
        if let (Some(Admission::Join { host, .. }), Some(request)) = (&verdict.admission, request) {
            // The sender's live reads.
            let is_unchanged = cluster.machines().any(|machine| machine.for_core() == **host);
            if cluster.node(request.node).is_some() || !is_unchanged {
                return;
            }
        }
        let seen = request.and_then(|it| before.facts().node(&it.node.parse().unwrap()));
        let host = request.and_then(|request| request.host);
        let grant = Grant {
            request: name,
            host,
            names: request.map_or("", |request| request.names),
            is_issued: false,
            is_for_predecessor: seen.is_some_and(|node| Some(&*node.uid) != host),
            is_unlisted: false,
        };
        // Any other write fails its precondition.
        if let Some(request) = request {
            state.notes = self.judge(state, request, &grant, &verdict, &before);
        }
        state.writes.push(Write { message, grant });
        state.writes.sort_by_key(|write| write.grant);
    }

    fn save_record(&self, state: &mut State) {
        let Some(Output::Record { unsaved, text }) = self.input(state, Input::SaveRecord) else {
            return;
        };

        let is_owner = |node: &&Node| *node.host == *unsaved.record.node_uid;
        // Without its owner it would be collected at once.
        let Some(node) = state.cluster.nodes().find(is_owner).map(|node| node.name) else { return };
        let version = match state.cluster.get((Watch::Records, node)) {
            Some(Object::Record { text, .. }) => Some(text.as_str()),
            _ => None,
        };
        if version == unsaved.resource_version.as_deref() {
            state.put(Object::Record { node, text });
        }
    }
}

/// The conditional update. Returns what the reply tells of the request, or a read after a conflict.
fn write(state: &mut State, name: Text) -> Change {
    let place = state.writes.iter().position(|write| write.grant.request == name).unwrap();
    let Write { message, grant } = state.writes.remove(place);
    let Some(mut request) = state.cluster.request(name).cloned() else {
        return Change::Remove((Watch::Requests, name));
    };
    if request.approval.is_none() {
        (request.approval, request.version) = (Some((state.now, message)), 1);
        state.put(Object::Request(request.clone()));
        // Its kubelet has stopped waiting for any other.
        state.grants.retain(|other| other.is_issued || other.host != grant.host);
        state.grants.push(grant);
        state.grants.sort();
        state.notes.push(name);
    }
    Change::Put(Object::Request(request).into())
}

fn sign(state: &mut State, name: Text) {
    let request = state.cluster.request(name).unwrap().clone();
    let namesakes = state.cluster.requests().filter(|other| other.node == request.node);
    let version = namesakes.map(|other| other.version).max().unwrap() + 1;
    // A kubelet has one certificate at a time.
    state.grants.retain(|grant| !grant.is_issued || grant.host != request.host);
    state.grants.iter_mut().filter(|it| it.request == name).for_each(|it| it.is_issued = true);
    state.put(Object::Request(Request { version, issued: Some(state.now), ..request }));
}

fn happen(state: &mut State, event: Event) {
    let (now, cluster) = (state.now, state.cluster.clone());
    let machine = |name| *cluster.machines().find(|machine| machine.name == name).unwrap();
    let request = |name, node, names| {
        let host = cluster.node(node).map(|node| node.host);
        let (version, approval, issued, proof) = (0, None, None, None);
        Request { name, node, names, host, created: now, version, approval, issued, proof }
    };
    match event {
        Event::Register { node: name, host, addresses } => {
            state.silent_since = None;
            state.put(Object::Node(Node { name, host, addresses, created: now }));
        }
        Event::List { node, addresses } => {
            let Some(&node) = cluster.node(node) else { return };
            let dropped = node.addresses.split_whitespace().filter(|it| !lists(addresses, it));
            state.given_up.extend(dropped.map(|address| (node.host, address)));
            state.given_up.sort();
            state.put(Object::Node(Node { addresses, ..node }));
        }
        Event::Provision { watch, machine: name, addresses } => {
            let (link, is_deleting) = (None, false);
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
        Event::Ask { request: name, node, names } => {
            state.put(Object::Request(request(name, node, names)))
        }
        Event::Renew { request: name, node } => {
            let approval = Some((now, String::from("by Kubernetes").into()));
            let request = Request { approval, issued: Some(now), ..request(name, node, "") };
            state.credentials.push(request.credential(now));
            state.put(Object::Request(request));
        }
        Event::Prove { request: name, key } => {
            let request = request(name, "a", "");
            let forged = Credential { is_forged: true, ..request.credential(now - 2 * HOUR) };
            let real = state.credentials.iter().find(|it| it.key == key);
            state
                .put(Object::Request(Request { proof: Some(*real.unwrap_or(&forged)), ..request }));
        }
        Event::SwitchOff => state.silent_since = Some(now + 20),
        Event::Wait(seconds) => state.now += seconds,
        Event::Authorities => {
            [Object::ApiServerCa, Object::ClientCa].into_iter().for_each(|it| state.put(it))
        }
        Event::Assign { address, node } => state.put(Object::Egress { node, address }),
        Event::ServiceRange(range) => state.put(Object::ServiceRange(range)),
        Event::ApiServerName(name) => state.put(Object::ApiServerName(name)),
        // An issued request is left to the cleaner.
        Event::Delete(_, name) if cluster.request(name).is_some_and(|it| it.issued.is_some()) => {}
        Event::Delete(watch, name) => {
            state.set((watch, name), None);
            match watch {
                Watch::Nodes => state.set((Watch::Records, name), None),
                Watch::Requests => state.grants.retain(|it| it.request != name),
                _ => {}
            }
        }
    }
}
