//! Words for the reasons why a request waits.
//!
//! They go into an annotation that every node can read, so no message lists another host's
//! addresses. They do not change with the time, since each change costs a write.

mod advice;
mod message;
mod proof;
mod remedy;

pub use advice::{Explained, MAX_EXPIRATION_SECONDS, explained};
pub(crate) use advice::{is_open, lacks_proof, last_asked, witness_for_all};
pub use message::record_error;
pub use remedy::Explain;
pub(crate) use remedy::{ANOTHERS_NAME, NO_HOSTNAME, in_quotes, node_pattern, open_window, settle};
