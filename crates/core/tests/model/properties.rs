//! What must hold. It is judged by what the cluster really holds, and not by what the core believes.

use node_approver_core::{Engine, IpsFrom, Verdict, Witness};
use stateright::{Model, Property};

use crate::client_properties::{BLOCKED, HEARTBEATING, LINEAGE, NOTICED, ONCE, QUARANTINE, TOKEN};
use crate::cluster::{Node, Object, Request, Text, Watch};
use crate::engines::{Input, would_approve};
use crate::fingerprint::Shared;
use crate::scenarios::Scenario;
use crate::state::{Grant, Running, State};
use crate::steps::{Check, PAUSE, Step};

const UNIQUE: Text = "no name is granted to two live nodes";
const LISTED: Text = "what is approved with a source unlisted would be with it listed";
const LIVE: Text = "every legitimate request is approved in the end";
pub const ENTITLED: Text = "nothing is approved that the cluster gives no ground for";
/// Those that a step notes when it violates them.
const NOTED: [Text; 10] =
    [UNIQUE, LISTED, ENTITLED, QUARANTINE, LINEAGE, HEARTBEATING, ONCE, BLOCKED, NOTICED, TOKEN];

// The exceptions, as the threat model words them. A scenario must name each that it needs, and need
// each that it names.
pub const STRONG: Text = "A strong witness gives the name to the asker";
pub const GIVEN_UP: Text = "The holder's Node has stopped listing the name";
pub const NEVER_LISTED: Text =
    "Only the asker's Node lists the name, and the holder's claim has ended";
pub const PREDECESSOR: Text =
    "A Node is made again, and asks before the approver's watch shows that";
pub const OTHER_INVENTORY: Text = "An inventory is not listed yet";
pub const SKIPPED: Text = "A source may not be read";

// Signs that a scenario bites, besides the name of each request that gets approved.
pub const EARLY: Text = "approved while a source is unlisted";
pub const RUNNING: Text = "a proof holds, and the Lease shows its node running";
pub const SHARED: Text = "two nodes get a shared address";

impl Model for Check {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![self.first_state()]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        *steps = self.steps(state);
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut state = state.clone();
        self.take(&mut state, step);
        let notes = self.judge_holders(&state);
        state.notes.extend(notes);
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        // A property cannot capture a value.
        fn shows<const N: usize>(check: &Check, state: &State) -> bool {
            state.notes.contains(&check.scenario.shows[N])
        }
        let shown =
            [shows::<0>, shows::<1>, shows::<2>, shows::<3>, shows::<4>, shows::<5>, shows::<6>];
        let sometimes = self.scenario.shows.iter().enumerate();
        fn holds<const N: usize>(_: &Check, state: &State) -> bool {
            !state.notes.contains(&NOTED[N])
        }
        let held: [_; NOTED.len()] = [
            holds::<0>, holds::<1>, holds::<2>, holds::<3>, holds::<4>, holds::<5>, holds::<6>,
            holds::<7>, holds::<8>, holds::<9>,
        ];
        let always = NOTED.into_iter().zip(held).map(|(it, holds)| Property::always(it, holds));
        always
            .chain([Property::<Self>::always(LIVE, |check, state| !check.is_stuck(state))])
            .chain(sometimes.map(|(n, it)| Property::sometimes(it, shown[n])))
            .collect()
    }
}

impl Check {
    /// The property, unless an exception holds that the scenario names.
    pub fn breach(&self, property: Text, exceptions: &[(Text, bool)]) -> Text {
        let named =
            exceptions.iter().find(|(it, holds)| *holds && self.scenario.shows.contains(it));
        named.map_or(property, |(exception, _)| *exception)
    }

