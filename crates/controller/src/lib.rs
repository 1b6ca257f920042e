//! Gathers facts from a cluster, and writes verdicts back.

pub mod approvers;
pub mod cluster_operator;
mod control_loop;
mod dns;
pub mod fleet;
mod handshake;
pub mod lease;
mod lookups;
pub mod objects;
pub mod parked;
pub mod probe;
mod report;
mod scheduler;
pub mod snapshot;
pub mod sources;
pub mod status;
#[cfg(test)]
mod tests;
mod timing;
mod writes;

pub use control_loop::{Controller, receipt};
pub use report::{Comparison, DecisionEvent, Operation, Report};
pub use writes::WriteMode;
pub use writes::render::config_map as record_config_map;
