//! cluster

pub mod api;
