//! Reads objects out of `kubectl get` output and must-gathers, one object at a time.
//!
//! `files` finds the texts in folders and archives, `split` cuts each into documents and list
//! items, and `objects` hands on those of a kind we use. [`updates()`] makes facts of them.

mod contents;
mod files;
mod header;
mod kinds;
mod objects;
mod relevance;
mod split;
#[cfg(test)]
mod tests;
mod updates;

pub use contents::Dump;
pub use kinds::GroupKind;
pub use updates::updates;
