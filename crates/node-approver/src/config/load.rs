//! Reads a file, and takes it through every step.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use node_approver_core::config::Config;
use node_approver_types::encoding;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::field::Field;
use super::{canonical, checks};
use crate::yaml::{MAX_BYTES, Mistake};

/// Why a configuration cannot be used. It prints as one line that is safe for a terminal.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", origin.display())]
    Unreadable { origin: PathBuf, kind: io::ErrorKind, cause: String },
    #[error("{}: the configuration is larger than the limit of 16 MiB", origin.display())]
    TooLarge { origin: PathBuf },
    #[error("{}:{line}: {message}", origin.display())]
    Invalid { origin: PathBuf, line: usize, message: String },
}

fn unreadable(origin: &Path, cause: &io::Error) -> ConfigError {
    ConfigError::Unreadable { origin: origin.into(), kind: cause.kind(), cause: cause.to_string() }
}

impl Mistake {
    pub(crate) fn in_file(self, origin: &Path) -> ConfigError {
        ConfigError::Invalid { origin: origin.into(), line: self.line, message: self.message }
    }
}

/// A configuration that has passed every check, and its text.
#[derive(Debug, Clone)]
pub struct Loaded {
    pub config: Config,
    pub text: Arc<str>,
}

impl Loaded {
    pub fn parse(bytes: &[u8], origin: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let origin = origin.as_ref();
        let text = decode(bytes, origin)?;
        let folder = origin.parent().unwrap_or(Path::new(""));
        let config = Field::root(&text).and_then(|file| checks::interpret(&file, folder));
        Ok(Self { config: config.map_err(|mistake| mistake.in_file(origin))?, text: text.into() })
    }

    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read(path)?, path)
    }

    /// The keys that the text sets, in canonical spelling.
    pub(crate) fn canonical(&self) -> Value {
        Field::root(&self.text).and_then(|file| canonical::document(&file)).unwrap_or_default()
    }

    /// The hash of the text, as `sha256sum` prints it.
    pub(crate) fn sha256(&self) -> String {
        format!("{:x}", Sha256::digest(self.text.as_bytes()))
    }
}

/// What holds without a file.
impl Default for Loaded {
    fn default() -> Self {
        Self { config: Config::default(), text: "version: 1\n".into() }
    }
}

/// As an argument, `-` is standard input.
pub(crate) fn or_stdin(path: &Path) -> &Path {
    if path == Path::new("-") { Path::new("/dev/stdin") } else { path }
}

/// Stops just past the size limit, since a device or a pipe need not end.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    fs::File::open(path)
        .and_then(|mut file| encoding::read_head(&mut file, MAX_BYTES as u64 + 1))
        .map_err(|cause| unreadable(path, &cause))
}

pub(crate) fn decode(bytes: &[u8], origin: &Path) -> Result<String, ConfigError> {
    if bytes.len() > MAX_BYTES {
        return Err(ConfigError::TooLarge { origin: origin.into() });
    }
    let text = encoding::decode(bytes).map_err(|cause| unreadable(origin, &cause))?;
    // Joined files can have a second byte-order mark. In a file of host keys it would hide the `#`
    // before a key that is commented out.
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
