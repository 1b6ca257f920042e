//! The limits on one object, in JSON and YAML alike.

use node_approver_api::framing::LimitError;

/// Ten times what etcd stores.
pub const MAX_OBJECT_BYTES: usize = 16 << 20;
pub const MAX_DEPTH: usize = 128;

pub const TOO_LARGE: LimitError = LimitError::TooLarge(MAX_OBJECT_BYTES);
pub const TOO_DEEP: LimitError = LimitError::TooDeep(MAX_DEPTH);
