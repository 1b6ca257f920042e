//! The `node-approver` program: commands, configuration, dumps and the controller's process.

mod commands;
mod compat;
pub mod config;
pub mod dump;
mod json;
mod render;
mod run;
mod yaml;

pub use commands::main;
