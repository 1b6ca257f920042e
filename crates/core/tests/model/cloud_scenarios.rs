//! Stories of node `a` on an instance in Google's cloud, whose tokens serve for recovery too.

use crate::cluster::Text;
use crate::cluster::Watch::*;
use crate::objects::{DAY, HOUR};
use crate::scenarios::Event::*;
use crate::scenarios::{Scenario, machine, node};

pub const HOST: Text = "gce://p/z/a";
/// With its ID. It is the one that runs on [`HOST`].
pub const INSTANCE: Text = "p/z/a/1";

/// A bootstrap token, a neighbour and the instance ask, before or after the Machine is there.
pub fn cloud_join() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Machines, ApiServer],
        given: vec![Authorities],
        actors: vec![
            vec![
                Bootstrap { request: "bare", host: "thief", token: "shared" },
                ShowToken { request: "neighbour", instance: "p/z/b/2" },
                ShowToken { request: "own", instance: INSTANCE },
            ],
            vec![machine(HOST, "a")],
        ],
        has_calendar: true,
        has_issuer: true,
        shows: &["own"],
        ..Scenario::default()
    }
}

/// The instance joins and is switched off. Another is made under its name, and both ask.
pub fn instance_made_again() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Records, Machines, ApiServer],
        given: vec![Authorities, machine(HOST, "a")],
        actors: vec![vec![
            ShowToken { request: "key-1", instance: INSTANCE },
            Await("key-1"),
            Wait(2),
            node("a", HOST, ""),
            Wait(HOUR),
            SwitchOff,
            Wait(DAY),
            ShowToken { request: "again", instance: "p/z/a/2" },
            ShowToken { request: "own", instance: INSTANCE },
        ]],
        has_calendar: true,
        has_issuer: true,
        shows: &["key-1", "own"],
        ..Scenario::default()
    }
}
