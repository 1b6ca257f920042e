//! Words for the reasons why a request waits.
//!
//! They go into an annotation that every node can read, so no message lists another host's
//! addresses. They do not change with the time, since each change costs a write.

mod advice;
mod flags;
mod message;
mod names;
mod proof;
mod remedy;

pub use advice::remedies;
pub(crate) use advice::{is_open, lacks_proof, last_asked, witness_for_all};
pub use flags::MAX_EXPIRATION_SECONDS;
pub use message::record_error;
pub(crate) use names::{in_quotes, node_pattern};
pub use remedy::Explain;
pub(crate) use remedy::{ANOTHERS_NAME, NO_HOSTNAME, open_window, settle};
