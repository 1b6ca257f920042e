//! A tar file whose bytes depend on nothing but the names and contents in it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use tar::{Builder, EntryType, Header};

/// The start of 2000. GNU tar warns about a time of 0.
const MODIFIED: u64 = 946_684_800;

enum Entry {
    Directory,
    File { mode: u32, bytes: Vec<u8> },
    Link { target: &'static str },
}

/// Paths are relative. Their parents are added with them.
#[derive(Default)]
pub struct Tree(BTreeMap<PathBuf, Entry>);

impl Tree {
    pub fn file(&mut self, path: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) {
        self.insert(path.as_ref(), Entry::File { mode: 0o644, bytes: bytes.into() });
    }

    pub fn link(&mut self, path: impl AsRef<Path>, target: &'static str) {
        self.insert(path.as_ref(), Entry::Link { target });
    }

    pub fn executable(&mut self, path: impl AsRef<Path>, source: &Path) -> Result<()> {
        self.insert(path.as_ref(), Entry::File { mode: 0o755, bytes: read(source)? });
        Ok(())
    }

    /// Copies a file, or a directory with everything in it.
    pub fn copy(&mut self, path: impl AsRef<Path>, source: &Path) -> Result<()> {
        if !source.is_dir() {
            self.file(path, read(source)?);
            return Ok(());
        }
        for child in source.read_dir()? {
            let child = child?;
            self.copy(path.as_ref().join(child.file_name()), &child.path())?;
        }
        Ok(())
    }

    pub fn into_tar(self) -> Result<Vec<u8>> {
        let mut tar = Builder::new(Vec::new());
        for (path, entry) in self.0 {
            match entry {
                Entry::Directory => {
                    tar.append_data(&mut header(EntryType::Directory, 0o755, 0), path, io::empty())
                }
                Entry::File { mode, bytes } => {
                    let mut header = header(EntryType::Regular, mode, bytes.len());
                    tar.append_data(&mut header, path, bytes.as_slice())
                }
                Entry::Link { target } => {
                    tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)
                }
            }?;
        }
        Ok(tar.into_inner()?)
    }

    fn insert(&mut self, path: &Path, entry: Entry) {
        for parent in path.ancestors().skip(1).filter(|parent| *parent != Path::new("")) {
            self.0.insert(parent.to_owned(), Entry::Directory);
        }
        self.0.insert(path.to_owned(), entry);
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(MODIFIED);
    header
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn times_modes_and_order_on_disk_leave_no_trace() {
        let pack = |names: [&str; 2], mode, seconds| {
            let folder = tempfile::tempdir().unwrap();
            for name in names {
                let file = fs::File::create(folder.path().join(name)).unwrap();
                file.set_permissions(fs::Permissions::from_mode(mode)).unwrap();
                file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
            }
            let mut tree = Tree::default();
            tree.copy("top", folder.path()).unwrap();
            tree.into_tar().unwrap()
        };
        assert!(pack(["a", "b"], 0o600, 1) == pack(["b", "a"], 0o755, 2));
        assert!(pack(["a", "b"], 0o600, 1) != pack(["a", "c"], 0o600, 1));
    }
}
