//! What the operator has said that a host proves itself with.

use std::str::FromStr;

use crate::error::HostKeyError;
use crate::identity::{HostKey, TPM_PREFIX};
use crate::ssh;

/// On a Machine: its public keys, one on a line.
pub const KEYS_ANNOTATION: &str = "node-approver/keys";
/// On a Machine: the user name of its own credential.
pub const REQUESTER_ANNOTATION: &str = "node-approver/requester";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Enrolment {
    /// A host whose keys cannot be read still demands a proof, so no request for it passes.
    pub keys: Result<Vec<HostKey>, HostKeyError>,
    pub requester: Option<Box<str>>,
}

impl Enrolment {
    /// `None` if nothing is enrolled.
    pub fn new(keys: Vec<HostKey>, requester: Option<Box<str>>) -> Option<Box<Self>> {
        (!keys.is_empty() || requester.is_some())
            .then(|| Box::new(Self { keys: Ok(keys), requester }))
    }

    /// From text that nothing has checked, such as annotations. Lines and commas separate keys.
    pub fn read(keys: Option<&str>, requester: Option<&str>) -> Option<Box<Self>> {
        let requester = requester.map(|name| name.trim().into());
        let Some(text) = keys else { return Self::new(Vec::new(), requester) };
        let parts =
            text.split(['\n', ',']).map(|part| part.trim_matches([' ', '[', ']', '"', '\'']));
        // What holds no key is a comment, or the host that `ssh-keyscan` prints.
        let keys = parts.map(str::parse).filter(|key| *key != Err(HostKeyError::Unknown));
        let keys = keys.collect::<Result<Vec<_>, _>>();
        let keys =
            keys.and_then(|it| if it.is_empty() { Err(HostKeyError::Unknown) } else { Ok(it) });
        Some(Box::new(Self { keys, requester }))
    }

    pub fn keys(&self) -> &[HostKey] {
        self.keys.as_deref().unwrap_or_default()
    }
}

impl FromStr for HostKey {
    type Err = HostKeyError;

    fn from_str(text: &str) -> Result<Self, HostKeyError> {
        if text.contains("PRIVATE KEY") {
            return Err(HostKeyError::Private);
        }
        // ssh-keyscan prints comment lines, and the host before each key.
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let words: Vec<&str> =
            lines.filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace).collect();
        let tpm = words.iter().map(|word| word.to_ascii_lowercase());
        let tpm = tpm.filter(|word| word.starts_with("tpm-ek")).map(|word| {
            let id = word.strip_prefix(TPM_PREFIX).and_then(|hex| hex.parse().ok());
            id.map(Self::tpm).ok_or(HostKeyError::TpmHash)
        });
        // The wire form begins with a short length, which is AAAA in base64.
        let ssh = words.array_windows().filter(|[_, data]| data.starts_with("AAAA"));
        let mut keys = tpm.chain(ssh.map(|[name, data]| ssh::host_key(name, data)));
        match (keys.next(), keys.next()) {
            (Some(key), None) => key,
            (Some(_), Some(_)) => Err(HostKeyError::Several),
            (None, _) => Err(HostKeyError::Unknown),
        }
    }
}
