//! Checks the whole chain, from a machine to a kubelet that serves.
//!
//! A command builds a [`ClusterView`], and gets from it the [`Chain`] of each node: one function for
//! each link says whether it holds. A [`Diagnosis`] is all chains and what concerns the whole
//! cluster, and a [`RecoveryPlan`] adds the evidence that a person weighs.

mod breadth;
mod chain;
mod cluster;
mod control_plane;
mod diagnosis;
mod finding;
mod kubelet;
mod machine;
mod observations;
mod recovery;
mod remedies;
mod requests;
mod risks;
mod silence;
#[cfg(test)]
mod tests;
mod trust;
mod unattended;

pub use breadth::too_wide;
pub use chain::{Chain, State};
pub use cluster::{ClusterView, RequestVerdict, STATUS_INTERVAL};
pub use control_plane::bypass;
pub use diagnosis::{Diagnosis, Unchecked, unread_sources};
pub use finding::{Finding, FindingCode, Link, Remedy, Severity};
pub use observations::*;
pub use recovery::{CandidateState, RecoveryCandidate, RecoveryPlan};
pub use remedies::{Explained, explained};
