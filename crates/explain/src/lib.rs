//! All the wording: what a verdict means, what would fix it, and what is wrong with a node.
//!
//! Nothing here does I/O or reads a clock, and no approval rests on any of it.

pub mod audit;
pub mod diagnose;
pub mod lineage;
mod reason;

pub use audit::{approval_message, describe_witness, grounds};
pub use diagnose::{Forecast, IN_ANOTHER_CLUSTER, RequestLog, describe_condition, source_problem};
pub use reason::{MAX_EXPIRATION_SECONDS, describe, explained, record_error, remedy_for};
