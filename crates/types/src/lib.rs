//! Plain values that the approver and the agent share: names, keys, certificates and safe text.

pub mod certificate;
pub mod encoding;
pub mod key;
pub mod name;
pub mod pem;
pub mod text;
