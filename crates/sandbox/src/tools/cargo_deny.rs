//! cargo-deny from conda-forge, or without a conda client from its source.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{conda, fill_once};
use crate::process::output_of;

const VERSION: &str = "0.19.0";

pub(super) fn fetch(cache: &Path) -> Result<PathBuf> {
    let entry = cache.join(format!("cargo-deny-{VERSION}"));
    fill_once(&entry, &format!("cargo-deny {VERSION}"), || match conda::client() {
        Some(client) => conda::create(&client, &entry, &[format!("cargo-deny={VERSION}")]),
        None => {
            let install = ["install", "--locked", "cargo-deny", "--version", VERSION, "--root"];
            output_of(Command::new("cargo").args(install).arg(&entry)).map(drop)
        }
    })?;
    Ok(entry.join("bin/cargo-deny"))
}
