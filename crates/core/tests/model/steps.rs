//! What can happen next, and what comes of it.

use node_approver_core::{Admission, Declaration, Engine, Source};

use crate::cluster::{Change, Cluster, Object, Request, Text, Watch};
use crate::engines::{Engines, Input, Output, would_approve, would_deny};
use crate::events::{approve, sign};
use crate::fingerprint::Shared;
use crate::objects::{DAY, MINUTE, at};
use crate::properties::{RUNNING, lists};
use crate::scenarios::{Event, Fault, Scenario};
use crate::state::{Clock, Grant, Process, Running, State, Write};

/// Longer than an approval's claim lasts by itself.
pub const PAUSE: i64 = 6 * MINUTE;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Step {
    Actor(usize, Event),
    Deliver(Watch),
    ReadLease,
    FetchKeys,
    Approve(Text),
    Deny(Text),
    Write(Text),
    WriteAndLoseReply(Text),
    LoseWrite(Text),
    /// Nothing depends on it: the signer may be slow, or down for good.
    Sign(Text),
    SaveRecord,
    SaveHostStatus,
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
            approver: Process::new(self.blank.clone()),
            running: Running::Controller,
            unreadable: None,
            is_leading: true,
            standby: None,
            writes: Vec::new(),
            silent_since: None,
            clock: Clock { lead: 0, is_stamped: true },
            credentials: Vec::new(),
            grants: Vec::new(),
            given_up: Vec::new(),
            used: Vec::new(),
            admitted: Vec::new(),
            notes: Vec::new(),
        };
        self.scenario.given.iter().for_each(|event| self.happen(&mut state, *event));
        if !self.scenario.has_calendar {
            state.now = 0;
        }
        self.start(&mut state);
        if !self.scenario.is_cold_start {
            self.catch_up(&mut state, |_| true);
        }
        state.standby = self.faults.contains(&Fault::Handover).then(|| state.approver.clone());
        state
    }

    /// What the approver does of its own accord, and so does in the end.
    pub fn duties(&self, state: &State) -> Vec<Step> {
        let State {
            approver: Process { engine, queue, wants_lease, wants_keys, refused },
            writes,
            ..
        } = state;
        let watches = queue.iter().map(|(watch, _)| *watch);
        let shut = refused.and(state.unreadable);
        let mut steps: Vec<_> = watches.filter(|it| Some(*it) != shut).map(Step::Deliver).collect();
        steps.dedup();
        steps.extend(wants_lease.then_some(Step::ReadLease));
        steps.extend(wants_keys.then_some(Step::FetchKeys));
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
        if state.running != Running::Controller {
            return steps;
        }
        let is_pending = |it| state.cluster.request(it).is_some_and(Request::is_pending);
        let denied =
            self.scenario.requests().filter(|it| is_pending(*it) && would_deny(engine, it));
        steps.extend(denied.map(Step::Deny));
        if self.scenario.watches.contains(&Watch::Records)
            && engine.facts().has_unsaved_records()
            && engine.facts().is_listed(&Source::Records)
        {
            steps.push(Step::SaveRecord);
        }
        steps.extend(outdated_status(state).map(|_| Step::SaveHostStatus));
        steps
    }

    pub fn steps(&self, state: &State) -> Vec<Step> {
        let State { approver, writes, faults, .. } = state;
        let mut steps = self.duties(state);
        let is_idle = steps.is_empty();
        // An approval is tried within seconds, and again until the API server has answered.
        let is_writing = steps.iter().any(|step| matches!(step, Step::Approve(_) | Step::Write(_)));
        for (actor, events) in self.scenario.actors.iter().enumerate() {
            let next = events.get(state.progress[actor] as usize);
            steps.extend(
                next.filter(|it| it.is_possible(state, is_idle)).map(|it| Step::Actor(actor, *it)),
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
        if writes.is_empty() && state.is_leading && state.running == Running::Controller {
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
                self.happen(state, event);
            }
            Step::Deliver(watch) => self.deliver(state, watch),
            Step::ReadLease => {
                let renewed = state
                    .cluster
                    .node("a")
                    .map(|_| state.now.min(state.silent_since.unwrap_or(i64::MAX)));
                state.notes.extend(state.silent_since.is_none().then_some(RUNNING));
                state.approver.wants_lease = false;
                self.input(state, Input::Lease(renewed, state.clock));
            }
            Step::FetchKeys => {
                state.approver.wants_keys = false;
                self.input(state, Input::Keys);
            }
            Step::Approve(request) => self.approve(state, request),
            Step::Deny(name) => {
                let request = state.cluster.request(name).unwrap().clone();
                state.notes = self.judge_denial(state, &request);
                state.put(Object::Request(Request { is_denied: true, version: 1, ..request }));
            }
            Step::Write(request) => {
                let change = write(state, request);
                if state.approver.engine.pending.named(request).is_some() {
                    self.input(state, Input::Changes(&vec![change].into()));
                }
            }
            Step::WriteAndLoseReply(request) => drop(write(state, request)),
            Step::LoseWrite(request) => state.writes.retain(|it| it.grant.request != request),
            Step::Sign(request) => sign(state, request),
            Step::SaveRecord => self.save_record(state),
            Step::SaveHostStatus => _ = save_status(state, &outdated_status(state).unwrap()),
            Step::CleanUp(request) => state.set((Watch::Requests, request), None),
            Step::Pause => {
                state.spend(Fault::Pause);
                self.pass(state, PAUSE);
                for grant in &mut state.grants {
                    let node = state.cluster.nodes().find(|node| Some(node.host) == grant.host);
                    grant.is_unlisted |= node.is_some_and(|it| !lists(it.addresses, grant.names));
                }
            }
            Step::Relist(watch) => {
                state.spend(Fault::Relist);
                state.approver.list(watch, &state.cluster);
            }
            Step::Restart => {
                state.spend(Fault::Restart);
                self.start(state);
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

    /// Puts a new process in the approver's place.
    pub fn start(&self, state: &mut State) {
        let Scenario { watches, forbidden, is_cold_start, .. } = self.scenario;
        if state.running == Running::Nothing {
            state.approver = Process::new(self.blank.clone());
            return;
        }
        let start =
            Input::Start { watches, forbidden, is_recover: state.running == Running::Recover };
        state.approver = Process::new(self.engines.step(&self.blank, start, state.now).engine);
        for &watch in watches {
            match state.unreadable == Some(watch) {
                true => state.approver.send(watch, vec![Change::Forbidden(watch)].into()),
                false => state.approver.list(watch, &state.cluster),
            }
        }
        // These never change, so only a cold start tries every order of their lists.
        if !is_cold_start {
            self.catch_up(state, |it| {
                matches!(it, Watch::ApiServer | Watch::ClientCa | Watch::Gate)
            });
        }
    }

    /// Delivers all that these watches can bring.
    pub fn catch_up(&self, state: &mut State, on: impl Fn(Watch) -> bool) {
        let is_meant = |step: &Step| matches!(step, Step::Deliver(watch) if on(*watch));
        while let Some(Step::Deliver(watch)) = self.duties(state).into_iter().find(is_meant) {
            self.deliver(state, watch);
        }
    }

    pub fn input(&self, state: &mut State, input: Input) -> Option<Output> {
        let step = self.engines.step(&state.approver.engine, input, state.now);
        state.approver.engine = step.engine;
        state.approver.wants_lease |= step.wants_lease;
        state.approver.wants_keys |= step.wants_keys;
        step.output
    }

    fn deliver(&self, state: &mut State, watch: Watch) {
        let queue = &mut state.approver.queue;
        let (_, changes) = queue.remove(queue.partition_point(|(other, _)| *other < watch));
        match changes.last() {
            Some(Change::Forbidden(_)) => state.approver.refused = Some(watch),
            Some(Change::Listed(_) | Change::Recovered(_)) => {
                state.approver.refused.take_if(|it| *it == watch);
            }
            _ => {}
        }
        self.input(state, Input::Changes(&changes));
    }

    fn approve(&self, state: &mut State, name: Text) {
        let before = state.approver.engine.clone();
        let Some(Output::Approval { message, verdict, used_window }) =
            self.input(state, Input::Approve(name))
        else {
            return;
        };
        let cluster = state.cluster.clone();
        let request = cluster.request(name).filter(|request| request.is_pending());
        if let (Some(Admission::Join { host, .. }), Some(request)) = (&verdict.admission, request) {
            // The sender's live reads.
            let is_unchanged = host.declaration.is_some()
                || cluster.machines().any(|machine| machine.for_core() == **host);
            if cluster.node(request.node).is_some() || !is_unchanged {
                return;
            }
        }
        if used_window.is_some_and(|it| !save_status(state, &it)) {
            return;
        }
        let seen = request.and_then(|it| before.facts().node(&it.node.parse().unwrap()));
        let host = request.and_then(|request| request.host);
        let grant = Grant {
            request: name,
            host,
            names: request.map_or("", |request| request.names),
            is_issued: false,
            is_for_predecessor: seen.is_some_and(|node| node.provider_id.as_deref() != host),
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
        let record = &unsaved.record;
        let has_owner = state.cluster.nodes().any(|node| *node.uid == *record.node_uid);
        // Without its owner it would be collected at once. That of a deleted Node names none.
        if !has_owner && record.details().removed.is_none() {
            return;
        }
        let node = ["a", "b"].into_iter().find(|it| *it == record.node.as_str()).unwrap();
        let version = match state.cluster.get((Watch::Records, node)) {
            Some(Object::Record { text, .. }) => Some(text.as_str()),
            _ => None,
        };
        if version == unsaved.resource_version.as_deref() {
            let follows = self.scenario.standby_follows_records;
            self.catch_standby_up(state, |watch| follows && watch == Watch::Records);
            state.put(Object::Record { node, text });
        }
    }
}

/// What the approver would write on the DeclaredHost, unless that would fail its precondition.
fn outdated_status(state: &State) -> Option<Declaration> {
    let stored = state.cluster.declared()?;
    let outdated = state.approver.engine.query(at(state.now)).outdated_declarations().pop();
    outdated.filter(|it| *it.resource_version == stored.status)
}

/// `false` if the DeclaredHost has changed.
fn save_status(state: &mut State, declaration: &Declaration) -> bool {
    let stored = state.cluster.declared().filter(|it| it.status == *declaration.resource_version);
    let new = stored.map(|it| Object::Declared(it.with_status_of(declaration)));
    new.map(|it| state.put(it)).is_some()
}

/// The conditional update. Returns what the reply tells of the request, or a read after a conflict.
fn write(state: &mut State, name: Text) -> Change {
    let place = state.writes.iter().position(|write| write.grant.request == name).unwrap();
    let Write { message, grant } = state.writes.remove(place);
    let Some(mut request) = state.cluster.request(name).cloned() else {
        return Change::Remove((Watch::Requests, name));
    };
    if request.is_pending() {
        request = approve(state, request, message);
        // Its kubelet has stopped waiting for any other.
        state.grants.retain(|other| other.is_issued || other.host != grant.host);
        state.grants.push(grant);
        state.grants.sort();
        state.notes.push(name);
    }
    Change::Put(Object::Request(request).into())
}
