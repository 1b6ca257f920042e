//! The configuration file: from bytes to checked [`Config`].
//!
//! The keys are the fields of the types in `file`, `hosts` and `rules`. The text is read with its
//! lines (`yaml`, `field`), respelt as those types' schema has it (`schema`), and handed to serde.

pub mod draft;
mod error;
mod field;
mod file;
mod hosts;
mod rules;
mod schema;
#[cfg(test)]
mod tests;
mod values;
mod watch;
pub(crate) mod yaml;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use node_approver_core::config::Config;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::encoding;
pub use error::ConfigError;
pub(crate) use error::{Mistake, closest};
pub(crate) use field::Field;
pub(crate) use hosts::{IN_CLUSTER, api_and_version};
pub(crate) use rules::regex_problem;
pub use schema::schema;
pub(crate) use values::boolean;

pub use watch::watch;

const MAX_BYTES: usize = 16 << 20;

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
        let (config, _) = yaml::parse(&text)
            .and_then(|root| interpret(&Field::root(&root, &text), folder))
            .map_err(|mistake| mistake.in_file(origin))?;
        Ok(Self { config, text: text.into() })
    }

    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read(path)?, path)
    }

    /// Its keys in canonical spelling.
    pub(crate) fn canonical(&self) -> Value {
        let read = |root| interpret(&Field::root(&root, &self.text), Path::new(""));
        yaml::parse(&self.text).and_then(read).map(|(_, keys)| keys).unwrap_or_default()
    }

    /// Of its text, as `sha256sum` prints it.
    pub(crate) fn sha256(&self) -> String {
        format!("{:x}", Sha256::digest(self.text.as_bytes()))
    }
}

/// What a file means, and the file in canonical spelling.
pub(crate) fn interpret(file: &Field, folder: &Path) -> Result<(Config, Value), Mistake> {
    if file.is_null() {
        return Err(file.mistake("the configuration is empty; the least it needs is `version: 1`"));
    }
    // Before the keys: a newer format's keys are not misspellings.
    file.get("version").map(|version| version.parse(values::version)).transpose()?;
    let schema = schema();
    let canonical = schema::canonical(file, &schema, &schema)?;
    let keys: file::File = serde_path_to_error::deserialize(&canonical)
        .map_err(|error| file.at(error.path()).mistake(error.inner()))?;
    Ok((keys.configuration(file, folder)?, canonical))
}

/// What holds without a file.
impl Default for Loaded {
    fn default() -> Self {
        Self { config: Config::default(), text: "version: 1\n".into() }
    }
}

/// Stops just past the size limit, since a device or a pipe need not end.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    fs::File::open(path)
        .and_then(|mut file| encoding::read_head(&mut file, MAX_BYTES as u64 + 1))
        .map_err(|cause| ConfigError::unreadable(path, &cause))
}

pub(crate) fn decode(bytes: &[u8], origin: &Path) -> Result<String, ConfigError> {
    if bytes.len() > MAX_BYTES {
        return Err(ConfigError::TooLarge { origin: origin.into() });
    }
    let text = encoding::decode(bytes).map_err(|cause| ConfigError::unreadable(origin, &cause))?;
    // Joined files can have a second mark. The parser would skip it, and count bytes from there.
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
