//! cluster

pub mod api;
pub mod cluster_operator;
pub mod lease;
