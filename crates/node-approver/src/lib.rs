//! The `node-approver` program: commands, configuration, dumps and the controller's process.

mod cli;
mod commands;
mod compat;
pub mod config;
pub mod dump;
mod program;
mod render;
mod run;

use node_approver_program::terminal;
use node_approver_types::encoding;
pub use program::main;
