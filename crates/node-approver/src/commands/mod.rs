//! One module for each command, and those that several commands share.

mod admin;
pub mod config;
mod config_diff;
mod config_init;
mod contexts;
pub mod doctor;
pub mod explain;
mod follow;
pub mod hosts;
mod input;
pub mod locate;
pub mod nodes;
mod observe;
pub mod quarantine;
pub mod recover;
pub mod run;
pub mod settle;
mod setup;
mod snapshot;
pub mod wait;
