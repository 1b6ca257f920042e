//! What the approver's program and the agent's share: common flags, the log, the terminal and
//! exit statuses.

pub mod arguments;
pub mod exit;
pub mod logging;
pub mod terminal;