    /// The notes on an approval that is about to be sent. `engine` is the one that decided.
    pub fn judge(
        &self,
        state: &State,
        request: &Request,
        grant: &Grant,
        verdict: &Verdict,
        engine: &Shared<Engine>,
    ) -> Vec<Text> {
        let mut notes = self.judge_admission(state, request, engine);
        let mut breach = |property, exceptions: &[_]| notes.push(self.breach(property, exceptions));
        for name in request.names.split_whitespace() {
            let Some(node) = holder(state, grant) else { break };
            for (other, rival) in rivals(state, node, name) {
                let exceptions = [
                    (SHARED, lists(self.scenario.shared, name)),
                    (STRONG, is_assigned(state, node, name)),
                    (GIVEN_UP, state.given_up.contains(&(rival.host, name))),
                    (
                        NEVER_LISTED,
                        other.is_issued && other.is_unlisted && lists(node.addresses, name),
                    ),
                    (PREDECESSOR, other.is_for_predecessor),
                ];
                breach(UNIQUE, &exceptions);
            }
        }

        let Scenario { watches, forbidden, .. } = self.scenario;
        let watches = watches.iter().copied().chain(forbidden);
        let unlisted: Vec<_> =
            watches.filter(|it| !engine.facts().is_listed(&it.source())).collect();
        // Each alone, since one list may make up for what another takes away, and all together.
        for watches in unlisted.chunks(1).chain([&*unlisted]).filter(|it| !it.is_empty()) {
            let changes: Vec<_> = watches.iter().flat_map(|it| state.cluster.list(*it)).collect();
            let listed =
                self.engines.step(engine, Input::Changes(&changes.into()), state.now).engine;
            if !would_approve(&listed, request.name) {
                let is_by_host =
                    verdict.vouched.iter().all(|(_, by)| matches!(by, Witness::Host(_)));
                let has_inventory =
                    watches.iter().any(|it| matches!(it, Watch::Machines | Watch::OtherMachines));
                let is_excepted = verdict.admission.is_none() && is_by_host && has_inventory;
                let is_skipped = forbidden.is_some_and(|it| watches.contains(&it));
                breach(LISTED, &[(OTHER_INVENTORY, is_excepted), (SKIPPED, is_skipped)]);
            }
        }

        // Nobody can act on news that has not come.
        let is_informed =
            !state.approver.is_behind(|it| !matches!(it, Watch::Requests | Watch::Records));
        if is_informed && !self.has_ground(state, request) {
            breach(ENTITLED, &[(SKIPPED, forbidden.is_some())]);
        }
        notes.extend((!unlisted.is_empty()).then_some(EARLY));
        notes
    }

    /// Whether the approver has nothing left to do, and holds a legitimate request for good.
    fn is_stuck(&self, state: &State) -> bool {
        if state.running == Running::Nothing || !self.is_at_rest(state) {
            return false;
        }
        state.cluster.requests().filter(|request| request.is_pending()).any(|request| {
            if request.names.is_empty() {
                return self.is_client_stuck(state, request);
            }
            // It may have to wait out the claim of a write that was lost.
            let later =
                || self.engines.step(&state.approver.engine, Input::Tidy, state.now + PAUSE).engine;
            self.is_legitimate(state, request) && !would_approve(&later(), request.name)
        })
    }

    pub fn is_at_rest(&self, state: &State) -> bool {
        state.approver.queue.is_empty()
            && state.unreadable.is_none()
            && self.duties(state).is_empty()
    }

    /// Whether the names may be approved, rivals aside.
    fn has_ground(&self, state: &State, request: &Request) -> bool {
        let node = state.cluster.node(request.node);
        request.names.split_whitespace().all(|name| match node {
            _ if is_service_address(state, name) => false,
            Some(node) => is_assigned(state, node, name) || self.is_free(state, node, name),
            // What becomes of the request of a Node that is gone harms nobody alive.
            None => true,
        })
    }

