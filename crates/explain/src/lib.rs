//! All the wording: what a verdict means, what would fix it, and what is wrong with a node.
//!
//! Nothing here does I/O or reads a clock, and no approval rests on any of it.

mod audit;
mod diagnose;
pub mod lineage;
mod reason;

pub use audit::*;
pub use diagnose::*;
pub use reason::{
    Explained, MAX_EXPIRATION_SECONDS, RequestVerdict, describe, explained, record_error,
    remedy_for,
};
