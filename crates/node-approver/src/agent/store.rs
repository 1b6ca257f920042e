//! The kubelet's folder of certificates.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use node_approver_types::certificate::Certificate;
use node_approver_types::key::KeyId;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::draft::Draft;

/// It must be a symbolic link: with a file there, each of the kubelet's own renewals fails.
const CURRENT: &str = "kubelet-client-current.pem";
const DRAFT: &str = "node-approver-request.json";

pub(super) struct Store(PathBuf);

pub(super) struct Current {
    pub certificate: Certificate,
    pub key: KeyId,
    pub pem: Vec<u8>,
}

impl Current {
    pub fn read(pem: Vec<u8>) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(&pem).ok()?;
        Some(Self {
            certificate: Certificate::from_der(&der)?,
            key: KeyId::of_certificate(&der)?,
            pem,
        })
    }

    /// As the kubelet judges it: by this host's clock, and by its end alone.
    pub fn is_valid(&self) -> bool {
        Timestamp::now() <= self.certificate.not_after
    }
}

impl Store {
    pub fn new(folder: &Path) -> Self {
        Self(folder.into())
    }

    pub fn open(&self) -> Result<Option<File>> {
        if_there(File::open(&self.0)).with_context(|| format!("cannot open {}", self.0.display()))
    }

    pub fn current_path(&self) -> PathBuf {
        self.0.join(CURRENT)
    }

    /// A damaged one is as none. One that we may not read is an error, since it may be good.
    pub fn current(&self) -> Result<Option<Current>> {
        Ok(read(&self.current_path())?.and_then(Current::read))
    }

    pub fn draft(&self) -> Result<Option<Draft>> {
        Ok(read(&self.0.join(DRAFT))?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub fn keep(&self, draft: Draft) -> Result<Draft> {
        fs::create_dir_all(&self.0)
            .with_context(|| format!("cannot create {}", self.0.display()))?;
        self.write(DRAFT, &serde_json::to_vec(&draft)?).map(|_| draft)
    }

    pub fn drop_draft(&self) -> Result<()> {
        remove(&self.0.join(DRAFT))
    }

    /// As the kubelet does: a dated file with certificate and key, and then the link.
    pub fn install(&self, certificate: &[u8], draft: &Draft, now: Timestamp) -> Result<PathBuf> {
        let name = now.strftime("kubelet-client-%Y-%m-%d-%H-%M-%S.pem").to_string();
        let pem = [certificate.trim_ascii_end(), b"\n", draft.private_key.as_bytes()].concat();
        let file = self.write(&name, &pem)?;
        let link = clear_stage(&file)?;
        symlink(&name, &link).with_context(|| format!("cannot write {}", link.display()))?;
        self.commit(&link, &self.current_path()).map(|()| file)
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<PathBuf> {
        let path = self.0.join(name);
        self.commit(&stage(&path, contents)?, &path).map(|()| path)
    }

    fn commit(&self, staged: &Path, path: &Path) -> Result<()> {
        let renamed = fs::rename(staged, path).and_then(|()| File::open(&self.0)?.sync_all());
        renamed.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Writes a file for the owner alone beside `path`, through to the disk.
pub(super) fn stage(path: &Path, contents: &[u8]) -> Result<PathBuf> {
    let staged = clear_stage(path)?;
    let file = File::options().write(true).create_new(true).mode(0o600).open(&staged);
    let written = file.and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_all()));
    written.with_context(|| format!("cannot write {}", path.display())).map(|()| staged)
}

fn clear_stage(path: &Path) -> Result<PathBuf> {
    let staged = path.with_file_name("node-approver.tmp");
    remove(&staged).map(|()| staged)
}

pub(super) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_there(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn remove(path: &Path) -> Result<()> {
    let removed = if_there(fs::remove_file(path));
    removed.map(drop).with_context(|| format!("cannot remove {}", path.display()))
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
