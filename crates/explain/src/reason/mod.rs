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
mod request;

use node_approver_core::reason::Reason;

pub use advice::remedies;
pub(crate) use advice::{is_open, lacks_proof, last_asked, witness_for_all};
pub use flags::MAX_EXPIRATION_SECONDS;
pub use message::record_error;
pub(crate) use names::node_pattern;
pub(crate) use remedy::{NO_HOSTNAME, open_window, settle};

use crate::wording::Explain;

impl Explain for Reason {
    fn message(&self) -> String {
        message::of(self)
    }

    fn remedy(&self) -> String {
        remedy::of(self)
    }
}
