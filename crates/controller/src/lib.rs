//! Gathers facts from a cluster, and writes verdicts back.

pub mod approvers;
pub mod cluster_operator;
pub mod controller;
pub mod dns;
pub mod handshake;
pub mod identity;
pub mod lease;
mod lookups;
pub mod objects;
pub mod probe;
pub mod roster;
pub mod snapshot;
pub mod sources;
pub mod status;
