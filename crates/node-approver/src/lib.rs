//! The `node-approver` program: commands, configuration, dumps and the controller's process.

mod cli;
mod commands;
mod compat;
pub mod config;
pub mod dump;
mod json;
mod program;
mod render;
mod run;
mod yaml;

pub use program::main;
