//! Stories of node `a` and its client certificates, which last a day. It runs on the host `ha`.

use crate::client_properties::{COPY, DENIED, REPORTED, SAME_TOKEN, UNCOLLECTED};
use crate::cluster::Text;
use crate::cluster::Watch::*;
use crate::objects::{DAY, HOUR, MINUTE};
use crate::properties::RUNNING;
use crate::scenarios::Event::{self, *};
use crate::scenarios::{Scenario, machine, node, prove};
use crate::state::Clock;
use crate::state::Running::{Controller, Nothing, Recover};

/// Until a new certificate is due.
const DUE: Event = Wait(18 * HOUR);
/// Watches may lag across it.
const MOMENT: Event = Wait(2);

fn bootstrap(request: Text, host: Text, token: Text) -> Event {
    Bootstrap { request, host, token }
}

fn renews(with: Text, request: Text) -> Event {
    AskRenewal { request, host: "ha", with }
}

fn thief_renews(with: Text, request: Text) -> Event {
    AskRenewal { request, host: "thief", with }
}

fn serves(with: Text) -> Event {
    Serve { request: "serving", with }
}

/// The node has joined with `key-1` under the gate, and the approver has just started.
fn joined(story: &[Event], shows: &'static [Text]) -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Records, ApiServer, ClientCa, Gate],
        given: vec![
            Authorities,
            InstallGate,
            bootstrap("key-1", "ha", "own"),
            Issue("key-1"),
            MOMENT,
            node("a", "ha", ""),
            MOMENT,
        ],
        actors: vec![story.to_vec()],
        has_calendar: true,
        shows,
        ..Scenario::default()
    }
}

/// The right to read quarantines goes and comes back, while a name with a pending join is put in one.
pub fn quarantined_join() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Machines, Quarantines],
        given: vec![machine("ha", "a")],
        actors: vec![
            vec![
                Quarantine,
                bootstrap("early", "ha", "own"),
                Wait(MINUTE),
                Lift,
                bootstrap("late", "ha", "own"),
            ],
            vec![Forbid(Quarantines), Allow(Quarantines)],
        ],
        has_calendar: true,
        shows: &["late"],
        ..Scenario::default()
    }
}

/// Neither in a quarantine nor after it does the old key renew or recover. A person lets the node back.
pub fn quarantined_node() -> Scenario {
    let story = [
        DUE,
        Quarantine,
        Wait(MINUTE),
        renews("key-1", "during"),
        SwitchOff,
        Wait(HOUR),
        Lift,
        renews("key-1", "after"),
        prove("old", "key-1"),
        Wait(HOUR),
        Run(Recover),
        bootstrap("key-2", "ha", "new"),
        Await("key-2"),
        SwitchOn,
        Wait(MINUTE),
        Run(Controller),
        DUE,
        renews("key-2", "key-3"),
    ];
    Scenario {
        watches: &[Requests, Nodes, Records, ApiServer, ClientCa, Gate, Quarantines],
        ..joined(&story, &[DENIED, "key-2", "key-3"])
    }
}

/// The node is back with a slow clock, and its Node still says unreachable. A clone asks.
pub fn slow_clock() -> Scenario {
    let story = [SwitchOff, Wait(HOUR), SwitchOn, prove("clone", "key-1"), Wait(13), Wait(41)];
    let [stamped, bare] =
        [true, false].map(|is_stamped| SetClock(Clock { lead: -HOUR, is_stamped }));
    let mut scenario = joined(&story, &[RUNNING]);
    scenario.given.push(stamped);
    scenario.actors.push(vec![bare]);
    scenario
}

/// The node is switched off while its clock is a year ahead.
pub fn fast_clock() -> Scenario {
    let story = [Wait(HOUR), SwitchOff, Wait(DAY), prove("own", "key-1"), Wait(41)];
    let [stamped, bare] =
        [true, false].map(|is_stamped| SetClock(Clock { lead: 365 * DAY, is_stamped }));
    let mut scenario = joined(&story, &["own"]);
    scenario.given.push(stamped);
    scenario.actors.push(vec![bare]);
    scenario
}

