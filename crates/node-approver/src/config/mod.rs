//! The configuration file: from bytes to a checked `Config`, or to an error with a line.
//!
//! `canonical` respells the file as the `schema` has it, and `checks` has serde make the core's
//! `Config` of that, and sees to what involves several keys.

mod canonical;
mod checks;
pub(crate) mod draft;
mod field;
mod load;
mod schema;
#[cfg(test)]
mod tests;
mod watch;

pub(crate) use canonical::{api_and_version, boolean, closest, document};
pub(crate) use checks::{IN_CLUSTER, interpret};
pub(crate) use field::Field;
pub use load::{ConfigError, Loaded};
pub(crate) use load::{decode, or_stdin, read};
pub use schema::schema;
pub(crate) use schema::with_defaults;
pub(crate) use watch::watch;
