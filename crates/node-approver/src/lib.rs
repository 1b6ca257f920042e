//! node-approver

pub mod compat;
pub mod config;
mod encoding;