/// Another approver admits an impostor while the node runs. Later all is off, and both come back.
pub fn impostor() -> Scenario {
    let story = [
        DUE,
        bootstrap("stolen", "thief", "own"),
        Issue("stolen"),
        Wait(HOUR),
        SwitchOff,
        Wait(2 * DAY),
        prove("impostor", "stolen"),
        prove("own", "key-1"),
    ];
    joined(&story, &[REPORTED, "own"])
}

/// The same happens just before the node is switched off, and the approver sees it only afterwards.
pub fn impostor_unwatched() -> Scenario {
    let story = [
        DUE,
        Run(Nothing),
        bootstrap("stolen", "thief", "own"),
        Issue("stolen"),
        SwitchOff,
        Wait(30 * MINUTE),
        Run(Controller),
        Wait(DAY),
        prove("impostor", "stolen"),
        prove("own", "key-1"),
    ];
    joined(&story, &[REPORTED, "own"])
}

/// A person recovers the node, whose kubelet restarts. Another token asks too, and the old key renews.
pub fn person() -> Scenario {
    let story = [
        Wait(HOUR),
        SwitchOff,
        Wait(HOUR),
        Run(Recover),
        bootstrap("lost", "ha", "new"),
        Await("lost"),
        MOMENT,
        bootstrap("key-2", "ha", "new"),
        bootstrap("stranger", "thief", "other"),
        Wait(MINUTE),
        Await("key-2"),
        SwitchOn,
        Wait(5 * MINUTE),
        Run(Controller),
        Wait(HOUR),
        thief_renews("key-1", "old"),
        DUE,
        renews("key-2", "key-3"),
    ];
    joined(&story, &["key-2", DENIED, "key-3"])
}

/// Three machines ask for one Machine's join, two of them with one token.
pub fn second_key() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Machines],
        given: vec![machine("ha", "a")],
        actors: vec![vec![
            bootstrap("first", "ha", "own"),
            bootstrap("stranger", "stranger", "other"),
            Wait(MINUTE),
            Await("first"),
            bootstrap("twin", "twin", "own"),
        ]],
        has_calendar: true,
        shows: &["first", "stranger", "twin", SAME_TOKEN],
        ..Scenario::default()
    }
}

/// A DeclaredHost joins and loses its Node. One machine asks before it is reopened, and one after.
pub fn reopened_host() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Records, DeclaredHosts],
        given: vec![Declare],
        actors: vec![vec![
            bootstrap("key-1", "old", "own"),
            Await("key-1"),
            MOMENT,
            node("a", "old", ""),
            Wait(HOUR),
            Delete(Nodes, "a"),
            bootstrap("stale", "old", "own"),
            Wait(MINUTE),
            Reopen,
            bootstrap("key-2", "ha", "own"),
        ]],
        has_calendar: true,
        shows: &["key-1", "key-2"],
        ..Scenario::default()
    }
}

/// Kubernetes renews for the node while the approver is down, and the cleaner takes the request.
pub fn approver_down() -> Scenario {
    let story = [
        DUE,
        Run(Nothing),
        renews("key-1", "key-2"),
        Wait(5 * MINUTE),
        Issue("key-2"),
        DUE,
        Run(Controller),
        renews("key-2", "key-3"),
        Wait(HOUR),
        SwitchOff,
        Wait(DAY),
        prove("own", "key-3"),
    ];
    joined(&story, &["key-3", "own"])
}

/// After `kubectl delete node`, the kubelet registers again.
pub fn registered_again() -> Scenario {
    let story = [
        DUE,
        Delete(Nodes, "a"),
        MOMENT,
        RegisterAgain("ha"),
        renews("key-1", "key-2"),
        Await("key-2"),
        DUE,
        renews("key-2", "key-3"),
    ];
    let mut scenario = joined(&story, &["key-2", "key-3"]);
    scenario.watches = &[Requests, Nodes, Records, Machines, Gate];
    scenario.given.insert(0, machine("ha", "a"));
    scenario
}

