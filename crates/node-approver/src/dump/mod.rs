//! Reads objects out of `kubectl get` output and must-gathers, one object at a time.
//!
//! `files` finds the texts in folders and archives, `json` and `yaml` cut each into documents and
//! list items, and `objects` hands on those of a kind we use. [`updates()`] makes facts of them.

mod contents;
mod files;
mod header;
mod json;
mod kinds;
mod limits;
mod objects;
mod relevance;
#[cfg(test)]
mod tests;
mod time;
mod transcode;
mod updates;
mod yaml;

pub use contents::Dump;
pub use kinds::GroupKind;
pub use updates::updates;
