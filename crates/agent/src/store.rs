//! The kubelet's folder of certificates.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use node_approver_types::certificate::Certificate;
use node_approver_types::key::KeyId;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use crate::next_key::NextKey;

/// This must be a symbolic link. With a regular file there, the kubelet's own renewals fail.
const CURRENT: &str = "kubelet-client-current.pem";
const NEXT_KEY: &str = "node-approver-request.json";

pub(crate) struct Store(pub PathBuf);

pub(crate) struct PemCertificate {
    pub certificate: Certificate,
    pub key: KeyId,
    pub pem: Vec<u8>,
}

impl PemCertificate {
    pub fn parse(pem: Vec<u8>) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(&pem).ok()?;
        Some(Self {
            certificate: Certificate::from_der(&der)?,
            key: KeyId::of_certificate(&der)?,
            pem,
        })
    }

    /// Like the kubelet, this goes by the host's clock and ignores the start of the validity.
    pub fn is_valid(&self) -> bool {
        Timestamp::now() <= self.certificate.not_after
    }
}

impl Store {
    /// The folder itself, to lock it against a second agent.
    pub fn open(&self) -> Result<Option<File>> {
        if_there(File::open(&self.0)).with_context(|| format!("cannot open {}", self.0.display()))
    }

    pub fn current_path(&self) -> PathBuf {
        self.0.join(CURRENT)
    }

    /// A damaged certificate counts as missing. An unreadable file is an error, since the
    /// certificate in it may be valid.
    pub fn current(&self) -> Result<Option<PemCertificate>> {
        Ok(read(&self.current_path())?.and_then(PemCertificate::parse))
    }

    pub fn next_key(&self) -> Result<Option<NextKey>> {
        Ok(read(&self.0.join(NEXT_KEY))?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub fn save(&self, key: NextKey) -> Result<NextKey> {
        fs::create_dir_all(&self.0)
            .with_context(|| format!("cannot create {}", self.0.display()))?;
        self.write(NEXT_KEY, &serde_json::to_vec(&key)?).map(|_| key)
    }

    pub fn remove_next_key(&self) -> Result<()> {
        remove(&self.0.join(NEXT_KEY))
    }

    /// Like the kubelet, writes a dated file with certificate and key, and then moves the link.
    pub fn install(&self, certificate: &[u8], key: &NextKey, now: Timestamp) -> Result<PathBuf> {
        let name = now.strftime("kubelet-client-%Y-%m-%d-%H-%M-%S.pem").to_string();
        let pem = [certificate.trim_ascii_end(), b"\n", key.private_key.as_bytes()].concat();
        let file = self.write(&name, &pem)?;
        let link = temporary_path(&file)?;
        symlink(&name, &link).with_context(|| format!("cannot write {}", link.display()))?;
        self.commit(&link, &self.current_path()).map(|()| file)
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<PathBuf> {
        let path = self.0.join(name);
        self.commit(&write_temporary(&path, contents)?, &path).map(|()| path)
    }

    fn commit(&self, temporary: &Path, path: &Path) -> Result<()> {
        let renamed = fs::rename(temporary, path).and_then(|()| File::open(&self.0)?.sync_all());
        renamed.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Writes and syncs a temporary file beside `path`, which only its owner can read.
pub(crate) fn write_temporary(path: &Path, contents: &[u8]) -> Result<PathBuf> {
    let temporary = temporary_path(path)?;
    let file = File::options().write(true).create_new(true).mode(0o600).open(&temporary);
    let written = file.and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_all()));
    written.with_context(|| format!("cannot write {}", path.display())).map(|()| temporary)
}

/// Removes what a killed agent may have left there.
fn temporary_path(path: &Path) -> Result<PathBuf> {
    let temporary = path.with_file_name("node-approver.tmp");
    remove(&temporary).map(|()| temporary)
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
