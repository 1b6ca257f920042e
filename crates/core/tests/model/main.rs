//! Explores the real engine over every order of events in small clusters: see docs/model-check.md.

#![cfg(test)]

mod client_properties;
mod client_scenarios;
mod cloud_scenarios;
mod cluster;
mod credential;
#[path = "../decisions/der.rs"]
mod der;
mod engines;
mod events;
mod fingerprint;
#[path = "../decisions/issuer.rs"]
mod issuer;
#[expect(dead_code, reason = "the other tests use the rest")]
#[path = "../decisions/objects.rs"]
mod objects;
mod properties;
mod scenarios;
mod state;
mod steps;

use std::collections::BTreeSet;

use stateright::{Checker, Expectation, HasDiscoveries, Model};

use crate::scenarios::Fault::{self, *};
use crate::scenarios::Scenario;

mod all {
    pub use crate::client_scenarios::*;
    pub use crate::cloud_scenarios::*;
    pub use crate::scenarios::*;
}

use crate::steps::Check;

/// Each scenario with its small and its large bound. A bound is one or more sets of faults.
macro_rules! bounds {
    ($($scenario:ident: $($small:expr),+ => $($large:expr),+;)*) => {
        mod small {
            use super::*;
            $(#[test]
            fn $scenario() {
                check(all::$scenario, &[$(&$small),+]);
            })*
        }

        mod large {
            use super::*;
            $(#[test]
            #[ignore = "`cargo xtask model` runs it"]
            fn $scenario() {
                check(all::$scenario, &[$(&$large),+]);
            })*
        }
    };
}

bounds! {
    contested_address: [Restart, Pause], [Handover], [Relist] => [Restart, Handover, Relist, Pause, Cleaner];
    deleted_claimant: [] => [Restart, Pause], [Handover], [Relist];
    new_claimant: [Pause], [Handover] => [Restart, Handover, Pause, Cleaner];
    replaced_claimant: [] => [Restart, Pause, Cleaner], [Handover, Pause];
    moved_address: [] => [Restart, Pause, Cleaner], [Handover], [Relist];
    renewal: [] => [Restart, Pause, Cleaner], [Handover];
    shared_address: [] => [Restart, Handover];
    late_machine: [] => [Restart, Relist], [Handover], [Pause];
    reused_name: [Restart] => [Restart, Relist], [Handover], [Pause];
    joining: [Pause] => [Restart, Handover, Pause], [Relist];
    unlisted_sources: [] => [Restart, Pause];
    unlisted_inventory: [] => [Restart, Relist], [Handover];
    forbidden_source: [] => [Restart, Handover, Relist, Pause];
    silent_node: [Pause] => [Restart, Pause, Cleaner], [Relist];
    cloned_node: [Pause] => [Restart, Handover, Pause], [Relist, Pause];
    rotated_key: [Relist, Pause] => [Restart, Pause, Cleaner], [Handover, Pause];
    node_made_again: [Pause] => [Restart, Pause], [Relist, Pause], [Handover];
    quarantined_join: [Restart] => [Restart, Relist], [Handover];
    quarantined_node: [] => [Restart], [Handover], [Relist];
    slow_clock: [] => [Restart], [Handover];
    fast_clock: [] => [Restart], [Handover];
    impostor: [] => [Restart], [Handover], [Relist];
    impostor_unwatched: [] => [Restart], [Relist];
    person: [] => [Restart], [Relist];
    second_key: [] => [Restart], [Handover], [Relist];
    reopened_host: [] => [Restart], [Handover], [Relist];
    approver_down: [] => [Restart], [Handover], [Relist];
    registered_again: [] => [Restart];
    joined_again: [] => [Handover], [Relist];
    never_collected: [] => [Restart], [Handover], [Relist];
    before_the_install: [] => [Restart], [Handover], [Relist];
    before_1_32: [] => [Restart], [Handover], [Relist];
    early_copy: [] => [Restart], [Handover], [Relist];
    late_copy: [] => [Restart], [Handover], [Relist];
    timely_copy: [] => [Restart], [Handover], [Relist];
    unnoticed_copy: [] => [Restart], [Handover];
    cloud_join: [Restart] => [Restart], [Handover], [Relist];
    instance_made_again: [Restart] => [Restart], [Handover], [Relist];
    copy_and_missed_renewal: [] => [Restart], [Handover];
}

fn check(scenario: fn() -> Scenario, bound: &[&[Fault]]) {
    let mut unshown: BTreeSet<_> = scenario().shows.iter().collect();
    let mut states = 0;
    for faults in bound {
        // Breadth first, so that a violation comes with the fewest steps.
        let checker = Check::new(scenario(), faults).checker();
        let checker = checker.finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
        states += checker.unique_state_count();
        let mut report = String::new();
        for (name, path) in checker.discoveries() {
            let property = checker.model().property(name);
            if property.expectation == Expectation::Always {
                report += &format!("\nviolated: {name}");
                // The checker may have gone on from the first state that violates it.
                let run = path.into_vec().into_iter();
                let run = run.take_while(|(state, _)| (property.condition)(checker.model(), state));
                report.extend(run.filter_map(|(_, step)| Some(format!("\n  {:?}", step?))));
            }
            unshown.remove(&name);
        }
        assert!(report.is_empty(), "with the faults {faults:?}{report}");
    }
    assert!(unshown.is_empty(), "no run shows {unshown:?}");
    println!("{states} states");
}
