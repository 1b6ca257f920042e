//! Gathers facts from a cluster, and writes verdicts back.

pub mod approvers;
mod cluster_operator;
mod control_loop;
mod dns;
mod fleet;
mod handshake;
mod lease;
mod lookups;
pub mod objects;
pub mod parked;
mod probe;
mod report;
mod scheduler;
pub mod snapshot;
mod sources;
pub mod status;
#[cfg(test)]
mod tests;
mod timing;
mod writes;

pub use cluster_operator::ClusterOperator;
pub use control_loop::{Controller, receipt};
pub use fleet::{Access, ClusterList, follow_clusters};
pub use lease::{Election, Leadership, LeaseSettings, Rank};
pub use probe::Prober;
pub use report::{Comparison, DecisionEvent, Operation, Report};
pub use sources::{ManagementCluster, Sources};
pub use writes::WriteMode;
pub use writes::render::config_map as record_config_map;
