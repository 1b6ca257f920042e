//! The `node-approver` program: commands, configuration, dumps and the controller's process.

mod agent;
mod cli;
mod commands;
mod compat;
pub mod config;
pub mod dump;
mod duration;
mod encoding;
mod logging;
mod program;
mod render;
mod run;
mod terminal;

pub use program::main;
