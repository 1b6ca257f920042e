//! What the approver's program and the agent's share: common flags, the log, the terminal and
//! exit statuses.

mod arguments;
mod exit;
pub mod logging;
pub mod terminal;

pub use arguments::{Global, duration, node_argument};
pub use exit::{ExitStatus, exit_after, sentence};
