//! The command lines of the programs that node-approver can stand in for, and what they come to.
//!
//! Each is translated into process options and a configuration in our own format. Nothing past
//! this module knows under which name the program was started.

mod flags;
mod go_regex;
pub mod kubelet_csr_approver;
pub mod machine_approver;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use futures::stream::{self, StreamExt};
use node_approver_core::OPENSHIFT_BOOTSTRAPPER;
use node_approver_types::quoted;
use serde_json::{Value, json};

use crate::config::{self, ConfigError, Field, Loaded};
use crate::json::{at, set};
use crate::run::{ProcessOptions, Reloads};
use crate::yaml::Mistake;
pub use flags::Help;

const MACHINE_APPROVER: &str = "machine-approver";
const UNUSABLE: &str =
    "the --config file may forbid them, and cannot be used (see the approver's log)";

#[derive(Debug)]
pub struct Translation {
    pub options: ProcessOptions,
    pub log_level: tracing::Level,
    pub config: ConfigSource,
}

#[derive(Debug, Clone)]
pub enum ConfigSource {
    /// The text of a configuration.
    Flags(String),
    /// machine-approver's `--config` file, which may also be in our own format. `machines` comes
    /// from the flags, and applies if the file lacks that key.
    MachineApproverFile { path: PathBuf, machines: Value },
}

impl ConfigSource {
    pub fn load(&self) -> Result<Loaded, ConfigError> {
        let (path, machines) = match self {
            Self::Flags(text) => return Loaded::parse(text.as_bytes(), "the translated flags"),
            Self::MachineApproverFile { path, machines } => (path, machines),
        };
        let bytes = match config::read(path) {
            // machine-approver's Deployment mounts an optional ConfigMap.
            Err(ConfigError::Unreadable { kind: ErrorKind::NotFound, .. }) => Vec::new(),
            other => other?,
        };
        let document = document(&config::decode(&bytes, path)?).map_err(|it| it.in_file(path))?;
        Loaded::parse(with_defaults(document, machines).as_bytes(), path)
    }

    /// Each new reading of the file. While it is broken, the last good one stays in force. But if
    /// that one set nothing, joins are paused: the broken file was probably meant to forbid them.
    pub fn watch(&self, current: &Loaded) -> Reloads {
        let Self::MachineApproverFile { path, machines } = self else {
            return stream::pending().boxed();
        };
        let blank = with_defaults(json!({}), machines);
        let paused = with_defaults(json!({"client": {"pausedBecause": UNUSABLE}}), machines);
        let paused = Loaded::parse(paused.as_bytes(), path);
        let mut is_blank = *current.text == blank;
        let source = self.clone();
        let readings = config::watch(path.clone(), current.text.clone(), move |_| source.load());
        let readings = readings.flat_map(move |reading| {
            let pause = (reading.is_err() && is_blank).then(|| paused.clone());
            is_blank = reading.as_ref().is_ok_and(|loaded| *loaded.text == blank);
            stream::iter(pause.into_iter().chain([reading]))
        });
        readings.boxed()
    }
}

/// The document as YAML, under a comment that says where it comes from.
pub(crate) fn configuration_text(program: &str, document: &Value) -> String {
    // JSON is YAML too.
    let body = serde_saphyr::to_string(document).unwrap_or_else(|_| document.to_string());
    format!("# Translated from the flags of {program}.\n{body}")
}

/// The text of `document`, with machine-approver's defaults for the keys that it lacks.
fn with_defaults(mut document: Value, machines: &Value) -> String {
    set(&mut document, &["version"], json!(1));
    if at(&document, &["machines"]).is_null() {
        set(&mut document, &["machines"], machines.clone());
    }
    if at(&document, &["client", "requesters"]).is_null() {
        set(&mut document, &["client", "requesters"], json!([{"user": OPENSHIFT_BOOTSTRAPPER}]));
    }
    configuration_text(MACHINE_APPROVER, &document)
}

/// The file in our own format. It is checked as it stands, so that errors point at its own lines.
fn document(text: &str) -> Result<Value, Mistake> {
    let file = Field::root(text)?;
    if file.get("version").is_some() {
        return config::interpret(&file, Path::new("")).and_then(|_| config::document(&file));
    }
    let Some(section) = only_key(&file, "nodeClientCert")? else { return Ok(json!({})) };
    let Some(disabled) = only_key(&section, "disabled")? else { return Ok(json!({})) };
    Ok(json!({"client": {"enabled": !disabled.parse(config::boolean)?}}))
}

/// Go matches keys in any case, and HyperShift writes them in lower case.
fn only_key(section: &Field, known: &str) -> Result<Option<Field>, Mistake> {
    let mut found = None;
    for (key, line, value) in section.entries()? {
        if !key.eq_ignore_ascii_case(known) {
            let hint = "for node-approver's own keys, begin the file with `version: 1`";
            let why = format!("unknown key {}; the only one here is {known}", quoted(&key));
            return Err(section.mistake_on(line, format!("{why} ({hint})")));
        }
        if found.replace(value).is_some() {
            return Err(section.mistake_on(line, format!("{known} is already set; keep one")));
        }
    }
    Ok(found)
}
