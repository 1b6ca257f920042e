//! Plain values that the approver and the agent share: names, keys, certificates and safe text.

mod certificate;
mod duration;
mod encoding;
mod key;
mod name;
mod stamp;
mod text;

/// Shared text behind a thin pointer. A node's name stands some ten times in the indexes, and
/// `Arc<str>` would take twice the room each time.
pub use arcstr::ArcStr;

pub use certificate::{
    BACKDATING, COMMON_NAME, CaBundle, Certificate, Issuer, Lifetime, NODE_USER_PREFIX,
    NODES_GROUP, ORGANIZATION, RENEW_CONTROL_PLANE, certificate_blocks, only_pem_block,
    public_key_in, serial_in, text_of,
};
pub use duration::{parse_duration, unsigned_duration};
pub use encoding::{check_start, decode, read_head, utf8_reader};
pub use key::{Fingerprint, KeyId};
pub use name::{DnsName, Name, NameError, NodeName};
pub use stamp::Stamp;
pub use text::{clipped, count, duration, escaped, list, quoted, shell_word, time};
