//! Decides kubelets' certificate requests from facts.
//!
//! Nothing here does I/O or reads a clock. The engine takes [`model::Update`]s and the time, and
//! gives [`verdict::Verdict`]s. All that can turn a request into an approval is in `trust`.

mod approval;
pub mod audit;
pub mod config;
pub mod diagnose;
pub mod engine;
pub mod facts;
pub mod model;
pub mod quarantine;
pub mod reason;
pub mod record;
pub mod request;
pub mod trust;
pub mod verdict;

pub use trust::declaration;

pub use approval::Approval;
pub use trust::{Liveness, Operator};