    /// Whether the serving request must be approved.
    fn is_legitimate(&self, state: &State, request: &Request) -> bool {
        let node = state.cluster.node(request.node);
        let Some(node) = node.filter(|node| Some(node.host) == request.host) else { return false };
        request.names.split_whitespace().all(|name| {
            let own = || state.cluster.machines().filter(|machine| machine.name == node.host);
            let is_linked =
                own().any(|it| it.link == Some(node.name)) && own().all(|it| !it.is_deleting);
            let is_vouched = is_linked && is_assigned(state, node, name);
            let is_holder = state.grants.iter().any(|it| {
                it.is_issued
                    && !it.is_for_predecessor
                    && it.host == request.host
                    && lists(it.names, name)
            });
            let has_moved_here = |rival: &Node| {
                state.given_up.contains(&(rival.host, name))
                    && !lists(rival.addresses, name)
                    && lists(node.addresses, name)
            };
            let is_uncontested = rivals(state, node, name).all(|(_, rival)| has_moved_here(rival))
                && (is_holder
                    || state.cluster.nodes().all(|it| it == node || !lists(it.addresses, name)));
            let is_allowed = self.is_free(state, node, name)
                && (is_uncontested || lists(self.scenario.shared, name));
            (is_vouched || is_allowed) && !is_service_address(state, name)
        })
    }

    /// Whether the rule allows the node this address, and nothing stronger gives it to another.
    fn is_free(&self, state: &State, node: &Node, name: Text) -> bool {
        let is_spoken_for = state.cluster.objects().any(|object| match object {
            Object::Machine(it) => {
                it.name != node.host && !it.is_deleting && lists(it.addresses, name)
            }
            Object::Egress { node: other, address } => *other != node.name && *address == name,
            Object::ApiServerName(other) => *other == name,
            _ => false,
        });
        let is_allowed = |from| from == IpsFrom::Range || lists(node.addresses, name);
        name.starts_with("192.0.2.") && self.scenario.rule.is_some_and(is_allowed) && !is_spoken_for
    }
}

/// Whether all of `names` are among `addresses`.
pub fn lists(addresses: &str, names: &str) -> bool {
    names.split_whitespace().all(|name| addresses.split_whitespace().any(|it| it == name))
}

fn holder<'a>(state: &'a State, grant: &Grant) -> Option<&'a Node> {
    state.cluster.nodes().find(|node| Some(node.host) == grant.host)
}

/// The other live Nodes that have been granted the name, or will be if a write on its way arrives.
fn rivals<'a>(
    state: &'a State,
    node: &'a Node,
    name: Text,
) -> impl Iterator<Item = (&'a Grant, &'a Node)> {
    let sent = state.writes.iter().map(|write| &write.grant);
    let may_arrive =
        |it: &&Grant| state.cluster.request(it.request).is_some_and(Request::is_pending);
    let grants = state.grants.iter().chain(sent.filter(may_arrive));
    let held = grants.filter(move |it| lists(it.names, name));
    held.filter_map(move |it| Some((it, holder(state, it).filter(|rival| *rival != node)?)))
}

/// Whether the machine that the node really runs on has the name, or the network has put it there.
fn is_assigned(state: &State, node: &Node, name: Text) -> bool {
    state.cluster.objects().any(|object| match object {
        Object::Machine(machine) => machine.name == node.host && lists(machine.addresses, name),
        Object::Egress { node: other, address } => *other == node.name && *address == name,
        _ => false,
    })
}

fn is_service_address(state: &State, name: Text) -> bool {
    let is_it = |range: &str| range.strip_suffix("/32") == Some(name);
    state.cluster.objects().any(|it| matches!(it, Object::ServiceRange(range) if is_it(range)))
}

#[test]
fn the_exceptions_are_those_of_the_threat_model() {
    use crate::client_properties as client;

    let page = include_str!("../../../../docs/threat-model.md");
    let (_, section) = page.split_once("## Exceptions").unwrap();
    let of = |property: &str| -> Vec<_> {
        let rows = section.lines().filter_map(|line| line.strip_prefix(property));
        rows.map(|row| row.split(" | ").next().unwrap()).collect()
    };
    assert_eq!(of("| 1 | "), [STRONG, GIVEN_UP, NEVER_LISTED, PREDECESSOR]);
    assert_eq!(of("| 2 | "), [OTHER_INVENTORY, SKIPPED]);
    assert_eq!(of("| 6 | "), [client::COPY]);
    assert_eq!(of("| 8 | "), [client::SAME_TOKEN]);
    assert_eq!(of("| 10 | "), [client::UNCOLLECTED]);
}
