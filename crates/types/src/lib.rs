//! Plain values that the approver and the agent share: names, keys, certificates and safe text.

pub mod certificate;
pub mod duration;
pub mod encoding;
pub mod key;
pub mod name;
pub mod stamp;
pub mod text;

/// Shared text behind a thin pointer. A node's name stands some ten times in the indexes, and
/// `Arc<str>` would take twice the room each time.
pub use arcstr::ArcStr;
