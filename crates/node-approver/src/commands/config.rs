//! `config check` and `config schema`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use node_approver_core::text::count;

use super::Status;
use crate::{config, terminal};

pub fn check(file: Option<PathBuf>) -> Result<Status> {
    let file = file.context("name the file to check")?;
    let path = if file == Path::new("-") { Path::new("/dev/stdin") } else { &file };
    let settings = config::load(path)?.settings;
    terminal::print(&format!(
        "{} is valid: {}, {}, {}\n",
        file.display(),
        count(settings.inventories.len(), "Machine API"),
        count(settings.hosts.len(), "declared host"),
        count(settings.policy.serving.rules.len(), "rule"),
    ))?;
    Ok(Status::AllWell)
}

pub fn schema() -> Result<Status> {
    terminal::print_json(&config::schema())?;
    Ok(Status::AllWell)
}
