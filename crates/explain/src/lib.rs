//! All the wording: what a verdict means, what would fix it, and what is wrong with a node.
//!
//! Nothing here does I/O or reads a clock, and no approval rests on any of it.

mod approval;
pub mod audit;
pub mod diagnose;
mod forecast;
pub mod lineage;
mod reason;
mod source;

pub use approval::{approval_message, describe_witness, grounds};
pub use diagnose::{RequestLog, describe_condition};
pub use forecast::Forecast;
pub use reason::{Explain, MAX_EXPIRATION_SECONDS, record_error, remedies};
pub use source::{IN_ANOTHER_CLUSTER, source_problem};
