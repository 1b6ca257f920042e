//! Checks the whole chain, from a request to a kubelet that serves.
//!
//! A command builds a [`ClusterView`], and gets from it a [`Diagnosis`] of the cluster, the
//! [`Health`] or [`Stage`] of one node, or a [`RecoveryPlan`].

mod breadth;
mod cluster;
mod control_plane;
mod diagnosis;
mod finding;
mod health;
mod kubelet;
mod likely_causes;
mod machines;
mod nodes;
mod observations;
mod probe;
mod reachability;
mod recovery_candidate;
mod recovery_plan;
mod remedies;
mod request_index;
mod requests;
mod silence;
mod stage;
#[cfg(test)]
mod tests;
mod unattended;

pub use breadth::too_wide;
pub use cluster::{ClusterView, STATUS_INTERVAL};
pub use control_plane::bypass;
pub use diagnosis::unread_sources;
pub use finding::{Diagnosis, Finding, FindingCode, Severity, Unchecked};
pub use health::Health;
pub use kubelet::KubeletState;
pub use observations::{ApproverState, Observations};
pub use probe::{Handshake, Presented, Probe, Proxy, SignedBy};
pub use recovery_candidate::{CandidateState, RecoveryCandidate};
pub use recovery_plan::RecoveryPlan;
pub use remedies::PublishedReason;
pub use request_index::{RequestIndex, RequestVerdict};
pub use stage::Stage;
