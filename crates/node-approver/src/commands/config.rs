//! `config check`, `config show` and `config schema`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use node_approver_controller::status;
use node_approver_explain::diagnose::{Finding, too_wide};
use node_approver_types::text::{count, escaped, time};
use serde_json::{Value, json};

use super::{Status, setup};
use crate::cli::Global;
use crate::config::Loaded;
use crate::{config, terminal};

pub fn check(file: Option<PathBuf>) -> Result<Status> {
    let file = file.context("name the file to check")?;
    let path = if file == Path::new("-") { Path::new("/dev/stdin") } else { &file };
    let config = Loaded::load(path)?.config;
    terminal::print(&format!(
        "{} is valid: {}, {}, {}\n",
        file.display(),
        count(config.machines.len(), "Machine API"),
        count(config.hosts.len(), "declared host"),
        count(config.serving.rules.len(), "rule"),
    ))?;
    let findings = too_wide(&config, &config.hosts, Timestamp::now());
    for Finding { code, message, remedy, .. } in findings {
        terminal::note(&format!("warning: {message} ({code}). {remedy}"));
    }
    Ok(Status::AllWell)
}

/// What the approver has published, which is the last valid file that it read.
pub async fn show(global: &Global) -> Result<Status> {
    let api = global.connect().await?;
    let namespace = setup::namespace(global, &api).await?;
    let statuses = status::Status::read(&api, &namespace).await?;
    let origin = format!("ConfigMap {namespace}/{}", status::NAME);
    ensure!(
        !statuses.is_empty(),
        "no approver has published its configuration in {origin}; pass --namespace if it runs elsewhere"
    );
    for (index, status) in statuses.into_iter().enumerate() {
        let text = status.config.context("the approver's configuration is too large to publish")?;
        let loaded = Loaded::parse(text.as_bytes(), &origin)?;
        let yaml = serde_saphyr::to_string(&with_defaults(loaded.canonical(), &config::schema()))?;
        terminal::print(&format!(
            "{}# In force for the approver that started at {}, with the defaults filled in.\n\
             # configSHA256: {}\n",
            if index > 0 { "---\n" } else { "" },
            time(status.started),
            loaded.sha256(),
        ))?;
        terminal::print(&String::from_iter(yaml.lines().map(|line| escaped(line) + "\n")))?;
    }
    Ok(Status::AllWell)
}

/// Fills in the schema's defaults, except within lists, where each host and rule would repeat them.
fn with_defaults(mut section: Value, schema: &Value) -> Value {
    let keys = schema.get("properties").and_then(Value::as_object);
    let (Some(keys), Some(values)) = (keys, section.as_object_mut()) else { return section };
    for (key, schema) in keys {
        let empty_section = || schema.get("properties").map(|_| json!({}));
        let value = values.remove(key).or_else(|| schema.get("default").cloned());
        let value = value.or_else(empty_section).map(|value| with_defaults(value, schema));
        values.extend(value.filter(|it| *it != json!({})).map(|value| (key.clone(), value)));
    }
    section
}

pub fn schema() -> Result<Status> {
    terminal::print_json(&config::schema())?;
    Ok(Status::AllWell)
}
