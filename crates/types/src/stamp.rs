//! Notices that a file has changed, without reading it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// A file as it was at one time. Take it before reading, so that no change goes unseen.
#[derive(Clone, PartialEq, Eq)]
pub struct Stamp {
    pub path: PathBuf,
    pub hash: u64,
}

impl Stamp {
    pub fn of(path: PathBuf) -> Self {
        let state = path.metadata().map(|it| (it.ino(), it.ctime(), it.ctime_nsec(), it.len()));
        // "Not found" can also turn into "permission denied".
        let state = state.map_err(|error| error.kind());
        Self { path, hash: BuildHasherDefault::<DefaultHasher>::new().hash_one(state) }
    }

    pub fn is_stale(&self) -> bool {
        Self::of(self.path.clone()) != *self
    }
}
