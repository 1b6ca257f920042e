//! Decides kubelets' certificate requests from facts.
//!
//! Nothing here does I/O or reads a clock. Feed a [`docket::Docket`] with [`model::Update`]s and
//! the time, and read its [`verdict::Verdict`]s.

pub mod certificate;
mod decide;
pub mod diagnose;
pub mod docket;
pub mod facts;
#[doc(hidden)]
pub mod key;
pub mod model;
pub mod name;
mod pem;
pub mod reason;
pub mod record;
pub mod request;
pub mod settings;
pub mod text;
pub mod verdict;

pub use decide::Pulse;
