//! The configuration file: from bytes to checked [`Settings`].
//!
//! The text becomes a tree that remembers lines (`tree`), its keys are held against the schema
//! (`schema`), and then each value is read (`settings`, `hosts`, `rules`).

pub mod draft;
mod error;
mod field;
mod hosts;
mod rules;
mod schema;
mod settings;
#[cfg(test)]
mod tests;
pub(crate) mod tree;
mod values;
mod watch;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use node_approver_core::settings::Settings;

pub use error::ConfigError;
pub(crate) use error::{Mistake, closest};
pub(crate) use field::Field;
pub(crate) use hosts::{IN_CLUSTER, api_and_version};
pub(crate) use rules::regex_problem;
pub use schema::schema;
pub use watch::watch;

use crate::encoding;

const MAX_BYTES: usize = 16 << 20;

/// A configuration that has passed every check.
#[derive(Debug, Clone)]
pub struct Config {
    pub settings: Settings,
    /// What it was read from, as UTF-8. It parses to the same settings anywhere.
    pub text: Arc<str>,
}

impl Config {
    /// `origin` names the text in errors, and relative paths start from its folder.
    pub fn parse(bytes: &[u8], origin: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let origin = origin.as_ref();
        let text = decode(bytes, origin)?;
        let folder = origin.parent().unwrap_or(Path::new(""));
        let settings = tree::parse(&text)
            .and_then(|root| settings::read(&root, folder))
            .map_err(|mistake| mistake.in_file(origin))?;
        Ok(Self { settings, text: text.into() })
    }
}

/// What holds without a file.
impl Default for Config {
    fn default() -> Self {
        Self { settings: Settings::default(), text: "version: 1\n".into() }
    }
}

/// [`Config::parse`], for callers that do not need the text.
pub fn parse(bytes: &[u8], origin: impl AsRef<Path>) -> Result<Settings, ConfigError> {
    Config::parse(bytes, origin).map(|config| config.settings)
}

pub fn load(path: &Path) -> Result<Config, ConfigError> {
    Config::parse(&read(path)?, path)
}

/// Stops just past the size limit, since a device or a pipe need not end.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    File::open(path)
        .and_then(|mut file| encoding::read_head(&mut file, MAX_BYTES as u64 + 1))
        .map_err(|cause| ConfigError::unreadable(path, &cause))
}

pub(crate) fn decode(bytes: &[u8], origin: &Path) -> Result<String, ConfigError> {
    if bytes.len() > MAX_BYTES {
        return Err(ConfigError::TooLarge { origin: origin.into() });
    }
    encoding::decode(bytes).map_err(|cause| ConfigError::unreadable(origin, &cause))
}
