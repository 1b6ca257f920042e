//! Plain values that the approver and the agent share: names, keys, certificates and safe text.

mod certificate;
mod file;
mod name;
mod text;

/// Shared text behind a thin pointer. A node's name stands some ten times in the indexes, and
/// `Arc<str>` would take twice the room each time.
pub use arcstr::ArcStr;

pub use certificate::{
    BACKDATING, COMMON_NAME, CaBundle, Certificate, Fingerprint, Issuer, KeyId, Lifetime,
    NODE_USER_PREFIX, NODES_GROUP, ORGANIZATION, RENEW_CONTROL_PLANE, certificate_blocks,
    only_pem_block, public_key_in, serial_in, text_of,
};
pub use file::{Stamp, check_start, decode, read_head, utf8_reader};
pub use name::{DnsName, Name, NameError, NodeName};
pub use text::{
    clipped, closest, count, duration, escaped, list, parse_duration, quoted, shell_word,
    suggestion, time, unsigned_duration,
};
