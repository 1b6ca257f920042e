//! Scratch folders, and files that other processes read while we change them.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

const PREFIX: &str = "node-approver-sandbox-";
/// Covers the moment between making a folder and locking it.
const GRACE: Duration = Duration::from_secs(60);

/// A private folder that is removed on drop or, if this process is killed, by a later one.
pub(crate) struct Scratch {
    dir: TempDir,
    _in_use: File,
}

impl Scratch {
    /// In memory where there is room, else among the temporary files.
    pub(crate) fn in_memory() -> Result<Self> {
        // A container's /dev/shm is often 64 MiB, less than one etcd preallocates.
        let room = rustix::fs::statvfs("/dev/shm").map_or(0, |fs| fs.f_bavail * fs.f_frsize);
        match (room > 2 << 30).then(|| Self::within(Path::new("/dev/shm"))) {
            Some(Ok(scratch)) => Ok(scratch),
            _ => Self::within(&std::env::temp_dir()),
        }
    }

    pub(crate) fn within(parent: &Path) -> Result<Self> {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(PREFIX) {
                let _ = remove_if_abandoned(&entry.path());
            }
        }
        let dir = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .with_context(|| format!("cannot create a folder in {}", parent.display()))?;
        let in_use = File::open(dir.path())?;
        in_use.lock()?;
        Ok(Self { dir, _in_use: in_use })
    }

    pub(crate) fn path(&self) -> &Path {
        self.dir.path()
    }
}

fn remove_if_abandoned(folder: &Path) -> Result<()> {
    let metadata = fs::symlink_metadata(folder)?;
    let ours = metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw();
    if ours && metadata.modified()?.elapsed()? > GRACE && File::open(folder)?.try_lock().is_ok() {
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

/// Replaces a file in one step, so that no reader sees half of it.
pub(crate) fn replace(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let staged = path.with_added_extension("new");
    fs::write(&staged, contents)
        .and_then(|()| fs::rename(&staged, path))
        .with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_an_abandoned_scratch_folder_is_swept_away() {
        let parent = tempfile::tempdir().unwrap();
        let in_use = Scratch::within(parent.path()).unwrap();
        let [abandoned, new, foreign] = [format!("{PREFIX}a"), format!("{PREFIX}b"), "c".into()]
            .map(|name| parent.path().join(name));
        for folder in [&abandoned, &new, &foreign] {
            fs::create_dir(folder).unwrap();
        }
        for folder in [in_use.path(), &abandoned, &foreign] {
            File::open(folder).unwrap().set_modified(SystemTime::now() - 2 * GRACE).unwrap();
        }
        Scratch::within(parent.path()).unwrap();
        assert!(!abandoned.exists());
        assert!(in_use.path().exists() && new.exists() && foreign.exists());
    }
}
