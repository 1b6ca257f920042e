//! machine-approver's `--config` file, which may also be in our own format.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use futures::stream::{self, StreamExt};
use node_approver_core::config::OPENSHIFT_BOOTSTRAPPER;
use node_approver_types::text::quoted;
use serde_json::{Value, json};

use crate::compat::configuration_text;
use crate::config::{self, ConfigError, Field, Loaded, Mistake};
use crate::run::Reloads;

const UNUSABLE: &str =
    "the --config file may forbid them, and cannot be used (see the approver's log)";

/// What holds where the file is silent.
#[derive(Debug, Clone)]
pub(crate) struct Defaults {
    /// The value of `machines`, from the flags.
    pub machines: Value,
}

impl Defaults {
    pub(crate) fn load(&self, path: &Path) -> Result<Loaded, ConfigError> {
        let bytes = match config::read(path) {
            // The original's Deployment mounts an optional ConfigMap.
            Err(ConfigError::Unreadable { kind: ErrorKind::NotFound, .. }) => Vec::new(),
            other => other?,
        };
        let text = config::decode(&bytes, path)?;
        let document = document(&text).map_err(|mistake| mistake.in_file(path))?;
        Loaded::parse(self.complete(document).as_bytes(), path)
    }

    /// Each new reading. While a file is broken the last good one stays in force, but the defaults
    /// are no such thing: they admit joins, and the original's file exists only to forbid those.
    pub(crate) fn follow(self, path: PathBuf, current: &Loaded) -> Reloads {
        let blank = self.complete(json!({}));
        let paused = self.complete(json!({"client": {"pausedBecause": UNUSABLE}}));
        let paused = Loaded::parse(paused.as_bytes(), &path);
        let mut is_blank = *current.text == blank;
        let readings = config::watch(path, current.text.clone(), move |path| self.load(path));
        let readings = readings.flat_map(move |reading| {
            let pause = (reading.is_err() && is_blank).then(|| paused.clone());
            is_blank = reading.as_ref().is_ok_and(|loaded| *loaded.text == blank);
            stream::iter(pause.into_iter().chain([reading]))
        });
        readings.boxed()
    }

    /// The text of `document` with the defaults filled in.
    pub(super) fn complete(&self, mut document: Value) -> String {
        entry(&mut document, "version", json!(1));
        entry(&mut document, "machines", self.machines.clone());
        let client = entry(&mut document, "client", json!({}));
        entry(client, "requesters", json!([{"user": OPENSHIFT_BOOTSTRAPPER}]));
        configuration_text(super::NAME, &document)
    }
}

/// The value under `key`, which becomes `default` if there is none.
fn entry<'a>(section: &'a mut Value, key: &str, default: Value) -> &'a mut Value {
    if section.is_null() {
        *section = json!({});
    }
    match section {
        Value::Object(entries) => entries.entry(key).or_insert(default),
        other => other,
    }
}

/// The file in our own format. It is checked as it stands, so that errors point at its own lines.
fn document(text: &str) -> Result<Value, Mistake> {
    let file = Field::root(text)?;
    if file.get("version").is_some() {
        return Ok(config::interpret(&file, Path::new(""))?.1);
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
            let message = format!(
                "unknown key {}; the only one here is {known} (for node-approver's own keys, \
                 begin the file with `version: 1`)",
                quoted(&key)
            );
            return Err(section.mistake_on(line, message));
        }
        if found.replace(value).is_some() {
            return Err(section.mistake_on(line, format!("{known} is already set; keep one")));
        }
    }
    Ok(found)
}
