//! The static binary, which runs on any distribution and in an otherwise empty image.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::output;
use crate::cargo::{cargo, executable_of};

const NAME_SERVICE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/dist/name_service.c");

/// Only the last link is static, so the dependencies are shared with other builds of the profile.
pub fn build(profile: &str) -> Result<PathBuf> {
    let xtask = env::current_exe()?;
    let target = xtask.ancestors().nth(2).context("xtask is not in a target folder")?;
    let mut rustc = cargo(&["rustc", "--locked", "--package=node-approver", "--bin=node-approver"]);
    rustc.args(["--profile", profile, "--message-format=json-render-diagnostics"]);
    // The result goes elsewhere, since tests may be running the usual binary.
    rustc.env("CARGO_BUILD_BUILD_DIR", target).arg("--target-dir").arg(target.join("static"));
    rustc.args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
    executable_of(rustc.arg(format!("-Clink-arg={NAME_SERVICE}")))
}

pub fn check_static(binary: &Path) -> Result<()> {
    let mut readelf = Command::new("readelf");
    let headers = output(readelf.args(["--program-headers", "--dynamic"]).arg(binary))?;
    let headers = String::from_utf8_lossy(&headers);
    ensure!(
        !headers.contains("INTERP") && !headers.contains("NEEDED"),
        "{} is linked dynamically, and would not run in the image; leave out --binary",
        binary.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dynamic_binary_is_refused() {
        let error = check_static(Path::new("/bin/sh")).unwrap_err();
        assert!(error.to_string().contains("linked dynamically"), "{error}");
    }
}
