//! Scratch files that other processes read while we change them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

/// A private folder, in memory where that is possible, which is removed on drop.
pub(crate) fn scratch_dir() -> Result<TempDir> {
    use std::os::unix::fs::PermissionsExt;

    // A container's /dev/shm is often 64 MiB, less than one etcd preallocates.
    let roomy = rustix::fs::statvfs("/dev/shm").is_ok_and(|fs| fs.f_bavail * fs.f_frsize > 2 << 30);
    let mut builder = tempfile::Builder::new();
    builder.prefix("node-approver-").permissions(fs::Permissions::from_mode(0o700));
    match roomy.then(|| builder.tempdir_in("/dev/shm")) {
        Some(Ok(dir)) => Ok(dir),
        _ => builder.tempdir().context("cannot create a temporary folder"),
    }
}

/// Replaces a file in one step, so that no reader sees half of it.
pub(crate) fn replace(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let staged = path.with_added_extension("new");
    fs::write(&staged, contents)
        .and_then(|()| fs::rename(&staged, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
