//! The kubelet's folder of certificates.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::next_key::NextKey;
use crate::pair::Pair;

/// This must be a symbolic link. With a regular file there, the kubelet's own renewals fail.
const CURRENT: &str = "kubelet-client-current.pem";
const NEXT_KEY: &str = "node-approver-request.json";
pub(crate) const PRIVATE: u32 = 0o600;

pub(crate) struct Store(pub PathBuf);

impl Store {
    /// The folder itself, to lock it against a second agent.
    pub fn open(&self) -> Result<Option<File>> {
        if_there(File::open(&self.0)).with_context(|| format!("cannot open {}", self.0.display()))
    }

    pub fn current_path(&self) -> PathBuf {
        self.0.join(CURRENT)
    }

    /// A damaged certificate counts as missing. An unreadable file is an error, since the
    /// certificate in it may be valid. Until its first rotation a kubelet uses its kubeconfig's.
    pub fn current(&self, kubeconfig: &Path) -> Result<Option<Pair>> {
        Ok(read(&self.current_path())?.map_or_else(|| Pair::in_kubeconfig(kubeconfig), Pair::parse))
    }

    pub fn next_key(&self) -> Result<Option<NextKey>> {
        Ok(read(&self.0.join(NEXT_KEY))?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub fn save(&self, key: NextKey) -> Result<NextKey> {
        write(&self.0.join(NEXT_KEY), &serde_json::to_vec(&key)?).map(|()| key)
    }

    pub fn remove_next_key(&self) -> Result<()> {
        remove(&self.0.join(NEXT_KEY))
    }

    /// Like the kubelet, writes a dated file with certificate and key, and then moves the link.
    pub fn install(&self, pem: &[u8]) -> Result<()> {
        let name = Timestamp::now().strftime("kubelet-client-%Y-%m-%d-%H-%M-%S.pem").to_string();
        let file = self.0.join(&name);
        write(&file, pem)?;
        let link = temporary_path(&file)?;
        symlink(&name, &link).with_context(|| format!("cannot write {}", link.display()))?;
        commit(&link, &self.current_path())?;
        tracing::info!("installed {}", file.display());
        Ok(())
    }
}

pub(crate) fn write(path: &Path, contents: &[u8]) -> Result<()> {
    write_with_mode(path, PRIVATE, contents)
}

/// Replaces the file at once, and lastingly.
pub(crate) fn write_with_mode(path: &Path, mode: u32, contents: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    commit(&write_temporary(path, mode, contents)?, path)
}

fn commit(temporary: &Path, path: &Path) -> Result<()> {
    fs::rename(temporary, path).with_context(|| format!("cannot write {}", path.display()))?;
    sync(&path.with_file_name("."))
}

pub(crate) fn sync(path: &Path) -> Result<()> {
    let synced = File::open(path).and_then(|file| file.sync_all());
    synced.with_context(|| format!("cannot write {}", path.display()))
}

/// Writes and syncs a temporary file beside `path`, which is private until it is whole.
pub(crate) fn write_temporary(path: &Path, mode: u32, contents: &[u8]) -> Result<PathBuf> {
    let temporary = temporary_path(path)?;
    let file = File::options().write(true).create_new(true).mode(PRIVATE).open(&temporary);
    let written = file.and_then(|mut file| {
        file.write_all(contents)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    });
    written.with_context(|| format!("cannot write {}", path.display())).map(|()| temporary)
}

/// Removes what a killed agent may have left there.
fn temporary_path(path: &Path) -> Result<PathBuf> {
    let temporary = path.with_file_name("node-approver.tmp");
    remove(&temporary).map(|()| temporary)
}

pub(crate) fn contents_of(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_there(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = if_there(fs::remove_file(path));
    removed.map(drop).with_context(|| format!("cannot remove {}", path.display()))
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
