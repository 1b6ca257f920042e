//! Decides kubelets' certificate requests from facts.
//!
//! Nothing here does I/O or reads a clock. The engine takes [`model::Update`]s and the time, and
//! gives [`verdict::Verdict`]s. All that can turn a request into an approval is in `trust`.
//!
//! Items that this documentation hides serve our other crates, and may change in any release.

mod approval;
#[doc(hidden)]
pub mod audit;
pub mod certificate;
#[doc(hidden)]
pub mod client_keys;
mod deprecated;
pub mod diagnose;
#[doc(hidden)]
pub mod engine;
pub mod facts;
#[doc(hidden)]
pub mod key;
pub mod model;
pub mod name;
mod pem;
#[doc(hidden)]
pub mod proof;
#[doc(hidden)]
pub mod quarantine;
pub mod reason;
pub mod record;
pub mod request;
pub mod settings;
pub mod text;
mod trust;
pub mod verdict;

#[doc(hidden)]
pub use trust::declaration;

#[doc(hidden)]
pub use approval::Approval;
#[expect(deprecated, reason = "it was released under this name")]
pub use deprecated::{Pulse, docket};
#[doc(hidden)]
pub use trust::{Liveness, Operator};