/// Another approver admits a new machine under the name of a deleted Node. Both machines renew.
pub fn joined_again() -> Scenario {
    let story = [
        Wait(2 * HOUR),
        Delete(Nodes, "a"),
        Wait(MINUTE),
        bootstrap("key-2", "new", "own"),
        Issue("key-2"),
        MOMENT,
        node("a", "new", ""),
        DUE,
        renews("key-1", "old"),
        AskRenewal { request: "key-3", host: "new", with: "key-2" },
    ];
    joined(&story, &[DENIED, "key-3"])
}

/// The kubelet restarts before it has collected its certificate, and asks again.
pub fn never_collected() -> Scenario {
    let story = [
        DUE,
        renews("key-1", "lost"),
        Await("lost"),
        MOMENT,
        renews("key-1", "key-2"),
        Wait(MINUTE),
        serves("key-2"),
        DUE,
        renews("key-2", "key-3"),
    ];
    joined(&story, &["lost", "key-2", "key-3"])
}

/// The node's certificate is older than the approver.
pub fn before_the_install() -> Scenario {
    let mut scenario = never_collected();
    scenario.given.push(Wait(HOUR));
    scenario
}

/// No request says which certificate made it.
pub fn before_1_32() -> Scenario {
    let story = [
        DUE,
        renews("key-1", "lost"),
        Await("lost"),
        MOMENT,
        renews("key-1", "key-2"),
        Wait(HOUR),
        SwitchOff,
        Wait(DAY),
        prove("key-3", "key-2"),
        Await("key-3"),
        SwitchOn,
        DUE,
        renews("key-3", "key-4"),
    ];
    Scenario { is_before_1_32: true, ..joined(&story, &["key-2", "key-3", "key-4"]) }
}

/// A copy of the node's key renews at once, and the node when that is due. Then neither recovers.
pub fn early_copy() -> Scenario {
    let story = [
        Wait(HOUR),
        thief_renews("key-1", "stolen"),
        DUE,
        renews("key-1", "key-2"),
        DUE,
        renews("key-2", "key-3"),
        Wait(HOUR),
        SwitchOff,
        Wait(HOUR),
        prove("impostor", "stolen"),
    ];
    joined(&story, &[REPORTED, "key-3"])
}

/// The copy renews after the node has gone over to its new certificate.
pub fn late_copy() -> Scenario {
    let story =
        [DUE, renews("key-1", "key-2"), serves("key-2"), MOMENT, thief_renews("key-1", "stolen")];
    joined(&story, &[REPORTED])
}

/// The copy renews when that is due, just before the node. It shows with its next renewal.
pub fn timely_copy() -> Scenario {
    let story = [
        DUE,
        thief_renews("key-1", "stolen"),
        Wait(MINUTE),
        renews("key-1", "key-2"),
        DUE,
        thief_renews("stolen", "stolen-2"),
        Wait(MINUTE),
        renews("key-2", "key-3"),
    ];
    joined(&story, &[UNCOLLECTED, REPORTED, "key-3"])
}

/// The copy renews, and the node is switched off before it does.
pub fn unnoticed_copy() -> Scenario {
    let story = [
        DUE,
        thief_renews("key-1", "stolen"),
        Wait(HOUR),
        SwitchOff,
        Wait(DAY),
        prove("impostor", "stolen"),
    ];
    joined(&story, &[COPY])
}

/// A recovered node renews while the approver is down. Then a copy of its earlier key renews.
pub fn copy_and_missed_renewal() -> Scenario {
    let story = [
        Wait(HOUR),
        SwitchOff,
        Wait(DAY),
        prove("key-2", "key-1"),
        Await("key-2"),
        SwitchOn,
        DUE,
        Run(Nothing),
        renews("key-2", "key-3"),
        Wait(5 * MINUTE),
        Issue("key-3"),
        Wait(5 * HOUR),
        Run(Controller),
        thief_renews("key-2", "stolen"),
        Wait(13 * HOUR),
        renews("key-3", "key-4"),
    ];
    joined(&story, &[UNCOLLECTED, REPORTED, "key-4"])
}
