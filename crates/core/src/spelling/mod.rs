//! How the configuration file spells values, such as durations, ranges and names.

pub(crate) mod values;
pub(crate) mod written;
