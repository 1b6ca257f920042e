//! machine-approver's `--config` file, which may also be in our own format.

use std::io::ErrorKind;
use std::path::Path;

use node_approver_core::settings::OPENSHIFT_BOOTSTRAPPER;
use node_approver_core::text::quoted;
use serde_json::{Map, Value, json};

use crate::compat::configuration_text;
use crate::config::tree::{self, Content};
use crate::config::{self, Config, ConfigError, Field, Mistake};

/// What holds where the file is silent.
#[derive(Debug, Clone)]
pub(crate) struct Defaults {
    /// The value of `machines`, from the flags.
    pub machines: Value,
}

impl Defaults {
    pub(crate) fn load(&self, path: &Path) -> Result<Config, ConfigError> {
        let bytes = match config::read(path) {
            // The original's Deployment mounts an optional ConfigMap.
            Err(ConfigError::Unreadable { kind: ErrorKind::NotFound, .. }) => Vec::new(),
            other => other?,
        };
        let text = config::decode(&bytes, path)?;
        let root = tree::parse(&text).map_err(|mistake| mistake.in_file(path))?;
        let file = Field::root(&root);
        let document = if file.get("version").is_some() {
            // As it stands first, so that errors point at its own lines.
            Config::parse(&bytes, path)?;
            to_json(&root)
        } else {
            let disabled = client_disabled(&file).map_err(|mistake| mistake.in_file(path))?;
            json!({"client": {"enabled": !disabled}})
        };
        Config::parse(self.complete(document).as_bytes(), path)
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
        *section = Map::new().into();
    }
    match section {
        Value::Object(entries) => entries.entry(key).or_insert(default),
        other => other,
    }
}

fn client_disabled(file: &Field) -> Result<bool, Mistake> {
    only_key(file, "nodeClientCert")?;
    let Some(section) = file.get("nodeClientCert") else { return Ok(false) };
    only_key(&section, "disabled")?;
    Ok(section.optional("disabled", |field| field.boolean())?.unwrap_or(false))
}

fn only_key(section: &Field, key: &str) -> Result<(), Mistake> {
    let Some(other) = section.entries()?.iter().find(|entry| entry.key != key) else {
        return Ok(());
    };
    let message = format!(
        "unknown key {}; the only one here is {key} (for node-approver's own keys, begin the file \
         with `version: 1`)",
        quoted(&other.key)
    );
    Err(section.mistake_on(other.line, message))
}

fn to_json(value: &tree::Value) -> Value {
    match &value.content {
        Content::Null => Value::Null,
        // Typed only where that prints the same again.
        Content::Text(text) => (text.parse::<bool>().ok().map(Value::from))
            .or_else(|| {
                text.parse::<u32>().ok().filter(|n| n.to_string() == *text).map(Value::from)
            })
            .unwrap_or_else(|| Value::from(&**text)),
        Content::List(items) => items.iter().map(to_json).collect(),
        Content::Map(entries) => entries.iter().map(|e| (&*e.key, to_json(&e.value))).collect(),
    }
}
