//! The configuration file: from bytes to a checked `Config`, or to an error with a line.
//!
//! `canonical` respells the file as the `schema` has it, serde makes the core's `Config` of that,
//! and `checks` sees to what involves several keys. `load` runs these steps.

mod canonical;
mod checks;
pub(crate) mod draft;
mod field;
mod load;
mod schema;
#[cfg(test)]
mod tests;
mod watch;

pub(crate) use canonical::{api_and_version, boolean, closest};
pub(crate) use checks::IN_CLUSTER;
pub(crate) use field::Field;
pub use load::{ConfigError, Loaded};
pub(crate) use load::{decode, interpret, or_stdin, read};
pub use schema::schema;
pub(crate) use schema::with_defaults;
pub(crate) use watch::watch;
