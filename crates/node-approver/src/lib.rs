//! node-approver

pub mod compat;
pub mod config;
pub mod dump;
mod encoding;
