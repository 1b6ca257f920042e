//! One public module for each command. The private ones are what several commands share.

mod admin;
pub mod config;
mod config_diff;
mod config_init;
mod contexts;
pub mod deny_parked;
pub mod doctor;
pub mod explain;
mod follow;
pub mod hosts;
mod input;
mod locate;
pub mod nodes;
mod observe;
pub mod quarantine;
pub mod recover;
pub mod run;
pub mod settle;
mod setup;
mod snapshot;
pub mod wait;
