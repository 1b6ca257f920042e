//! Gathers facts from a cluster, and writes verdicts back.
//!
//! Items that this documentation hides serve our other crates, and may change in any release.

pub mod api;
#[doc(hidden)]
pub mod approvers;
pub mod cluster_operator;
pub mod controller;
mod deprecated;
pub mod dns;
pub mod handshake;
#[doc(hidden)]
pub mod identity;
pub mod lease;
mod lookups;
pub mod objects;
pub mod probe;
#[doc(hidden)]
pub mod roster;
pub mod snapshot;
pub mod sources;
pub mod status;

#[expect(deprecated, reason = "it was released under this name")]
pub use deprecated::surroundings;
