//! node-approver

pub mod config;
mod encoding;
