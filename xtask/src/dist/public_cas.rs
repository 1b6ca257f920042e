//! Mozilla's root certificates, by which the image verifies an issuer of tokens.
//!
//! They come from a crate, so that `Cargo.lock` says which they are, and no CA of the machine that
//! builds the image gets into it.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::tree::Tree;
use crate::cargo::cargo;

const CRATE: &str = "webpki-root-certs";

pub fn add_to(root: &mut Tree) -> Result<()> {
    let blocks = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    let blocks = Vec::from_iter(blocks.map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())));
    root.file("etc/ssl/certs/ca-certificates.crt", pem::encode_many(&blocks));

    // Their licence must be passed on with them.
    let platform = "--filter-platform=x86_64-unknown-linux-gnu";
    let output = cargo(&["metadata", "--locked", "--format-version=1", platform]).output()?;
    let metadata: Value =
        serde_json::from_slice(&output.stdout).context("cargo metadata has failed")?;
    let mut packages = metadata.get("packages").and_then(Value::as_array).into_iter().flatten();
    let package = packages.find(|it| it.get("name").is_some_and(|name| name == CRATE));
    let manifest = package
        .and_then(|it| it.get("manifest_path")?.as_str())
        .context("no licence for the CAs")?;
    root.copy(
        "usr/share/licenses/ca-certificates/LICENSE",
        &Path::new(manifest).with_file_name("LICENSE"),
    )
}
