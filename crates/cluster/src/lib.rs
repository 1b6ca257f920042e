//! cluster

pub mod api;
pub mod cluster_operator;
pub mod dns;
pub mod handshake;
pub mod lease;
pub mod objects;
pub mod sources;
