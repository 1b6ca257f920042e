//! The configuration file: from bytes to a checked `Config`, or to an error with a line.
//!
//! `yaml` reads the text, `canonical` respells it as the `schema` has it, serde makes the core's
//! `Config` of that, and `checks` sees to what involves several keys. `load` runs these steps.

mod canonical;
mod checks;
pub(crate) mod draft;
mod error;
mod field;
mod load;
mod schema;
#[cfg(test)]
mod tests;
mod watch;
mod yaml;

pub(crate) use canonical::{api_and_version, boolean};
pub(crate) use checks::IN_CLUSTER;
pub use error::ConfigError;
pub(crate) use error::{Mistake, closest};
pub(crate) use field::Field;
pub use load::Loaded;
pub(crate) use load::{decode, interpret, read};
pub use schema::schema;
pub(crate) use watch::watch;
